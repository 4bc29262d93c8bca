/* What raising and delivering virtual interrupts does to a vCPU. Specification and constants only. */
#ifndef INTERRUPT_H
#define INTERRUPT_H

#include "step.h"

#define TIMER_INTERRUPT 27
#define TIMER_MASKED 2
#define TIMER_FIRING 5 /* enabled, not masked, and due */
#define TIMER_IS_DUE (REG(R_TIMER_CONTROL) % 8 == TIMER_FIRING)

/* The core builds every list register itself, so the host cannot tie one to a real interrupt. */
#define LIST_PENDING 0x4000000000000000UL
#define LIST_GROUP_AND_PRIORITY 0x10a0000000000000UL
#define LIST_IS_FREE(list) ((list) < LIST_PENDING)
#define LIST_HOLDS(list, n) (!LIST_IS_FREE(list) && (list) % 64 == (n))
#define ALL_LISTS REG(R_LIST), REG(R_LIST + 1), REG(R_LIST + 2), REG(R_LIST + 3)
#define HAS_BACKLOG (REG(R_PENDING) != 0 && slot(ALL_LISTS, 64) != NONE)

/*@
  logic integer after_poll(integer vm, integer c, integer i) =
    !TIMER_IS_DUE ? REG(i) : i == R_TIMER_CONTROL ? (u64)(REG(i) + TIMER_MASKED) :
    i == R_PENDING ? (u64)(REG(i) | 1 << TIMER_INTERRUPT) : REG(i);

  // Of the list registers w to z, the one that holds interrupt n, or else a free one, or else NONE.
  logic integer slot(integer w, integer x, integer y, integer z, integer n) =
    LIST_HOLDS(w, n) ? 0 : LIST_HOLDS(x, n) ? 1 : LIST_HOLDS(y, n) ? 2 : LIST_HOLDS(z, n) ? 3 :
    LIST_IS_FREE(z) ? 3 : LIST_IS_FREE(y) ? 2 : LIST_IS_FREE(x) ? 1 : LIST_IS_FREE(w) ? 0 : NONE;
  logic integer listed(integer list, integer n) =
    (u64)(LIST_PENDING | (LIST_IS_FREE(list) ? (u64)(LIST_GROUP_AND_PRIORITY + n) : list));
  logic integer without(integer pending, integer n) = (u64)(pending - (1 << n));

  // Word i, a list register or R_PENDING, once the interrupts from n on have been tried. Bit 0 of
  // `waiting` is interrupt n. The recursion ends, since n rises to 64.
  logic integer delivered(integer w, integer x, integer y, integer z, integer pending,
                          integer waiting, integer n, integer i) =
    waiting == 0 || n >= 64 ?
      (i == R_LIST ? w : i == R_LIST + 1 ? x : i == R_LIST + 2 ? y : i == R_LIST + 3 ? z : pending) :
    \let s = waiting % 2 == 0 ? NONE : slot(w, x, y, z, n);
    delivered(s == 0 ? listed(w, n) : w, s == 1 ? listed(x, n) : x, s == 2 ? listed(y, n) : y,
      s == 3 ? listed(z, n) : z, s == NONE ? pending : without(pending, n), waiting / 2, n + 1, i);

  logic integer after_prepare(integer vm, integer c, integer i) =
    within(i, R_LIST, LISTS) || i == R_PENDING ? delivered(ALL_LISTS, REG(R_PENDING), REG(R_PENDING), 0, i) :
    i == R_PSTATE && REG(i) % 16 >= 8 ? PSTATE_EL1_MASKED : REG(i);
*/

#endif
