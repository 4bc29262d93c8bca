/* Who owns each frame, and the only ways in which that changes. */
#ifndef MEMORY_H
#define MEMORY_H

#include "table.h"

/*@
  predicate owned_by(integer who, integer first, integer n) =
    \forall integer p; within(p, first, n) ==> owner[p] == who;
  predicate can_take(integer vm, integer f, integer p, integer n) =
    is_run(f, n) && is_run(p, n) && owned_by(HOST, p, n) && unmapped(vm, f, n);
  predicate holds(integer vm, integer first, integer p, integer n) =
    is_run(first, n) && is_run(p, n) &&
    \forall integer f; within(f, first, n) ==> target[vm][f] == p + f - first;
  // What follows from `holds` and the invariant, by a step that provers do not find themselves.
  predicate homed(integer vm, integer f, integer first, integer n) =
    \forall integer p; within(p, first, n) ==> owner[p] == vm && home[p] == f + p - first;

  predicate owner_becomes{A, B}(integer who, integer first, integer n) =
    \forall integer p; is_frame(p) ==> NOW(owner[p]) == (within(p, first, n) ? who : WAS(owner[p]));
  predicate grant_becomes{A, B}(integer value, integer first, integer n) =
    \forall integer p; is_frame(p) ==> NOW(granted[p]) == (within(p, first, n) ? value : WAS(granted[p]));
  predicate vm_remapped{A, B}(integer vm, integer first, integer p, integer n) =
    \forall integer w, f; is_vm(w) && is_frame(f) ==> NOW(target[w][f]) ==
      (w == vm && within(f, first, n) ? (p == NONE ? NONE : p + f - first) : WAS(target[w][f]));

  predicate taken{A, B}(integer vm, integer f, integer p, integer n) =
    owner_becomes{A, B}(vm, p, n) && vm_remapped{A, B}(vm, f, p, n) && same_grants{A, B};
  predicate returned{A, B}(integer vm, integer f, integer p, integer n) =
    owner_becomes{A, B}(HOST, p, n) && vm_remapped{A, B}(vm, f, NONE, n) && grant_becomes{A, B}(0, p, n);
*/

/*@ requires tables_ok && \forall integer w, f; is_principal(w) && is_frame(f) ==> target[w][f] == NONE;
  assigns PAGES;
  ensures memory_ok && owned_by(CORE, 0, FRAMES);
*/
void memory_init(void);

/*@ // At boot only: gives the host frames that no one has used.
  requires memory_ok && is_run(first, n) && owned_by(CORE, first, n);
  requires \forall integer p; within(p, first, n) ==> !is_reserved(p);
  assigns PAGES;
  ensures memory_ok && owner_becomes{Pre, Post}(HOST, first, n);
*/
void memory_endow(i64 first, i64 n);

/*@ requires memory_ok && is_vm(vm);
  assigns \nothing;
  ensures \result != 0 <==> can_take(vm, f, p, n);
*/
i64 memory_can_take(i64 vm, i64 f, i64 p, i64 n);

/*@ requires memory_ok && is_vm(vm);
  assigns \nothing;
  ensures \result != 0 <==> holds(vm, f, p, n);
  ensures \result != 0 ==> homed(vm, f, p, n);
*/
i64 memory_holds(i64 vm, i64 f, i64 p, i64 n);

/*@ requires memory_ok && is_vm(vm) && can_take(vm, f, p, n);
  requires (f >= RAM_FRAME <==> p >= RAM_FRAME) && (blank != 0 ==> is_ram(p));
  assigns PAGES, ram_box;
  ensures memory_ok;
  ensures taken{Pre, Post}(vm, f, p, n);
  ensures blank != 0 ? same_ram_but{Pre, Post}(p, n) && zeroed(p, n) : same_ram{Pre, Post};
*/
void memory_take(i64 vm, i64 f, i64 p, i64 n, i64 blank);

/*@ requires memory_ok && is_vm(vm) && holds(vm, f, p, n) && homed(vm, f, p, n);
  assigns PAGES, ram_box;
  ensures memory_ok;
  ensures returned{Pre, Post}(vm, f, p, n);
  ensures scrubbed: is_ram(p) ? same_ram_but{Pre, Post}(p, n) && zeroed(p, n) : same_ram{Pre, Post};
*/
void memory_return(i64 vm, i64 f, i64 p, i64 n);

/*@ // Takes a frame from the host for good.
  requires memory_ok && is_frame(p) && owner[p] == HOST;
  assigns PAGES;
  ensures memory_ok && owner_becomes{Pre, Post}(CORE, p, 1);
  ensures same_maps{Pre, Post} && same_grants{Pre, Post};
*/
void memory_seize(i64 p);

/*@ requires memory_ok && is_ram(p) && is_vm(owner[p]) && 0 <= open <= 1;
  assigns TABLES, granted_box;
  ensures memory_ok && grant_becomes{Pre, Post}(open, p, 1) && same_maps{Pre, Post};
*/
void memory_share(i64 p, i64 open);

#endif
