// SPDX-License-Identifier: GPL-2.0-only
/* Commands to the device, one at a time, and the pages that go before them. */
#include <linux/scatterlist.h>
#include <linux/vmalloc.h>

#include "skvm_rdma.h"

void skvm_command_interrupt(struct virtqueue *vq)
{
	struct skvm_carrier *carrier = vq->vdev->priv;

	wake_up(&carrier->answered);
}

static bool is_gone(struct skvm_carrier *carrier)
{
	return READ_ONCE(carrier->stopped) || virtqueue_is_broken(carrier->commands);
}

/*
 * Sends the words in carrier->command. The wait has no end while the daemon is away, and no
 * signal breaks it: without the reply, nobody knows which pages the device still uses.
 */
static int exchange(struct skvm_carrier *carrier, size_t count)
{
	struct scatterlist command, reply, *parts[] = { &command, &reply };
	struct virtqueue *vq = carrier->commands;
	unsigned int length;
	void *done = NULL;
	int err;

	lockdep_assert_held(&carrier->command_lock);
	memset(carrier->reply, 0, sizeof(carrier->reply));
	sg_init_one(&command, carrier->command, count * sizeof(u64));
	sg_init_one(&reply, carrier->reply, sizeof(carrier->reply));
	if (is_gone(carrier))
		return -ESTALE;
	err = virtqueue_add_sgs(vq, parts, 1, 1, carrier, GFP_KERNEL);
	if (err)
		return is_gone(carrier) ? -ESTALE : err;

	virtqueue_kick(vq);
	while (!wait_event_idle_timeout(carrier->answered,
					done || (done = virtqueue_get_buf(vq, &length)) ||
					is_gone(carrier), HZ))
		virtqueue_notify(vq);	/* A daemon that died may have taken the kick. */

	if (!done)
		return -ESTALE;
	return carrier->reply[0] > MAX_ERRNO ? -EIO : -(int)carrier->reply[0];
}

static int greet(struct skvm_carrier *carrier)
{
	carrier->command[0] = SKVM_HELLO;
	carrier->command[1] = SKVM_VERSION;
	return exchange(carrier, 2);
}

/* Begins a session. */
int skvm_hello(struct skvm_carrier *carrier, struct skvm_hello *hello)
{
	int err;

	mutex_lock(&carrier->command_lock);
	err = greet(carrier);
	memcpy(hello, &carrier->reply[1], sizeof(*hello));
	mutex_unlock(&carrier->command_lock);
	if (!err && hello->version != SKVM_VERSION)
		return -EPROTONOSUPPORT;
	return err;
}

static void lose(struct skvm_dev *dev)
{
	/* Pairs with the barrier in ring_doorbell(): a request is flushed for one of the two. */
	smp_store_mb(dev->lost, true);
	schedule_work(&dev->flush_work);
	skvm_review_session(dev->carrier);
}

/* Takes all memory of this session away from the device. */
void skvm_end_session(struct skvm_dev *dev)
{
	mutex_lock(&dev->carrier->command_lock);
	if (!dev->lost) {
		greet(dev->carrier);
		lose(dev);
	}
	mutex_unlock(&dev->carrier->command_lock);
}

static int exchange_in_session(struct skvm_dev *dev, size_t count)
{
	int err;

	if (dev->lost)
		return -EIO;
	err = exchange(dev->carrier, count);
	if (err != -ESTALE)
		return err;
	lose(dev);
	return -EIO;
}

/* Starts a command that takes pages. skvm_finish() must follow. */
void skvm_begin(struct skvm_dev *dev)
{
	mutex_lock(&dev->carrier->command_lock);
	dev->carrier->extents = 0;
	dev->carrier->pages_error = 0;
}

static void send_extents(struct skvm_dev *dev)
{
	struct skvm_carrier *carrier = dev->carrier;

	if (carrier->extents && !carrier->pages_error) {
		carrier->command[0] = SKVM_ADD_PAGES;
		carrier->command[1] = carrier->extents;
		carrier->pages_error = exchange_in_session(dev, 2 + 2 * carrier->extents);
	}
	carrier->extents = 0;
}

/* Adds whole pages by their physical address. An error is kept for skvm_finish(). */
void skvm_add_extent(struct skvm_dev *dev, u64 address, u64 length)
{
	struct skvm_carrier *carrier = dev->carrier;
	u64 *extent = &carrier->command[2 * carrier->extents];

	if (carrier->extents && extent[0] + extent[1] == address) {
		extent[1] += length;
		return;
	}
	if (carrier->extents == SKVM_MAX_EXTENTS)
		send_extents(dev);
	extent = &carrier->command[2 * ++carrier->extents];
	extent[0] = address;
	extent[1] = length;
}

void skvm_add_vmalloc(struct skvm_dev *dev, const void *start, size_t bytes)
{
	size_t at;

	for (at = 0; at < bytes; at += PAGE_SIZE)
		skvm_add_extent(dev, PFN_PHYS(vmalloc_to_pfn(start + at)), PAGE_SIZE);
}

/* Sends the command. @result, unless NULL, gets the word after the reply's status. */
int skvm_finish(struct skvm_dev *dev, u32 *result, const u64 *words, size_t count)
{
	struct skvm_carrier *carrier = dev->carrier;
	int err;

	send_extents(dev);
	err = carrier->pages_error;
	if (!err) {
		memcpy(carrier->command, words, count * sizeof(*words));
		err = exchange_in_session(dev, count);
	}
	if (!err && result)
		*result = carrier->reply[1];
	mutex_unlock(&carrier->command_lock);
	return err;
}

/* A command without pages. */
int skvm_call(struct skvm_dev *dev, u32 *result, const u64 *words, size_t count)
{
	skvm_begin(dev);
	return skvm_finish(dev, result, words, count);
}

/* After this the object's pages may be freed, whatever the device has answered. */
void skvm_destroy(struct skvm_dev *dev, enum skvm_command command, u32 handle)
{
	int err = skvm_call(dev, NULL, SKVM_WORDS(command, handle));

	if (err && !READ_ONCE(dev->lost)) {
		ibdev_err(&dev->ib, "command %d failed with %d; starting afresh\n", command, err);
		skvm_end_session(dev);
	}
}
