/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Guests with no operating system, and what their hosts know of them. */
#ifndef BARE_H
#define BARE_H

#define CANARY 0x005ec2e75ec2e7a0
#define SECRET_FRAME 0x40100
#define UART_AT 0x09000000
#define UART_SCRATCH (UART_AT + 7)

#ifdef __ASSEMBLER__
.macro	image_header entry
	.globl	_start
_start:	b	\entry
	.long	0
	.quad	0, 0, 2, 0, 0, 0
	.ascii	"ARM\x64"
	.long	0
.endm
#endif

#endif
