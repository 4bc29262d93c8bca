/* SPDX-License-Identifier: GPL-2.0-only */
/* The driver's objects, and what each of its files offers the others. */
#ifndef SKVM_RDMA_H
#define SKVM_RDMA_H

#include <linux/idr.h>
#include <linux/netdevice.h>
#include <linux/version.h>
#include <linux/virtio.h>
#include <linux/xarray.h>

#include "abi.h"

#define SKVM_PORT		1
#define SKVM_EVENT_BUFFERS	256
/* The device keeps no state for a read, so this is only what programs are told. */
#define SKVM_MAX_READS		128
/* The address handles below this are the kernel's, so that no program can starve rdma_cm. */
#define SKVM_FIRST_USER_ADDRESS	256

/* The virtio device. It outlives sessions. */
struct skvm_carrier {
	struct virtio_device *vdev;
	struct virtqueue *commands;
	struct virtqueue *events;
	/* No further session is to begin. */
	bool leaving;
	/* The device has been reset, and will answer no more. */
	bool stopped;

	/* Held from an object's first page to the reply; guards the five fields below. */
	struct mutex command_lock;
	u64 command[2 + 2 * SKVM_MAX_EXTENTS];
	u64 reply[SKVM_REPLY_WORDS];
	unsigned int extents;
	int pages_error;
	wait_queue_head_t answered;

	/* Held while an event is delivered, so that its object and @dev stay. */
	spinlock_t event_lock;
	struct skvm_event event_buffers[SKVM_EVENT_BUFFERS];
	/* The device has said that there is no session, perhaps before ours began. */
	atomic_t doubt;

	/* The only one to begin and retire sessions. */
	struct work_struct session_work;
	struct notifier_block nic_notifier;
	struct skvm_dev *dev;
	bool awaits_nic;
	int last_error;
};

/* One session, which Linux knows as one RDMA device. */
struct skvm_dev {
	struct ib_device ib;
	struct skvm_carrier *carrier;
	struct skvm_hello hello;
	struct skvm_area *area;
	struct net_device *nic;
	bool port_active;
	/* The session is over: the device no longer touches its memory. */
	bool lost;
	/* The RDMA core has unregistered it. */
	bool unregistered;
	struct work_struct flush_work;
	struct xarray cqs;
	struct xarray srqs;
	struct xarray qps;
	struct ida addresses;
	/* The core's lock on its GID table guards these. */
	union ib_gid gids[SKVM_MAX_GIDS];
};

struct skvm_context {
	struct ib_ucontext ib;
	struct mutex lock;
	struct list_head rings;
	unsigned long next_page;
};

/* A program can write all of @shared, so only the sizes here are trusted. */
struct skvm_ring {
	struct rxe_queue_buf *shared;
	size_t bytes;
	u32 slots;
	u32 slot_size;
	/* Among the kernel's users of the ring. */
	spinlock_t lock;
	/* The program that may map it, and at which page of its file. */
	struct skvm_context *owner;
	struct list_head sibling;
	unsigned long page;
};

struct skvm_pd {
	struct ib_pd ib;
	u32 handle;
};

struct skvm_ah {
	struct ib_ah ib;
	u32 handle;
	struct rdma_ah_attr attr;
};

struct skvm_cq {
	struct ib_cq ib;
	u32 handle;
	struct skvm_ring ring;
	u32 arms;
	bool was_armed;
	/* It was armed for all completions, and has had no event since. */
	bool awaits_any;
	bool told_overflow;
};

struct skvm_srq {
	struct ib_srq ib;
	u32 handle;
	struct skvm_ring ring;
};

struct skvm_qp {
	struct ib_qp ib;
	struct skvm_ring sends;
	struct skvm_ring receives;
	bool signal_all;
	bool told_last_receive;
	/* Guards the two below. The device may have left @attr's state for an error. */
	struct mutex lock;
	struct ib_qp_attr attr;
	union ib_gid source;
};

#define to_dev(p)	container_of(p, struct skvm_dev, ib)
#define to_context(p)	container_of(p, struct skvm_context, ib)
#define to_pd(p)	container_of(p, struct skvm_pd, ib)
#define to_ah(p)	container_of(p, struct skvm_ah, ib)
#define to_cq(p)	container_of(p, struct skvm_cq, ib)
#define to_srq(p)	container_of(p, struct skvm_srq, ib)
#define to_qp(p)	container_of(p, struct skvm_qp, ib)

/* A command's words and their count, as two arguments. */
#define SKVM_WORDS(...) \
	((const u64[]){ __VA_ARGS__ }), (sizeof((const u64[]){ __VA_ARGS__ }) / sizeof(u64))
#define SKVM_GID_WORDS(gid) \
	(__force u64)(gid)->global.subnet_prefix, (__force u64)(gid)->global.interface_id

/* address.c */
extern const struct ib_device_ops skvm_address_ops;
int skvm_check_address(const struct rdma_ah_attr *attr);

/* command.c */
void skvm_command_interrupt(struct virtqueue *vq);
int skvm_hello(struct skvm_carrier *carrier, struct skvm_hello *hello);
void skvm_begin(struct skvm_dev *dev);
void skvm_add_extent(struct skvm_dev *dev, u64 address, u64 length);
void skvm_add_vmalloc(struct skvm_dev *dev, const void *start, size_t bytes);
int skvm_finish(struct skvm_dev *dev, u32 *result, const u64 *words, size_t count);
int skvm_call(struct skvm_dev *dev, u32 *result, const u64 *words, size_t count);
void skvm_destroy(struct skvm_dev *dev, enum skvm_command command, u32 handle);
void skvm_end_session(struct skvm_dev *dev);

/* cq.c */
extern const struct ib_device_ops skvm_cq_ops;

/* device.c */
int skvm_register(struct skvm_dev *dev);
bool skvm_port_is_active(struct skvm_dev *dev);

/* event.c */
void skvm_event_interrupt(struct virtqueue *vq);
void skvm_offer_event_buffers(struct skvm_carrier *carrier);
void skvm_cq_overflow(struct skvm_cq *cq);
void skvm_qp_event(struct skvm_qp *qp, enum ib_event_type type);
void skvm_forget(struct skvm_dev *dev, struct xarray *table, u32 handle);

/* flush.c */
void skvm_flush(struct work_struct *work);

/* memory.c */
extern const struct ib_device_ops skvm_memory_ops;

/* post.c */
extern const struct ib_device_ops skvm_post_ops;
void skvm_kick_if_wanted(struct skvm_dev *dev);

/* qp.c */
extern const struct ib_device_ops skvm_qp_ops;

/* ring.c */
extern const struct ib_device_ops skvm_context_ops;
int skvm_ring_create(struct skvm_ring *ring, u32 entries, size_t entry_size,
		     struct ib_udata *udata, struct mminfo *where);
void skvm_ring_destroy(struct skvm_ring *ring);
void *skvm_ring_vacancy(struct skvm_ring *ring);
void skvm_ring_produce(struct skvm_ring *ring);
void *skvm_ring_oldest(struct skvm_ring *ring);
void skvm_ring_consume(struct skvm_ring *ring);
u32 skvm_ring_pieces(const struct skvm_ring *ring, size_t header);
int skvm_respond(struct ib_udata *udata, void *response, size_t bytes);

/* session.c */
void skvm_session_work(struct work_struct *work);
void skvm_review_session(struct skvm_carrier *carrier);
int skvm_nic_event(struct notifier_block *block, unsigned long event, void *info);

/* srq.c */
extern const struct ib_device_ops skvm_srq_ops;

#endif
