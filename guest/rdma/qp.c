// SPDX-License-Identifier: GPL-2.0-only
/* Queue pairs: their making, their attributes and their states. */
#include "skvm_rdma.h"

#define MAX_TIMER	31
#define MAX_RETRIES	7
#define QP_NUMBER_MASK	0xffffff

static int check_creation(const struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	const struct ib_qp_cap *cap = &init->cap;
	bool management = init->qp_type == IB_QPT_GSI && !udata;

	if (init->qp_type != IB_QPT_RC && init->qp_type != IB_QPT_UD && !management)
		return -EOPNOTSUPP;
	if (init->create_flags || init->rwq_ind_tbl)
		return -EOPNOTSUPP;
	if (!init->send_cq || !init->recv_cq)
		return -EINVAL;
	if (cap->max_send_sge > SKVM_MAX_PIECES || cap->max_inline_data > SKVM_MAX_INLINE)
		return -EINVAL;
	return !init->srq && cap->max_recv_sge > SKVM_MAX_PIECES ? -EINVAL : 0;
}

/* Makes the rings, and raises @cap to what they hold. */
static int create_rings(struct skvm_qp *qp, struct ib_qp_cap *cap, struct ib_udata *udata)
{
	const size_t send = sizeof(struct rxe_send_wqe), receive = sizeof(struct rxe_recv_wqe);
	size_t data = max_t(size_t, cap->max_send_sge * sizeof(struct rxe_sge),
			    cap->max_inline_data);
	struct rxe_create_qp_resp response = {};
	int err;

	err = skvm_ring_create(&qp->sends, cap->max_send_wr, send + data, udata, &response.sq_mi);
	if (err)
		return err;
	cap->max_send_wr = qp->sends.slots - 1;
	cap->max_send_sge = skvm_ring_pieces(&qp->sends, send);
	cap->max_inline_data = min_t(u32, qp->sends.slot_size - send, SKVM_MAX_INLINE);

	if (qp->ib.srq) {
		cap->max_recv_wr = 0;
		cap->max_recv_sge = 0;
	} else {
		err = skvm_ring_create(&qp->receives, cap->max_recv_wr,
				       receive + cap->max_recv_sge * sizeof(struct rxe_sge), udata,
				       &response.rq_mi);
		if (err)
			return err;
		cap->max_recv_wr = qp->receives.slots - 1;
		cap->max_recv_sge = skvm_ring_pieces(&qp->receives, receive);
	}
	return skvm_respond(udata, &response, sizeof(response));
}

static int skvm_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	struct skvm_dev *dev = to_dev(ibqp->device);
	struct skvm_qp *qp = to_qp(ibqp);
	int err = check_creation(init, udata);

	if (err)
		return err;
	err = create_rings(qp, &init->cap, udata);
	if (err)
		goto free_rings;
	mutex_init(&qp->lock);
	qp->attr.cap = init->cap;
	qp->signal_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;

	skvm_begin(dev);
	skvm_add_vmalloc(dev, qp->sends.shared, qp->sends.bytes);
	skvm_add_vmalloc(dev, qp->receives.shared, qp->receives.bytes);
	err = skvm_finish(dev, &ibqp->qp_num,
			  SKVM_WORDS(SKVM_CREATE_QP, to_pd(ibqp->pd)->handle, init->qp_type,
				     to_cq(init->send_cq)->handle, to_cq(init->recv_cq)->handle,
				     init->srq ? to_srq(init->srq)->handle : 0, qp->signal_all,
				     qp->sends.slots, qp->sends.slot_size,
				     qp->receives.slots, qp->receives.slot_size));
	if (err)
		goto free_rings;
	err = xa_insert_irq(&dev->qps, ibqp->qp_num, qp, GFP_KERNEL);
	if (!err)
		return 0;

	skvm_destroy(dev, SKVM_DESTROY_QP, ibqp->qp_num);
free_rings:
	skvm_ring_destroy(&qp->receives);
	skvm_ring_destroy(&qp->sends);
	return err;
}

static int skvm_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct skvm_dev *dev = to_dev(ibqp->device);
	struct skvm_qp *qp = to_qp(ibqp);

	skvm_forget(dev, &dev->qps, ibqp->qp_num);
	skvm_destroy(dev, SKVM_DESTROY_QP, ibqp->qp_num);
	skvm_ring_destroy(&qp->receives);
	skvm_ring_destroy(&qp->sends);
	return 0;
}

static enum ib_qp_state current_state(struct skvm_qp *qp)
{
	u32 state;

	if (skvm_call(to_dev(qp->ib.device), &state, SKVM_WORDS(SKVM_QUERY_QP, qp->ib.qp_num)))
		return IB_QPS_ERR;
	return min_t(u32, state, IB_QPS_ERR);
}

static int check_attributes(const struct ib_qp_attr *attr, int mask)
{
	if (mask & (~IB_QP_ATTR_STANDARD_BITS | IB_QP_ALT_PATH))
		return -EOPNOTSUPP;
	if (mask & IB_QP_STATE && attr->qp_state == IB_QPS_SQD)
		return -EOPNOTSUPP;
	if ((mask & IB_QP_STATE && (u32)attr->qp_state > IB_QPS_ERR) ||
	    (mask & IB_QP_PORT && attr->port_num != SKVM_PORT) ||
	    (mask & IB_QP_PKEY_INDEX && attr->pkey_index) ||
	    (mask & IB_QP_PATH_MTU && ib_mtu_enum_to_int(attr->path_mtu) < 0) ||
	    (mask & IB_QP_TIMEOUT && attr->timeout > MAX_TIMER) ||
	    (mask & IB_QP_MIN_RNR_TIMER && attr->min_rnr_timer > MAX_TIMER) ||
	    (mask & IB_QP_MAX_QP_RD_ATOMIC && attr->max_rd_atomic > SKVM_MAX_READS) ||
	    (mask & IB_QP_MAX_DEST_RD_ATOMIC && attr->max_dest_rd_atomic > SKVM_MAX_READS))
		return -EINVAL;
	return mask & IB_QP_AV ? skvm_check_address(&attr->ah_attr) : 0;
}

static void merge(struct ib_qp_attr *into, const struct ib_qp_attr *from, int mask)
{
#define TAKE(bit, field) (into->field = mask & (bit) ? from->field : into->field)
	TAKE(IB_QP_STATE, qp_state);
	TAKE(IB_QP_ACCESS_FLAGS, qp_access_flags);
	TAKE(IB_QP_PORT, port_num);
	TAKE(IB_QP_QKEY, qkey);
	TAKE(IB_QP_AV, ah_attr);
	TAKE(IB_QP_PATH_MTU, path_mtu);
	TAKE(IB_QP_DEST_QPN, dest_qp_num);
	TAKE(IB_QP_RQ_PSN, rq_psn);
	TAKE(IB_QP_SQ_PSN, sq_psn);
	TAKE(IB_QP_TIMEOUT, timeout);
	TAKE(IB_QP_RETRY_CNT, retry_cnt);
	TAKE(IB_QP_RNR_RETRY, rnr_retry);
	TAKE(IB_QP_MIN_RNR_TIMER, min_rnr_timer);
	TAKE(IB_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
	TAKE(IB_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
#undef TAKE
	/* Programs do pass more bits than an adapter keeps. */
	into->retry_cnt = min_t(u8, into->retry_cnt, MAX_RETRIES);
	into->rnr_retry = min_t(u8, into->rnr_retry, MAX_RETRIES);
	into->dest_qp_num &= QP_NUMBER_MASK;
	/* We hold no reference to it. */
	into->ah_attr.grh.sgid_attr = NULL;
}

static int modify(struct skvm_qp *qp, const struct ib_qp_attr *attr, int mask)
{
	struct skvm_dev *dev = to_dev(qp->ib.device);
	enum ib_qp_state now = current_state(qp);
	union ib_gid source = qp->source;
	struct ib_qp_attr next = qp->attr;
	int err;

	if (mask & IB_QP_CUR_STATE && attr->cur_qp_state != now)
		return -EINVAL;
	next.qp_state = now;
	merge(&next, attr, mask);
	if (!ib_modify_qp_is_ok(now, next.qp_state, qp->ib.qp_type, mask))
		return -EINVAL;
	if (mask & IB_QP_AV)
		source = attr->ah_attr.grh.sgid_attr->gid;

	err = skvm_call(dev, NULL,
			SKVM_WORDS(SKVM_MODIFY_QP, qp->ib.qp_num, next.qp_state,
				   next.qp_access_flags & SKVM_ACCESS, next.qkey,
				   SKVM_GID_WORDS(&source), SKVM_GID_WORDS(&next.ah_attr.grh.dgid),
				   next.dest_qp_num, next.rq_psn, next.sq_psn, next.timeout,
				   next.retry_cnt, next.rnr_retry, next.min_rnr_timer));
	/* The kernel's clients drain a queue pair by this step, also when the device has gone. */
	if (err && !(READ_ONCE(dev->lost) && next.qp_state == IB_QPS_ERR))
		return err;
	qp->attr = next;
	qp->source = source;
	return 0;
}

static int skvm_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
			  struct ib_udata *udata)
{
	struct skvm_qp *qp = to_qp(ibqp);
	int err = check_attributes(attr, mask);

	if (err)
		return err;
	mutex_lock(&qp->lock);
	err = modify(qp, attr, mask);
	mutex_unlock(&qp->lock);
	return err;
}

static int skvm_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
			 struct ib_qp_init_attr *init)
{
	struct skvm_qp *qp = to_qp(ibqp);

	mutex_lock(&qp->lock);
	*attr = qp->attr;
	attr->qp_state = current_state(qp);
	attr->cur_qp_state = attr->qp_state;
	mutex_unlock(&qp->lock);

	*init = (struct ib_qp_init_attr){
		.event_handler = ibqp->event_handler,
		.qp_context = ibqp->qp_context,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.srq = ibqp->srq,
		.cap = attr->cap,
		.sq_sig_type = qp->signal_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
		.qp_type = ibqp->qp_type,
		.port_num = SKVM_PORT,
	};
	return 0;
}

const struct ib_device_ops skvm_qp_ops = {
	.create_qp = skvm_create_qp,
	.destroy_qp = skvm_destroy_qp,
	.modify_qp = skvm_modify_qp,
	.query_qp = skvm_query_qp,
	INIT_RDMA_OBJ_SIZE(ib_qp, skvm_qp, ib),
};
