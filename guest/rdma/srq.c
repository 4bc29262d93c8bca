// SPDX-License-Identifier: GPL-2.0-only
/* Shared receive queues. */
#include "skvm_rdma.h"

static void describe(struct skvm_srq *srq, struct ib_srq_attr *attr)
{
	attr->max_wr = srq->ring.slots - 1;
	attr->max_sge = skvm_ring_pieces(&srq->ring, sizeof(struct rxe_recv_wqe));
}

static int skvm_create_srq(struct ib_srq *ibsrq, struct ib_srq_init_attr *init,
			   struct ib_udata *udata)
{
	struct skvm_dev *dev = to_dev(ibsrq->device);
	struct rxe_create_srq_resp response = {};
	struct skvm_srq *srq = to_srq(ibsrq);
	struct ib_srq_attr *attr = &init->attr;
	int err;

	if (init->srq_type != IB_SRQT_BASIC)
		return -EOPNOTSUPP;
	if (!attr->max_wr || attr->max_sge > SKVM_MAX_PIECES)
		return -EINVAL;
	err = skvm_ring_create(&srq->ring, attr->max_wr,
			       sizeof(struct rxe_recv_wqe) + attr->max_sge * sizeof(struct rxe_sge),
			       udata, &response.mi);
	if (!err)
		err = skvm_respond(udata, &response, sizeof(response));
	if (err)
		goto free_ring;
	describe(srq, attr);

	skvm_begin(dev);
	skvm_add_vmalloc(dev, srq->ring.shared, srq->ring.bytes);
	err = skvm_finish(dev, &srq->handle,
			  SKVM_WORDS(SKVM_CREATE_SRQ, to_pd(ibsrq->pd)->handle, srq->ring.slots,
				     srq->ring.slot_size));
	if (err)
		goto free_ring;
	err = xa_insert_irq(&dev->srqs, srq->handle, srq, GFP_KERNEL);
	if (!err)
		return 0;

	skvm_destroy(dev, SKVM_DESTROY_SRQ, srq->handle);
free_ring:
	skvm_ring_destroy(&srq->ring);
	return err;
}

static int skvm_modify_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr,
			   enum ib_srq_attr_mask mask, struct ib_udata *udata)
{
	struct skvm_srq *srq = to_srq(ibsrq);

	if (mask & ~IB_SRQ_LIMIT)
		return -EOPNOTSUPP;
	if (!mask)
		return 0;
	if (attr->srq_limit >= srq->ring.slots)
		return -EINVAL;
	return skvm_call(to_dev(ibsrq->device), NULL,
			 SKVM_WORDS(SKVM_ARM_SRQ, srq->handle, attr->srq_limit));
}

static int skvm_query_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr)
{
	describe(to_srq(ibsrq), attr);
	return skvm_call(to_dev(ibsrq->device), &attr->srq_limit,
			 SKVM_WORDS(SKVM_QUERY_SRQ, to_srq(ibsrq)->handle));
}

static int skvm_destroy_srq(struct ib_srq *ibsrq, struct ib_udata *udata)
{
	struct skvm_dev *dev = to_dev(ibsrq->device);
	struct skvm_srq *srq = to_srq(ibsrq);

	skvm_forget(dev, &dev->srqs, srq->handle);
	skvm_destroy(dev, SKVM_DESTROY_SRQ, srq->handle);
	skvm_ring_destroy(&srq->ring);
	return 0;
}

const struct ib_device_ops skvm_srq_ops = {
	.create_srq = skvm_create_srq,
	.destroy_srq = skvm_destroy_srq,
	.modify_srq = skvm_modify_srq,
	.query_srq = skvm_query_srq,
	INIT_RDMA_OBJ_SIZE(ib_srq, skvm_srq, ib),
};
