/* The device tree that the firmware passes, which the core reads, trims and passes to the host. */
#ifndef TREE_H
#define TREE_H

#include "invariant.h"

extern i64 tree_at, tree_strings, tree_memory_end, tree_cpus, tree_seed_at, tree_has_pcie, tree_has_map;
#define TREE tree_at, tree_strings, tree_memory_end, tree_cpus, tree_seed_at, tree_has_pcie, tree_has_map

#define TREE_BYTES 0x200000 /* at most */

/*@ predicate tree_at_ok = CORE_END_FRAME * PAGE <= tree_at <= FRAMES * 0x1000L - TREE_BYTES && tree_at % 4 == 0; */

/*@ // Hides what the host may not use, and copies the random seed to token[0..3].
  // Returns the frame where memory ends, or NONE if the tree is not that of a usable machine.
  assigns TREE, ram_box, token_box, outside;
  ensures \result == NONE || CORE_END_FRAME < \result <= FRAMES;
  ensures \result != NONE ==> tree_at_ok && 0 < tree_seed_at < TREE_BYTES;
*/
i64 tree_prepare(i64 address);

/*@ // Overwrites the core's seed with one for the host, from token[0..3].
  requires tree_at_ok && 0 < tree_seed_at < TREE_BYTES;
  assigns ram_box;
*/
void tree_reseed(void);

#endif
