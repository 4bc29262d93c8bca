/*
 * The core's part in a move. A VM that has the move policy keeps it, and goes only forward through
 * its phases until it is freed. So it is imported at most once and frozen at most once, and never
 * runs after that. That its export opens for one ticket alone is the cipher's part, and is trusted.
 */
#include "../core/hypercall.h"
#include "../core/run.h"

/*@
  logic integer stage(integer v) =
    vms[v].phase == LOADING ? 0 : vms[v].phase == IMPORTING ? 1 : vms[v].phase == RUNNING ? 2 :
    vms[v].phase == FROZEN ? 3 : vms[v].phase == STOPPED ? 4 : 5;
  predicate holds_ticket(integer v) = in_phase(v, LOADING) && vms[v].exportable == KCORE_POLICY_MOVE;
  predicate only_moves(integer v) = 0 < stage(v) < 5 && vms[v].exportable == KCORE_POLICY_MOVE;

  // It is transitive while v is not freed, so it holds of whole runs.
  predicate goes_forward{A, B}(integer v) =
    only_moves{A}(v) ==> KEPT(vms[v].exportable) && stage{A}(v) <= stage{B}(v);
  // Only `tickets` gives a ticket, and the import of a move starts only by giving one up.
  predicate gains_no_ticket{A, B}(integer v) = holds_ticket{B}(v) ==> holds_ticket{A}(v);
  predicate pays_for_import{A, B}(integer v) =
    only_moves{B}(v) && in_phase{B}(v, IMPORTING) && !in_phase{A}(v, IMPORTING) ==> holds_ticket{A}(v);
*/

#define RULES(name, ...) \
	check lemma moves_under_##name{A, B}: \forall integer v, vm, a, b, c, d, r; \
		is_vm(v) && name{A, B}(__VA_ARGS__) ==> \
		goes_forward{A, B}(v) && gains_no_ticket{A, B}(v) && pays_for_import{A, B}(v)

/*@
  RULES(creates, vm, r);
  RULES(loads, vm, a, b, c, r);
  RULES(assigns_device, vm, a, b, c, d, r);
  RULES(boots, vm, c, r);
  RULES(donates, vm, a, b, c, r);
  RULES(freezes, vm, r);
  RULES(exports, vm, a, b, r);
  RULES(thaws, vm, r);
  RULES(restores, vm, r);
  RULES(imports, vm, a, b, c, r);
  RULES(stops, vm, r);
  RULES(reclaims, vm, a, b, c, r);
  RULES(frees, vm, r);
  RULES(enters, d, vm, c, r);
  RULES(prepares, vm, c);
  RULES(serves, vm, c, r);
  RULES(parks, vm, c, r);

  check lemma moves_under_tickets{A, B}: \forall integer v, vm, r; is_vm(v) && tickets{A, B}(vm, r) ==>
    goes_forward{A, B}(v) && pays_for_import{A, B}(v) && (v != vm || r != KCORE_OK ==> gains_no_ticket{A, B}(v));
*/
