/*
 * Stage-2 and SMMU tables. Every table of every level has a fixed place, so there is no allocator
 * to prove or to exhaust. Layers above see only the ghost array `target`.
 */
#ifndef TABLE_H
#define TABLE_H

#include "step.h"

/*@
  predicate unmapped(integer who, integer first, integer n) =
    \forall integer f; within(f, first, n) ==> target[who][f] == NONE;
  // Frames from `first` on now lead to those from p on, or nowhere if p is NONE.
  predicate remapped{A, B}(integer who, integer first, integer p, integer n) =
    \forall integer w, f; is_principal(w) && is_frame(f) ==> NOW(target[w][f]) ==
      (w == who && within(f, first, n) ? (p == NONE ? NONE : p + f - first) : WAS(target[w][f]));
*/

/*@ assigns LEAVES, MIDDLES, stale, dma_stale, top_box, dma_top_box, dma_middle_box;
  ensures tables_ok && roots_ok;
  ensures \forall integer w, f; is_principal(w) && is_frame(f) ==> target[w][f] == NONE;
*/
void table_init(void);

/*@ assigns \nothing;
  ensures \result != 0 <==> is_run(first, n);
*/
i64 table_is_run(i64 first, i64 n);

/*@ requires leaves_ok;
  requires is_principal(who) && is_frame(f);
  assigns \nothing;
  ensures \result == target[who][f] && NONE <= \result < FRAMES;
*/
i64 table_lookup(i64 who, i64 f);

/*@ requires leaves_ok;
  requires is_principal(who) && is_frame(first) && 0 <= n <= FRAMES - first;
  assigns \nothing;
  ensures \result != 0 <==> unmapped(who, first, n);
*/
i64 table_is_unmapped(i64 who, i64 first, i64 n);

/*@ requires tables_ok && is_principal(who) && is_run(first, n) && is_run(p, n);
  requires empty: unmapped(who, first, n);
  assigns TABLES;
  ensures tables_ok && remapped{Pre, Post}(who, first, p, n);
*/
void table_map(i64 who, i64 first, i64 p, i64 n);

/*@ requires tables_ok && is_principal(who) && is_run(first, n);
  assigns TABLES;
  ensures tables_ok && remapped{Pre, Post}(who, first, NONE, n);
*/
void table_unmap(i64 who, i64 first, i64 n);

#endif
