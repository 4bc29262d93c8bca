/*
 * Fills a frame and its registers with CANARY, and then takes each kind of exit in turn. After each
 * round it calls the host with x1 = 1 if all is as it left it, and x2 = the number of rounds.
 */
#include <kcore/abi.h>

#include "bare.h"

#define GENERAL 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28
#define FLOAT 0, 1, 2, 3, 4, GENERAL, 29, 30, 31
#define SYSTEM tpidr_el0, tpidr_el1, tpidrro_el0, far_el1, elr_el1, sp_el0, mair_el1, cntv_cval_el0

	image_header main
main:	ldr	x4, =CANARY
	mov	x0, #3 << 20
	msr	cpacr_el1, x0
	isb
	.irp	n, GENERAL
	mov	x\n, x4
	.endr
	.irp	n, FLOAT
	dup	v\n\().2d, x4
	.endr
	.irp	name, SYSTEM
	msr	\name, x4
	.endr
	mov	x29, #0
	ldr	x30, =SECRET_FRAME * 4096
	mov	x0, #4096
1:	subs	x0, x0, #8
	str	x4, [x30, x0]
	b.ne	1b

.macro	share function
	ldr	x0, =\function
	mov	x1, #KCORE_RAM_FRAME
	hvc	#0
.endm

	/* The device tree's frame is open to the host during the two accesses, and only then. */
round:	share	KCORE_GUEST_GRANT
	ldr	x0, =UART_SCRATCH
	mov	x1, x4
	mov	x2, x4
	mov	x3, x4
	strb	w4, [x0]
	ldrb	w3, [x0]
	share	KCORE_GUEST_REVOKE
	wfi

	/* x1 gathers every bit that differs. A load of a byte leaves no more than a byte. */
	lsr	x1, x3, #8
.macro	expect_canary register
	eor	x2, \register, x4
	orr	x1, x1, x2
.endm
	.irp	n, GENERAL
	expect_canary x\n
	.endr
	.irp	n, FLOAT
	mov	x2, v\n\().d[1]
	expect_canary x2
	.endr
	.irp	name, SYSTEM
	mrs	x2, \name
	expect_canary x2
	.endr
	mov	x0, #4096
1:	subs	x0, x0, #8
	ldr	x2, [x30, x0]
	expect_canary x2
	b.ne	1b

	cmp	x1, #0
	cset	x1, eq
	add	x29, x29, #1
	mov	x2, x29
	mov	x3, #0
	ldr	x0, =KCORE_GUEST_CALL_HOST
	hvc	#0
	b	round
