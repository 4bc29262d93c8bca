/* Running a vCPU. This is the only call that lets go of the lock. */
#ifndef RUN_H
#define RUN_H

#include "guest.h"
#include "vm.h"

/*@ ghost
  // The last exit and its words, as they were when `shows` was proved of them.
  extern struct shown_box { i64 exit; u64 x, y, z; } shown_box;
*/

/*@
  predicate is_shown(integer result) = result == KCORE_REFUSED ?
    reply[0] == 0 && reply[1] == 0 && reply[2] == 0 :
    result == shown_box.exit && reply[0] == shown_box.x && reply[1] == shown_box.y && reply[2] == shown_box.z;

  predicate sets_power{A, B}(integer vm, integer c, integer value) =
    same_power_but{A, B}(vm, c) && NOW(power[vm][c]) == value &&
    same_memory{A, B} && same_vms{A, B} && same_streams{A, B} && same_clocks{A, B};

  // The host's answer reaches the awaited register, and no other register, not even the PC.
  predicate enters{A, B}(integer cpu, integer vm, integer c, integer result) =
    GUARDED(in_phase(vm, RUNNING) && is_vcpu(c) && power[vm][c] == READY,
      sets_power{A, B}(vm, c, BUSY + cpu) &&
      \forall integer w, d, i; is_vm(w) && is_vcpu(d) && 0 <= i < WORDS &&
        (w != vm || d != c || i != R_AWAITED && i != R_PENDING && (i >= R_ZERO || i + 1 != WAS(REG(R_AWAITED))))
        ==> KEPT(vcpus[w][d].word[i]));
  predicate answers{A, B}(integer vm, integer c, integer value, integer interrupts) =
    \forall integer i; 0 <= i < WORDS ==> NOW(REG(i)) == after_answer{A}(vm, c, value, interrupts, i);

  predicate prepares{A, B}(integer vm, integer c) =
    same_memory{A, B} && same_vms{A, B} && same_power{A, B} && same_streams{A, B} && same_clocks{A, B} &&
    same_regs_but{A, B}(vm) && same_siblings{A, B}(vm, c) &&
    \forall integer i; 0 <= i < WORDS ==> NOW(REG(i)) == after_prepare{A}(vm, c, i);

  predicate parks{A, B}(integer vm, integer c, integer exit) =
    sets_power{A, B}(vm, c, exit >= KCORE_EXIT_CPU_OFF ? OFF : READY) && same_regs{A, B};
*/

/*@ requires core_ok && is_cpu(cpu);
  assigns power_box, vcpus_box;
  ensures core_ok;
  ensures enters{Pre, Post}(cpu, vm, c, \result);
  ensures \result == KCORE_OK ==> answers{Pre, Post}(vm, c, value, interrupts) && REG(R_AWAITED) == 0;
*/
i64 run_enter(i64 cpu, i64 vm, i64 c, u64 value, u64 interrupts);

/*@ requires core_ok && is_busy(vm, c);
  assigns power_box;
  ensures core_ok;
  ensures parks{Pre, Post}(vm, c, exit);
*/
void run_park(i64 vm, i64 c, i64 exit);

/*@ requires locked && core_ok && is_cpu(cpu);
  assigns SHARED, locked, shown_box;
  ensures locked && core_ok && is_shown(\result);
*/
i64 run_vcpu(i64 cpu, i64 vm, i64 c, u64 value, u64 interrupts);

#endif
