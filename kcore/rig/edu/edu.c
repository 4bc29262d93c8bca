// SPDX-License-Identifier: GPL-2.0-only
/* A guest's test of its assigned device. It loads if DMA works after it accepts, and only then. */
#include <kcore/abi.h>
#include <linux/arm-smccc.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "edu.h"

#define DEVICE_AT 0x20000000

static long accept_at(phys_addr_t address)
{
	struct arm_smccc_res result;

	arm_smccc_1_1_hvc(KCORE_GUEST_ACCEPT_DEVICE, PHYS_PFN(address), &result);
	return result.a0;
}

static bool copies(void __iomem *edu, char *private)
{
	memset(private, 'x', EDU_BYTES);
	memset(private + EDU_BYTES, 0, EDU_BYTES);
	edu_copy(edu, virt_to_phys(private + EDU_BYTES), virt_to_phys(private));
	return !memcmp(private, private + EDU_BYTES, EDU_BYTES);
}

static int __init edu_init(void)
{
	void __iomem *edu = ioremap(DEVICE_AT, PAGE_SIZE);
	char *private = kmalloc(2 * EDU_BYTES, GFP_KERNEL);
	/* Where there is no device, every read is all ones. */
	bool ok = edu && private && (readl(edu) == ~0U || !copies(edu, private)) &&
		  accept_at(DEVICE_AT + PAGE_SIZE) == KCORE_REFUSED && accept_at(DEVICE_AT) == EDU_IDS &&
		  copies(edu, private);

	kfree(private);
	iounmap(edu);
	return ok ? 0 : -ENODEV;
}

module_init(edu_init);
MODULE_LICENSE("GPL");
