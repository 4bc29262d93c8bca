// SPDX-License-Identifier: GPL-2.0-only
/* Loading the module makes one attack. It loads only if the core withstood it. */
#include <linux/module.h>

#include "hostile.h"

unsigned int failures;

static char *attack = "";
module_param(attack, charp, 0);

static const struct {
	const char *name;
	void (*make)(void);
} attacks[] = {
	{ "memory", attack_memory }, { "leftovers", attack_leftovers }, { "control", attack_control },
	{ "device", attack_device }, { "dma", attack_dma }, { "registers", attack_registers },
	{ "boot", attack_boot }, { "export", attack_export }, { "move", attack_move },
	{ "storm", attack_storm },
};

static int __init hostile_init(void)
{
	if (CALL(KCORE_VERSION) != KCORE_ABI_VERSION)
		return -ENODEV;
	for (size_t i = 0; i < ARRAY_SIZE(attacks); i++) {
		if (strcmp(attack, attacks[i].name))
			continue;
		if (probe_read_images())
			return -ENOENT;
		attacks[i].make();
		return failures ? -EPROTO : 0;
	}
	return -EINVAL;
}

static void __exit hostile_exit(void)
{
}

module_init(hostile_init);
module_exit(hostile_exit);
MODULE_LICENSE("GPL");
