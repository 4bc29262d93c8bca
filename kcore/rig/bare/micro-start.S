/* Both vCPUs of micro.c start here: the first with its device tree in x0, the second with 0. */
#include "bare.h"

	image_header start
start:	cbz	x0, 1f
	mov	x1, #0x40400000
	mov	sp, x1
	b	measure
1:	mov	x1, #0x40300000
	mov	sp, x1
	b	receive
