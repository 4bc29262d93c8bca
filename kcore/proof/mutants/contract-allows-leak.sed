# The contract, not the code, forgets to scrub. Noninterference must notice.
# core/vm.h proof/noninterference.c -wp-prop=memory_of_reclaims
s/(is_ram(p) ? same_ram_but{A, B}(p, n) && zeroed{B}(p, n) : same_ram{A, B})/same_ram{A, B}/
