#include "vm.h"

#include "pci.h"
#include "smmu.h"
#include "trusted/crypto.h"
#include "trusted/hw.h"
#include "vcpu.h"

i64 vm_in_phase(i64 vm, i64 phase)
{
	return HOST < vm && vm < PRINCIPALS && vms[vm].phase == phase;
}

i64 vm_at_rest(i64 vm)
{
	/*@ loop invariant 0 <= c <= VCPUS && \forall integer d; 0 <= d < c ==> power[vm][d] < BUSY;
	  loop assigns c; */
	for (i64 c = 0; c < VCPUS; c++)
		if (power[vm][c] >= BUSY)
			return 0;
	return 1;
}

i64 vm_owns_nothing(i64 vm)
{
	/*@ loop invariant 0 <= p <= FRAMES && \forall integer q; 0 <= q < p ==> owner[q] != vm;
	  loop assigns p; */
	for (i64 p = 0; p < FRAMES; p++)
		if (owner[p] == vm)
			return 0;
	return 1;
}

i64 vm_can_take_ram(i64 vm, i64 f, i64 p, i64 n)
{
	return f >= RAM_FRAME && p >= RAM_FRAME && memory_can_take(vm, f, p, n);
}

i64 vm_create(i64 vm)
{
	if (!vm_in_phase(vm, FREE))
		return KCORE_REFUSED;
	/*@ loop invariant 0 <= c <= VCPUS;
	  loop invariant same_regs_but{Pre, Here}(vm);
	  loop invariant \forall integer w, d; is_vm(w) && is_vcpu(d) ==>
	    power[w][d] == (w == vm && d < c ? OFF : \at(power[w][d], Pre));
	  loop invariant \forall integer d; 0 <= d < c ==> is_reset(vm, d, 0, 0);
	  loop assigns c, power_box, vcpus_box; */
	for (i64 c = 0; c < VCPUS; c++) {
		power[vm][c] = OFF;
		vcpu_reset(vm, c, 0, 0);
	}
	crypto_reset(vm);
	clock_offset[vm] = 0;
	vms[vm].phase = LOADING;
	vms[vm].exportable = 0;
	vms[vm].cursor = 0;
	return KCORE_OK;
}

i64 vm_load(i64 vm, i64 f, i64 p, i64 n)
{
	if (!vm_in_phase(vm, LOADING) || !vm_can_take_ram(vm, f, p, n))
		return KCORE_REFUSED;
	memory_take(vm, f, p, n, 0);
	/*@ loop invariant 0 <= i <= n;
	  loop assigns i, outside; */
	for (i64 i = 0; i < n; i++)
		crypto_measure(vm, f + i, p + i);
	return KCORE_OK;
}

/*@ requires core_ok;
  assigns \nothing;
  ensures \result != 0 <==> may_assign(vm, f, p, n, device);
*/
static i64 can_assign(i64 vm, i64 f, i64 p, i64 n, i64 device)
{
	if (!vm_in_phase(vm, LOADING) || vms[vm].device != NONE)
		return 0;
	/* Only a device's first function need say that it has others. */
	if (device < 0 || device >= STREAMS || device % 8 || owner[ECAM_FRAME + device] != HOST)
		return 0;
	return f < RAM_FRAME && memory_can_take(vm, f, p, n) && PCI_FRAME <= p && p + n <= PCI_END_FRAME;
}

/* The device's DMA stays off until the guest accepts it. */
i64 vm_assign(i64 vm, i64 f, i64 p, i64 n, i64 device)
{
	if (!can_assign(vm, f, p, n, device))
		return KCORE_REFUSED;
	memory_seize(ECAM_FRAME + device);
	memory_take(vm, f, p, n, 0);
	pci_silence(device);
	pci_place(device, p);
	smmu_attach(device, vm);
	vms[vm].device = device;
	vms[vm].bar_home = f;
	vms[vm].bar_frame = p;
	vms[vm].bar_frames = n;
	return KCORE_OK;
}

i64 vm_boot(i64 vm, i64 entry, i64 argument, i64 policy, i64 identity)
{
	if (!vm_in_phase(vm, LOADING))
		return KCORE_REFUSED;
	if (!crypto_verify(vm, (u64)entry, (u64)argument, (u64)policy, (u64)identity))
		return KCORE_FORGED;
	vcpu_reset(vm, 0, (u64)entry, (u64)argument);
	clock_offset[vm] = hw_counter();
	power[vm][0] = READY;
	vms[vm].exportable = policy == KCORE_POLICY_SNAPSHOT || policy == KCORE_POLICY_MOVE ? policy : 0;
	vms[vm].phase = RUNNING;
	return KCORE_OK;
}

i64 vm_donate(i64 vm, i64 f, i64 p, i64 n)
{
	if (!vm_in_phase(vm, RUNNING) || !vm_can_take_ram(vm, f, p, n))
		return KCORE_REFUSED;
	/* No signature covers these frames, so the host must not choose their contents. */
	memory_take(vm, f, p, n, 1);
	return KCORE_OK;
}

i64 vm_stop(i64 vm)
{
	if (vm <= HOST || vm >= PRINCIPALS || vms[vm].phase == FREE || !vm_at_rest(vm))
		return KCORE_REFUSED;
	/* The device may hold the VM's data, and not all can be reset. So no one gets it again. */
	if (vms[vm].device != NONE) {
		pci_silence(vms[vm].device);
		smmu_attach(vms[vm].device, CORE);
	}
	vms[vm].device = NONE;
	vms[vm].phase = STOPPED;
	return KCORE_OK;
}

i64 vm_reclaim(i64 vm, i64 f, i64 p, i64 n)
{
	if (!vm_in_phase(vm, STOPPED) || !memory_holds(vm, f, p, n))
		return KCORE_REFUSED;
	memory_return(vm, f, p, n);
	return KCORE_OK;
}

i64 vm_free(i64 vm)
{
	if (!vm_in_phase(vm, STOPPED) || !vm_owns_nothing(vm))
		return KCORE_REFUSED;
	crypto_reset(vm);
	vms[vm].phase = FREE;
	return KCORE_OK;
}
