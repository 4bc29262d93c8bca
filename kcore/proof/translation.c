/* The bits in the tables mean what the ghost state says, and so no table reaches a foreign frame. */
#include "../core/invariant.h"

#define ENTRIES 512
#define BLOCK_KIND 1
#define NEXT_KIND 3 /* a table, or at the last level a page */

/*@
  logic integer kind(integer entry) = entry % 4;
  logic integer frame_in(integer entry) = entry % 0x1000000000000 / PAGE;
  // A walk that reads this entry goes on to the word at `address`.
  predicate leads_to(integer entry, integer index, integer address) =
    kind(entry) == NEXT_KIND && frame_in(entry) * PAGE + 8 * (index % ENTRIES) == address;

  lemma table_entry_decodes: \forall integer at, i; 0 <= at <= DMA_LEAF_AT && at % PAGE == 0 &&
    0 <= i < PRINCIPALS * BLOCKS ==>
      kind(table_entry(at, i)) == NEXT_KIND && frame_in(table_entry(at, i)) * PAGE == at + i * PAGE;
  lemma page_entry_decodes: \forall integer p; is_frame(p) ==>
    kind(page_entry(p)) == NEXT_KIND && frame_in(page_entry(p)) == p;
  lemma block_entry_decodes: \forall integer p; is_frame(p) ==>
    kind(page_entry(p) - PAGE_TO_BLOCK) == BLOCK_KIND && frame_in(page_entry(p) - PAGE_TO_BLOCK) == p;

  // Each pointer leads to the principal's own entry of the next level.
  check lemma top_leads_to_middle: \forall integer w, b; roots_ok && is_principal(w) && 0 <= b < BLOCKS ==>
    leads_to(top[w][b / ENTRIES], b, MIDDLE_AT + 8 * (w * BLOCKS + b));
  check lemma dma_top_leads_to_middle: \forall integer w, b; roots_ok && is_principal(w) && 0 <= b < BLOCKS ==>
    (b < ENTRIES ? dma_top[w][b / ENTRIES] == 0 :
      leads_to(dma_top[w][b / ENTRIES], b, DMA_MIDDLE_AT + 8 * (w * BLOCKS + b)));
  check lemma middle_leads_to_leaf: \forall integer w, f; is_principal(w) && is_frame(f) &&
    middle_ok(w, f / ENTRIES) && kind(middle[w][f / ENTRIES]) != BLOCK_KIND ==>
      leads_to(middle[w][f / ENTRIES], f, LEAF_AT + 8 * (w * FRAMES + f));
  check lemma dma_middle_leads_to_leaf: \forall integer w, f; roots_ok && is_principal(w) && is_frame(f) ==>
    leads_to(dma_middle[w][f / ENTRIES], f, DMA_LEAF_AT + 8 * (w * FRAMES + f));

  logic integer last_level(integer entry) = kind(entry) == NEXT_KIND ? frame_in(entry) : NONE;
  logic integer cpu_walk(integer w, integer f) = kind(middle[w][f / ENTRIES]) == BLOCK_KIND ?
    frame_in(middle[w][f / ENTRIES]) + f % ENTRIES : last_level(leaf[w][f]);
  logic integer dma_walk(integer w, integer f) = last_level(dma_leaf[w][f]);

  lemma leaves_give_target: \forall integer w, f; leaf_ok(w, f) ==>
    last_level(leaf[w][f]) == target[w][f] && dma_walk(w, f) == target[w][f];
  lemma blocks_give_target: \forall integer w, f; blocks_ok && is_principal(w) && is_frame(f) &&
    middle_ok(w, f / ENTRIES) && leaf_ok(w, f) ==> cpu_walk(w, f) == target[w][f];
  lemma walks_give_target: \forall integer w, f; tables_ok && is_principal(w) && is_frame(f) ==>
    cpu_walk(w, f) == target[w][f] && dma_walk(w, f) == target[w][f];

  predicate may_reach(integer w, integer p) = p == NONE || owner[p] == w || w == HOST && granted[p] != 0;
  check lemma isolation: \forall integer w, f; core_ok && is_principal(w) && is_frame(f) ==>
    may_reach(w, cpu_walk(w, f)) && may_reach(w, dma_walk(w, f));
*/
