#include "guest.h"

#include "pci.h"
#include "trusted/crypto.h"

/*@ assigns reply_box;
  ensures \result == exit && reply[0] == x && reply[1] == y && reply[2] == z;
*/
static i64 leave(i64 exit, u64 x, u64 y, u64 z)
{
	reply[0] = x;
	reply[1] = y;
	reply[2] = z;
	return exit;
}

/*@ requires is_vm(vm) && is_vcpu(c) && n <= R_ZERO;
  assigns \nothing;
  ensures \result == operand(vm, c, n);
*/
static u64 read_operand(i64 vm, i64 c, u64 n)
{
	return n == R_ZERO ? 0 : REG(n);
}

/*@ requires is_vm(vm) && is_vcpu(c);
  assigns vcpus[vm][c];
  ensures BECOMES(after_skip(vm, c, i));
*/
static void skip_instruction(i64 vm, i64 c)
{
	REG(R_PC) += FIELD(REG(R_SYNDROME), 0x2000000, 2) ? 4 : 2;
}

/*@ requires is_vm(vm) && is_vcpu(c) && aborted(vm, c);
  assigns vcpus[vm][c], reply_box;
  ensures shows{Pre, Post}(vm, c, \result) && \result != KCORE_EXIT_CPU_ON;
  ensures \result == \old(abort_exit(SYNDROME, FAULT_FRAME(REG(R_FAULT_IPA))));
  ensures \let exit = \result; BECOMES(after_abort(vm, c, exit, i));
*/
static i64 on_abort(i64 vm, i64 c)
{
	u64 syndrome = REG(R_SYNDROME), f = FAULT_FRAME(REG(R_FAULT_IPA));

	/* Memory is never emulated, or the host could watch a frame by withholding it. */
	if (IS_TRANSLATION_FAULT(syndrome) && RAM_FRAME <= f && f < FRAMES)
		return leave(KCORE_EXIT_FAULT, f, 0, 0);
	if (!IS_TRANSLATION_FAULT(syndrome) || f >= RAM_FRAME || CLASS(syndrome) != CLASS_DATA_ABORT ||
	    !HAS_DETAILS(syndrome)) {
		vcpu_reject(vm, c);
		return leave(RESUME, 0, 0, 0);
	}
	u64 address = f * PAGE + REG(R_FAULT_VA) % PAGE;
	u64 value = vcpu_truncate(read_operand(vm, c, DATA_REGISTER(syndrome)), LOG2_SIZE(syndrome));

	skip_instruction(vm, c);
	if (IS_WRITE(syndrome))
		return leave(KCORE_EXIT_MMIO_WRITE, address, LOG2_SIZE(syndrome), value);
	REG(R_AWAITED) = DATA_REGISTER(syndrome) + 1;
	return leave(KCORE_EXIT_MMIO_READ, address, LOG2_SIZE(syndrome), 0);
}

/*@ requires is_vm(vm) && is_vcpu(c) && trapped(vm, c, CLASS_SYSTEM_REGISTER);
  assigns vcpus[vm][c], reply_box;
  ensures shows{Pre, Post}(vm, c, \result) && \result != KCORE_EXIT_CPU_ON;
  ensures returns{Pre, Post}(vm, c, \result);
*/
static i64 on_system_register(i64 vm, i64 c)
{
	u64 syndrome = REG(R_SYNDROME), value = read_operand(vm, c, SYSTEM_OPERAND(syndrome));

	skip_instruction(vm, c);
	if (WRITES_SGI1R(syndrome))
		return leave(KCORE_EXIT_SGI, value, 0, 0);
	/* Debug, performance and vendor registers read as zero and ignore writes. */
	if (syndrome % 2)
		REG(SYSTEM_OPERAND(syndrome)) = 0;
	return leave(RESUME, 0, 0, 0);
}

/*@ requires is_vm(vm) && is_vcpu(c) && trapped(vm, c, CLASS_WAIT);
  assigns vcpus[vm][c], reply_box;
  ensures shows{Pre, Post}(vm, c, \result) && \result != KCORE_EXIT_CPU_ON;
  ensures returns{Pre, Post}(vm, c, \result);
*/
static i64 on_wait(i64 vm, i64 c)
{
	u64 deadline = REG(R_TIMER_CONTROL) % 4 == TIMER_ARMED ? REG(R_TIMER_DEADLINE) + clock_offset[vm] : NEVER;

	skip_instruction(vm, c);
	if (vcpu_poll_timer(vm, c) || vcpu_has_backlog(vm, c))
		return leave(RESUME, 0, 0, 0);
	return leave(KCORE_EXIT_IDLE, deadline, 0, 0);
}

/*@ requires core_ok && is_busy(vm, c);
  requires calls(vm, c, KCORE_GUEST_GRANT) || calls(vm, c, KCORE_GUEST_REVOKE);
  assigns TABLES, granted_box, vcpus[vm][c], reply_box;
  ensures core_ok;
  ensures shows{Pre, Post}(vm, c, \result) && \result != KCORE_EXIT_CPU_ON;
  ensures grants_on_request{Pre, Post}(vm, c);
  ensures same_maps{Pre, Post};
  ensures returns{Pre, Post}(vm, c, \result);
*/
static i64 on_share(i64 vm, i64 c)
{
	u64 f = REG(1);

	if (f < RAM_FRAME || f >= FRAMES) {
		REG(0) = (u64)KCORE_REFUSED;
		return leave(RESUME, 0, 0, 0);
	}
	i64 p = table_lookup(vm, (i64)f);

	if (p == NONE) {
		/* The call is made again once the host has donated the frame. */
		REG(R_PC) -= 4;
		return leave(KCORE_EXIT_FAULT, f, 0, 0);
	}
	memory_share(p, REG(0) == KCORE_GUEST_GRANT);
	REG(0) = KCORE_OK;
	return leave(RESUME, 0, 0, 0);
}

/*@ requires core_ok && is_busy(vm, c) && calls(vm, c, PSCI_CPU_ON);
  assigns power_box, vcpus_box, reply_box;
  ensures core_ok;
  ensures shows{Pre, Post}(vm, c, \result);
  ensures starts_on_request{Pre, Post}(vm, c, \result);
  ensures returns{Pre, Post}(vm, c, \result);
  ensures starts_clean{Pre, Post}(vm, c, \result);
*/
static i64 on_cpu_on(i64 vm, i64 c)
{
	u64 other = REG(1);

	if (other >= VCPUS || power[vm][other] != OFF) {
		REG(0) = other >= VCPUS ? PSCI_INVALID : PSCI_ALREADY_ON;
		return leave(RESUME, 0, 0, 0);
	}
	REG(0) = 0;
	vcpu_reset(vm, (i64)other, REG(2), REG(3));
	power[vm][other] = READY;
	return leave(KCORE_EXIT_CPU_ON, other, 0, 0);
}

/*@ assigns \nothing;
  ensures \result == low_bits(word, n);
*/
static u64 keep_bits(u64 word, i64 n)
{
	return n >= 64 ? word : n <= 0 ? 0 : word & ((1UL << n) - 1);
}

/* Entropy must not come from the host. The lowest 64 bits go to x3, and the highest to x1. */
/*@ requires is_vm(vm) && is_vcpu(c) && REG(0) == TRNG_RND64;
  assigns vcpus[vm][c], token_box, outside;
  ensures \result == \old(quiet_result(vm, c));
  ensures BECOMES(quiet_word(vm, c, i));
*/
static u64 give_random(i64 vm, i64 c)
{
	if (REG(1) == 0 || REG(1) > TRNG_BITS)
		return PSCI_INVALID;
	i64 bits = (i64)REG(1);

	crypto_random(vm);
	REG(3) = keep_bits(token[0], bits);
	REG(2) = keep_bits(token[1], bits - 64);
	REG(1) = keep_bits(token[2], bits - 128);
	return 0;
}

/*@ requires is_vm(vm) && is_vcpu(c) && REG(0) == KCORE_GUEST_DISK_KEY;
  assigns vcpus[vm][c], token_box, outside;
  ensures \result == \old(quiet_result(vm, c));
  ensures BECOMES(quiet_word(vm, c, i));
*/
static u64 give_disk_key(i64 vm, i64 c)
{
	if (!crypto_disk_key(vm))
		return (u64)KCORE_REFUSED;
	REG(1) = token[0];
	REG(2) = token[1];
	REG(3) = token[2];
	return KCORE_OK;
}

/* The guest names the place where it expects the device, so the host cannot put a fake there. */
/*@ requires core_ok && is_vm(vm);
  assigns outside;
  ensures \result == (u64)KCORE_REFUSED ||
    vms[vm].device != NONE && f == (u64)vms[vm].bar_home && is_devices_answer(vms[vm].device, \result);
*/
static u64 accept_device(i64 vm, u64 f)
{
	if (vms[vm].device == NONE || f != (u64)vms[vm].bar_home)
		return (u64)KCORE_REFUSED;
	u32 ids = pci_start(vms[vm].device, vms[vm].bar_frame, vms[vm].bar_frames);

	return ids ? ids : (u64)KCORE_REFUSED;
}

/* The calls that the host never hears of. */
/*@ requires core_ok && is_vm(vm) && is_vcpu(c) && trapped(vm, c, CLASS_HVC);
  assigns vcpus[vm][c], token_box, outside;
  ensures \old(ASKS_DEVICE) ? is_devices_answer(vms[vm].device, \result) : \result == \old(quiet_result(vm, c));
  ensures BECOMES(quiet_word(vm, c, i));
*/
static u64 serve_quietly(i64 vm, i64 c)
{
	switch (REG(0)) {
	case KCORE_VERSION:
		return KCORE_ABI_VERSION;
	case KCORE_GUEST_ACCEPT_DEVICE:
		return accept_device(vm, REG(1));
	case KCORE_GUEST_DISK_KEY:
		return give_disk_key(vm, c);
	case PSCI_VERSION:
	case TRNG_VERSION:
		return VERSION_1_0;
	case SMCCC_VERSION:
		return VERSION_1_1;
	case PSCI_FEATURES:
		return REG(1) % 0x100000000 == SMCCC_VERSION ? 0 : PSCI_NOT_SUPPORTED;
	case PSCI_AFFINITY_INFO:
		return REG(1) >= VCPUS ? PSCI_INVALID : power[vm][REG(1)] == OFF;
	case TRNG_RND64:
		return give_random(vm, c);
	default:
		return PSCI_NOT_SUPPORTED;
	}
}

/*@ requires core_ok && is_vm(vm) && is_vcpu(c) && trapped(vm, c, CLASS_HVC) && !IS_SHARE && REG(0) != PSCI_CPU_ON;
  assigns vcpus[vm][c], reply_box, token_box, outside;
  ensures shows{Pre, Post}(vm, c, \result) && \result != KCORE_EXIT_CPU_ON;
  ensures returns{Pre, Post}(vm, c, \result);
*/
static i64 on_call(i64 vm, i64 c)
{
	if (REG(0) == KCORE_GUEST_CALL_HOST) {
		REG(R_AWAITED) = 1;
		return leave(KCORE_EXIT_CALL, REG(1), REG(2), REG(3));
	}
	if (REG(0) == PSCI_CPU_OFF)
		return leave(KCORE_EXIT_CPU_OFF, 0, 0, 0);
	if (REG(0) == PSCI_SYSTEM_OFF)
		return leave(KCORE_EXIT_POWER_OFF, 0, 0, 0);
	if (REG(0) == PSCI_SYSTEM_RESET)
		return leave(KCORE_EXIT_RESET, 0, 0, 0);
	u64 result = serve_quietly(vm, c);

	REG(0) = result;
	return leave(RESUME, 0, 0, 0);
}

/* The traps that change nothing but the vCPU itself. */
/*@ requires core_ok && is_vm(vm) && is_vcpu(c);
  requires trapped(vm, c, CLASS_HVC) ==> !IS_SHARE && REG(0) != PSCI_CPU_ON;
  assigns vcpus[vm][c], reply_box, token_box, outside;
  ensures shows{Pre, Post}(vm, c, \result) && \result != KCORE_EXIT_CPU_ON;
  ensures returns{Pre, Post}(vm, c, \result);
*/
static i64 on_own_trap(i64 vm, i64 c)
{
	u64 kind = CLASS(REG(R_SYNDROME));

	if (kind == CLASS_HVC)
		return on_call(vm, c);
	if (kind == CLASS_DATA_ABORT || kind == CLASS_FETCH_ABORT)
		return on_abort(vm, c);
	if (kind == CLASS_SYSTEM_REGISTER)
		return on_system_register(vm, c);
	if (kind == CLASS_WAIT)
		return on_wait(vm, c);
	/* If the timer and the host both have an interrupt, the guest traps again at once. */
	if (kind != CLASS_INTERRUPT)
		vcpu_reject(vm, c);
	else if (!vcpu_poll_timer(vm, c))
		return leave(KCORE_EXIT_INTERRUPT, 0, 0, 0);
	return leave(RESUME, 0, 0, 0);
}

i64 guest_trap(i64 vm, i64 c)
{
	if (CLASS(REG(R_SYNDROME)) == CLASS_HVC) {
		if (REG(0) == KCORE_GUEST_GRANT || REG(0) == KCORE_GUEST_REVOKE)
			return on_share(vm, c);
		if (REG(0) == PSCI_CPU_ON)
			return on_cpu_on(vm, c);
	}
	return on_own_trap(vm, c);
}
