// SPDX-License-Identifier: GPL-2.0-only
/* Completion queues. */
#include <rdma/uverbs_ioctl.h>

#include "skvm_rdma.h"

static int create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		     struct ib_udata *udata)
{
	struct skvm_dev *dev = to_dev(ibcq->device);
	struct rxe_create_cq_resp response = {};
	struct skvm_cq *cq = to_cq(ibcq);
	int err;

	if (attr->flags)
		return -EOPNOTSUPP;
	if (!attr->cqe)
		return -EINVAL;
	err = skvm_ring_create(&cq->ring, attr->cqe, sizeof(struct ib_uverbs_wc), udata,
			       &response.mi);
	if (!err)
		err = skvm_respond(udata, &response, sizeof(response));
	if (err)
		goto free_ring;
	ibcq->cqe = cq->ring.slots - 1;

	skvm_begin(dev);
	skvm_add_vmalloc(dev, cq->ring.shared, cq->ring.bytes);
	err = skvm_finish(dev, &cq->handle, SKVM_WORDS(SKVM_CREATE_CQ, cq->ring.slots));
	if (err)
		goto free_ring;
	err = xa_insert_irq(&dev->cqs, cq->handle, cq, GFP_KERNEL);
	if (!err)
		return 0;

	skvm_destroy(dev, SKVM_DESTROY_CQ, cq->handle);
free_ring:
	skvm_ring_destroy(&cq->ring);
	return err;
}

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 11, 0)
static int skvm_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
			  struct uverbs_attr_bundle *bundle)
{
	return create_cq(ibcq, attr, bundle ? &bundle->driver_udata : NULL);
}
#else
#define skvm_create_cq create_cq
#endif

static int skvm_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	struct skvm_dev *dev = to_dev(ibcq->device);
	struct skvm_cq *cq = to_cq(ibcq);

	skvm_forget(dev, &dev->cqs, cq->handle);
	skvm_destroy(dev, SKVM_DESTROY_CQ, cq->handle);
	skvm_ring_destroy(&cq->ring);
	return 0;
}

/* Only for the kernel's queues: a program reads its ring itself. */
static int skvm_poll_cq(struct ib_cq *ibcq, int most, struct ib_wc *wc)
{
	struct skvm_ring *ring = &to_cq(ibcq)->ring;
	const struct ib_uverbs_wc *entry;
	unsigned long flags;
	int found = 0;

	spin_lock_irqsave(&ring->lock, flags);
	while (found < most && (entry = skvm_ring_oldest(ring))) {
		struct skvm_qp *qp = xa_load(&to_dev(ibcq->device)->qps, entry->qp_num);

		/* What a destroyed queue pair has left points at freed memory. */
		if (qp)
			wc[found++] = (struct ib_wc){
				.wr_id = entry->wr_id,
				.status = entry->status,
				.opcode = entry->opcode,
				.byte_len = entry->byte_len,
				.qp = &qp->ib,
				.ex.imm_data = entry->ex.imm_data,
				.src_qp = entry->src_qp,
				.wc_flags = entry->wc_flags,
				.port_num = SKVM_PORT,
			};
		skvm_ring_consume(ring);
	}
	spin_unlock_irqrestore(&ring->lock, flags);
	return found;
}

static int skvm_arm_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags notify)
{
	bool solicited = (notify & IB_CQ_SOLICITED_MASK) == IB_CQ_SOLICITED;
	struct skvm_cq *cq = to_cq(ibcq);
	unsigned long flags;
	bool missed;

	spin_lock_irqsave(&cq->ring.lock, flags);
	WRITE_ONCE(cq->was_armed, true);
	/* A wish for solicited completions does not take back one for all. */
	if (!solicited)
		WRITE_ONCE(cq->awaits_any, true);
	else if (READ_ONCE(cq->awaits_any))
		solicited = false;
	cq->arms += SKVM_ARM_STEP;
	WRITE_ONCE(cq->ring.shared->pad_1[0],
		   cq->arms | (solicited ? SKVM_ARM_SOLICITED : SKVM_ARM_ALL));
	/* Either the device sees the arming, or the caller sees the completion. */
	virt_mb();
	missed = skvm_ring_oldest(&cq->ring);
	spin_unlock_irqrestore(&cq->ring.lock, flags);
	return missed && (notify & IB_CQ_REPORT_MISSED_EVENTS);
}

const struct ib_device_ops skvm_cq_ops = {
	.create_cq = skvm_create_cq,
	.destroy_cq = skvm_destroy_cq,
	.poll_cq = skvm_poll_cq,
	.req_notify_cq = skvm_arm_cq,
	INIT_RDMA_OBJ_SIZE(ib_cq, skvm_cq, ib),
};
