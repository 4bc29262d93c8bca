#include "memory.h"

#include "trusted/hw.h"

/*@ requires 0 <= first && 0 <= n && first + n <= FRAMES && HOST <= who <= CORE && is_frame(f);
  assigns owner_box, home_box, granted_box;
  ensures owner_becomes{Pre, Post}(who, first, n) && grant_becomes{Pre, Post}(0, first, n);
  ensures \forall integer p; is_frame(p) ==> home[p] == (within(p, first, n) ? f + p - first : \old(home[p]));
*/
static void set_owner(i64 who, i64 f, i64 first, i64 n)
{
	(void)f;
	/*@ loop invariant 0 <= i <= n;
	  loop invariant owner_becomes{Pre, Here}(who, first, i) && grant_becomes{Pre, Here}(0, first, i);
	  loop invariant \forall integer p; is_frame(p) ==>
	    home[p] == (within(p, first, i) ? f + p - first : \at(home[p], Pre));
	  loop assigns i, owner_box, home_box, granted_box; */
	for (i64 i = 0; i < n; i++) {
		owner[first + i] = (u8)who;
		granted[first + i] = 0;
		//@ ghost home[first + i] = f + i;
	}
}

/*@ requires is_ram(first) && is_run(first, n);
  requires out_of_reach: unmapped(HOST, first, n) && stale == NONE && dma_stale == NONE;
  assigns ram_box;
  ensures zeroed(first, n) && same_ram_but{Pre, Post}(first, n);
*/
static void scrub(i64 first, i64 n)
{
	/*@ loop invariant first <= p <= first + n;
	  loop invariant zeroed(first, p - first) && same_ram_but{Pre, Here}(first, n);
	  loop assigns p, ram_box; */
	for (i64 p = first; p < first + n; p++) {
		/*@ loop invariant 0 <= i <= PAGE_WORDS && \forall integer j; 0 <= j < i ==> ram[p][j] == 0;
		  loop invariant zeroed(first, p - first) && same_ram_but{Pre, Here}(first, n);
		  loop assigns i, ram_box; */
		for (i64 i = 0; i < PAGE_WORDS; i++)
			ram[p][i] = 0;
	}
}

void memory_init(void)
{
	set_owner(CORE, 0, 0, FRAMES);
}

void memory_endow(i64 first, i64 n)
{
	table_map(HOST, first, first, n);
	set_owner(HOST, first, first, n);
}

i64 memory_can_take(i64 vm, i64 f, i64 p, i64 n)
{
	if (!table_is_run(f, n) || !table_is_run(p, n))
		return 0;
	/*@ loop invariant 0 <= i <= n && owned_by(HOST, p, i);
	  loop assigns i; */
	for (i64 i = 0; i < n; i++)
		if (owner[p + i] != HOST)
			return 0;
	return table_is_unmapped(vm, f, n);
}

i64 memory_holds(i64 vm, i64 f, i64 p, i64 n)
{
	if (!table_is_run(f, n) || !table_is_run(p, n))
		return 0;
	/*@ loop invariant 0 <= i <= n;
	  loop invariant \forall integer g; within(g, f, i) ==> target[vm][g] == p + g - f;
	  loop invariant homed(vm, f, p, i);
	  loop assigns i; */
	for (i64 i = 0; i < n; i++)
		if (table_lookup(vm, f + i) != p + i)
			return 0;
	return 1;
}

void memory_take(i64 vm, i64 f, i64 p, i64 n, i64 blank)
{
	table_unmap(HOST, p, n);
	if (blank)
		scrub(p, n);
	/* Else the host could leave one text in the cache to be measured, and another in memory. */
	if (p >= RAM_FRAME)
		hw_flush_cache(p, n);
	set_owner(vm, f, p, n);
	table_map(vm, f, p, n);
}

void memory_return(i64 vm, i64 f, i64 p, i64 n)
{
	table_unmap(vm, f, n);
	/* Some of the frames may be granted. */
	table_unmap(HOST, p, n);
	if (p >= RAM_FRAME) {
		scrub(p, n);
		/* Else an uncached read would find the old bytes. */
		hw_flush_cache(p, n);
	}
	set_owner(HOST, p, p, n);
	table_map(HOST, p, p, n);
}

void memory_seize(i64 p)
{
	table_unmap(HOST, p, 1);
	set_owner(CORE, p, p, 1);
}

void memory_share(i64 p, i64 open)
{
	if (open && !granted[p])
		table_map(HOST, p, p, 1);
	if (!open && granted[p]) {
		table_unmap(HOST, p, 1);
		hw_flush_cache(p, 1);
	}
	granted[p] = (u8)open;
}
