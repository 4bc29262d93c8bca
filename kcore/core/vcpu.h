/* A vCPU's registers and virtual interrupts: everything that changes them, short of a trap. */
#ifndef VCPU_H
#define VCPU_H

#include "interrupt.h"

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
#define SIGN_EXTENDS(syndrome) FIELD(syndrome, 0x200000, 2)
#define IS_WIDE(syndrome) FIELD(syndrome, 0x8000, 2)
#define ALL_ONES 0xffffffffffffffffUL

/* Fixes every register of the vCPU, where `after` is a term about word i and the earlier state. */
#define BECOMES(after) \forall integer i; 0 <= i < WORDS ==> REG(i) == \old(after)

/*@
  logic integer truncated(integer value, integer log2_size) =
    log2_size == 0 ? value % 0x100 : log2_size == 1 ? value % 0x10000 :
    log2_size == 2 ? value % 0x100000000 : value;
  logic integer extended(integer syndrome, integer value, integer all) =
    truncated(SIGN_EXTENDS(syndrome) != 0 && value > all / 2 ? (u64)(value + (ALL_ONES - all)) : value,
      IS_WIDE(syndrome) != 0 ? 3 : 2);
  // What the trapped load would have left in its register.
  logic integer loaded(integer syndrome, integer value) =
    extended(syndrome, truncated(value, LOG2_SIZE(syndrome)), truncated(ALL_ONES, LOG2_SIZE(syndrome)));
  logic integer after_answer(integer vm, integer c, integer value, integer interrupts, integer i) =
    i == R_AWAITED ? 0 : i == R_PENDING ? (u64)(REG(i) | interrupts) :
    i >= R_ZERO || i + 1 != REG(R_AWAITED) ? REG(i) :
    CLASS(REG(R_SYNDROME)) == CLASS_DATA_ABORT ? loaded(REG(R_SYNDROME), value) : value;

  logic integer vector(integer pstate) =
    FIELD(pstate, 16, 2) != 0 ? 0x600 : pstate % 16 == 0 ? 0x400 : pstate % 2 != 0 ? 0x200 : 0;
  logic integer after_reject(integer vm, integer c, integer i) =
    i == R_ESR ? SYNDROME_UNDEFINED : i == R_ELR ? REG(R_PC) : i == R_SPSR ? REG(R_PSTATE) :
    i == R_PC ? (u64)(REG(R_VBAR) + vector(REG(R_PSTATE))) : i == R_PSTATE ? PSTATE_EL1_MASKED : REG(i);
*/

/*@ assigns \nothing;
  ensures \result == truncated(value, log2_size);
*/
u64 vcpu_truncate(u64 value, u64 log2_size);

/*@ // Where in EL1's vector table a synchronous exception from this PSTATE goes.
  assigns \nothing;
  ensures \result == vector(pstate);
*/
u64 vcpu_vector(u64 pstate);

/*@ requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
  ensures is_reset(vm, c, pc, x0);
*/
void vcpu_reset(i64 vm, i64 c, u64 pc, u64 x0);

/*@ // The host sets the one register that the last exit asked for, and raises interrupts.
  requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
  ensures BECOMES(after_answer(vm, c, value, interrupts, i));
*/
void vcpu_answer(i64 vm, i64 c, u64 value, u64 interrupts);

/*@ // Moves waiting interrupts into list registers.
  requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
  ensures below_el2(REG(R_PSTATE));
  ensures BECOMES(after_prepare(vm, c, i));
*/
void vcpu_prepare(i64 vm, i64 c);

/*@ // Raises the timer's interrupt if it is due, and tells whether it was.
  requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
  ensures \result != 0 <==> \old(TIMER_IS_DUE);
  ensures BECOMES(after_poll(vm, c, i));
*/
i64 vcpu_poll_timer(i64 vm, i64 c);

/*@ // Whether an interrupt waits, and a list register is free for it.
  requires is_vm(vm) && is_vcpu(c);
  assigns \nothing;
  ensures \result != 0 <==> HAS_BACKLOG;
*/
i64 vcpu_has_backlog(i64 vm, i64 c);

/*@ // Sends the guest to its handler for undefined instructions.
  requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
  ensures BECOMES(after_reject(vm, c, i));
*/
void vcpu_reject(i64 vm, i64 c);

#endif
