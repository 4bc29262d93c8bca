/* The first instructions of each CPU, and the core's own map of memory. */
#include "../layout.h"

#define MAIR 0x04ff /* 0: write-back, 1: device nGnRE */
#define TCR 0x80803520 /* 32-bit addresses, 4 KiB pages, coherent walks */
#define SCTLR 0x30cd183d /* MMU, caches, stack alignment, and writable means not executable */
#define BLOCK_DATA 0x40000000000741
#define BLOCK_TEXT 0x7c1
#define BLOCK_DEVICE 0x40000000000445

	.section .text.head, "ax"
	.globl _start
/* Linux's arm64 Image header, so that any loader of Linux can load the core. */
_start:	b	first_cpu
	.long	0
	.quad	TEXT_AT - RAM_AT
	.quad	CORE_END_FRAME * PAGE - TEXT_AT
	.quad	2, 0, 0, 0
	.ascii	"ARM\x64"
	.long	0

/* Takes the CPU's number in x20. */
.macro	start_mmu_and_stack
	msr	spsel, #1
	ldr	x1, =MAIR
	msr	mair_el2, x1
	ldr	x1, =TCR
	msr	tcr_el2, x1
	ldr	x1, =own_top
	msr	ttbr0_el2, x1
	isb
	tlbi	alle2
	dsb	nsh
	ldr	x1, =SCTLR
	msr	sctlr_el2, x1
	isb
	ldr	x1, =stacks + STACK_BYTES
	mov	x2, #STACK_BYTES
	madd	x1, x20, x2, x1
	mov	sp, x1
.endm

first_cpu:
	mrs	x1, currentel
	cmp	x1, #8
	b.ne	not_el2
	mov	x20, #0
	start_mmu_and_stack
	ldr	x1, =bss_start
	ldr	x2, =MIDDLE_AT
1:	stp	xzr, xzr, [x1], #16
	cmp	x1, x2
	b.lo	1b
	b	start_machine

not_el2:
	adr	x0, 2f
	mov	x1, #UART_AT
1:	ldrb	w2, [x0], #1
	cbz	w2, .
	str	w2, [x1]
	b	1b
2:	.asciz	"kcore: not started at EL2. Give QEMU -M virt,virtualization=on.\n"
	.balign	4

	.globl	other_cpu
other_cpu:
	mov	x20, x0
	start_mmu_and_stack
	b	start_cpu

	.section .rodata
	.balign	PAGE
own_middle:
	.set	at, RAM_AT
	.rept	512
	.if	at == TEXT_AT
	.quad	at + BLOCK_TEXT
	.else
	.quad	at + BLOCK_DATA
	.endif
	.set	at, at + BLOCK * PAGE
	.endr
own_top:
	.quad	BLOCK_DEVICE, own_middle + 3, 0x80000000 + BLOCK_DATA, 0xc0000000 + BLOCK_DATA

	.bss
	.balign	16
stacks:	.skip	CPUS * STACK_BYTES
