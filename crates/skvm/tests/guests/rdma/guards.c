/* Run in a guest, as nobody: asks the driver for what a program may not have, and prints each answer. */
#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define QKEY 1
#define MUST(it) ({ __auto_type got = (it); if (!got) { perror(#it); exit(1); } got; })

/* What one program has. */
struct program {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
};

static struct program open_device(void)
{
	struct ibv_ah_attr self = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = 1, .hop_limit = 1 } };
	struct program it;

	it.context = MUST(ibv_open_device(MUST(ibv_get_device_list(NULL))[0]));
	it.channel = MUST(ibv_create_comp_channel(it.context));
	it.pd = MUST(ibv_alloc_pd(it.context));
	it.mr = MUST(ibv_reg_mr(it.pd, calloc(1, PAGE), PAGE, IBV_ACCESS_LOCAL_WRITE));
	MUST(!ibv_query_gid(it.context, 1, 1, &self.grh.dgid));
	it.ah = MUST(ibv_create_ah(it.pd, &self));
	return it;
}

static struct ibv_qp *ready_qp(struct program *it)
{
	struct ibv_cq *cq = MUST(ibv_create_cq(it->context, 4, NULL, it->channel, 0));
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD, .sq_sig_all = 1, .cap = { 1, 1, 1, 1, 16 },
	};
	struct ibv_qp *qp = MUST(ibv_create_qp(it->pd, &init));
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };

	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	return qp;
}

static const char *send_from(struct program *it, struct ibv_mr *mr, struct ibv_ah *ah)
{
	struct ibv_qp *qp = ready_qp(it);
	struct ibv_sge piece = { (uintptr_t)mr->addr, 8, mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = { ah, qp->qp_num, QKEY },
	};
	struct ibv_wc wc;

	MUST(!ibv_req_notify_cq(qp->send_cq, 0) && !ibv_req_notify_cq(qp->send_cq, 1));
	MUST(!ibv_post_send(qp, &wr, &bad));
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		usleep(1000);
	return wc.status ? "refused" : "done";
}

/* The provider never passes a request by the system call, where the kernel would copy inline data. */
static const char *send_by_system_call(struct program *it)
{
	struct ib_uverbs_post_send_resp response;
	struct {
		struct ib_uverbs_cmd_hdr header;
		char post[sizeof(struct ib_uverbs_post_send)];
		struct ib_uverbs_send_wr wr;
	} call = {
		.header = { IB_USER_VERBS_CMD_POST_SEND, sizeof(call) / 4, sizeof(response) / 4 },
		.wr = {
			.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE, .wr.ud.ah = it->ah->handle,
		},
	};
	struct ib_uverbs_post_send post = {
		.response = (uintptr_t)&response, .qp_handle = ready_qp(it)->handle,
		.wr_count = 1, .wqe_size = sizeof(call.wr),
	};

	memcpy(call.post, &post, sizeof(post));
	return write(it->context->cmd_fd, &call, sizeof(call)) < 0 ? "refused" : "done";
}

/* A context's first ring is at offset 0, and this one has a page. */
static const char *map(struct program *it, size_t bytes)
{
	void *ring = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, it->context->cmd_fd, 0);

	return ring == MAP_FAILED ? "refused" : "done";
}

int main(void)
{
	MUST(!setuid(65534));
	struct program one = open_device(), other = open_device();
	void *constant = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	printf("send its own memory: %s\n", send_from(&one, one.mr, one.ah));
	printf("wake for it, though last armed for solicited ones: %s\n",
	       poll(&(struct pollfd){ one.channel->fd, POLLIN }, 1, 10000) == 1 ? "done" : "refused");
	printf("send another's memory: %s\n", send_from(&one, other.mr, one.ah));
	printf("send by another's address handle: %s\n", send_from(&one, one.mr, other.ah));
	printf("send by the system call: %s\n", send_by_system_call(&one));
	printf("map its own ring: %s\n", map(&one, PAGE));
	printf("map past its ring: %s\n", map(&one, 2 * PAGE));
	printf("map another's ring: %s\n", map(&other, PAGE));
	printf("register a read-only page for writing: %s\n",
	       ibv_reg_mr(one.pd, constant, PAGE, IBV_ACCESS_LOCAL_WRITE) ? "done" : "refused");
	return 0;
}
