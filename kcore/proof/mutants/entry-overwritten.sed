# A donation may replace an entry that is not empty.
# core/memory.c core/memory.c -wp-fct memory_can_take
s/return table_is_unmapped(vm, f, n);/return 1;/
