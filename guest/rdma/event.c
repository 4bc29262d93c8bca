// SPDX-License-Identifier: GPL-2.0-only
/* The device's events, delivered to the handlers of their objects. */
#include <linux/scatterlist.h>

#include "skvm_rdma.h"

void skvm_cq_overflow(struct skvm_cq *cq)
{
	struct ib_event event = {
		.device = cq->ib.device, .element.cq = &cq->ib, .event = IB_EVENT_CQ_ERR,
	};

	if (!cq->told_overflow && cq->ib.event_handler)
		cq->ib.event_handler(&event, cq->ib.cq_context);
	cq->told_overflow = true;
}

void skvm_qp_event(struct skvm_qp *qp, enum ib_event_type type)
{
	struct ib_event event = { .device = qp->ib.device, .element.qp = &qp->ib, .event = type };

	if (qp->ib.event_handler)
		qp->ib.event_handler(&event, qp->ib.qp_context);
}

static void deliver_to_qp(struct skvm_dev *dev, u32 number, enum ib_event_type type)
{
	struct skvm_qp *qp = xa_load(&dev->qps, number);

	if (qp)
		skvm_qp_event(qp, type);
}

static void deliver(struct skvm_dev *dev, u32 kind, u32 handle)
{
	struct ib_event event = { .device = &dev->ib };
	struct skvm_srq *srq;
	struct skvm_cq *cq;

	switch (kind) {
	case SKVM_EVENT_COMPLETION:
		cq = xa_load(&dev->cqs, handle);
		if (!cq)
			break;
		WRITE_ONCE(cq->awaits_any, false);
		if (cq->ib.comp_handler)
			cq->ib.comp_handler(&cq->ib, cq->ib.cq_context);
		break;
	case SKVM_EVENT_CQ_OVERFLOW:
		cq = xa_load(&dev->cqs, handle);
		if (cq)
			skvm_cq_overflow(cq);
		break;
	case SKVM_EVENT_SRQ_LIMIT:
		srq = xa_load(&dev->srqs, handle);
		if (srq && srq->ib.event_handler) {
			event.event = IB_EVENT_SRQ_LIMIT_REACHED;
			event.element.srq = &srq->ib;
			srq->ib.event_handler(&event, srq->ib.srq_context);
		}
		break;
	case SKVM_EVENT_QP_FATAL:
		deliver_to_qp(dev, handle, IB_EVENT_QP_FATAL);
		break;
	case SKVM_EVENT_QP_REQUEST:
		deliver_to_qp(dev, handle, IB_EVENT_QP_REQ_ERR);
		break;
	case SKVM_EVENT_QP_ACCESS:
		deliver_to_qp(dev, handle, IB_EVENT_QP_ACCESS_ERR);
		break;
	case SKVM_EVENT_ESTABLISHED:
		deliver_to_qp(dev, handle, IB_EVENT_COMM_EST);
		break;
	case SKVM_EVENT_LAST_RECEIVE:
		deliver_to_qp(dev, handle, IB_EVENT_QP_LAST_WQE_REACHED);
		break;
	}
}

static int offer(struct skvm_carrier *carrier, struct skvm_event *buffer)
{
	struct scatterlist part;

	buffer->kind = 0;
	sg_init_one(&part, buffer, sizeof(*buffer));
	return virtqueue_add_inbuf(carrier->events, &part, 1, buffer, GFP_ATOMIC);
}

/* Fills the queue, before the device runs. */
void skvm_offer_event_buffers(struct skvm_carrier *carrier)
{
	int i;

	for (i = 0; i < SKVM_EVENT_BUFFERS; i++)
		if (offer(carrier, &carrier->event_buffers[i]))
			break;
}

void skvm_event_interrupt(struct virtqueue *vq)
{
	struct skvm_carrier *carrier = vq->vdev->priv;
	struct skvm_event *event;
	unsigned long flags;
	unsigned int length;

	spin_lock_irqsave(&carrier->event_lock, flags);
	while ((event = virtqueue_get_buf(vq, &length))) {
		if (event->kind == SKVM_EVENT_NO_SESSION) {
			atomic_set(&carrier->doubt, 1);
			skvm_review_session(carrier);
		} else if (carrier->dev) {
			deliver(carrier->dev, event->kind, event->handle);
		}
		offer(carrier, event);
	}
	if (carrier->dev)
		skvm_kick_if_wanted(carrier->dev);
	spin_unlock_irqrestore(&carrier->event_lock, flags);
}

/* After this, no event or flush uses the object. */
void skvm_forget(struct skvm_dev *dev, struct xarray *table, u32 handle)
{
	spin_lock_irq(&dev->carrier->event_lock);
	xa_erase(table, handle);
	spin_unlock_irq(&dev->carrier->event_lock);
}
