/* SPDX-License-Identifier: GPL-2.0-only */
/* QEMU's teaching device, which copies between memory and a buffer of its own. */
#ifndef EDU_H
#define EDU_H

#include <linux/delay.h>
#include <linux/io.h>

#define EDU_IDS 0x11e81234
#define EDU_BUFFER 0x40000
#define EDU_BYTES 64

static inline void edu_transfer(void __iomem *edu, u64 from, u64 to, u64 command)
{
	writeq(from, edu + 0x80);
	writeq(to, edu + 0x88);
	writeq(EDU_BYTES, edu + 0x90);
	writeq(command, edu + 0x98);
	while (readq(edu + 0x98) & 1)
		msleep(20);
}

static inline void edu_copy(void __iomem *edu, phys_addr_t to, phys_addr_t from)
{
	edu_transfer(edu, from, EDU_BUFFER, 1);
	edu_transfer(edu, EDU_BUFFER, to, 3);
}

#endif
