/*
 * Each trap's exit, and every register after it, as functions of the guest's own state and of the
 * inputs that are meant for it. Specification and constants only.
 */
#ifndef TRAP_H
#define TRAP_H

#include "psci.h"
#include "vcpu.h"

/* In place of an exit: the guest goes on, and the host hears nothing. */
#define RESUME 0

#define TRNG_BITS 192
#define SYSTEM_OPERAND(syndrome) FIELD(syndrome, 32, 32)
#define WRITES_SGI1R(syndrome) (FIELD(syndrome, 0x400, 0x1000) == 0xe8c && (syndrome) % 32 == 0x16)

/* Macros, since a predicate cannot be the condition of a term. */
#define SYNDROME REG(R_SYNDROME)
#define IS_ABORT (CLASS(SYNDROME) == CLASS_DATA_ABORT || CLASS(SYNDROME) == CLASS_FETCH_ABORT)
#define IS_SHARE (REG(0) == KCORE_GUEST_GRANT || REG(0) == KCORE_GUEST_REVOKE)
#define NAMES_RAM (RAM_FRAME <= REG(1) < FRAMES)
#define GETS_RANDOM (REG(0) == TRNG_RND64 && 0 < REG(1) <= TRNG_BITS)
#define GETS_KEY (REG(0) == KCORE_GUEST_DISK_KEY && identity_of(outside, vm) != 0)
#define ASKS_DEVICE (CLASS(SYNDROME) == CLASS_HVC && REG(0) == KCORE_GUEST_ACCEPT_DEVICE && \
	vms[vm].device != NONE && REG(1) == (u64)vms[vm].bar_home)

/*@
  logic integer after_skip(integer vm, integer c, integer i) =
    i == R_PC ? (u64)(REG(i) + (FIELD(SYNDROME, 0x2000000, 2) != 0 ? 4 : 2)) : REG(i);

  logic integer abort_exit(integer syndrome, integer f) =
    !IS_TRANSLATION_FAULT(syndrome) || f >= FRAMES ? RESUME : f >= RAM_FRAME ? KCORE_EXIT_FAULT :
    CLASS(syndrome) != CLASS_DATA_ABORT || HAS_DETAILS(syndrome) == 0 ? RESUME :
    IS_WRITE(syndrome) != 0 ? KCORE_EXIT_MMIO_WRITE : KCORE_EXIT_MMIO_READ;
  logic integer after_abort(integer vm, integer c, integer exit, integer i) =
    exit == KCORE_EXIT_FAULT ? REG(i) : exit == RESUME ? after_reject(vm, c, i) :
    exit == KCORE_EXIT_MMIO_READ && i == R_AWAITED ? DATA_REGISTER(SYNDROME) + 1 : after_skip(vm, c, i);

  logic integer after_system_register(integer vm, integer c, integer exit, integer i) =
    exit == RESUME && SYNDROME % 2 != 0 && i == SYSTEM_OPERAND(SYNDROME) ? 0 : after_skip(vm, c, i);

  logic integer after_wait(integer vm, integer c, integer i) =
    i == R_PC ? after_skip(vm, c, i) : after_poll(vm, c, i);

  logic integer share_exit(integer vm, integer c) =
    NAMES_RAM && target[vm][REG(1)] == NONE ? KCORE_EXIT_FAULT : RESUME;
  logic integer after_share(integer vm, integer c, integer exit, integer i) =
    exit == KCORE_EXIT_FAULT ? (i == R_PC ? (u64)(REG(i) - 4) : REG(i)) :
    i != 0 ? REG(i) : NAMES_RAM ? KCORE_OK : (u64)KCORE_REFUSED;

  logic integer cpu_on_exit(integer vm, integer c) =
    REG(1) < VCPUS && power[vm][REG(1)] == OFF ? KCORE_EXIT_CPU_ON : RESUME;
  logic integer after_cpu_on(integer vm, integer c, integer exit, integer i) =
    i != 0 ? REG(i) : exit == KCORE_EXIT_CPU_ON ? 0 :
    REG(1) >= VCPUS ? (u64)PSCI_INVALID : (u64)PSCI_ALREADY_ON;

  logic integer low_bits(integer word, integer n) =
    n >= 64 ? word : n <= 0 ? 0 : word & (u64)((1 << n) - 1);
  logic integer quiet_word(integer vm, integer c, integer i) =
    1 <= i <= 3 && GETS_RANDOM ? low_bits(random_word(outside, vm, 3 - i), REG(1) - 64 * (3 - i)) :
    1 <= i <= 3 && GETS_KEY ? key_word(outside, vm, i - 1) : REG(i);
  logic integer quiet_result(integer vm, integer c) =
    REG(0) == KCORE_VERSION ? KCORE_ABI_VERSION :
    GETS_RANDOM || GETS_KEY ? 0 :
    REG(0) == KCORE_GUEST_ACCEPT_DEVICE || REG(0) == KCORE_GUEST_DISK_KEY ? (u64)KCORE_REFUSED :
    REG(0) == PSCI_VERSION || REG(0) == TRNG_VERSION ? VERSION_1_0 :
    REG(0) == SMCCC_VERSION ? VERSION_1_1 :
    REG(0) == PSCI_FEATURES && REG(1) % 0x100000000 == SMCCC_VERSION ? 0 :
    REG(0) == PSCI_AFFINITY_INFO && REG(1) < VCPUS ? (power[vm][REG(1)] == OFF ? 1 : 0) :
    REG(0) == PSCI_AFFINITY_INFO || REG(0) == TRNG_RND64 ? (u64)PSCI_INVALID : (u64)PSCI_NOT_SUPPORTED;
  logic integer call_exit(integer function) =
    function == KCORE_GUEST_CALL_HOST ? KCORE_EXIT_CALL : function == PSCI_CPU_OFF ? KCORE_EXIT_CPU_OFF :
    function == PSCI_SYSTEM_OFF ? KCORE_EXIT_POWER_OFF : function == PSCI_SYSTEM_RESET ? KCORE_EXIT_RESET : RESUME;
  logic integer after_call(integer vm, integer c, integer exit, integer i) =
    exit == RESUME ? (i == 0 ? quiet_result(vm, c) : quiet_word(vm, c, i)) :
    exit == KCORE_EXIT_CALL && i == R_AWAITED ? 1 : REG(i);

  logic integer trap_exit(integer vm, integer c) =
    CLASS(SYNDROME) == CLASS_HVC ?
      (IS_SHARE ? share_exit(vm, c) : REG(0) == PSCI_CPU_ON ? cpu_on_exit(vm, c) : call_exit(REG(0))) :
    IS_ABORT ? abort_exit(SYNDROME, FAULT_FRAME(REG(R_FAULT_IPA))) :
    CLASS(SYNDROME) == CLASS_SYSTEM_REGISTER ? (WRITES_SGI1R(SYNDROME) ? KCORE_EXIT_SGI : RESUME) :
    CLASS(SYNDROME) == CLASS_WAIT ? (TIMER_IS_DUE || HAS_BACKLOG ? RESUME : KCORE_EXIT_IDLE) :
    CLASS(SYNDROME) == CLASS_INTERRUPT && !TIMER_IS_DUE ? KCORE_EXIT_INTERRUPT : RESUME;
  logic integer after_trap(integer vm, integer c, integer exit, integer i) =
    CLASS(SYNDROME) == CLASS_HVC ?
      (IS_SHARE ? after_share(vm, c, exit, i) :
       REG(0) == PSCI_CPU_ON ? after_cpu_on(vm, c, exit, i) : after_call(vm, c, exit, i)) :
    IS_ABORT ? after_abort(vm, c, exit, i) :
    CLASS(SYNDROME) == CLASS_SYSTEM_REGISTER ? after_system_register(vm, c, exit, i) :
    CLASS(SYNDROME) == CLASS_WAIT ? after_wait(vm, c, i) :
    CLASS(SYNDROME) == CLASS_INTERRUPT ? after_poll(vm, c, i) : after_reject(vm, c, i);

  predicate is_devices_answer(integer device, integer word) =
    word == (u64)KCORE_REFUSED || word == device_word(outside, (ECAM_FRAME + device) * PAGE);

  predicate returns{A, B}(integer vm, integer c, integer exit) =
    exit == trap_exit{A}(vm, c) &&
    (WAS(ASKS_DEVICE) ==> is_devices_answer{B}(WAS(vms[vm].device), NOW(REG(0)))) &&
    \forall integer i; 0 <= i < WORDS && (i != 0 || !WAS(ASKS_DEVICE)) ==>
      NOW(REG(i)) == after_trap{A}(vm, c, exit, i);

  // It follows from `returns` that only a load or a call opens a register to the host's answer.
  predicate asks{A, B}(integer vm, integer c, integer exit) = NOW(REG(R_AWAITED)) ==
    WAS(exit == KCORE_EXIT_MMIO_READ ? DATA_REGISTER(SYNDROME) + 1 : exit == KCORE_EXIT_CALL ? 1 : REG(R_AWAITED));

  predicate starts_clean{A, B}(integer vm, integer c, integer exit) =
    exit == KCORE_EXIT_CPU_ON ==> is_reset{B}(vm, WAS(REG(1)), WAS(REG(2)), WAS(REG(3)));
*/

#endif
