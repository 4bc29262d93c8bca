/* The words in which contracts describe a step from state A to state B. Specification only. */
#ifndef STEP_H
#define STEP_H

#include "invariant.h"

#define WAS(x) \at(x, A)
#define NOW(x) \at(x, B)
#define KEPT(x) (\at(x, B) == \at(x, A))

/*@
  // The host's map is left out, since the invariant derives it from owners and grants.
  predicate same_maps{A, B} =
    \forall integer w, f; is_vm(w) && is_frame(f) ==> KEPT(target[w][f]);
  predicate same_owners{A, B} = \forall integer p; is_frame(p) ==> KEPT(owner[p]);
  predicate same_grants{A, B} = \forall integer p; is_frame(p) ==> KEPT(granted[p]);
  predicate same_pages{A, B} = same_maps{A, B} && same_owners{A, B} && same_grants{A, B};

  predicate same_ram_but{A, B}(integer first, integer n) = \forall integer p, i;
    is_frame(p) && is_word(i) && !within(p, first, n) ==> KEPT(ram[p][i]);
  predicate same_ram{A, B} = same_ram_but{A, B}(0, 0);
  predicate zeroed(integer first, integer n) =
    \forall integer p, i; within(p, first, n) && is_word(i) ==> ram[p][i] == 0;

  predicate same_vm{A, B}(integer w) =
    KEPT(vms[w].phase) && KEPT(vms[w].exportable) && KEPT(vms[w].cursor) && KEPT(vms[w].device) &&
    KEPT(vms[w].bar_home) && KEPT(vms[w].bar_frame) && KEPT(vms[w].bar_frames);
  predicate same_vms_but{A, B}(integer vm) = \forall integer w; is_vm(w) && w != vm ==> same_vm{A, B}(w);
  predicate same_vms{A, B} = same_vms_but{A, B}(NONE);
  predicate same_bar{A, B}(integer w) =
    KEPT(vms[w].bar_home) && KEPT(vms[w].bar_frame) && KEPT(vms[w].bar_frames);
  predicate vm_becomes{A, B}(integer vm, integer phase, integer exportable, integer cursor, integer device) =
    same_vms_but{A, B}(vm) && NOW(vms[vm].phase) == phase && NOW(vms[vm].exportable) == exportable &&
    NOW(vms[vm].cursor) == cursor && NOW(vms[vm].device) == device && same_bar{A, B}(vm);
  predicate phase_becomes{A, B}(integer vm, integer phase) =
    vm_becomes{A, B}(vm, phase, WAS(vms[vm].exportable), WAS(vms[vm].cursor), WAS(vms[vm].device));

  predicate same_power_but{A, B}(integer vm, integer vcpu) = \forall integer w, c;
    is_vm(w) && is_vcpu(c) && (w != vm || c != vcpu) ==> KEPT(power[w][c]);
  predicate same_power{A, B} = same_power_but{A, B}(NONE, NONE);
  predicate same_regs_but{A, B}(integer vm) =
    (\forall integer w; is_vm(w) && w != vm ==> KEPT(clock_offset[w])) &&
    \forall integer w, c, i; is_vm(w) && is_vcpu(c) && 0 <= i < WORDS && w != vm ==> KEPT(vcpus[w][c].word[i]);
  predicate same_clocks{A, B} = \forall integer w; is_vm(w) ==> KEPT(clock_offset[w]);
  predicate same_regs{A, B} = same_regs_but{A, B}(NONE);
  predicate same_vcpus{A, B} = same_power{A, B} && same_regs{A, B};

  predicate same_streams_but{A, B}(integer device) =
    \forall integer d; is_stream(d) && d != device ==> KEPT(stream_owner[d]);
  predicate same_streams{A, B} = same_streams_but{A, B}(NONE);

  predicate same_memory{A, B} = same_pages{A, B} && same_ram{A, B};
  predicate same_machines{A, B} = same_vms{A, B} && same_vcpus{A, B} && same_streams{A, B};
  predicate unchanged{A, B} = same_memory{A, B} && same_machines{A, B};
  predicate refused{A, B}(integer result) = result == KCORE_REFUSED && unchanged{A, B};

  predicate is_reset(integer vm, integer c, integer pc, integer x0) = \forall integer i; 0 <= i < WORDS ==>
    REG(i) == (i == 0 ? x0 : i == R_PC ? pc : i == R_PSTATE ? PSTATE_EL1_MASKED : i == R_SCTLR ? SCTLR_MMU_OFF : 0);
  predicate same_siblings{A, B}(integer vm, integer own) =
    \forall integer c, i; is_vcpu(c) && c != own && 0 <= i < WORDS ==> KEPT(REG(i));

  predicate in_phase(integer vm, integer phase) = is_vm(vm) && vms[vm].phase == phase;
  predicate at_rest(integer vm) = \forall integer c; is_vcpu(c) ==> power[vm][c] < BUSY;
*/

#endif
