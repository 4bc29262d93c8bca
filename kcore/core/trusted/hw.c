/* Devices, caches, TLBs, the firmware and the lock. */
#include "hw.h"

#include "../psci.h"
#include "sysreg.h"

u32 hw_read32(i64 address)
{
	u32 value = *(volatile u32 *)address;

	DO("dsb sy");
	return value;
}

void hw_write32(i64 address, u32 value)
{
	DO("dsb sy");
	*(volatile u32 *)address = value;
}

/* The host starts with its caches off. */
void hw_write_tree(i64 address, u32 value)
{
	*(volatile u32 *)address = value;
	__asm__ volatile("dc civac, %0; dsb sy" : : "r"(address) : "memory");
}

void hw_publish(void)
{
	DO("dsb sy");
}

void hw_flush_tlb(i64 who)
{
	u64 present = GET(vttbr_el2);

	DO("dsb ish");
	SET(vttbr_el2, vttbr(who));
	DO("isb; tlbi vmalls12e1is; dsb ish");
	SET(vttbr_el2, present);
	DO("isb");
}

void hw_flush_cache(i64 first, i64 n)
{
	i64 line = 4 << (GET(ctr_el0) >> 16 & 15);

	DO("dsb sy");
	for (i64 at = first * PAGE; at < (first + n) * PAGE; at += line)
		__asm__ volatile("dc civac, %0" : : "r"(at));
	DO("dsb sy; ic ialluis; dsb ish");
}

u64 hw_counter(void)
{
	DO("isb");
	return GET(cntpct_el0);
}

static u64 call_firmware(u64 function, u64 a, u64 b, u64 c)
{
	register u64 x0 __asm__("x0") = function, x1 __asm__("x1") = a;
	register u64 x2 __asm__("x2") = b, x3 __asm__("x3") = c;

	__asm__ volatile("smc #0" : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3) : : "x4", "x5", "x6", "x7", "x8",
			 "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17", "memory");
	return x0;
}

u64 hw_firmware(u64 function, u64 a, u64 b)
{
	return call_firmware(function, a, b, 0);
}

u64 hw_cpu_on(i64 cpu)
{
	return call_firmware(PSCI_CPU_ON, cpu, (u64)other_cpu, cpu);
}

/* A ticket lock, which the first CPU holds from the start. proof/models/lock.pml models it. */
static u32 next_ticket = 1, now_serving;

void hw_lock(i64 cpu)
{
	u32 ticket = __atomic_fetch_add(&next_ticket, 1, __ATOMIC_RELAXED);

	(void)cpu;
	while (__atomic_load_n(&now_serving, __ATOMIC_ACQUIRE) != ticket)
		DO("yield");
}

void hw_unlock(void)
{
	__atomic_store_n(&now_serving, now_serving + 1, __ATOMIC_RELEASE);
}
