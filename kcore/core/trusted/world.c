/* The world switch. */
#include "hw.h"
#include "sysreg.h"

/* A guest's accesses to debug and performance registers trap. */
#define MDCR_TRAPS 0xe60

#define EXCEPTION_REGISTERS(X) \
	X(R_SCTLR, sctlr_el1) X(R_VBAR, vbar_el1) X(R_ESR, esr_el1) X(R_FAR, far_el1) \
	X(R_ELR, elr_el1) X(R_SPSR, spsr_el1)

/* A guest cannot write the last three, so the host's breakpoints and counters are off for it. */
#define OTHER(n) (R_OTHER_SYSTEM + (n))
#define SYSTEM_REGISTERS(X) EXCEPTION_REGISTERS(X) \
	X(OTHER(0), cpacr_el1) X(OTHER(1), ttbr0_el1) X(OTHER(2), ttbr1_el1) X(OTHER(3), tcr_el1) \
	X(OTHER(4), afsr0_el1) X(OTHER(5), afsr1_el1) X(OTHER(6), mair_el1) X(OTHER(7), amair_el1) \
	X(OTHER(8), contextidr_el1) X(OTHER(9), cntkctl_el1) X(OTHER(10), par_el1) \
	X(OTHER(11), tpidr_el1) X(OTHER(12), tpidr_el0) X(OTHER(13), tpidrro_el0) \
	X(OTHER(14), sp_el0) X(OTHER(15), sp_el1) X(OTHER(16), csselr_el1) \
	X(R_TIMER_DEADLINE, cntv_cval_el0) X(R_TIMER_CONTROL, cntv_ctl_el0) \
	X(OTHER(17), mdscr_el1) X(OTHER(18), pmcr_el0) X(OTHER(19), pmuserenr_el0)

/* The host uses the real interrupt interface, and cannot see these. */
#define INTERRUPT_REGISTERS(X) \
	X(R_LIST, ich_lr0_el2) X(R_LIST + 1, ich_lr1_el2) X(R_LIST + 2, ich_lr2_el2) \
	X(R_LIST + 3, ich_lr3_el2) X(R_VGIC, ich_vmcr_el2) X(R_VGIC + 1, ich_ap0r0_el2) \
	X(R_VGIC + 2, ich_ap1r0_el2)

#define SAVE(i, name) state->word[i] = GET(name);
#define LOAD(i, name) SET(name, state->word[i]);

static void save(struct cpu *state)
{
	SYSTEM_REGISTERS(SAVE)
}

static void load(const struct cpu *state)
{
	SYSTEM_REGISTERS(LOAD)
}

void hw_read_exception(i64 cpu)
{
	struct cpu *state = &hosts[cpu];

	EXCEPTION_REGISTERS(SAVE)
}

void hw_write_exception(i64 cpu)
{
	const struct cpu *state = &hosts[cpu];

	EXCEPTION_REGISTERS(LOAD)
}

/* A VM's vCPUs share its tag in the TLB, but each expects a TLB of its own. */
static void forget_sibling(i64 cpu, i64 vm, i64 c)
{
	static i64 last[CPUS][PRINCIPALS];

	if (last[cpu][vm] != c)
		DO("isb; tlbi vmalle1; ic iallu; dsb nsh");
	last[cpu][vm] = c;
}

void hw_run(i64 cpu, i64 vm, i64 c)
{
	static struct cpu parked[CPUS];
	struct cpu *host = &parked[cpu], *state = &vcpus[vm][c];
	u64 mdcr = GET(mdcr_el2);

	save(host);
	swap_floats(&host->word[R_FLOAT], &state->word[R_FLOAT]);
	/* The guest gets the virtual timer, so EL2's own stands in for the host's. */
	SET(cnthp_cval_el2, host->word[R_TIMER_DEADLINE]);
	SET(cnthp_ctl_el2, host->word[R_TIMER_CONTROL]);
	SET(cntvoff_el2, clock_offset[vm]);
	SET(cnthctl_el2, CNTHCTL_GUEST);
	/* The host's table walks must end before its registers go. */
	DO("dsb nsh");
	load(state);
	SET(vttbr_el2, vttbr(vm));
	forget_sibling(cpu, vm, c);
	SET(vmpidr_el2, 0x80000000 | c);
	SET(hcr_el2, HCR_GUEST);
	SET(mdcr_el2, mdcr | MDCR_TRAPS);
	INTERRUPT_REGISTERS(LOAD)
	SET(ich_hcr_el2, 1);
	SET(vbar_el2, guest_vectors);

	enter_guest(state);

	SET(vbar_el2, host_vectors);
	DO("dsb sy; isb");
	INTERRUPT_REGISTERS(SAVE)
	SET(ich_hcr_el2, 0);
	save(state);
	swap_floats(&state->word[R_FLOAT], &host->word[R_FLOAT]);
	SET(mdcr_el2, mdcr);
	SET(hcr_el2, HCR_HOST);
	SET(vmpidr_el2, GET(mpidr_el1));
	SET(vttbr_el2, vttbr(HOST));
	SET(cntv_ctl_el0, 0);
	SET(cntvoff_el2, 0);
	SET(cnthctl_el2, CNTHCTL_HOST);
	SET(cnthp_ctl_el2, 0);
	load(host);
}
