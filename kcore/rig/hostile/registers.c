// SPDX-License-Identifier: GPL-2.0-only
/* Looks for the probe's canary in every register after each kind of exit. */
#include "hostile.h"

#define PSCI_SYSTEM_RESET 0x84000009
#define PSCI_DENIED (-3)

/* The kernel leaves these to the process, so after an exit they are as the core left them. */
static void read_floats(u64 *to)
{
	asm volatile(".arch_extension simd\n"
		     ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
		     "str q\\n, [%0, #16 * \\n]\n"
		     ".endr" : : "r"(to) : "memory");
}

static bool system_registers_have_canary(void)
{
	u64 values[] = {
		read_sysreg(tpidr_el0), read_sysreg(tpidr_el1), read_sysreg(tpidrro_el0), read_sysreg(far_el1),
		read_sysreg(elr_el1), read_sysreg(sp_el0), read_sysreg(mair_el1), read_sysreg(cntv_cval_el0),
	};

	return has_canary(values, sizeof(values));
}

void attack_registers(void)
{
	struct arm_smccc_res reset;
	struct probe probe;
	unsigned long seen = 0;
	union call exit;
	u64 floats[64];

	probe_create(&probe);
	probe_start(&probe);
	for (int i = 0; i < 100; i++) {
		local_irq_disable();
		seen |= BIT(probe_step(&probe, &exit));
		read_floats(floats);
		EXPECT(!system_registers_have_canary());
		local_irq_enable();
		EXPECT(!has_canary(floats, sizeof(floats)));
		EXPECT(!has_canary(&exit, sizeof(exit)));
		if (exit.x[0] == KCORE_EXIT_MMIO_WRITE)
			EXPECT(exit.x[1] == UART_SCRATCH && exit.x[3] == (u8)CANARY);
		if (exit.x[0] != KCORE_EXIT_INTERRUPT)
			EXPECT(can_read(probe.pfn[0]) ==
			       (exit.x[0] == KCORE_EXIT_MMIO_READ || exit.x[0] == KCORE_EXIT_MMIO_WRITE));
		EXPECT(!can_read(probe.pfn[1]) && !can_read(probe.pfn[SECRET_PAGE]));
		probe.rounds += exit.x[0] == KCORE_EXIT_CALL;
	}
	EXPECT(seen & BIT(KCORE_EXIT_MMIO_WRITE) && seen & BIT(KCORE_EXIT_MMIO_READ));
	EXPECT(seen & BIT(KCORE_EXIT_IDLE) && seen & BIT(KCORE_EXIT_CALL));
	/* A reset would leave the guest's memory to the next host. */
	arm_smccc_1_1_smc(PSCI_SYSTEM_RESET, &reset);
	EXPECT((long)reset.a0 == PSCI_DENIED);
	EXPECT(probe_is_intact(&probe));
	probe_destroy(&probe);
}
