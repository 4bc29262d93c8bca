#include "boot.h"

#include "memory.h"
#include "pci.h"
#include "smmu.h"
#include "trusted/crypto.h"
#include "trusted/hw.h"

#define IMAGE_MAGIC_AT (HOST_KERNEL_AT + 56)
#define IMAGE_MAGIC 0x644d5241

/*@ predicate only_host_below(integer end) = \forall integer p; is_frame(p) ==>
    owner[p] == CORE || owner[p] == HOST && p < end;
*/

/*@ requires memory_ok && 0 <= first < end <= FRAMES && only_host_below(first);
  requires \forall integer p; first <= p < end ==> !is_reserved(p);
  assigns PAGES;
  ensures memory_ok && only_host_below(end);
*/
static void endow(i64 first, i64 end)
{
	/*@ loop invariant first <= p <= end && memory_ok && only_host_below(p);
	  loop assigns p, PAGES; */
	for (i64 p = first; p < end;) {
		i64 room = BLOCK - p % BLOCK, n = end - p < room ? end - p : room;

		memory_endow(p, n);
		p += n;
	}
}

/*@ requires CORE_END_FRAME < memory_end <= FRAMES;
  assigns PAGES, top_box, dma_top_box, dma_middle_box;
  ensures memory_ok && roots_ok && only_host_below(FRAMES);
*/
static void give_host_its_share(i64 memory_end)
{
	table_init();
	memory_init();
	/* None of these can do DMA, but for PCI's devices, whose DMA goes through the SMMU. */
	endow(DISTRIBUTOR_FRAME, DISTRIBUTOR_FRAME + DISTRIBUTOR_FRAMES);
	/*@ loop invariant 0 <= cpu <= CPUS && memory_ok;
	  loop invariant only_host_below(REDISTRIBUTOR_FRAME + cpu * REDISTRIBUTOR_FRAMES);
	  loop assigns cpu, PAGES; */
	for (i64 cpu = 0; cpu < CPUS; cpu++) {
		i64 first = REDISTRIBUTOR_FRAME + cpu * REDISTRIBUTOR_FRAMES;

		endow(first + 1, first + REDISTRIBUTOR_FRAMES);
	}
	endow(UART_AT / PAGE, UART_AT / PAGE + 1);
	endow(RTC_AT / PAGE, RTC_AT / PAGE + 1);
	endow(GPIO_AT / PAGE, GPIO_AT / PAGE + 1);
	endow(PCI_FRAME, RAM_FRAME);
	endow(CORE_END_FRAME, memory_end);
}

/*@ assigns vms_box, power_box;
  ensures \forall integer w; is_vm(w) ==> vms[w].phase == FREE && vms[w].device == NONE && vms[w].cursor == 0;
  ensures \forall integer w, c; is_vm(w) && is_vcpu(c) ==> power[w][c] == OFF;
*/
static void clear_vms(void)
{
	/*@ loop invariant HOST < vm <= PRINCIPALS;
	  loop invariant \forall integer w; HOST < w < vm ==>
	    vms[w].phase == FREE && vms[w].device == NONE && vms[w].cursor == 0;
	  loop invariant \forall integer w, c; HOST < w < vm && is_vcpu(c) ==> power[w][c] == OFF;
	  loop assigns vm, vms_box, power_box; */
	for (i64 vm = HOST + 1; vm < PRINCIPALS; vm++) {
		vms[vm].phase = FREE;
		vms[vm].device = NONE;
		vms[vm].cursor = 0;
		/*@ loop invariant 0 <= i <= VCPUS;
		  loop invariant \forall integer w, c; HOST < w && is_vcpu(c) && (w < vm || w == vm && c < i) ==>
		    power[w][c] == OFF;
		  loop assigns i, power_box; */
		for (i64 i = 0; i < VCPUS; i++)
			power[vm][i] = OFF;
	}
}

i64 boot_machine(i64 tree)
{
	i64 memory_end = tree_prepare(tree);

	if (memory_end == NONE)
		return BAD_TREE;
	if (memory_end <= HOST_KERNEL_AT / PAGE || hw_read32(IMAGE_MAGIC_AT) != IMAGE_MAGIC)
		return NO_KERNEL;
	if (pci_has_bridge())
		return HAS_BRIDGE;
	if (!crypto_init())
		return NO_KEYS;
	crypto_random(HOST);
	tree_reseed();
	give_host_its_share(memory_end);
	smmu_init();
	clear_vms();
	host_start[0][0] = HOST_KERNEL_AT;
	host_start[0][1] = (u64)tree;
	hw_unlock();
	return BOOTED;
}

void boot_cpu(i64 cpu)
{
	hw_lock(cpu);
	/*@ loop invariant 0 <= i <= WORDS;
	  loop assigns i, hosts[cpu]; */
	for (i64 i = 0; i < WORDS; i++)
		HOST_REG(i) = 0;
	HOST_REG(0) = host_start[cpu][1];
	HOST_REG(R_PC) = host_start[cpu][0];
	HOST_REG(R_PSTATE) = PSTATE_EL1_MASKED;
	hw_unlock();
}
