# A frame goes back to the host as the VM left it.
# core/memory.c core/memory.c -wp-fct memory_return
/^void memory_return/,/^}/{/scrub(p, n);/d}
