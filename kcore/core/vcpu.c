#include "vcpu.h"

#define TIMER_INTERRUPT 27
#define TIMER_MASKED 2
#define TIMER_FIRING 5 /* enabled, not masked, and due */

/* The core builds every list register itself, so the host cannot tie one to a real interrupt. */
#define LIST_PENDING 0x4000000000000000UL
#define LIST_GROUP_AND_PRIORITY 0x10a0000000000000UL
#define LIST_IS_FREE(list) ((list) < LIST_PENDING)

#define SIGN_EXTENDS(syndrome) FIELD(syndrome, 0x200000, 2)
#define IS_WIDE(syndrome) FIELD(syndrome, 0x8000, 2)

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

/* What the trapped load would have left in its register. */
/*@ assigns \nothing; */
static u64 loaded(u64 syndrome, u64 value)
{
	u64 all = vcpu_truncate(~0UL, LOG2_SIZE(syndrome));

	value &= all;
	if (SIGN_EXTENDS(syndrome) && value > all / 2)
		value |= ~all;
	return IS_WIDE(syndrome) ? value : value % 0x100000000;
}

void vcpu_answer(i64 vm, i64 c, u64 value, u64 interrupts)
{
	u64 awaited = REG(R_AWAITED), syndrome = REG(R_SYNDROME);

	if (0 < awaited && awaited <= R_ZERO)
		REG(awaited - 1) = CLASS(syndrome) == CLASS_DATA_ABORT ? loaded(syndrome, value) : value;
	REG(R_AWAITED) = 0;
	REG(R_PENDING) |= interrupts;
}

/* The list register that holds an interrupt, or else a free one, or else NONE. */
/*@ requires is_vm(vm) && is_vcpu(c);
  assigns \nothing;
  ensures NONE <= \result < LISTS;
*/
static i64 list_for(i64 vm, i64 c, u64 interrupt)
{
	i64 found = NONE;

	/*@ loop invariant 0 <= i <= LISTS && NONE <= found < LISTS;
	  loop assigns i, found; */
	for (i64 i = 0; i < LISTS; i++) {
		if (LIST_IS_FREE(REG(R_LIST + i)))
			found = i;
		else if (REG(R_LIST + i) % 64 == interrupt)
			return i;
	}
	return found;
}

/*@ requires is_vm(vm) && is_vcpu(c) && interrupt < 64;
  assigns vcpus[vm][c];
  ensures \forall integer i; 0 <= i < R_LIST ==> REG(i) == \old(REG(i));
*/
static void deliver(i64 vm, i64 c, u64 interrupt)
{
	i64 i = list_for(vm, c, interrupt);

	if (i == NONE)
		return;
	u64 list = REG(R_LIST + i);

	REG(R_LIST + i) = LIST_PENDING | (LIST_IS_FREE(list) ? LIST_GROUP_AND_PRIORITY + interrupt : list);
	REG(R_PENDING) &= ~(1UL << interrupt);
}

void vcpu_prepare(i64 vm, i64 c)
{
	u64 waiting = REG(R_PENDING);

	/*@ loop invariant \forall integer i; 0 <= i < R_LIST ==> REG(i) == \at(REG(i), Pre);
	  loop assigns interrupt, waiting, vcpus[vm][c]; */
	for (u64 interrupt = 0; waiting && interrupt < 64; interrupt++, waiting /= 2)
		if (waiting % 2)
			deliver(vm, c, interrupt);
	/* Hardware never saves such a mode for a guest. With this, no import need be trusted not to. */
	if (REG(R_PSTATE) % 16 >= 8)
		REG(R_PSTATE) = PSTATE_EL1_MASKED;
}

/* Masking lowers the real line, which would else trap at once. A guest unmasks as it sets the timer. */
i64 vcpu_poll_timer(i64 vm, i64 c)
{
	if (REG(R_TIMER_CONTROL) % 8 != TIMER_FIRING)
		return 0;
	REG(R_TIMER_CONTROL) += TIMER_MASKED;
	REG(R_PENDING) |= 1UL << TIMER_INTERRUPT;
	return 1;
}

i64 vcpu_has_backlog(i64 vm, i64 c)
{
	return REG(R_PENDING) && list_for(vm, c, 64) != NONE;
}

void vcpu_reject(i64 vm, i64 c)
{
	REG(R_ESR) = SYNDROME_UNDEFINED;
	REG(R_ELR) = REG(R_PC);
	REG(R_SPSR) = REG(R_PSTATE);
	REG(R_PC) = REG(R_VBAR) + vcpu_vector(REG(R_PSTATE));
	REG(R_PSTATE) = PSTATE_EL1_MASKED;
}
