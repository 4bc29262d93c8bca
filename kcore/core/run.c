#include "run.h"

#include "trusted/hw.h"

/*@ requires core_ok && is_cpu(cpu);
  assigns power_box, vcpus_box;
  ensures core_ok;
  ensures enters{Pre, Post}(cpu, vm, c, \result);
*/
static i64 enter(i64 cpu, i64 vm, i64 c, u64 value, u64 interrupts)
{
	if (!vm_in_phase(vm, RUNNING) || c < 0 || c >= VCPUS || power[vm][c] != READY)
		return KCORE_REFUSED;
	power[vm][c] = BUSY + cpu;
	vcpu_answer(vm, c, value, interrupts);
	return KCORE_OK;
}

/*@ requires locked && core_ok && is_cpu(cpu) && is_vm(vm) && is_vcpu(c) && power[vm][c] == BUSY + cpu;
  assigns SHARED, locked;
  ensures locked && core_ok && power[vm][c] == BUSY + cpu;
*/
static void run_until_trap(i64 cpu, i64 vm, i64 c)
{
	vcpu_prepare(vm, c);
	hw_unlock();
	hw_run(cpu, vm, c);
	hw_lock(cpu);
}

/*@ requires core_ok && is_busy(vm, c);
  assigns power_box;
  ensures core_ok;
  ensures sets_power{Pre, Post}(vm, c, exit >= KCORE_EXIT_CPU_OFF ? OFF : READY);
*/
static void release(i64 vm, i64 c, i64 exit)
{
	power[vm][c] = exit >= KCORE_EXIT_CPU_OFF ? OFF : READY;
}

i64 run_vcpu(i64 cpu, i64 vm, i64 c, u64 value, u64 interrupts)
{
	i64 exit;

	if (enter(cpu, vm, c, value, interrupts) != KCORE_OK) {
		reply[0] = reply[1] = reply[2] = 0;
		return KCORE_REFUSED;
	}
	/*@ loop invariant locked && core_ok && power[vm][c] == BUSY + cpu;
	  loop assigns exit, SHARED, locked, shown_box; */
	for (;;) {
		run_until_trap(cpu, vm, c);
Trapped:
		exit = guest_trap(vm, c);
		if (exit != RESUME) {
			release(vm, c, exit);
			//@ assert only_releases_leave: shows{Trapped, Here}(vm, c, exit);
			//@ ghost shown_box.exit = exit; shown_box.x = reply[0]; shown_box.y = reply[1]; shown_box.z = reply[2];
			return exit;
		}
	}
}
