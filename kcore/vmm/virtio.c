/* The virtio-mmio transport, version 2, and split queues. A guest that breaks them loses its VM. */
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <stdatomic.h>
#include <string.h>

#include "vmm.h"

#define MAGIC 0x74726976
/* ACCESS_PLATFORM sends the guest's buffers through its DMA API, where kcore_guest shares them. */
#define TRANSPORT_FEATURES (1UL << VIRTIO_F_VERSION_1 | 1UL << VIRTIO_F_ACCESS_PLATFORM)

enum { DESCRIPTORS, AVAILABLE, USED };

struct virtio virtio[VIRTIO_DEVICES];
struct backend backends[VIRTIO_DEVICES];

static void *guest_bytes(uint64_t address, uint64_t length)
{
	uint64_t offset = address - MEMORY_AT, size = shape.frames * PAGE;

	if (offset > size || length > size - offset)
		die(EXIT_FAILED, "the guest named %#lx, which is outside its memory", address);
	return memory + offset;
}

static volatile struct vring_avail *available(struct queue *queue)
{
	return guest_bytes(queue->address[AVAILABLE], 4 + 2UL * queue->size);
}

bool virtio_peek(struct queue *queue, struct chain *chain)
{
	if (!queue->ready || !queue->size || queue->size > QUEUE_SIZE || available(queue)->idx == queue->next)
		return false;
	atomic_thread_fence(memory_order_acquire);
	volatile struct vring_desc *table = guest_bytes(queue->address[DESCRIPTORS], sizeof(*table) * queue->size);
	struct vring_desc part = { .flags = VRING_DESC_F_NEXT, .next = available(queue)->ring[queue->next % queue->size] };

	chain->head = part.next;
	for (chain->count = 0; part.flags & VRING_DESC_F_NEXT; chain->count++) {
		if (part.next >= queue->size || chain->count == QUEUE_SIZE)
			die(EXIT_FAILED, "the guest made a chain that loops or leaves its table");
		part = table[part.next];
		chain->part[chain->count] = (struct iovec){ guest_bytes(part.addr, part.len), part.len };
	}
	return true;
}

void virtio_finish(struct queue *queue, const struct chain *chain, uint32_t written)
{
	volatile struct vring_used *used = guest_bytes(queue->address[USED], 4 + 8UL * queue->size);

	used->ring[queue->next % queue->size].id = chain->head;
	used->ring[queue->next % queue->size].len = written;
	atomic_thread_fence(memory_order_release);
	used->idx = ++queue->next;
}

void virtio_interrupt(unsigned int device, struct queue *queue)
{
	atomic_thread_fence(memory_order_seq_cst);
	if (!queue->ready || available(queue)->flags & VRING_AVAIL_F_NO_INTERRUPT)
		return;
	virtio[device].interrupt |= VIRTIO_MMIO_INT_VRING;
	hypervisor->interrupt(VIRTIO_INTERRUPT + device);
}

static uint64_t read_register(struct virtio *state, const struct backend *backend, uint64_t offset)
{
	uint64_t features = backend->features | TRANSPORT_FEATURES, value = 0;
	uint64_t in_config = offset - VIRTIO_MMIO_CONFIG, size = sizeof(backend->config);

	switch (offset) {
	case VIRTIO_MMIO_MAGIC_VALUE: return MAGIC;
	case VIRTIO_MMIO_VERSION: return 2;
	case VIRTIO_MMIO_DEVICE_ID: return backend->id;
	case VIRTIO_MMIO_DEVICE_FEATURES: return state->feature_page > 1 ? 0 : features >> 32 * state->feature_page;
	case VIRTIO_MMIO_QUEUE_NUM_MAX: return state->selected > 1 ? 0 : QUEUE_SIZE;
	case VIRTIO_MMIO_QUEUE_READY: return state->queue[state->selected % 2].ready;
	case VIRTIO_MMIO_INTERRUPT_STATUS: return state->interrupt;
	case VIRTIO_MMIO_STATUS: return state->status;
	}
	if (in_config < size)
		memcpy(&value, backend->config + in_config, size - in_config < 8 ? size - in_config : 8);
	return value;
}

static void write_register(unsigned int device, uint64_t offset, uint32_t value)
{
	struct virtio *state = &virtio[device];
	struct queue *queue = &state->queue[state->selected % 2];

	switch (offset) {
	case VIRTIO_MMIO_DEVICE_FEATURES_SEL: state->feature_page = value; break;
	case VIRTIO_MMIO_QUEUE_SEL: state->selected = value; break;
	case VIRTIO_MMIO_QUEUE_NUM: queue->size = value; break;
	case VIRTIO_MMIO_QUEUE_READY: queue->ready = value; break;
	case VIRTIO_MMIO_INTERRUPT_ACK: state->interrupt &= ~value; break;
	case VIRTIO_MMIO_QUEUE_NOTIFY:
		if (backends[device].notify)
			backends[device].notify(value);
		break;
	case VIRTIO_MMIO_STATUS:
		if (!value)
			*state = (struct virtio){ 0 };
		state->status = value;
		break;
	case VIRTIO_MMIO_QUEUE_DESC_LOW:
	case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
	case VIRTIO_MMIO_QUEUE_USED_LOW:
		/* A guest has no memory above 4 GiB, so the high halves are 0. */
		queue->address[(offset - VIRTIO_MMIO_QUEUE_DESC_LOW) / 16] = value;
		break;
	}
}

uint64_t virtio_access(unsigned int device, uint64_t offset, bool write, uint64_t value)
{
	if (!write)
		return read_register(&virtio[device], &backends[device], offset);
	write_register(device, offset, value);
	return 0;
}
