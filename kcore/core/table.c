#include "table.h"

#include "smmu.h"
#include "trusted/hw.h"

/*@ requires is_frame(p);
  assigns \nothing;
  ensures \result == page_entry(p);
*/
static i64 encode_page(i64 p)
{
	return p * PAGE + (p < RAM_FRAME ? DEVICE_BITS : MEMORY_BITS);
}

/*@ requires 0 <= at <= DMA_LEAF_AT && 0 <= index < PRINCIPALS * BLOCKS;
  assigns \nothing;
  ensures \result == table_entry(at, index);
*/
static i64 encode_table(i64 at, i64 index)
{
	return at + index * PAGE + TABLE_BITS;
}

/*@ assigns LEAVES;
  ensures \forall integer w, f; is_principal(w) && is_frame(f) ==>
    target[w][f] == NONE && leaf[w][f] == 0 && dma_leaf[w][f] == 0;
*/
static void init_leaves(void)
{
	/*@ loop invariant 0 <= who <= PRINCIPALS;
	  loop invariant \forall integer w, f; 0 <= w < who && is_frame(f) ==>
	    target[w][f] == NONE && leaf[w][f] == 0 && dma_leaf[w][f] == 0;
	  loop assigns who, LEAVES; */
	for (i64 who = 0; who < PRINCIPALS; who++) {
		/*@ loop invariant 0 <= i <= FRAMES;
		  loop invariant \forall integer w, f; 0 <= w && is_frame(f) && (w < who || w == who && f < i) ==>
		    target[w][f] == NONE && leaf[w][f] == 0 && dma_leaf[w][f] == 0;
		  loop assigns i, LEAVES; */
		for (i64 i = 0; i < FRAMES; i++) {
			leaf[who][i] = 0;
			dma_leaf[who][i] = 0;
			//@ ghost target[who][i] = NONE;
		}
	}
}

/*@ predicate fresh_middle(integer w, integer b) =
    block[w][b] == NONE && middle[w][b] == table_entry(LEAF_AT, w * BLOCKS + b) &&
    dma_middle[w][b] == table_entry(DMA_LEAF_AT, w * BLOCKS + b);
  predicate fresh_top(integer w, integer i) =
    top[w][i] == table_entry(MIDDLE_AT, w * GIBS + i) &&
    dma_top[w][i] == (i == 0 ? 0 : table_entry(DMA_MIDDLE_AT, w * GIBS + i));
*/

/*@ assigns MIDDLES, dma_middle_box;
  ensures \forall integer w, b; is_principal(w) && 0 <= b < BLOCKS ==> fresh_middle(w, b);
*/
static void init_middles(void)
{
	/*@ loop invariant 0 <= who <= PRINCIPALS;
	  loop invariant \forall integer w, b; 0 <= w < who && 0 <= b < BLOCKS ==> fresh_middle(w, b);
	  loop assigns who, MIDDLES, dma_middle_box; */
	for (i64 who = 0; who < PRINCIPALS; who++) {
		/*@ loop invariant 0 <= i <= BLOCKS;
		  loop invariant \forall integer w, b; 0 <= w && 0 <= b < BLOCKS && (w < who || w == who && b < i) ==>
		    fresh_middle(w, b);
		  loop assigns i, MIDDLES, dma_middle_box; */
		for (i64 i = 0; i < BLOCKS; i++) {
			middle[who][i] = encode_table(LEAF_AT, who * BLOCKS + i);
			dma_middle[who][i] = encode_table(DMA_LEAF_AT, who * BLOCKS + i);
			//@ ghost block[who][i] = NONE;
		}
	}
}

/*@ assigns top_box, dma_top_box;
  ensures \forall integer w, g; is_principal(w) && 0 <= g < GIBS ==> fresh_top(w, g);
*/
static void init_tops(void)
{
	/*@ loop invariant 0 <= who <= PRINCIPALS;
	  loop invariant \forall integer w, g; 0 <= w < who && 0 <= g < GIBS ==> fresh_top(w, g);
	  loop assigns who, top_box, dma_top_box; */
	for (i64 who = 0; who < PRINCIPALS; who++) {
		/*@ loop invariant 0 <= i <= GIBS;
		  loop invariant \forall integer w, g; 0 <= w && 0 <= g < GIBS && (w < who || w == who && g < i) ==>
		    fresh_top(w, g);
		  loop assigns i, top_box, dma_top_box; */
		for (i64 i = 0; i < GIBS; i++) {
			top[who][i] = encode_table(MIDDLE_AT, who * GIBS + i);
			dma_top[who][i] = i == 0 ? 0 : encode_table(DMA_MIDDLE_AT, who * GIBS + i);
		}
	}
}

void table_init(void)
{
	init_leaves();
	init_middles();
	init_tops();
	/* No table is in use yet, and each CPU empties its TLB as it starts. */
	//@ ghost stale = dma_stale = NONE;
}

i64 table_is_run(i64 first, i64 n)
{
	return 0 <= first && first < FRAMES && 0 < n && n <= BLOCK - first % BLOCK;
}

i64 table_lookup(i64 who, i64 f)
{
	//@ assert leaf_ok(who, f);
	return dma_leaf[who][f] == 0 ? NONE : dma_leaf[who][f] / PAGE;
}

i64 table_is_unmapped(i64 who, i64 first, i64 n)
{
	/*@ loop invariant 0 <= i <= n && unmapped(who, first, i);
	  loop assigns i; */
	for (i64 i = 0; i < n; i++)
		if (table_lookup(who, first + i) != NONE)
			return 0;
	return 1;
}

/*
 * Break before make: a TLB must never hold a block and a page for one address. A CPU that faults
 * in the gap waits for the lock, and then tries again. A device could not, so its tables have no
 * blocks.
 */
/*@ requires is_principal(who) && 0 <= b < BLOCKS && stale == NONE && middles_ok;
  requires p == NONE || is_frame(p) && p % BLOCK == 0;
  assigns MIDDLES, stale;
  ensures stale == NONE && middles_ok;
  ensures \forall integer w, c; is_principal(w) && 0 <= c < BLOCKS ==>
    block[w][c] == (w == who && c == b ? p : \old(block[w][c]));
*/
static void set_block(i64 who, i64 b, i64 p)
{
	i64 entry = p == NONE ? encode_table(LEAF_AT, who * BLOCKS + b) : encode_page(p) - PAGE_TO_BLOCK;

	middle[who][b] = 0;
	//@ ghost stale = who;
	hw_flush_tlb(who);
	//@ assert broken_before_made: stale == NONE;
	middle[who][b] = entry;
	//@ ghost block[who][b] = p;
	hw_publish();
}

/*@ requires tables_ok && is_principal(who) && 0 <= b < BLOCKS;
  assigns MIDDLES, stale;
  ensures tables_ok;
*/
static void merge_if_whole(i64 who, i64 b)
{
	i64 p = table_lookup(who, b * BLOCK);

	if (p == NONE || p % BLOCK != 0)
		return;
	/* From the end, which is the last part to be filled. */
	/*@ loop invariant 0 <= i < BLOCK;
	  loop invariant \forall integer f; b * BLOCK + i < f < b * BLOCK + BLOCK ==>
	    target[who][f] == p + f - b * BLOCK;
	  loop assigns i; */
	for (i64 i = BLOCK - 1; i > 0; i--)
		if (table_lookup(who, b * BLOCK + i) != p + i)
			return;
	set_block(who, b, p);
}

/*@ requires leaves_ok && is_principal(who) && is_run(first, n) && (p == NONE || is_run(p, n));
  assigns LEAVES;
  ensures leaves_ok && remapped{Pre, Post}(who, first, p, n);
*/
static void set_leaves(i64 who, i64 first, i64 p, i64 n)
{
	/*@ loop invariant 0 <= i <= n;
	  loop invariant leaves_ok;
	  loop invariant remapped{Pre, Here}(who, first, p, i);
	  loop assigns i, LEAVES; */
	for (i64 i = 0; i < n; i++) {
		leaf[who][first + i] = p == NONE ? 0 : encode_page(p + i);
		dma_leaf[who][first + i] = p == NONE ? 0 : (p + i) * PAGE + DMA_BITS;
		//@ ghost target[who][first + i] = p == NONE ? NONE : p + i;
	}
}

void table_map(i64 who, i64 first, i64 p, i64 n)
{
	i64 b = first / BLOCK;

	//@ assert b * BLOCK <= first && first + n <= b * BLOCK + BLOCK;
	//@ assert middle_ok(who, b) && target[who][first] == NONE;
	//@ assert block[who][b] == NONE;
	/* What was written to the frames must be visible before the entries are. */
	hw_publish();
	set_leaves(who, first, p, n);
	/*@ assert \forall integer w, c, f;
	  is_principal(w) && 0 <= c < BLOCKS && block[w][c] != NONE && within(f, c * BLOCK, BLOCK) ==>
	    is_frame(f) && !(w == who && within(f, first, n)); */
	//@ assert blocks_ok;
	hw_publish();
	merge_if_whole(who, b);
}

void table_unmap(i64 who, i64 first, i64 n)
{
	i64 b = first / BLOCK;

	//@ assert middle_ok(who, b) && b * BLOCK <= first && first + n <= b * BLOCK + BLOCK;
	if (middle[who][b] != encode_table(LEAF_AT, who * BLOCKS + b))
		set_block(who, b, NONE);
	//@ assert block[who][b] == NONE;
	set_leaves(who, first, NONE, n);
	//@ ghost stale = dma_stale = who;
	hw_flush_tlb(who);
	smmu_flush(who);
}
