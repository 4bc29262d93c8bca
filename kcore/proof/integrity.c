/* No step of the host or of another VM changes a VM that has booted, until the host stops it. */
#include "../core/hypercall.h"
#include "../core/run.h"

/*@
  predicate is_live(integer v) = in_phase(v, RUNNING) || in_phase(v, FROZEN);

  predicate memory_kept{A, B}(integer v) =
    (\forall integer p; is_frame(p) && WAS(owner[p]) == v ==> KEPT(owner[p]) && KEPT(granted[p])) &&
    (\forall integer p, i; is_frame(p) && is_word(i) && WAS(owner[p]) == v ==> KEPT(ram[p][i])) &&
    (\forall integer f; is_frame(f) && WAS(target[v][f]) != NONE ==> KEPT(target[v][f])) &&
    // A frame that it gains is blank and private, and it gains no device.
    (\forall integer p, i; is_frame(p) && is_word(i) && WAS(owner[p]) != v && NOW(owner[p]) == v ==>
      NOW(ram[p][i]) == 0 && NOW(granted[p]) == 0) &&
    (\forall integer d; is_stream(d) && NOW(stream_owner[d]) == v ==> KEPT(stream_owner[d]));
  predicate registers_kept{A, B}(integer v) =
    \forall integer c, i; is_vcpu(c) && 0 <= i < WORDS ==> KEPT(vcpus[v][c].word[i]);
  predicate spares{A, B}(integer v) = memory_kept{A, B}(v) && registers_kept{A, B}(v);

  // What a CPU relies on while it runs a vCPU without the lock: no other CPU touches that vCPU.
  predicate claims_kept_but{A, B}(integer vm, integer own) = \forall integer w, c, i;
    is_vm(w) && is_vcpu(c) && WAS(power[w][c]) >= BUSY && (w != vm || c != own) && 0 <= i < WORDS ==>
      KEPT(power[w][c]) && KEPT(vcpus[w][c].word[i]);
  predicate claims_kept{A, B} = claims_kept_but{A, B}(NONE, NONE);
*/

#define INTEGRITY(name, ...) \
	check lemma integrity_of_##name{A, B}: \forall integer v, vm, a, b, c, d, result; \
		WAS(core_ok) && is_live{A}(v) && name{A, B}(__VA_ARGS__, result) ==> spares{A, B}(v); \
	check lemma claims_of_##name{A, B}: \forall integer vm, a, b, c, d, result; \
		WAS(vms_ok) && name{A, B}(__VA_ARGS__, result) ==> claims_kept{A, B}

/*@
  INTEGRITY(creates, vm);
  INTEGRITY(loads, vm, a, b, c);
  INTEGRITY(assigns_device, vm, a, b, c, d);
  INTEGRITY(boots, vm, c);
  INTEGRITY(donates, vm, a, b, c);
  INTEGRITY(freezes, vm);
  INTEGRITY(exports, vm, a, b);
  INTEGRITY(thaws, vm);
  INTEGRITY(restores, vm);
  INTEGRITY(imports, vm, a, b, c);
  INTEGRITY(stops, vm);
  INTEGRITY(reclaims, vm, a, b, c);
  INTEGRITY(frees, vm);

  check lemma integrity_of_entry{A, B}: \forall integer v, cpu, vm, c, result;
    is_vm(v) && enters{A, B}(cpu, vm, c, result) ==>
      memory_kept{A, B}(v) && claims_kept{A, B} && (v != vm ==> registers_kept{A, B}(v));

  check lemma integrity_of_traps{A, B}: \forall integer v, vm, c, exit;
    WAS(core_ok) && is_vm(v) && is_busy{A}(vm, c) && serves{A, B}(vm, c, exit) ==>
      claims_kept_but{A, B}(vm, c) && (v != vm ==> spares{A, B}(v));
*/
