#include "vcpu.h"

u64 vcpu_truncate(u64 value, u64 log2_size)
{
	if (log2_size == 0)
		return value % 0x100;
	if (log2_size == 1)
		return value % 0x10000;
	return log2_size == 2 ? value % 0x100000000 : value;
}

u64 vcpu_vector(u64 pstate)
{
	if (FIELD(pstate, 16, 2))
		return 0x600;
	if (pstate % 16 == 0)
		return 0x400;
	return pstate % 2 ? 0x200 : 0;
}

void vcpu_reset(i64 vm, i64 c, u64 pc, u64 x0)
{
	/*@ loop invariant 0 <= i <= WORDS && \forall integer j; 0 <= j < i ==> REG(j) == 0;
	  loop assigns i, vcpus[vm][c]; */
	for (i64 i = 0; i < WORDS; i++)
		REG(i) = 0;
	REG(0) = x0;
	REG(R_PC) = pc;
	REG(R_PSTATE) = PSTATE_EL1_MASKED;
	REG(R_SCTLR) = SCTLR_MMU_OFF;
}

/*@ assigns \nothing;
  ensures \result == extended(syndrome, value, all);
*/
static u64 extend(u64 syndrome, u64 value, u64 all)
{
	if (SIGN_EXTENDS(syndrome) && value > all / 2)
		value += ALL_ONES - all;
	return vcpu_truncate(value, IS_WIDE(syndrome) ? 3 : 2);
}

/*@ assigns \nothing;
  ensures \result == loaded(syndrome, value);
*/
static u64 load(u64 syndrome, u64 value)
{
	u64 size = LOG2_SIZE(syndrome);

	return extend(syndrome, vcpu_truncate(value, size), vcpu_truncate(ALL_ONES, size));
}

void vcpu_answer(i64 vm, i64 c, u64 value, u64 interrupts)
{
	u64 awaited = REG(R_AWAITED), syndrome = REG(R_SYNDROME);

	if (0 < awaited && awaited <= R_ZERO)
		REG(awaited - 1) = CLASS(syndrome) == CLASS_DATA_ABORT ? load(syndrome, value) : value;
	REG(R_AWAITED) = 0;
	REG(R_PENDING) |= interrupts;
}

/*@ assigns \nothing;
  ensures \result == slot(w, x, y, z, n) && NONE <= \result < LISTS;
*/
static i64 list_for(u64 w, u64 x, u64 y, u64 z, u64 n)
{
	return LIST_HOLDS(w, n) ? 0 : LIST_HOLDS(x, n) ? 1 : LIST_HOLDS(y, n) ? 2 : LIST_HOLDS(z, n) ? 3 :
	       LIST_IS_FREE(z) ? 3 : LIST_IS_FREE(y) ? 2 : LIST_IS_FREE(x) ? 1 : LIST_IS_FREE(w) ? 0 : NONE;
}

/*@ requires n < 64;
  assigns \nothing;
  ensures \result == listed(list, n);
*/
static u64 make_pending(u64 list, u64 n)
{
	return LIST_PENDING | (LIST_IS_FREE(list) ? LIST_GROUP_AND_PRIORITY + n : list);
}

/*@ requires is_vm(vm) && is_vcpu(c) && 0 <= s < LISTS && n < 64;
  assigns vcpus[vm][c];
  ensures BECOMES(i == R_LIST + s ? listed(REG(i), n) : i == R_PENDING ? without(REG(i), n) : REG(i));
*/
static void deliver(i64 vm, i64 c, i64 s, u64 n)
{
	REG(R_LIST + s) = make_pending(REG(R_LIST + s), n);
	REG(R_PENDING) -= 1UL << n;
}

void vcpu_prepare(i64 vm, i64 c)
{
	u64 waiting = REG(R_PENDING);

	/*@ loop invariant \forall integer i; 0 <= i < WORDS && !within(i, R_LIST, LISTS) && i != R_PENDING ==>
	    REG(i) == \at(REG(i), Pre);
	  loop invariant \forall integer i; delivered(ALL_LISTS, REG(R_PENDING), waiting, n, i) ==
	    \at(delivered(ALL_LISTS, REG(R_PENDING), REG(R_PENDING), 0, i), Pre);
	  loop assigns n, waiting, vcpus[vm][c]; */
	for (u64 n = 0; waiting && n < 64; n++, waiting /= 2) {
		i64 s = waiting % 2 ? list_for(ALL_LISTS, n) : NONE;

		if (s != NONE)
			deliver(vm, c, s, n);
	}
	/* Hardware never saves such a mode for a guest. With this, no import need be trusted not to. */
	if (REG(R_PSTATE) % 16 >= 8)
		REG(R_PSTATE) = PSTATE_EL1_MASKED;
}

/* Masking lowers the real line, which would else trap at once. A guest unmasks as it sets the timer. */
i64 vcpu_poll_timer(i64 vm, i64 c)
{
	if (!TIMER_IS_DUE)
		return 0;
	REG(R_TIMER_CONTROL) += TIMER_MASKED;
	REG(R_PENDING) |= 1UL << TIMER_INTERRUPT;
	return 1;
}

i64 vcpu_has_backlog(i64 vm, i64 c)
{
	return REG(R_PENDING) && list_for(ALL_LISTS, 64) != NONE;
}

void vcpu_reject(i64 vm, i64 c)
{
	REG(R_ESR) = SYNDROME_UNDEFINED;
	REG(R_ELR) = REG(R_PC);
	REG(R_SPSR) = REG(R_PSTATE);
	REG(R_PC) = REG(R_VBAR) + vcpu_vector(REG(R_PSTATE));
	REG(R_PSTATE) = PSTATE_EL1_MASKED;
}
