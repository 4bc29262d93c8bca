// SPDX-License-Identifier: GPL-2.0-only
/*
 * Lets a guest's virtio devices work under KCore. It grants the host one pool of memory, and
 * copies each buffer through that pool. So the host sees the bytes of a request and not the rest
 * of their pages, and no request costs a hypercall. Load it before virtio_mmio.
 */
#include <kcore/abi.h>
#include <linux/arm-smccc.h>
#include <linux/dma-map-ops.h>
#include <linux/genalloc.h>
#include <linux/module.h>
#include <linux/of_platform.h>
#include <linux/sizes.h>

#define CHUNK_ORDER 9
#define CHUNK_BYTES SZ_2M
#define SLOT_SHIFT 11 /* a packet fits one slot, which keeps the allocator's search short */
#define MAX_CHUNKS 32
#define MAX_MAPPING SZ_64K

static unsigned int pool_mib = 8;
module_param(pool_mib, uint, 0444);
MODULE_PARM_DESC(pool_mib, "MiB that the host may read and write (2 to 64)");

static char disk_key[49];
module_param_string(disk_key, disk_key, sizeof(disk_key), 0400);
MODULE_PARM_DESC(disk_key, "Read it for a passphrase that only guests of this signed identity get");

static struct gen_pool *pool;

/* `origin` is private: for each slot in use, the address of the bytes that it stands in for. */
static struct chunk {
	phys_addr_t start;
	void **origin;
} chunks[MAX_CHUNKS];

static void **origin_of(dma_addr_t address)
{
	for (struct chunk *chunk = chunks; chunk < chunks + MAX_CHUNKS && chunk->origin; chunk++)
		if (address - chunk->start < CHUNK_BYTES)
			return &chunk->origin[(address - chunk->start) >> SLOT_SHIFT];
	return NULL;
}

static void *pool_alloc(struct device *device, size_t size, dma_addr_t *address, gfp_t gfp, unsigned long attrs)
{
	return gen_pool_dma_zalloc_align(pool, size, address, PAGE_SIZE);
}

static void pool_free(struct device *device, size_t size, void *buffer, dma_addr_t address, unsigned long attrs)
{
	gen_pool_free(pool, (unsigned long)buffer, size);
}

static dma_addr_t map_page(struct device *device, struct page *page, unsigned long offset, size_t size,
			   enum dma_data_direction direction, unsigned long attrs)
{
	void *origin = page_address(page) + offset;
	dma_addr_t address;
	void *slot = gen_pool_dma_alloc(pool, size, &address);

	if (!slot)
		return DMA_MAPPING_ERROR;
	*origin_of(address) = origin;
	/* A buffer that the device only writes may still hold an earlier secret. */
	if (direction != DMA_FROM_DEVICE)
		memcpy(slot, origin, size);
	return address;
}

static void unmap_page(struct device *device, dma_addr_t address, size_t size,
		       enum dma_data_direction direction, unsigned long attrs)
{
	void **origin = origin_of(address);

	if (WARN_ON_ONCE(!origin || !*origin))
		return;
	if (direction != DMA_TO_DEVICE)
		memcpy(*origin, phys_to_virt(address), size);
	*origin = NULL;
	gen_pool_free(pool, (unsigned long)phys_to_virt(address), size);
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

static void fetch_disk_key(void)
{
	struct arm_smccc_res key;

	disk_key[0] = '\0';
	arm_smccc_1_1_hvc(KCORE_GUEST_DISK_KEY, &key);
	if (key.a0 == KCORE_OK)
		snprintf(disk_key, sizeof(disk_key), "%016lx%016lx%016lx", key.a1, key.a2, key.a3);
}

static int add_chunk(struct chunk *chunk)
{
	struct page *pages = alloc_pages(GFP_KERNEL | __GFP_ZERO, CHUNK_ORDER);

	chunk->origin = kvcalloc(CHUNK_BYTES >> SLOT_SHIFT, sizeof(void *), GFP_KERNEL);
	if (!pages || !chunk->origin)
		return -ENOMEM;
	chunk->start = page_to_phys(pages);
	for (int i = 0; i < 1 << CHUNK_ORDER; i++)
		if (call(KCORE_GUEST_GRANT, page_to_pfn(pages) + i) != KCORE_OK)
			return -EIO;
	return gen_pool_add_virt(pool, (unsigned long)page_address(pages), chunk->start, CHUNK_BYTES, NUMA_NO_NODE);
}

/* There is no exit: the devices keep these operations for as long as the guest runs. */
static int __init kcore_guest_init(void)
{
	struct device_node *node;

	if (call(KCORE_VERSION, 0) != KCORE_ABI_VERSION)
		return -ENODEV;
	if (pool_mib < 2 || pool_mib / 2 > MAX_CHUNKS)
		return -EINVAL;
	fetch_disk_key();
	pool = gen_pool_create(SLOT_SHIFT, NUMA_NO_NODE);
	if (!pool)
		return -ENOMEM;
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
