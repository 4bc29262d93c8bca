/* From reset to the invariant. */
#ifndef BOOT_H
#define BOOT_H

#include "tree.h"

enum boot_result { BOOTED, BAD_TREE, NO_KEYS, HAS_BRIDGE, NO_KERNEL };

/*@ // The first CPU starts as the lock's holder.
  requires locked;
  assigns SHARED, TREE, locked, top_box, dma_top_box, dma_middle_box, context_box;
  ensures \result == BOOTED ==> core_ok && roots_ok && contexts_ok && !locked;
*/
i64 boot_machine(i64 tree);

/*@ requires is_cpu(cpu) && !locked;
  assigns SHARED, locked, hosts[cpu];
  ensures !locked && below_el2(HOST_REG(R_PSTATE));
*/
void boot_cpu(i64 cpu);

#endif
