/* Sets each CPU's EL2 up, and says why if the core cannot go on. */
#include "../boot.h"
#include "sysreg.h"

#define VTCR 0x80003560 /* 32-bit addresses from level 1, 4 KiB pages, coherent walks */
#define CPTR 0x1033ff /* trace registers trap, since a trace unit could follow a guest */
#define UART_FLAGS 0x18
#define UART_FULL 0x20

static void print(const char *text)
{
	for (; *text; text++) {
		while (*(volatile u32 *)(UART_AT + UART_FLAGS) & UART_FULL)
			;
		*(volatile u32 *)UART_AT = *text;
	}
}

static _Noreturn void halt(const char *why)
{
	print("kcore: ");
	print(why);
	print("\n");
	for (;;)
		DO("wfi");
}

/* It prints no register, since one could hold a guest's data. */
_Noreturn void crash(void)
{
	halt("the core took an exception, and has stopped this CPU.");
}

/* Later versions of the architecture add state that world.c does not switch. */
static void check_cpu(i64 cpu)
{
	if ((GET(mpidr_el1) & 0xff00ffffff) != (u64)cpu)
		halt("CPUs must be numbered from 0, in one cluster.");
	if (GET(id_aa64isar1_el1) || GET(id_aa64pfr1_el1) || GET(id_aa64pfr0_el1) >> 28 ||
	    GET(id_aa64mmfr1_el1) || GET(id_aa64dfr0_el1) >> 32)
		halt("this CPU is newer than Armv8.0. Give QEMU -cpu cortex-a72.");
	if (!(GET(id_aa64pfr0_el1) >> 24))
		halt("there is no GICv3. Give QEMU -M virt,gic-version=3.");
	SET(icc_sre_el2, 0xf);
	DO("isb");
	if ((GET(ich_vtr_el2) & 31) + 1 < LISTS || (GET(ich_vtr_el2) >> 26 & 7) != 4)
		halt("the GIC must have 4 list registers and 5 bits of preemption.");
}

_Noreturn void start_cpu(i64 cpu)
{
	SET(vbar_el2, host_vectors);
	check_cpu(cpu);
	boot_cpu(cpu);
	SET(vtcr_el2, VTCR);
	SET(vttbr_el2, vttbr(HOST));
	SET(hcr_el2, HCR_HOST);
	SET(cptr_el2, CPTR);
	SET(hstr_el2, 0);
	SET(mdcr_el2, GET(pmcr_el0) >> 11 & 31);
	SET(cnthctl_el2, CNTHCTL_HOST);
	SET(cnthp_ctl_el2, 0);
	SET(cntvoff_el2, 0);
	SET(ich_hcr_el2, 0);
	SET(vpidr_el2, GET(midr_el1));
	SET(vmpidr_el2, GET(mpidr_el1));
	SET(sctlr_el1, SCTLR_MMU_OFF);
	DO("dsb sy; isb; tlbi alle1; dsb sy; isb");
	resume(&hosts[cpu]);
}

_Noreturn void start_machine(i64 tree)
{
	SET(vbar_el2, host_vectors);
	check_cpu(0);
	switch (boot_machine(tree)) {
	case BOOTED:
		print("kcore: starting the host at EL1\n");
		start_cpu(0);
	case NO_KEYS:
		halt("there are no machine keys at 0x40100000. `skvm kcore keygen` makes them.");
	case HAS_BRIDGE:
		halt("PCI has a bridge, behind which a device could pass for another. Put every device on bus 0.");
	case NO_KERNEL:
		halt("there is no arm64 Image at 0x60000000. Load one there, and give QEMU -m 1024 or more.");
	default:
		halt("the device tree does not fit. Give QEMU -M virt,iommu=smmuv3,highmem=off and at most "
		     "-m 3072, and neither default-bus-bypass-iommu=on nor dtb-randomness=off.");
	}
}
