// SPDX-License-Identifier: GPL-2.0-only
/* Rings that the device shares with the kernel or with a program, and how a program maps them. */
#include <linux/mm.h>
#include <linux/vmalloc.h>
#include <rdma/uverbs_ioctl.h>

#include "skvm_rdma.h"

/* Makes a ring for at least @entries. With @udata, @where tells that program how to map it. */
int skvm_ring_create(struct skvm_ring *ring, u32 entries, size_t entry_size,
		     struct ib_udata *udata, struct mminfo *where)
{
	struct skvm_context *owner = rdma_udata_to_drv_context(udata, struct skvm_context, ib);

	if (entries >= SKVM_MAX_SLOTS)
		return -EINVAL;
	ring->slots = roundup_pow_of_two(max(entries, 1U) + 1);
	ring->slot_size = roundup_pow_of_two(entry_size);
	ring->bytes = PAGE_ALIGN(sizeof(*ring->shared) + (size_t)ring->slots * ring->slot_size);
	ring->shared = __vmalloc(ring->bytes, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	if (!ring->shared)
		return -ENOMEM;
	ring->shared->log2_elem_size = ilog2(ring->slot_size);
	ring->shared->index_mask = ring->slots - 1;
	spin_lock_init(&ring->lock);
	if (!udata)
		return 0;

	ring->owner = owner;
	mutex_lock(&owner->lock);
	ring->page = owner->next_page;
	owner->next_page += ring->bytes >> PAGE_SHIFT;
	list_add(&ring->sibling, &owner->rings);
	mutex_unlock(&owner->lock);
	where->offset = (u64)ring->page << PAGE_SHIFT;
	where->size = ring->bytes;
	return 0;
}

/* Also takes a ring that was never made. A program's mapping keeps the pages themselves. */
void skvm_ring_destroy(struct skvm_ring *ring)
{
	if (ring->owner) {
		mutex_lock(&ring->owner->lock);
		list_del(&ring->sibling);
		mutex_unlock(&ring->owner->lock);
	}
	vfree(ring->shared);
}

static u32 wrap(const struct skvm_ring *ring, u32 index)
{
	return index & (ring->slots - 1);
}

static void *slot(struct skvm_ring *ring, u32 index)
{
	return ring->shared->data + (size_t)wrap(ring, index) * ring->slot_size;
}

/* The slot to fill before skvm_ring_produce(), or NULL if the ring is full. */
void *skvm_ring_vacancy(struct skvm_ring *ring)
{
	u32 consumer = virt_load_acquire(&ring->shared->consumer_index);
	u32 producer = READ_ONCE(ring->shared->producer_index);

	return wrap(ring, producer + 1 - consumer) ? slot(ring, producer) : NULL;
}

void skvm_ring_produce(struct skvm_ring *ring)
{
	u32 *index = &ring->shared->producer_index;

	virt_store_release(index, wrap(ring, READ_ONCE(*index) + 1));
}

/* The slot to read before skvm_ring_consume(), or NULL if the ring is empty. */
void *skvm_ring_oldest(struct skvm_ring *ring)
{
	u32 producer = virt_load_acquire(&ring->shared->producer_index);
	u32 consumer = READ_ONCE(ring->shared->consumer_index);

	return wrap(ring, producer - consumer) ? slot(ring, consumer) : NULL;
}

void skvm_ring_consume(struct skvm_ring *ring)
{
	u32 *index = &ring->shared->consumer_index;

	virt_store_release(index, wrap(ring, READ_ONCE(*index) + 1));
}

/* How many pieces a request can have, after its @header. */
u32 skvm_ring_pieces(const struct skvm_ring *ring, size_t header)
{
	return min_t(u32, (ring->slot_size - header) / sizeof(struct rxe_sge), SKVM_MAX_PIECES);
}

/* Answers the provider, if the caller is a program. */
int skvm_respond(struct ib_udata *udata, void *response, size_t bytes)
{
	if (!udata)
		return 0;
	return udata->outlen < bytes ? -EINVAL : ib_copy_to_udata(udata, response, bytes);
}

static int map_ring(struct skvm_ring *ring, struct vm_area_struct *vma)
{
	size_t at, bytes = vma->vm_end - vma->vm_start;
	int err = 0;

	if (bytes > ring->bytes || !(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	for (at = 0; at < bytes && !err; at += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + at,
				     vmalloc_to_page((void *)ring->shared + at));
	return err;
}

static int skvm_mmap(struct ib_ucontext *ibcontext, struct vm_area_struct *vma)
{
	struct skvm_context *context = to_context(ibcontext);
	struct skvm_ring *ring;
	int err = -EINVAL;

	mutex_lock(&context->lock);
	list_for_each_entry(ring, &context->rings, sibling) {
		if (ring->page == vma->vm_pgoff) {
			err = map_ring(ring, vma);
			break;
		}
	}
	mutex_unlock(&context->lock);
	return err;
}

static int skvm_alloc_context(struct ib_ucontext *ibcontext, struct ib_udata *udata)
{
	struct skvm_context *context = to_context(ibcontext);

	mutex_init(&context->lock);
	INIT_LIST_HEAD(&context->rings);
	return 0;
}

/* A context owns nothing once the core has destroyed its objects. */
static void skvm_leave_context(struct ib_ucontext *ibcontext)
{
}

const struct ib_device_ops skvm_context_ops = {
	.alloc_ucontext = skvm_alloc_context,
	.dealloc_ucontext = skvm_leave_context,
	/* Without this, unregistering would wait for every program to close the device. */
	.disassociate_ucontext = skvm_leave_context,
	.mmap = skvm_mmap,
	INIT_RDMA_OBJ_SIZE(ib_ucontext, skvm_context, ib),
};
