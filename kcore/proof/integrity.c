/* No step touches a vCPU that another CPU is running. runs.c has the rest of integrity. */
#include "integrity.h"

/*@
  // What a CPU relies on while it runs a vCPU without the lock: no other CPU touches that vCPU.
  predicate claims_kept_but{A, B}(integer vm, integer own) = \forall integer w, c, i;
    is_vm(w) && is_vcpu(c) && WAS(power[w][c]) >= BUSY && (w != vm || c != own) && 0 <= i < WORDS ==>
      KEPT(power[w][c]) && KEPT(vcpus[w][c].word[i]);
  predicate claims_kept{A, B} = claims_kept_but{A, B}(NONE, NONE);
*/

#define CLAIMS(name, ...) \
	check lemma claims_of_##name{A, B}: \forall integer vm, a, b, c, d, result; \
		WAS(vms_ok) && name{A, B}(__VA_ARGS__, result) ==> claims_kept{A, B}

/*@
  CLAIMS(creates, vm);
  CLAIMS(loads, vm, a, b, c);
  CLAIMS(assigns_device, vm, a, b, c, d);
  CLAIMS(boots, vm, c);
  CLAIMS(donates, vm, a, b, c);
  CLAIMS(freezes, vm);
  CLAIMS(exports, vm, a, b);
  CLAIMS(thaws, vm);
  CLAIMS(tickets, vm);
  CLAIMS(restores, vm);
  CLAIMS(imports, vm, a, b, c);
  CLAIMS(stops, vm);
  CLAIMS(reclaims, vm, a, b, c);
  CLAIMS(frees, vm);

  check lemma integrity_of_entry{A, B}: \forall integer v, cpu, vm, c, result;
    is_vm(v) && enters{A, B}(cpu, vm, c, result) ==>
      memory_kept{A, B}(v) && claims_kept{A, B} && (v != vm ==> registers_kept{A, B}(v));

  check lemma integrity_of_traps{A, B}: \forall integer v, vm, c, exit;
    WAS(core_ok) && is_vm(v) && is_busy{A}(vm, c) && serves{A, B}(vm, c, exit) ==>
      claims_kept_but{A, B}(vm, c) && (v != vm ==> spares{A, B}(v));
*/
