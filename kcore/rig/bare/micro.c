/*
 * Counts the instructions of four operations, guest, hypervisor and host together. Under QEMU's
 * -icount shift=0 an instruction takes a nanosecond. The least of many batches is one that no
 * interrupt of the host fell into.
 */
#include <kcore/abi.h>
#include <stdint.h>

#include "bare.h"

#define BATCH 64
#define BATCHES 100
#define DISTRIBUTOR 0x08000000
#define SECOND_SGI_FRAME 0x080d0000
#define PSCI_CPU_ON 0xc4000003
#define PSCI_SYSTEM_OFF 0x84000008
#define SPURIOUS 1023

#define GET(name) ({ uint64_t value; __asm__ volatile("isb; mrs %0, " #name : "=r"(value)); value; })
#define SET(name, value) __asm__ volatile("msr " #name ", %0; isb" : : "r"((uint64_t)(value)))
#define DEVICE(type, address) (*(volatile type *)(address))

extern char _start[];
static volatile int received;

static void call(uint64_t function, uint64_t a, uint64_t b)
{
	register uint64_t x0 __asm__("x0") = function, x1 __asm__("x1") = a;
	register uint64_t x2 __asm__("x2") = b, x3 __asm__("x3") = 0;

	__asm__ volatile("hvc #0" : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3) : : "memory");
}

static void print(const char *text)
{
	while (*text)
		DEVICE(char, UART_AT) = *text++;
}

static void print_number(uint64_t n)
{
	if (n >= 10)
		print_number(n / 10);
	DEVICE(char, UART_AT) = '0' + n % 10;
}

/* YIELD makes the emulator switch CPUs, so waiting adds only a few instructions. */
static void await_receiver(void)
{
	while (!received)
		__asm__ volatile("yield");
	received = 0;
}

void receive(void)
{
	DEVICE(uint32_t, SECOND_SGI_FRAME + 0x80) = ~0U;
	DEVICE(uint32_t, SECOND_SGI_FRAME + 0x100) = 1;
	SET(icc_pmr_el1, 0xff);
	SET(icc_igrpen1_el1, 1);
	for (;;) {
		received = 1;
		while (GET(icc_iar1_el1) == SPURIOUS)
			__asm__ volatile("yield");
		SET(icc_eoir1_el1, 0);
	}
}

enum operation { HYPERCALL, KERNEL_IO, USER_IO, IPI };

static inline __attribute__((always_inline)) void report(const char *name, enum operation operation)
{
	uint64_t least = ~0UL;

	for (int batch = 0; batch < BATCHES; batch++) {
		uint64_t start = GET(cntvct_el0);

		for (int i = 0; i < BATCH; i++) {
			if (operation == HYPERCALL)
				call(KCORE_GUEST_CALL_HOST, 0, 0);
			if (operation == KERNEL_IO)
				DEVICE(uint32_t, DISTRIBUTOR + 8);
			if (operation == USER_IO)
				DEVICE(char, UART_SCRATCH);
			if (operation == IPI) {
				SET(icc_sgi1r_el1, 2);
				await_receiver();
			}
		}
		uint64_t ticks = GET(cntvct_el0) - start;

		least = ticks < least ? ticks : least;
	}
	print("result ");
	print(name);
	print(" ");
	print_number((least * 1000000000 / GET(cntfrq_el0) + BATCH / 2) / BATCH);
	print("\n");
}

void measure(void)
{
	DEVICE(uint32_t, DISTRIBUTOR) = 0x12;
	report("hypercall", HYPERCALL);
	report("kernel-io", KERNEL_IO);
	report("user-io", USER_IO);
	call(PSCI_CPU_ON, 1, (uint64_t)_start);
	await_receiver();
	report("virtual-ipi", IPI);
	call(PSCI_SYSTEM_OFF, 0, 0);
}
