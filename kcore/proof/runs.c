/*
 * Integrity over a whole run, by induction: WP proves the loop's invariant from the contracts of the
 * core's own functions. The run is any sequence of the host's calls, but for stopping v, and of the
 * entries, traps and exits of other VMs.
 */
#include "integrity.h"

#define CHANGED ram_box, PAGES, STREAM_TABLE, MACHINES, BUFFERS, reply_box
#define SPARING requires core_ok && is_live(v); assigns CHANGED; ensures core_ok && is_live(v); \
	ensures memory_kept{Pre, Post}(v); ensures registers_kept{Pre, Post}(v)
/* For the steps that move frames, provers need the theorem in parts. */
#define IN_PARTS requires core_ok && is_live(v); assigns CHANGED; ensures core_ok && is_live(v); \
	ensures frames_kept{Pre, Post}(v); ensures contents_kept{Pre, Post}(v); ensures map_kept{Pre, Post}(v); \
	ensures gains_only_blanks{Pre, Post}(v); ensures gains_no_device{Pre, Post}(v); \
	ensures registers_kept{Pre, Post}(v)
#define ARGUMENTS i64 v, i64 vm, i64 a, i64 b, i64 c, i64 d
#define STEP(name, ...) static void step_##name(ARGUMENTS) { __VA_ARGS__; }
#define TAKE(n, name) case n: step_##name(v, vm, a, b, c, d); break
#define OTHER_RUNS (HOST < vm && vm < PRINCIPALS && vm != v && 0 <= c && c < VCPUS && power[vm][c] >= BUSY)

/*@ SPARING; */ STEP(vm_create, vm_create(vm))
/*@ IN_PARTS; */ STEP(vm_load, vm_load(vm, a, b, c))
/*@ IN_PARTS; */ STEP(vm_assign, vm_assign(vm, a, b, c, d))
/*@ SPARING; */ STEP(vm_boot, vm_boot(vm, a, b, c, d))
/*@ IN_PARTS; */ STEP(vm_donate, vm_donate(vm, a, b, c))
/*@ SPARING; */ STEP(export_freeze, export_freeze(vm))
/*@ SPARING; */ STEP(export_record, export_record(vm, a, b))
/*@ SPARING; */ STEP(export_thaw, export_thaw(vm))
/*@ SPARING; */ STEP(import_ticket, import_ticket(vm))
/*@ SPARING; */ STEP(import_begin, import_begin(vm))
/*@ IN_PARTS; */ STEP(import_record, import_record(vm, a, b, c))
/*@ SPARING; */ STEP(vm_stop, if (vm != v) vm_stop(vm))
/*@ SPARING; */ STEP(vm_reclaim, vm_reclaim(vm, a, b, c))
/*@ SPARING; */ STEP(vm_free, vm_free(vm))
/*@ SPARING; */ STEP(run_enter, if (vm != v && 0 <= d && d < CPUS) run_enter(d, vm, c, (u64)a, (u64)b))
/*@ SPARING; */ STEP(vcpu_prepare, if (OTHER_RUNS) vcpu_prepare(vm, c))
/*@ SPARING; */ STEP(guest_trap, if (OTHER_RUNS) guest_trap(vm, c))
/*@ SPARING; */ STEP(run_park, if (OTHER_RUNS) run_park(vm, c, a))

/*@ SPARING; */
static void any_step(i64 which, ARGUMENTS)
{
	switch (which) {
	TAKE(0, vm_create);
	TAKE(1, vm_load);
	TAKE(2, vm_assign);
	TAKE(3, vm_boot);
	TAKE(4, vm_donate);
	TAKE(5, export_freeze);
	TAKE(6, export_record);
	TAKE(7, export_thaw);
	TAKE(8, import_begin);
	TAKE(9, import_record);
	TAKE(10, vm_stop);
	TAKE(11, vm_reclaim);
	TAKE(12, vm_free);
	TAKE(13, run_enter);
	TAKE(14, vcpu_prepare);
	TAKE(15, guest_trap);
	TAKE(16, run_park);
	TAKE(17, import_ticket);
	}
}

/*@ // Any value at all.
  assigns outside;
*/
static i64 any(void)
{
	return (i64)hw_counter();
}

/*@ SPARING; */
void any_run(i64 v)
{
	/*@ loop invariant core_ok && is_live(v);
	  loop invariant memory_kept{Pre, Here}(v);
	  loop invariant registers_kept{Pre, Here}(v);
	  loop assigns CHANGED; */
	while (any())
		any_step(any(), v, any(), any(), any(), any(), any());
}
