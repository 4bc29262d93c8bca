/* A guest's traps: which the core serves itself, and what the others show the host. */
#ifndef GUEST_H
#define GUEST_H

#include "memory.h"
#include "trap.h"

#define NEVER 0xffffffffffffffffUL
#define TIMER_ARMED 1

/*@
  logic integer operand(integer vm, integer c, integer n) = n == R_ZERO ? 0 : REG(n);
  predicate trapped(integer vm, integer c, integer kind) = CLASS(REG(R_SYNDROME)) == kind;
  predicate calls(integer vm, integer c, integer function) = trapped(vm, c, CLASS_HVC) && REG(0) == function;
  predicate aborted(integer vm, integer c) =
    trapped(vm, c, CLASS_DATA_ABORT) || trapped(vm, c, CLASS_FETCH_ABORT);
  predicate touched_device(integer vm, integer c, integer write, integer address, integer log2_size) =
    trapped(vm, c, CLASS_DATA_ABORT) && FAULT_FRAME(REG(R_FAULT_IPA)) < RAM_FRAME &&
    IS_WRITE(REG(R_SYNDROME)) == write && log2_size == LOG2_SIZE(REG(R_SYNDROME)) &&
    address == FAULT_FRAME(REG(R_FAULT_IPA)) * PAGE + REG(R_FAULT_VA) % PAGE;

  // All that the host may learn from a trap: the exit, and the three words x, y and z.
  predicate releases(integer vm, integer c, integer exit, integer x, integer y, integer z) =
    (exit == RESUME || exit == KCORE_EXIT_INTERRUPT ||
     exit == KCORE_EXIT_CPU_OFF && calls(vm, c, PSCI_CPU_OFF) ||
     exit == KCORE_EXIT_POWER_OFF && calls(vm, c, PSCI_SYSTEM_OFF) ||
     exit == KCORE_EXIT_RESET && calls(vm, c, PSCI_SYSTEM_RESET)) && x == 0 && y == 0 && z == 0 ||
    exit == KCORE_EXIT_IDLE && trapped(vm, c, CLASS_WAIT) && y == 0 && z == 0 &&
      x == (REG(R_TIMER_CONTROL) % 4 == TIMER_ARMED ? (u64)(REG(R_TIMER_DEADLINE) + clock_offset[vm]) : NEVER) ||
    exit == KCORE_EXIT_FAULT && is_ram(x) && y == 0 && z == 0 &&
      (aborted(vm, c) && x == FAULT_FRAME(REG(R_FAULT_IPA)) ||
       (calls(vm, c, KCORE_GUEST_GRANT) || calls(vm, c, KCORE_GUEST_REVOKE)) && x == REG(1)) ||
    exit == KCORE_EXIT_MMIO_READ && touched_device(vm, c, 0, x, y) && z == 0 ||
    exit == KCORE_EXIT_MMIO_WRITE && touched_device(vm, c, 1, x, y) &&
      z == truncated(operand(vm, c, DATA_REGISTER(REG(R_SYNDROME))), y) ||
    exit == KCORE_EXIT_SGI && trapped(vm, c, CLASS_SYSTEM_REGISTER) && WRITES_SGI1R(REG(R_SYNDROME)) &&
      x == operand(vm, c, SYSTEM_OPERAND(REG(R_SYNDROME))) && y == 0 && z == 0 ||
    exit == KCORE_EXIT_CALL && calls(vm, c, KCORE_GUEST_CALL_HOST) && x == REG(1) && y == REG(2) && z == REG(3) ||
    exit == KCORE_EXIT_CPU_ON && calls(vm, c, PSCI_CPU_ON) && is_vcpu(x) && x == REG(1) && y == 0 && z == 0;

  predicate shows{A, B}(integer vm, integer c, integer exit) =
    releases{A}(vm, c, exit, NOW(reply[0]), NOW(reply[1]), NOW(reply[2]));

  // A frame opens or closes only if its owner asks for just that.
  predicate grants_on_request{A, B}(integer vm, integer c) = \forall integer p; is_frame(p) ==>
    NOW(granted[p]) == WAS(
      CLASS(REG(R_SYNDROME)) == CLASS_HVC && RAM_FRAME <= REG(1) < FRAMES && target[vm][REG(1)] == p ?
        (REG(0) == KCORE_GUEST_GRANT ? 1 : REG(0) == KCORE_GUEST_REVOKE ? 0 : granted[p]) : granted[p]);

  // Of other vCPUs, a trap touches only one of the same VM that was off, and that it starts.
  predicate starts_on_request{A, B}(integer vm, integer c, integer exit) =
    \forall integer w, d; is_vm(w) && is_vcpu(d) ==>
      (exit == KCORE_EXIT_CPU_ON && w == vm && d == NOW(reply[0]) ?
        WAS(power[w][d]) == OFF && NOW(power[w][d]) == READY :
        KEPT(power[w][d]) &&
        (w != vm || d != c ==> \forall integer i; 0 <= i < WORDS ==> KEPT(vcpus[w][d].word[i])));

  predicate serves{A, B}(integer vm, integer c, integer exit) =
    shows{A, B}(vm, c, exit) && grants_on_request{A, B}(vm, c) && starts_on_request{A, B}(vm, c, exit) &&
    same_maps{A, B} && same_owners{A, B} && same_ram{A, B} && same_vms{A, B} && same_streams{A, B} &&
    same_clocks{A, B};

  predicate is_busy(integer vm, integer c) = is_vm(vm) && is_vcpu(c) && power[vm][c] >= BUSY;
*/

/*@ requires core_ok && is_busy(vm, c);
  assigns TABLES, granted_box, power_box, vcpus_box, reply_box, token_box;
  ensures core_ok;
  ensures serves{Pre, Post}(vm, c, \result);
  ensures returns{Pre, Post}(vm, c, \result);
  ensures asks{Pre, Post}(vm, c, \result);
  ensures starts_clean{Pre, Post}(vm, c, \result);
*/
i64 guest_trap(i64 vm, i64 c);

#endif
