/* SPDX-License-Identifier: GPL-2.0-only */
/* The device's interface, as skvm's docs/rdma-device.md specifies it. */
#ifndef SKVM_ABI_H
#define SKVM_ABI_H

#include <linux/types.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_user_rxe.h>

/* Words and pages are shared with the device as they are. */
#if !defined(__LITTLE_ENDIAN) || BITS_PER_LONG != 64 || PAGE_SHIFT != 12
#error "skvm_rdma needs a little-endian 64-bit kernel with pages of 4 KiB"
#endif

#define SKVM_VERSION		1
#define SKVM_MAGIC		"skvmrdma"
#define SKVM_MAGIC_OFFSET	8

#define SKVM_REPLY_WORDS	16
#define SKVM_MAX_EXTENTS	256	/* in one command */
#define SKVM_MAX_GIDS		64
#define SKVM_MAX_SLOTS		32768
#define SKVM_MAX_PIECES		32
#define SKVM_MAX_INLINE		512
#define SKVM_MAX_MESSAGE	(1U << 31)
#define SKVM_QP_INDICES		4096
#define SKVM_ADDRESSES		4096
#define SKVM_ACCESS		(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | \
				 IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC)

enum skvm_command {
	SKVM_HELLO = 1,
	SKVM_PING,
	SKVM_ADD_PAGES,
	SKVM_SET_AREA,
	SKVM_ADD_GID,
	SKVM_DELETE_GID,
	SKVM_CREATE_PD,
	SKVM_DESTROY_PD,
	SKVM_CREATE_MR,
	SKVM_DESTROY_MR,
	SKVM_CREATE_CQ,
	SKVM_DESTROY_CQ,
	SKVM_CREATE_SRQ,
	SKVM_ARM_SRQ,
	SKVM_QUERY_SRQ,
	SKVM_DESTROY_SRQ,
	SKVM_CREATE_QP,
	SKVM_MODIFY_QP,
	SKVM_QUERY_QP,
	SKVM_DESTROY_QP,
};

/* The reply to SKVM_HELLO, after its status. */
struct skvm_hello {
	u64 version;
	u64 guid;
	u8 mac[8];
	u64 max_qp;
	u64 max_cq;
	u64 max_srq;
	u64 max_pd;
	u64 max_mr;
};

enum skvm_event_kind {
	SKVM_EVENT_NO_SESSION = 1,
	SKVM_EVENT_COMPLETION,
	SKVM_EVENT_CQ_OVERFLOW,
	SKVM_EVENT_QP_FATAL,
	SKVM_EVENT_QP_REQUEST,
	SKVM_EVENT_QP_ACCESS,
	SKVM_EVENT_ESTABLISHED,
	SKVM_EVENT_LAST_RECEIVE,
	SKVM_EVENT_SRQ_LIMIT,
};

struct skvm_event {
	u32 kind;
	u32 handle;
};

struct skvm_address {
	union ib_gid source;
	union ib_gid destination;
	u32 pd;
	u32 flow_label;
	u32 traffic_class;
	u32 hop_limit;
	u8 reserved[16];
};

struct skvm_area {
	unsigned long rung_words;
	u8 reserved0[120];
	u32 wants_kick;
	u8 reserved1[380];
	DECLARE_BITMAP(rung, SKVM_QP_INDICES);
	u8 reserved2[3072];
	struct skvm_address addresses[SKVM_ADDRESSES];
};

/* A completion ring is armed through the first word of its header's padding. */
#define SKVM_ARM_SOLICITED	1
#define SKVM_ARM_ALL		2
#define SKVM_ARM_STEP		4

static_assert(sizeof(struct skvm_area) == 65 * PAGE_SIZE);
static_assert(offsetof(struct skvm_area, rung) == 512);
static_assert(offsetof(struct rxe_queue_buf, pad_1) == 8);
static_assert(sizeof(struct rxe_queue_buf) == 384);
static_assert(sizeof(struct rxe_send_wqe) == 208);
static_assert(sizeof(struct rxe_recv_wqe) == 40);
static_assert(sizeof(struct rxe_sge) == sizeof(struct ib_sge));

#endif
