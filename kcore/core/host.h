/* The host's traps. With boot.h, these are all of the ways into the core's C. */
#ifndef HOST_H
#define HOST_H

#include "run.h"

/*@ requires is_cpu(cpu) && !locked && below_el2(HOST_REG(R_PSTATE));
  assigns SHARED, locked, shown_box, hosts[cpu];
  ensures !locked && below_el2(HOST_REG(R_PSTATE));
  ensures CLASS(\old(HOST_REG(R_SYNDROME))) == CLASS_HVC ==>
    \forall integer i; REPLY_WORDS < i < WORDS ==> HOST_REG(i) == \old(HOST_REG(i));
*/
void host_trap(i64 cpu);

#endif
