#include "../layout.h"

ENTRY(_start)

ram_box = 0;
machine_keys = KEYS_AT;
top_box = TOP_AT;
dma_top_box = DMA_TOP_AT;
context_box = CONTEXT_AT;
command_box = COMMAND_AT;
stream_box = STREAM_AT;
middle_box = MIDDLE_AT;
dma_middle_box = DMA_MIDDLE_AT;
leaf_box = LEAF_AT;
dma_leaf_box = DMA_LEAF_AT;

SECTIONS {
	. = TEXT_AT;
	.text : { KEEP(*(.text.head)) *(.text*) }
	.rodata : { *(.rodata*) }
	. = DATA_AT;
	.data : { *(.data*) }
	.bss : ALIGN(16) { bss_start = .; *(.bss*) bss_end = .; }
	/DISCARD/ : { *(.eh_frame) *(.note*) *(.comment) }
}

ASSERT(bss_end <= TOP_AT, "variables reach the tables")
ASSERT(PRINCIPALS * 64 <= PAGE, "top tables or contexts overlap")
ASSERT(STREAM_AT + STREAMS * 64 <= MIDDLE_AT, "streams reach the middle tables")
ASSERT(MIDDLE_AT + PRINCIPALS * BLOCKS * 8 <= DMA_MIDDLE_AT, "middle tables overlap")
ASSERT(DMA_MIDDLE_AT + PRINCIPALS * BLOCKS * 8 <= LEAF_AT, "middle tables reach the leaves")
ASSERT(LEAF_AT + PRINCIPALS * FRAMES * 8 <= DMA_LEAF_AT, "leaves overlap")
ASSERT(DMA_LEAF_AT + PRINCIPALS * FRAMES * 8 <= CORE_END_FRAME * PAGE, "leaves reach the host")
