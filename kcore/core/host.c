#include "host.h"

#include "gic.h"
#include "hypercall.h"
#include "run.h"
#include "trusted/hw.h"

#define FIRST_TOKEN_REGISTER 6

/*
 * A forbidden access is reported as an alignment fault. Linux answers that with SIGBUS in a
 * process and with its fix-up tables in the kernel, while it would retry a translation fault for
 * ever, and die of an external abort.
 */
#define SYNDROME_ALIGNMENT 0x2000021
#define CLASS_UNIT 0x4000000

/*@ requires is_cpu(cpu);
  assigns hosts[cpu];
  ensures \forall integer i; 0 <= i < WORDS ==>
    HOST_REG(i) == (i == 0 ? result : i <= REPLY_WORDS ? reply[i - 1] : \old(HOST_REG(i)));
*/
static void answer(i64 cpu, u64 result)
{
	HOST_REG(0) = result;
	HOST_REG(1) = reply[0];
	HOST_REG(2) = reply[1];
	HOST_REG(3) = reply[2];
}

#define ARGUMENT(i) \old((i64)HOST_REG(i))
#define REPLY_IN_REGISTERS \
	(HOST_REG(1) == reply[0] && HOST_REG(2) == reply[1] && HOST_REG(3) == reply[2] && \
	 \forall integer i; REPLY_WORDS < i < WORDS ==> HOST_REG(i) == \old(HOST_REG(i)))

/*@ requires locked && core_ok && is_cpu(cpu);
  assigns SHARED, locked, shown_box, hosts[cpu];
  ensures locked && core_ok && REPLY_IN_REGISTERS && is_shown((i64)HOST_REG(0));
*/
static void on_run(i64 cpu)
{
	answer(cpu, (u64)run_vcpu(cpu, (i64)HOST_REG(1), (i64)HOST_REG(2), HOST_REG(3), HOST_REG(4)));
}

/*@ requires core_ok && is_cpu(cpu);
  assigns SHARED, hosts[cpu];
  ensures core_ok && REPLY_IN_REGISTERS;
  ensures host_step{Pre, Post}(\old(HOST_REG(0)), ARGUMENT(1), ARGUMENT(2), ARGUMENT(3), ARGUMENT(4),
    ARGUMENT(5), (i64)HOST_REG(0));
  ensures hands_over{Pre, Post}(\old(HOST_REG(0)), ARGUMENT(1), ARGUMENT(2), ARGUMENT(3), ARGUMENT(4),
    ARGUMENT(5), (i64)HOST_REG(0));
  ensures replies_token(reply_words(\old(HOST_REG(0)), (i64)HOST_REG(0)));
*/
static void on_hypercall(i64 cpu)
{
	/*@ loop invariant 0 <= i <= TOKEN_WORDS;
	  loop assigns i, token_box; */
	for (i64 i = 0; i < TOKEN_WORDS; i++)
		token[i] = HOST_REG(FIRST_TOKEN_REGISTER + i);
	i64 result = hypercall(HOST_REG(0), (i64)HOST_REG(1), (i64)HOST_REG(2), (i64)HOST_REG(3),
			       (i64)HOST_REG(4), (i64)HOST_REG(5));

	answer(cpu, (u64)result);
	//@ assert (i64)HOST_REG(0) == result;
}

/* Memory outlives a reset, and the next host would own all of it. */
/*@ assigns outside; */
static u64 end_machine(u64 function)
{
	/*@ loop invariant HOST < vm <= PRINCIPALS && \forall integer w; HOST < w < vm ==> vms[w].phase == FREE;
	  loop assigns vm; */
	for (i64 vm = HOST + 1; vm < PRINCIPALS; vm++)
		if (vms[vm].phase != FREE)
			return PSCI_DENIED;
	//@ assert no_vm_is_left: \forall integer w; is_vm(w) ==> vms[w].phase == FREE;
	return hw_firmware(function, 0, 0);
}

/*@ assigns start_box, outside; */
static u64 on_firmware_call(u64 function, u64 a, u64 b, u64 c)
{
	switch (function) {
	case PSCI_VERSION:
		return VERSION_1_0;
	case PSCI_AFFINITY_INFO:
		return hw_firmware(function, a, b);
	case PSCI_CPU_ON:
		if (a >= CPUS)
			return PSCI_INVALID;
		host_start[a][0] = b;
		host_start[a][1] = c;
		return hw_cpu_on((i64)a);
	case PSCI_SYSTEM_OFF:
	case PSCI_SYSTEM_RESET:
		return end_machine(function);
	default:
		return PSCI_NOT_SUPPORTED;
	}
}

/*@ requires is_cpu(cpu);
  assigns hosts[cpu];
  ensures HOST_REG(R_PSTATE) == PSTATE_EL1_MASKED;
*/
static void raise_exception(i64 cpu, u64 syndrome)
{
	hw_read_exception(cpu);
	HOST_REG(R_ESR) = syndrome;
	HOST_REG(R_FAR) = HOST_REG(R_FAULT_VA);
	HOST_REG(R_ELR) = HOST_REG(R_PC);
	HOST_REG(R_SPSR) = HOST_REG(R_PSTATE);
	HOST_REG(R_PC) = HOST_REG(R_VBAR) + vcpu_vector(HOST_REG(R_PSTATE));
	HOST_REG(R_PSTATE) = PSTATE_EL1_MASKED;
	hw_write_exception(cpu);
}

/* The exception that a trap earns the host, or 0 if it only met a block being split or merged. */
/*@ requires core_ok && is_cpu(cpu);
  assigns \nothing;
*/
static u64 exception_for(i64 cpu)
{
	u64 syndrome = HOST_REG(R_SYNDROME), p = FAULT_FRAME(HOST_REG(R_FAULT_IPA));
	u64 from_kernel = HOST_REG(R_PSTATE) % 16 != 0;

	if (CLASS(syndrome) != CLASS_DATA_ABORT && CLASS(syndrome) != CLASS_FETCH_ABORT)
		return SYNDROME_UNDEFINED;
	if (IS_TRANSLATION_FAULT(syndrome) && p < FRAMES && table_lookup(HOST, (i64)p) != NONE)
		return 0;
	return (CLASS(syndrome) + from_kernel) * CLASS_UNIT + IS_WRITE(syndrome) * 0x40 + SYNDROME_ALIGNMENT;
}

/*@ requires core_ok && is_cpu(cpu) && below_el2(HOST_REG(R_PSTATE));
  assigns hosts[cpu], start_box, outside;
  ensures below_el2(HOST_REG(R_PSTATE));
*/
static void on_other_trap(i64 cpu)
{
	if (CLASS(HOST_REG(R_SYNDROME)) == CLASS_SMC) {
		HOST_REG(0) = on_firmware_call(HOST_REG(0), HOST_REG(1), HOST_REG(2), HOST_REG(3));
		HOST_REG(R_PC) += 4;
	} else if (!gic_mediate(cpu)) {
		u64 syndrome = exception_for(cpu);

		if (syndrome)
			raise_exception(cpu, syndrome);
	}
}

void host_trap(i64 cpu)
{
	u64 kind = CLASS(HOST_REG(R_SYNDROME));

	/* This call does not return, so it must not take the lock with it. */
	if (kind == CLASS_SMC && HOST_REG(0) == PSCI_CPU_OFF)
		hw_firmware(PSCI_CPU_OFF, 0, 0);
	hw_lock(cpu);
	if (kind != CLASS_HVC)
		on_other_trap(cpu);
	else if (HOST_REG(0) == KCORE_VCPU_RUN)
		on_run(cpu);
	else
		on_hypercall(cpu);
	hw_unlock();
}
