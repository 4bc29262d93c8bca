# Only the first 4 KiB of a huge page is checked for its owner.
# core/memory.c core/memory.c -wp-fct memory_can_take
s/if (owner\[p + i\] != HOST)/if (owner[p] != HOST)/
