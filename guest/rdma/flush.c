// SPDX-License-Identifier: GPL-2.0-only
/*
 * Once a session is lost, the driver ends every request with an error, as the device would.
 * This one work item is then the only consumer of work queues and producer of completions.
 */
#include "skvm_rdma.h"

static void flush_ring(struct skvm_qp *qp, struct skvm_ring *ring, struct ib_cq *ibcq,
		       enum ib_wc_opcode opcode)
{
	struct skvm_ring *completions = &to_cq(ibcq)->ring;
	u32 left;

	/* A program could move the indices for ever. */
	for (left = ring->slots; left; left--) {
		struct ib_uverbs_wc *wc = skvm_ring_vacancy(completions);
		/* Sends and receives both start with their id. */
		const u64 *id = skvm_ring_oldest(ring);

		if (!id)
			break;
		if (!wc) {
			skvm_cq_overflow(to_cq(ibcq));
			break;
		}
		*wc = (struct ib_uverbs_wc){
			.wr_id = READ_ONCE(*id),
			.status = IB_WC_WR_FLUSH_ERR,
			.opcode = opcode,
			.qp_num = qp->ib.qp_num,
			.port_num = SKVM_PORT,
		};
		skvm_ring_consume(ring);
		skvm_ring_produce(completions);
	}
}

static void flush_qp(void *object)
{
	struct skvm_qp *qp = object;

	flush_ring(qp, &qp->sends, qp->ib.send_cq, IB_WC_SEND);
	if (!qp->ib.srq) {
		flush_ring(qp, &qp->receives, qp->ib.recv_cq, IB_WC_RECV);
	} else if (!qp->told_last_receive) {
		qp->told_last_receive = true;
		skvm_qp_event(qp, IB_EVENT_QP_LAST_WQE_REACHED);
	}
}

/* Whether its latest arming has had its event went with the session, so it may get two. */
static void announce(void *object)
{
	struct skvm_cq *cq = object;

	if (READ_ONCE(cq->was_armed) && skvm_ring_oldest(&cq->ring) && cq->ib.comp_handler)
		cq->ib.comp_handler(&cq->ib, cq->ib.cq_context);
}

static void visit_all(struct skvm_dev *dev, struct xarray *table, void (*visit)(void *object))
{
	unsigned long handle;
	void *object;

	xa_for_each(table, handle, object) {
		spin_lock_irq(&dev->carrier->event_lock);
		if (xa_load(table, handle) == object)
			visit(object);
		spin_unlock_irq(&dev->carrier->event_lock);
		cond_resched();
	}
}

void skvm_flush(struct work_struct *work)
{
	struct skvm_dev *dev = container_of(work, struct skvm_dev, flush_work);

	visit_all(dev, &dev->qps, flush_qp);
	visit_all(dev, &dev->cqs, announce);
}
