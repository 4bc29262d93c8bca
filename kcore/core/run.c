#include "run.h"

#include "trusted/hw.h"

i64 run_enter(i64 cpu, i64 vm, i64 c, u64 value, u64 interrupts)
{
	if (!vm_in_phase(vm, RUNNING) || c < 0 || c >= VCPUS || power[vm][c] != READY)
		return KCORE_REFUSED;
	power[vm][c] = BUSY + cpu;
	vcpu_answer(vm, c, value, interrupts);
	return KCORE_OK;
}

/*@ requires locked && core_ok && is_cpu(cpu) && is_vm(vm) && is_vcpu(c) && power[vm][c] == BUSY + cpu;
  requires REG(R_AWAITED) == 0;
  assigns SHARED, locked;
  ensures locked && core_ok && power[vm][c] == BUSY + cpu && REG(R_AWAITED) == 0;
*/
static void run_until_trap(i64 cpu, i64 vm, i64 c)
{
	vcpu_prepare(vm, c);
	//@ assert only_prepared: prepares{Pre, Here}(vm, c);
	hw_unlock();
	hw_run(cpu, vm, c);
	hw_lock(cpu);
}

void run_park(i64 vm, i64 c, i64 exit)
{
	power[vm][c] = exit >= KCORE_EXIT_CPU_OFF ? OFF : READY;
}

/* Each assertion covers all that has happened since the one before it, or since the lock was taken. */
i64 run_vcpu(i64 cpu, i64 vm, i64 c, u64 value, u64 interrupts)
{
	i64 exit = run_enter(cpu, vm, c, value, interrupts);

	if (exit != KCORE_OK) {
		reply[0] = reply[1] = reply[2] = 0;
		//@ assert only_refused: unchanged{Pre, Here};
		return KCORE_REFUSED;
	}
	//@ assert only_entered: enters{Pre, Here}(cpu, vm, c, exit) && answers{Pre, Here}(vm, c, value, interrupts);
	/*@ loop invariant locked && core_ok && power[vm][c] == BUSY + cpu && REG(R_AWAITED) == 0;
	  loop assigns exit, SHARED, locked, shown_box; */
	for (;;) {
		run_until_trap(cpu, vm, c);
Trapped:
		exit = guest_trap(vm, c);
Served:
		//@ assert only_served: serves{Trapped, Here}(vm, c, exit) && returns{Trapped, Here}(vm, c, exit);
		if (exit != RESUME) {
			run_park(vm, c, exit);
			//@ assert only_parked: parks{Served, Here}(vm, c, exit);
			//@ assert only_releases_leave: shows{Trapped, Here}(vm, c, exit);
			//@ ghost shown_box.exit = exit; shown_box.x = reply[0]; shown_box.y = reply[1]; shown_box.z = reply[2];
			return exit;
		}
	}
}
