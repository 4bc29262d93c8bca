# A frame goes to a VM while the host's devices still map it.
# core/table.c core/table.c -wp-fct set_leaves
s/dma_leaf\[who\]\[first + i\] = p == NONE ? 0 :/dma_leaf[who][first + i] = p == NONE ? dma_leaf[who][first + i] :/
# The core itself must still see the frame as gone.
s/return dma_leaf\[who\]\[f\] == 0/return leaf[who][f] == 0/
