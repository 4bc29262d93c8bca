// SPDX-License-Identifier: GPL-2.0-only
/* The doorbell, and the kernel's own work requests. A program writes its rings itself. */
#include "skvm_rdma.h"

#define SEND_FLAGS (IB_SEND_FENCE | IB_SEND_SIGNALED | IB_SEND_SOLICITED | IB_SEND_INLINE)

void skvm_kick_if_wanted(struct skvm_dev *dev)
{
	/* Either the device sees the new work before it sleeps, or we see its wish. */
	virt_mb();
	if (READ_ONCE(dev->area->wants_kick))
		virtqueue_notify(dev->carrier->commands);
}

static void ring_doorbell(struct skvm_qp *qp)
{
	struct skvm_dev *dev = to_dev(qp->ib.device);
	u32 index = qp->ib.qp_num % SKVM_QP_INDICES;

	/*
	 * With one CPU these are not atomic, but the device only clears bits: at worst it
	 * looks at a queue pair twice.
	 */
	virt_wmb();
	set_bit(index, dev->area->rung);
	virt_wmb();
	set_bit(BIT_WORD(index), &dev->area->rung_words);
	skvm_kick_if_wanted(dev);
	if (unlikely(READ_ONCE(dev->lost)))
		schedule_work(&dev->flush_work);
}

static int fill_target(struct skvm_qp *qp, struct rxe_send_wr *to, const struct ib_send_wr *wr)
{
	switch (wr->opcode) {
	case IB_WR_SEND:
	case IB_WR_SEND_WITH_IMM:
		if (qp->ib.qp_type != IB_QPT_RC) {
			to->wr.ud.remote_qpn = ud_wr(wr)->remote_qpn;
			to->wr.ud.remote_qkey = ud_wr(wr)->remote_qkey;
			to->wr.ud.ah_num = to_ah(ud_wr(wr)->ah)->handle;
		}
		return 0;
	case IB_WR_RDMA_WRITE:
	case IB_WR_RDMA_WRITE_WITH_IMM:
	case IB_WR_RDMA_READ:
		to->wr.rdma.remote_addr = rdma_wr(wr)->remote_addr;
		to->wr.rdma.rkey = rdma_wr(wr)->rkey;
		return 0;
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		to->wr.atomic.remote_addr = atomic_wr(wr)->remote_addr;
		to->wr.atomic.compare_add = atomic_wr(wr)->compare_add;
		to->wr.atomic.swap = atomic_wr(wr)->swap;
		to->wr.atomic.rkey = atomic_wr(wr)->rkey;
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

static int fill_inline(struct skvm_qp *qp, struct rxe_dma_info *to, const struct ib_send_wr *wr)
{
	int i;

	for (i = 0; i < wr->num_sge; i++) {
		const struct ib_sge *piece = &wr->sg_list[i];

		if (piece->length > qp->attr.cap.max_inline_data - to->length)
			return -EINVAL;
		memcpy(to->inline_data + to->length, (void *)(uintptr_t)piece->addr, piece->length);
		to->length += piece->length;
	}
	return 0;
}

static void fill_pieces(struct rxe_dma_info *to, const struct ib_sge *pieces, u32 count)
{
	to->num_sge = count;
	memcpy(to->sge, pieces, count * sizeof(*pieces));
}

static int post_one_send(struct skvm_qp *qp, const struct ib_send_wr *wr)
{
	struct rxe_send_wqe *slot = skvm_ring_vacancy(&qp->sends);
	int err;

	if (!slot)
		return -ENOMEM;
	if ((u32)wr->num_sge > qp->attr.cap.max_send_sge || wr->send_flags & ~SEND_FLAGS)
		return -EINVAL;
	memset(slot, 0, sizeof(*slot));
	slot->wr.wr_id = wr->wr_id;
	slot->wr.opcode = wr->opcode;
	slot->wr.send_flags = wr->send_flags;
	slot->wr.ex.imm_data = wr->ex.imm_data;
	err = fill_target(qp, &slot->wr, wr);
	if (err)
		return err;
	if (wr->send_flags & IB_SEND_INLINE)
		err = fill_inline(qp, &slot->dma, wr);
	else
		fill_pieces(&slot->dma, wr->sg_list, wr->num_sge);
	if (!err)
		skvm_ring_produce(&qp->sends);
	return err;
}

static int skvm_post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr,
			  const struct ib_send_wr **bad)
{
	struct skvm_qp *qp = to_qp(ibqp);
	unsigned long flags;
	int err = 0;

	/* A program's call is only the doorbell: inline data would be read at kernel addresses. */
	if (READ_ONCE(qp->attr.qp_state) < IB_QPS_RTS || (qp->sends.owner && wr)) {
		*bad = wr;
		return -EINVAL;
	}
	if (wr) {
		spin_lock_irqsave(&qp->sends.lock, flags);
		while (wr && !(err = post_one_send(qp, wr)))
			wr = wr->next;
		spin_unlock_irqrestore(&qp->sends.lock, flags);
	}
	if (err)
		*bad = wr;
	ring_doorbell(qp);
	return err;
}

static int post_one_receive(struct skvm_ring *ring, const struct ib_recv_wr *wr)
{
	struct rxe_recv_wqe *slot = skvm_ring_vacancy(ring);

	if (!slot)
		return -ENOMEM;
	if ((u32)wr->num_sge > skvm_ring_pieces(ring, sizeof(*slot)))
		return -EINVAL;
	slot->wr_id = wr->wr_id;
	fill_pieces(&slot->dma, wr->sg_list, wr->num_sge);
	skvm_ring_produce(ring);
	return 0;
}

static int post_receives(struct skvm_ring *ring, const struct ib_recv_wr *wr,
			 const struct ib_recv_wr **bad)
{
	unsigned long flags;
	int err = 0;

	spin_lock_irqsave(&ring->lock, flags);
	while (wr && !(err = post_one_receive(ring, wr)))
		wr = wr->next;
	spin_unlock_irqrestore(&ring->lock, flags);
	if (err)
		*bad = wr;
	return err;
}

static int skvm_post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr,
			  const struct ib_recv_wr **bad)
{
	struct skvm_qp *qp = to_qp(ibqp);
	int err;

	if (ibqp->srq || READ_ONCE(qp->attr.qp_state) == IB_QPS_RESET) {
		*bad = wr;
		return -EINVAL;
	}
	err = post_receives(&qp->receives, wr, bad);
	/* It may have failed without our knowing, and the receives must then be flushed. */
	ring_doorbell(qp);
	return err;
}

static int skvm_post_srq_recv(struct ib_srq *ibsrq, const struct ib_recv_wr *wr,
			      const struct ib_recv_wr **bad)
{
	return post_receives(&to_srq(ibsrq)->ring, wr, bad);
}

const struct ib_device_ops skvm_post_ops = {
	.post_recv = skvm_post_recv,
	.post_send = skvm_post_send,
	.post_srq_recv = skvm_post_srq_recv,
};
