// SPDX-License-Identifier: GPL-2.0-only
/*
 * Lets a guest's virtio devices work under KCore. It grants the host one pool of memory, and
 * copies each buffer through that pool. So the host sees the bytes of a request and not the rest
 * of their pages, and no request costs a hypercall. Load it before virtio_mmio.
 */
#include <kcore/abi.h>
#include <linux/arm-smccc.h>
#include <linux/bitmap.h>
#include <linux/dma-map-ops.h>
#include <linux/module.h>
#include <linux/of_platform.h>
#include <linux/sizes.h>

#define CHUNK_ORDER 9
#define CHUNK_BYTES SZ_2M
#define SLOT_BYTES SZ_2K /* a packet fits one */
#define CHUNK_SLOTS (CHUNK_BYTES / SLOT_BYTES)
#define MAX_CHUNKS 32
#define MAX_MAPPING SZ_64K

static unsigned int pool_mib = 8;
module_param(pool_mib, uint, 0444);
MODULE_PARM_DESC(pool_mib, "MiB that the host may read and write (2 to 64)");

/* With no key the read must fail, or a volume would get an empty passphrase. */
static int read_disk_key(char *text, const struct kernel_param *parameter)
{
	struct arm_smccc_res key;

	arm_smccc_1_1_hvc(KCORE_GUEST_DISK_KEY, &key);
	if (key.a0 != KCORE_OK)
		return -ENOKEY;
	return sysfs_emit(text, "%016lx%016lx%016lx\n", key.a1, key.a2, key.a3);
}

static int refuse_disk_key(const char *text, const struct kernel_param *parameter)
{
	return -EPERM;
}

static const struct kernel_param_ops disk_key_access = { .get = read_disk_key, .set = refuse_disk_key };
module_param_cb(disk_key, &disk_key_access, NULL, 0400);
MODULE_PARM_DESC(disk_key, "Read it for a passphrase that only guests of this signed identity get");

/* The books are private. `origin` is, for each buffer's first slot, the bytes that it stands in for. */
static struct chunk {
	phys_addr_t start;
	void **origin;
	DECLARE_BITMAP(used, CHUNK_SLOTS);
} chunks[MAX_CHUNKS];

static DEFINE_RAW_SPINLOCK(lock);

/*
 * Buffers come back in about the order in which they went, so a search that starts after the last
 * one seldom has far to go. The kernel's gen_pool starts from the front each time.
 */
static dma_addr_t take_slots(size_t size, size_t alignment, void *origin)
{
	static unsigned int next_chunk, next_slot;
	unsigned int count = DIV_ROUND_UP(size, SLOT_BYTES), chunk_count = pool_mib / 2;
	dma_addr_t address = DMA_MAPPING_ERROR;
	unsigned long flags;

	raw_spin_lock_irqsave(&lock, flags);
	for (unsigned int tries = 0; tries <= chunk_count; tries++) {
		struct chunk *chunk = &chunks[next_chunk];
		unsigned long slot = bitmap_find_next_zero_area(chunk->used, CHUNK_SLOTS, next_slot, count,
								alignment / SLOT_BYTES - 1);

		if (slot < CHUNK_SLOTS && slot + count <= CHUNK_SLOTS) {
			bitmap_set(chunk->used, slot, count);
			chunk->origin[slot] = origin;
			next_slot = slot + count;
			address = chunk->start + slot * SLOT_BYTES;
			break;
		}
		next_chunk = (next_chunk + 1) % chunk_count;
		next_slot = 0;
	}
	raw_spin_unlock_irqrestore(&lock, flags);
	return address;
}

static struct chunk *chunk_of(dma_addr_t address)
{
	for (struct chunk *chunk = chunks; chunk < chunks + pool_mib / 2; chunk++)
		if (address - chunk->start < CHUNK_BYTES)
			return chunk;
	return NULL;
}

static void free_slots(struct chunk *chunk, dma_addr_t address, size_t size)
{
	unsigned int slot = (address - chunk->start) / SLOT_BYTES;
	unsigned long flags;

	raw_spin_lock_irqsave(&lock, flags);
	chunk->origin[slot] = NULL;
	bitmap_clear(chunk->used, slot, DIV_ROUND_UP(size, SLOT_BYTES));
	raw_spin_unlock_irqrestore(&lock, flags);
}

static void *pool_alloc(struct device *device, size_t size, dma_addr_t *address, gfp_t gfp, unsigned long attrs)
{
	*address = take_slots(size, PAGE_SIZE, NULL);
	return *address == DMA_MAPPING_ERROR ? NULL : memset(phys_to_virt(*address), 0, size);
}

static void pool_free(struct device *device, size_t size, void *buffer, dma_addr_t address, unsigned long attrs)
{
	free_slots(chunk_of(address), address, size);
}

static dma_addr_t map_page(struct device *device, struct page *page, unsigned long offset, size_t size,
			   enum dma_data_direction direction, unsigned long attrs)
{
	void *origin = page_address(page) + offset;
	dma_addr_t address = size ? take_slots(size, SLOT_BYTES, origin) : DMA_MAPPING_ERROR;

	/* A buffer that the device only writes may still hold an earlier secret. */
	if (address != DMA_MAPPING_ERROR && direction != DMA_FROM_DEVICE)
		memcpy(phys_to_virt(address), origin, size);
	return address;
}

static void unmap_page(struct device *device, dma_addr_t address, size_t size,
		       enum dma_data_direction direction, unsigned long attrs)
{
	struct chunk *chunk = chunk_of(address);
	void *origin = chunk ? chunk->origin[(address - chunk->start) / SLOT_BYTES] : NULL;

	if (WARN_ON_ONCE(!origin))
		return;
	if (direction != DMA_TO_DEVICE)
		memcpy(origin, phys_to_virt(address), size);
	free_slots(chunk, address, size);
}

static size_t max_mapping_size(struct device *device)
{
	return MAX_MAPPING;
}

static const struct dma_map_ops bounce = {
	.alloc = pool_alloc,
	.free = pool_free,
	.map_page = map_page,
	.unmap_page = unmap_page,
	.max_mapping_size = max_mapping_size,
};

static long call(u64 function, u64 argument)
{
	struct arm_smccc_res result;

	arm_smccc_1_1_hvc(function, argument, &result);
	return result.a0;
}

static int add_chunk(struct chunk *chunk)
{
	struct page *pages = alloc_pages(GFP_KERNEL | __GFP_ZERO, CHUNK_ORDER);

	chunk->origin = kvcalloc(CHUNK_SLOTS, sizeof(void *), GFP_KERNEL);
	if (!pages || !chunk->origin)
		return -ENOMEM;
	chunk->start = page_to_phys(pages);
	for (int i = 0; i < 1 << CHUNK_ORDER; i++)
		if (call(KCORE_GUEST_GRANT, page_to_pfn(pages) + i) != KCORE_OK)
			return -EIO;
	return 0;
}

/* There is no exit: the devices keep these operations for as long as the guest runs. */
static int __init kcore_guest_init(void)
{
	struct device_node *node;

	if (call(KCORE_VERSION, 0) != KCORE_ABI_VERSION)
		return -ENODEV;
	if (pool_mib < 2 || pool_mib / 2 > MAX_CHUNKS)
		return -EINVAL;
	for (unsigned int i = 0; i < pool_mib / 2; i++) {
		int error = add_chunk(&chunks[i]);

		if (error)
			return error;
	}
	for_each_compatible_node(node, NULL, "virtio,mmio") {
		struct platform_device *device = of_find_device_by_node(node);

		if (device)
			set_dma_ops(&device->dev, &bounce);
	}
	return 0;
}

module_init(kcore_guest_init);
MODULE_DESCRIPTION("Shares a KCore guest's I/O buffers with its host");
MODULE_LICENSE("GPL");
