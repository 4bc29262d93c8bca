/*
 * A VM's life. Each call's contract is one predicate about the states before and after it, which
 * fixes everything that the host can see. The theorems in proof/ are about these predicates.
 */
#ifndef VM_H
#define VM_H

#include "memory.h"

/* If `may` held before, the call returns KCORE_OK and does the rest. If not, nothing changes. */
#define GUARDED(may, ...) \
	((WAS(may) ==> result == KCORE_OK && __VA_ARGS__) && (!WAS(may) ==> refused{A, B}(result)))

/*@
  predicate only_vm_changes{A, B}(integer vm) =
    same_memory{A, B} && same_streams{A, B} && same_regs_but{A, B}(vm);

  predicate creates{A, B}(integer vm, integer result) = GUARDED(in_phase(vm, FREE),
    vm_becomes{A, B}(vm, LOADING, 0, 0, NONE) && only_vm_changes{A, B}(vm) &&
    \forall integer w, c; is_vm(w) && is_vcpu(c) ==> NOW(power[w][c]) == (w == vm ? OFF : WAS(power[w][c])));

  predicate can_take_ram(integer vm, integer f, integer p, integer n) =
    is_ram(f) && is_ram(p) && can_take(vm, f, p, n);

  predicate loads{A, B}(integer vm, integer f, integer p, integer n, integer result) =
    GUARDED(in_phase(vm, LOADING) && can_take_ram(vm, f, p, n),
      taken{A, B}(vm, f, p, n) && same_ram{A, B} && same_machines{A, B});

  predicate may_assign(integer vm, integer f, integer p, integer n, integer device) =
    in_phase(vm, LOADING) && vms[vm].device == NONE &&
    is_stream(device) && device % 8 == 0 && owner[ECAM_FRAME + device] == HOST &&
    f < RAM_FRAME && can_take(vm, f, p, n) && PCI_FRAME <= p && p + n <= PCI_END_FRAME;

  predicate assigns_device{A, B}(integer vm, integer f, integer p, integer n, integer device, integer result) =
    GUARDED(may_assign(vm, f, p, n, device),
      (\forall integer q; is_frame(q) ==>
        NOW(owner[q]) == (within(q, p, n) ? vm : q == ECAM_FRAME + device ? CORE : WAS(owner[q]))) &&
      vm_remapped{A, B}(vm, f, p, n) && same_grants{A, B} && same_ram{A, B} && same_vcpus{A, B} &&
      same_streams_but{A, B}(device) && NOW(stream_owner[device]) == vm && same_vms_but{A, B}(vm) &&
      KEPT(vms[vm].phase) && KEPT(vms[vm].exportable) && KEPT(vms[vm].cursor) &&
      NOW(vms[vm].device) == device && NOW(vms[vm].bar_home) == f &&
      NOW(vms[vm].bar_frame) == p && NOW(vms[vm].bar_frames) == n);

  // The library's verdict on a signature or a tag is not modelled, so either may come.
  predicate forged{A, B}(integer result) = result == KCORE_FORGED && unchanged{A, B};

  predicate boots{A, B}(integer vm, integer policy, integer result) =
    WAS(in_phase(vm, LOADING)) && forged{A, B}(result) ||
    GUARDED(in_phase(vm, LOADING),
      vm_becomes{A, B}(vm, RUNNING, policy == KCORE_POLICY_SNAPSHOT || policy == KCORE_POLICY_MOVE ? policy : 0,
        WAS(vms[vm].cursor), WAS(vms[vm].device)) &&
      only_vm_changes{A, B}(vm) && same_power_but{A, B}(vm, 0) && NOW(power[vm][0]) == READY);

  predicate is_blank(integer vm) =
    clock_offset[vm] == 0 && \forall integer c; is_vcpu(c) ==> is_reset(vm, c, 0, 0);
  predicate starts{A, B}(integer vm, integer entry, integer argument, integer policy, integer identity) =
    is_signed(vm, (u64)entry, (u64)argument, (u64)policy, (u64)identity) && same_siblings{A, B}(vm, 0) &&
    is_reset{B}(vm, 0, (u64)entry, (u64)argument) && NOW(clock_offset[vm] == counter(outside));

  predicate donates{A, B}(integer vm, integer f, integer p, integer n, integer result) =
    GUARDED(in_phase(vm, RUNNING) && can_take_ram(vm, f, p, n),
      taken{A, B}(vm, f, p, n) && same_ram_but{A, B}(p, n) && zeroed{B}(p, n) && same_machines{A, B});

  predicate stops{A, B}(integer vm, integer result) =
    GUARDED(is_vm(vm) && vms[vm].phase != FREE && at_rest(vm),
      vm_becomes{A, B}(vm, STOPPED, WAS(vms[vm].exportable), WAS(vms[vm].cursor), NONE) &&
      same_memory{A, B} && same_vcpus{A, B} &&
      \forall integer d; is_stream(d) ==>
        NOW(stream_owner[d]) == (d == WAS(vms[vm].device) ? CORE : WAS(stream_owner[d])));

  predicate reclaims{A, B}(integer vm, integer f, integer p, integer n, integer result) =
    GUARDED(in_phase(vm, STOPPED) && holds(vm, f, p, n) && owned_by(vm, p, n),
      returned{A, B}(vm, f, p, n) && same_machines{A, B} &&
      (is_ram(p) ? same_ram_but{A, B}(p, n) && zeroed{B}(p, n) : same_ram{A, B}));

  predicate owns_nothing(integer vm) = \forall integer p; is_frame(p) ==> owner[p] != vm;
  predicate frees{A, B}(integer vm, integer result) =
    GUARDED(in_phase(vm, STOPPED) && owns_nothing(vm),
      phase_becomes{A, B}(vm, FREE) && same_memory{A, B} && same_vcpus{A, B} && same_streams{A, B});
*/

/*@ assigns \nothing;
  ensures \result != 0 <==> in_phase(vm, phase);
*/
i64 vm_in_phase(i64 vm, i64 phase);

/*@ requires is_vm(vm);
  assigns \nothing;
  ensures \result != 0 <==> at_rest(vm);
*/
i64 vm_at_rest(i64 vm);

/*@ assigns \nothing;
  ensures \result != 0 <==> owns_nothing(vm);
*/
i64 vm_owns_nothing(i64 vm);

/*@ requires core_ok && is_vm(vm);
  assigns \nothing;
  ensures \result != 0 <==> can_take_ram(vm, f, p, n);
*/
i64 vm_can_take_ram(i64 vm, i64 f, i64 p, i64 n);

/*@ requires core_ok;
  assigns MACHINES, outside;
  ensures core_ok;
  ensures creates{Pre, Post}(vm, \result);
  ensures \result == KCORE_OK ==> is_blank(vm);
*/
i64 vm_create(i64 vm);

/*@ requires core_ok;
  assigns PAGES, ram_box;
  ensures core_ok;
  ensures loads{Pre, Post}(vm, f, p, n, \result);
*/
i64 vm_load(i64 vm, i64 f, i64 p, i64 n);

/*@ requires core_ok;
  assigns PAGES, ram_box, STREAM_TABLE, vms_box;
  ensures core_ok;
  ensures assigns_device{Pre, Post}(vm, f, p, n, device, \result);
*/
i64 vm_assign(i64 vm, i64 f, i64 p, i64 n, i64 device);

/*@ requires core_ok;
  assigns MACHINES, outside;
  ensures core_ok;
  ensures boots{Pre, Post}(vm, policy, \result);
  ensures \result == KCORE_OK ==> starts{Pre, Post}(vm, entry, argument, policy, identity);
*/
i64 vm_boot(i64 vm, i64 entry, i64 argument, i64 policy, i64 identity);

/*@ requires core_ok;
  assigns PAGES, ram_box;
  ensures core_ok;
  ensures donates{Pre, Post}(vm, f, p, n, \result);
*/
i64 vm_donate(i64 vm, i64 f, i64 p, i64 n);

/*@ requires core_ok;
  assigns vms_box, STREAM_TABLE, QUEUE;
  ensures core_ok;
  ensures stops{Pre, Post}(vm, \result);
*/
i64 vm_stop(i64 vm);

/*@ requires core_ok;
  assigns PAGES, ram_box;
  ensures core_ok;
  ensures reclaims{Pre, Post}(vm, f, p, n, \result);
*/
i64 vm_reclaim(i64 vm, i64 f, i64 p, i64 n);

/*@ requires core_ok;
  assigns vms_box, outside;
  ensures core_ok;
  ensures frees{Pre, Post}(vm, \result);
*/
i64 vm_free(i64 vm);

#endif
