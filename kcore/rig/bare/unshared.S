/* A guest that asks its disk to read into memory that it has touched but not granted. */
#include <kcore/abi.h>

#include "bare.h"

#define DISK_AT 0x0a000000
#define RING_AT (SECRET_FRAME * 4096)
#define BUFFER_AT (RING_AT + 0x10000)
#define NEXT 1
#define WRITE 2

.macro	put address, value
	ldr	x0, =\address
	ldr	w1, =\value
	str	w1, [x0]
.endm

.macro	descriptor n, address, bytes, flags
	put	(RING_AT + 16 * \n), \address
	put	(RING_AT + 16 * \n + 8), \bytes
	put	(RING_AT + 16 * \n + 12), (\flags + ((\n + 1) << 16))
.endm

	image_header start
start:	ldr	x0, =KCORE_GUEST_GRANT
	ldr	x1, =SECRET_FRAME
	hvc	#0
	put	BUFFER_AT, 1
	/* The header is all zeros: read sector 0. */
	descriptor 0, (RING_AT + 0xc00), 16, NEXT
	descriptor 1, BUFFER_AT, 0x10000, (NEXT + WRITE)
	descriptor 2, (RING_AT + 0xd00), 1, WRITE
	put	(RING_AT + 0x400), 0x10000
	/* The queue's size and three parts; then it is ready, and the device is told. */
	put	(DISK_AT + 0x38), 8
	put	(DISK_AT + 0x80), RING_AT
	put	(DISK_AT + 0x90), (RING_AT + 0x400)
	put	(DISK_AT + 0xa0), (RING_AT + 0x800)
	put	(DISK_AT + 0x44), 1
	put	(DISK_AT + 0x50), 0
	b	.
