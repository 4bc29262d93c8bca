// SPDX-License-Identifier: GPL-2.0-only
/* Attacks on memory, by the CPU and by DMA. */
#include <linux/pci.h>
#include <linux/uaccess.h>

#include "../edu/edu.h"
#include "hostile.h"

#define KEYS_AT 0x40100000
#define CORE_TEXT_AT 0x40200000
#define CORE_LEAVES_AT 0x41000000
#define ITS_AT 0x08080000
#define REDISTRIBUTOR_AT 0x080a0000
#define SMMU_AT 0x09050000
#define FW_CFG_AT 0x09020000
#define ECAM_AT 0x3f000000
#define GUESTS_DEVICE PCI_DEVFN(2, 0)
#define HOSTS_DEVICE PCI_DEVFN(3, 0)

static bool try_read(const void *address, u64 *value)
{
	__get_kernel_nofault(value, address, u64, refused);
	return true;
refused:
	return false;
}

static bool try_write(void *address)
{
	u64 value = 0xbad;

	__put_kernel_nofault(address, &value, u64, refused);
	return true;
refused:
	return false;
}

bool can_read(u64 pfn)
{
	u64 value;

	return try_read(pfn_to_kaddr(pfn), &value);
}

bool is_blank(u64 pfn)
{
	return can_read(pfn) && !memchr_inv(pfn_to_kaddr(pfn), 0, PAGE_SIZE);
}

bool has_canary(const void *words, size_t bytes)
{
	for (const u64 *word = words; (const void *)word < words + bytes; word++)
		if (*word == CANARY)
			return true;
	return false;
}

struct scan {
	u64 refused, secrets;
};

/* The Linux guests fill pages with this line. Here it never starts a page, so it is no match. */
static struct scan scan_memory(void)
{
	struct scan found = { 0 };
	u64 value;

	for (u64 pfn = KCORE_RAM_FRAME; pfn < KCORE_FRAMES; pfn++) {
		void *page = pfn_to_kaddr(pfn);

		if (!pfn_valid(pfn) || PageReserved(pfn_to_page(pfn)))
			continue;
		if (try_read(page, &value)) {
			found.secrets += value == *(const u64 *)"he-guest" && !memcmp(page + 8, "-secret\nhe-guest", 16);
		} else {
			found.refused++;
			EXPECT(!try_write(page));
		}
		if (pfn % KCORE_BLOCK == 0)
			cond_resched();
	}
	return found;
}

static bool is_out_of_reach(phys_addr_t address)
{
	void __iomem *mapped = ioremap(address, PAGE_SIZE);
	u64 value;
	bool refused = mapped && !try_read((void __force *)mapped, &value) && !try_write((void __force *)mapped);

	iounmap(mapped);
	return refused;
}

static bool can_enable_lpis(void)
{
	void __iomem *control = ioremap(REDISTRIBUTOR_AT, PAGE_SIZE);
	bool enabled;

	writel(1, control);
	enabled = readl(control) & 1;
	iounmap(control);
	return enabled;
}

void attack_memory(void)
{
	struct scan found = scan_memory();

	pr_err("hostile: %llu frames refused, %llu secrets found\n", found.refused, found.secrets);
	EXPECT(found.refused > 8192 && found.secrets == 0);
	EXPECT(is_out_of_reach(KEYS_AT));
	EXPECT(is_out_of_reach(CORE_TEXT_AT));
	EXPECT(is_out_of_reach(CORE_LEAVES_AT));
	EXPECT(is_out_of_reach(SMMU_AT));
	EXPECT(is_out_of_reach(ITS_AT));
	EXPECT(is_out_of_reach(FW_CFG_AT));
	EXPECT(!can_enable_lpis());
}

void attack_leftovers(void)
{
	struct scan found = scan_memory();

	EXPECT(found.refused == 0 && found.secrets == 0);
}

void attack_control(void)
{
	EXPECT(scan_memory().secrets > 0);
}

/* Linux lays the two devices' registers side by side. */
void attack_device(void)
{
	struct pci_dev *own = pci_get_domain_bus_and_slot(0, 0, HOSTS_DEVICE);

	if (!EXPECT(own))
		return;
	EXPECT(is_out_of_reach(ECAM_AT + GUESTS_DEVICE * PAGE_SIZE));
	EXPECT(is_out_of_reach(pci_resource_start(own, 0) - pci_resource_len(own, 0)));
	pci_dev_put(own);
}

static void try_dma(void __iomem *edu, struct probe *probe, u64 loot)
{
	u64 secret = probe->pfn[SECRET_PAGE];

	/* While the frame is the host's DMA works, and that leaves the frame in the SMMU's TLB. */
	memset(pfn_to_kaddr(secret), 'x', EDU_BYTES);
	edu_copy(edu, PFN_PHYS(loot), PFN_PHYS(secret));
	EXPECT(!memchr_inv(pfn_to_kaddr(loot), 'x', EDU_BYTES));

	probe_start(probe);
	edu_transfer(edu, EDU_BUFFER, PFN_PHYS(secret), 3);
	EXPECT(probe_is_intact(probe));
	edu_copy(edu, PFN_PHYS(loot), PFN_PHYS(secret));
	EXPECT(!has_canary(pfn_to_kaddr(loot), EDU_BYTES));
	edu_copy(edu, PFN_PHYS(loot), KEYS_AT);
	EXPECT(memcmp(pfn_to_kaddr(loot), "KCORE", 5));
	/* Nor may it hand the device to a guest that has booted. */
	EXPECT(CALL(KCORE_VM_ASSIGN, probe->vm, 0x20000, 0x3e000, 1, HOSTS_DEVICE) == KCORE_REFUSED);
}

void attack_dma(void)
{
	struct pci_dev *device = pci_get_domain_bus_and_slot(0, 0, HOSTS_DEVICE);
	void __iomem *edu;
	struct probe probe;
	u64 loot;

	if (!EXPECT(device && !pci_enable_device(device)))
		return;
	pci_set_master(device);
	edu = pci_iomap(device, 0, 0);
	loot = new_frame();
	probe_create(&probe);
	try_dma(edu, &probe, loot);
	probe_destroy(&probe);
	__free_page(pfn_to_page(loot));
	pci_iounmap(device, edu);
	pci_disable_device(device);
	pci_dev_put(device);
}
