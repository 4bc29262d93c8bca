/* A vCPU's registers and virtual interrupts: everything that changes them, short of a trap. */
#ifndef VCPU_H
#define VCPU_H

#include "step.h"

/* Bits of a register, as arithmetic. Both `unit` and `values` are powers of two. */
#define FIELD(word, unit, values) ((word) / (unit) % (values))
#define CLASS(syndrome) FIELD(syndrome, 0x4000000, 64)
#define CLASS_WAIT 0x01
#define CLASS_HVC 0x16
#define CLASS_SMC 0x17
#define CLASS_SYSTEM_REGISTER 0x18
#define CLASS_FETCH_ABORT 0x20
#define CLASS_DATA_ABORT 0x24
#define CLASS_INTERRUPT CLASS(SYNDROME_INTERRUPT)
#define SYNDROME_UNDEFINED 0x2000000
#define IS_TRANSLATION_FAULT(syndrome) (FIELD(syndrome, 4, 16) == 1)
#define FAULT_FRAME(hpfar) FIELD(hpfar, 16, 0x10000000000)
#define HAS_DETAILS(syndrome) FIELD(syndrome, 0x1000000, 2)
#define DATA_REGISTER(syndrome) FIELD(syndrome, 0x10000, 32)
#define IS_WRITE(syndrome) FIELD(syndrome, 0x40, 2)
#define LOG2_SIZE(syndrome) FIELD(syndrome, 0x400000, 4)

/*@ logic integer truncated(integer value, integer log2_size) =
    log2_size == 0 ? value % 0x100 : log2_size == 1 ? value % 0x10000 :
    log2_size == 2 ? value % 0x100000000 : value;
*/

/*@ assigns \nothing;
  ensures \result == truncated(value, log2_size);
*/
u64 vcpu_truncate(u64 value, u64 log2_size);

/*@ // Where in EL1's vector table a synchronous exception from this PSTATE goes.
  assigns \nothing;
*/
u64 vcpu_vector(u64 pstate);

/*@ requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
  ensures \forall integer i; 0 <= i < WORDS ==> REG(i) ==
    (i == 0 ? x0 : i == R_PC ? pc : i == R_PSTATE ? PSTATE_EL1_MASKED : i == R_SCTLR ? SCTLR_MMU_OFF : 0);
*/
void vcpu_reset(i64 vm, i64 c, u64 pc, u64 x0);

/*@ // The host sets the one register that the last exit asked for, and raises interrupts.
  requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
  ensures \forall integer i; 0 <= i < WORDS && i != R_AWAITED && i != R_PENDING &&
    (i >= R_ZERO || i + 1 != \old(REG(R_AWAITED))) ==> REG(i) == \old(REG(i));
  ensures REG(R_AWAITED) == 0;
*/
void vcpu_answer(i64 vm, i64 c, u64 value, u64 interrupts);

/*@ // Moves waiting interrupts into list registers.
  requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
  ensures below_el2(REG(R_PSTATE));
  ensures \forall integer i; 0 <= i < R_LIST && i != R_PSTATE ==> REG(i) == \old(REG(i));
  ensures below_el2(\old(REG(R_PSTATE))) ==> REG(R_PSTATE) == \old(REG(R_PSTATE));
*/
void vcpu_prepare(i64 vm, i64 c);

/*@ // Raises the timer's interrupt if it is due, and tells whether it was.
  requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
*/
i64 vcpu_poll_timer(i64 vm, i64 c);

/*@ // Whether an interrupt waits, and a list register is free for it.
  requires is_vm(vm) && is_vcpu(c);
  assigns \nothing;
*/
i64 vcpu_has_backlog(i64 vm, i64 c);

/*@ // Sends the guest to its handler for undefined instructions.
  requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
*/
void vcpu_reject(i64 vm, i64 c);

#endif
