/* Traps, and the registers that C cannot reach. TPIDR_EL2 points to the struct cpu that runs. */
#include "../layout.h"

.macro	pairs op, base
	\op	x2, x3, [\base, #16]
	\op	x4, x5, [\base, #32]
	\op	x6, x7, [\base, #48]
	\op	x8, x9, [\base, #64]
	\op	x10, x11, [\base, #80]
	\op	x12, x13, [\base, #96]
	\op	x14, x15, [\base, #112]
	\op	x16, x17, [\base, #128]
	\op	x18, x19, [\base, #144]
	\op	x20, x21, [\base, #160]
	\op	x22, x23, [\base, #176]
	\op	x24, x25, [\base, #192]
	\op	x26, x27, [\base, #208]
	\op	x28, x29, [\base, #224]
.endm

/* Takes the syndrome in x1, and the trapped x0 and x1 on the stack. */
.macro	save
	mrs	x0, tpidr_el2
	pairs	stp, x0
	str	x30, [x0, #30 * 8]
	ldp	x2, x3, [sp], #16
	stp	x2, x3, [x0]
	mrs	x2, elr_el2
	mrs	x3, spsr_el2
	stp	x2, x3, [x0, #R_PC * 8]
	mrs	x2, far_el2
	stp	x1, x2, [x0, #R_SYNDROME * 8]
	mrs	x2, hpfar_el2
	str	x2, [x0, #R_FAULT_IPA * 8]
.endm

.macro	vector handler, interrupt=0
	.balign	0x80
	stp	x0, x1, [sp, #-16]!
	.if	\interrupt
	mov	x1, #SYNDROME_INTERRUPT
	.else
	mrs	x1, esr_el2
	.endif
	b	\handler
.endm

.macro	vectors handler
	.rept	8
	vector	crash
	.endr
	.rept	2 /* from 64-bit and from 32-bit code */
	vector	\handler
	vector	\handler, 1
	vector	\handler, 1
	vector	\handler, 1
	.endr
.endm

.macro	kept op
	\op	x19, x20, [sp]
	\op	x21, x22, [sp, #16]
	\op	x23, x24, [sp, #32]
	\op	x25, x26, [sp, #48]
	\op	x27, x28, [sp, #64]
	\op	x29, x30, [sp, #80]
.endm

.macro	floats op, base
	\op	{v0.2d - v3.2d}, [\base], #64
	\op	{v4.2d - v7.2d}, [\base], #64
	\op	{v8.2d - v11.2d}, [\base], #64
	\op	{v12.2d - v15.2d}, [\base], #64
	\op	{v16.2d - v19.2d}, [\base], #64
	\op	{v20.2d - v23.2d}, [\base], #64
	\op	{v24.2d - v27.2d}, [\base], #64
	\op	{v28.2d - v31.2d}, [\base], #64
.endm

	.text
	.globl	host_vectors, guest_vectors, resume, enter_guest, swap_floats
	.balign	0x800
host_vectors:
	vectors	from_host
	.balign	0x800
guest_vectors:
	vectors	from_guest

from_host:
	save
	mov	x19, x0
	mrs	x0, mpidr_el1
	and	x0, x0, #CPUS - 1
	bl	host_trap
	mov	x0, x19
/* void resume(struct cpu *): loads every general register, so none of the core's is left. */
resume:	msr	tpidr_el2, x0
	ldp	x2, x3, [x0, #R_PC * 8]
	msr	elr_el2, x2
	msr	spsr_el2, x3
	pairs	ldp, x0
	ldr	x30, [x0, #30 * 8]
	ldp	x0, x1, [x0]
	eret
	dsb	nsh /* against speculation past the return */
	isb

/* void enter_guest(struct cpu *): returns when the guest traps. */
enter_guest:
	sub	sp, sp, #96
	kept	stp
	b	resume
from_guest:
	save
	kept	ldp
	add	sp, sp, #96
	ret

/* void swap_floats(u64 *save_to, const u64 *load_from) */
swap_floats:
	mrs	x2, fpsr
	mrs	x3, fpcr
	stp	x2, x3, [x0], #16
	floats	st1, x0
	ldp	x2, x3, [x1], #16
	msr	fpsr, x2
	msr	fpcr, x3
	floats	ld1, x1
	ret
