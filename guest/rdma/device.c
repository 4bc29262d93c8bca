// SPDX-License-Identifier: GPL-2.0-only
/* The RDMA device as Linux sees it: one RoCE v2 port, with the addresses of a NIC. */
#include <linux/module.h>
#include <rdma/ib_mad.h>

#include "skvm_rdma.h"

/* The version of rdma_user_rxe.h's layouts, which rdma-core's provider checks. */
#define RXE_ABI 2

static int skvm_query_device(struct ib_device *ibdev, struct ib_device_attr *attr,
			     struct ib_udata *udata)
{
	const struct skvm_hello *hello = &to_dev(ibdev)->hello;

	if (udata && (udata->inlen || udata->outlen))
		return -EINVAL;
	*attr = (struct ib_device_attr){
		.fw_ver = hello->version << 32,
		.sys_image_guid = ibdev->node_guid,
		.device_cap_flags = IB_DEVICE_RC_RNR_NAK_GEN | IB_DEVICE_SYS_IMAGE_GUID |
				    IB_DEVICE_PORT_ACTIVE_EVENT | IB_DEVICE_CURR_QP_STATE_MOD,
		.vendor_id = to_dev(ibdev)->carrier->vdev->id.vendor,
		.vendor_part_id = to_dev(ibdev)->carrier->vdev->id.device,
		.max_mr_size = U64_MAX,
		.page_size_cap = PAGE_MASK,
		.max_qp = hello->max_qp,
		.max_cq = hello->max_cq,
		.max_srq = hello->max_srq,
		.max_pd = hello->max_pd,
		.max_mr = hello->max_mr,
		.max_ah = SKVM_ADDRESSES - SKVM_FIRST_USER_ADDRESS,
		.max_qp_wr = SKVM_MAX_SLOTS - 1,
		.max_srq_wr = SKVM_MAX_SLOTS - 1,
		.max_cqe = SKVM_MAX_SLOTS - 1,
		.max_send_sge = SKVM_MAX_PIECES,
		.max_recv_sge = SKVM_MAX_PIECES,
		.max_sge_rd = SKVM_MAX_PIECES,
		.max_srq_sge = SKVM_MAX_PIECES,
		.max_qp_rd_atom = SKVM_MAX_READS,
		.max_qp_init_rd_atom = SKVM_MAX_READS,
		.max_res_rd_atom = SKVM_MAX_READS * hello->max_qp,
		.atomic_cap = IB_ATOMIC_HCA,
		.max_pkeys = 1,
		.local_ca_ack_delay = 15,
	};
	return 0;
}

bool skvm_port_is_active(struct skvm_dev *dev)
{
	return netif_running(dev->nic) && netif_carrier_ok(dev->nic);
}

static int skvm_query_port(struct ib_device *ibdev, u32 port, struct ib_port_attr *attr)
{
	bool active = skvm_port_is_active(to_dev(ibdev));

	attr->state = active ? IB_PORT_ACTIVE : IB_PORT_DOWN;
	attr->phys_state = active ? IB_PORT_PHYS_STATE_LINK_UP : IB_PORT_PHYS_STATE_DISABLED;
	/* No message passes through the NIC, so its MTU and its speed do not count. */
	attr->max_mtu = IB_MTU_4096;
	attr->active_mtu = IB_MTU_4096;
	attr->active_width = IB_WIDTH_4X;
	attr->active_speed = IB_SPEED_EDR;
	attr->port_cap_flags = IB_PORT_CM_SUP;
	attr->ip_gids = true;
	attr->gid_tbl_len = SKVM_MAX_GIDS;
	attr->pkey_tbl_len = 1;
	attr->max_msg_sz = SKVM_MAX_MESSAGE;
	attr->max_vl_num = 1;
	return 0;
}

static int skvm_port_immutable(struct ib_device *ibdev, u32 port, struct ib_port_immutable *fixed)
{
	fixed->core_cap_flags = RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;
	fixed->gid_tbl_len = SKVM_MAX_GIDS;
	fixed->pkey_tbl_len = 1;
	fixed->max_mad_size = IB_MGMT_MAD_SIZE;
	return 0;
}

static int skvm_query_pkey(struct ib_device *ibdev, u32 port, u16 index, u16 *pkey)
{
	if (index)
		return -EINVAL;
	*pkey = IB_DEFAULT_PKEY_FULL;
	return 0;
}

static enum rdma_link_layer skvm_link_layer(struct ib_device *ibdev, u32 port)
{
	return IB_LINK_LAYER_ETHERNET;
}

/*
 * In place of ib_device_set_netdev(): soft-RoCE looks devices up by their NIC and the driver
 * id that we share with it, and would take this one for its own.
 */
static struct net_device *skvm_get_netdev(struct ib_device *ibdev, u32 port)
{
	struct net_device *nic = to_dev(ibdev)->nic;

	dev_hold(nic);
	return nic;
}

/* Unloading soft-RoCE unregisters every device with that id, so this may come unasked. */
static void skvm_unregistered(struct ib_device *ibdev)
{
	WRITE_ONCE(to_dev(ibdev)->unregistered, true);
	skvm_review_session(to_dev(ibdev)->carrier);
}

/* A NIC and its VLANs can have the same address, which the device knows only once. */
static bool has_gid(struct skvm_dev *dev, const union ib_gid *gid)
{
	int i;

	for (i = 0; i < SKVM_MAX_GIDS; i++)
		if (!memcmp(&dev->gids[i], gid, sizeof(*gid)))
			return true;
	return false;
}

static int skvm_add_gid(const struct ib_gid_attr *attr, void **context)
{
	struct skvm_dev *dev = to_dev(attr->device);
	int err = 0;

	if (!has_gid(dev, &attr->gid))
		err = skvm_call(dev, NULL, SKVM_WORDS(SKVM_ADD_GID, SKVM_GID_WORDS(&attr->gid)));
	if (!err)
		dev->gids[attr->index] = attr->gid;
	return err;
}

static int skvm_del_gid(const struct ib_gid_attr *attr, void **context)
{
	struct skvm_dev *dev = to_dev(attr->device);

	memset(&dev->gids[attr->index], 0, sizeof(attr->gid));
	if (!has_gid(dev, &attr->gid))
		skvm_call(dev, NULL, SKVM_WORDS(SKVM_DELETE_GID, SKVM_GID_WORDS(&attr->gid)));
	return 0;
}

static const struct ib_device_ops device_ops = {
	.owner = THIS_MODULE,
	/* rdma-core chooses its provider by this. */
	.driver_id = RDMA_DRIVER_RXE,
	.uverbs_abi_ver = RXE_ABI,

	.add_gid = skvm_add_gid,
	.dealloc_driver = skvm_unregistered,
	.del_gid = skvm_del_gid,
	.get_link_layer = skvm_link_layer,
	.get_netdev = skvm_get_netdev,
	.get_port_immutable = skvm_port_immutable,
	.query_device = skvm_query_device,
	.query_pkey = skvm_query_pkey,
	.query_port = skvm_query_port,
};

int skvm_register(struct skvm_dev *dev)
{
	struct ib_device *ibdev = &dev->ib;

	strscpy(ibdev->node_desc, "skvm vRDMA", sizeof(ibdev->node_desc));
	ibdev->node_type = RDMA_NODE_IB_CA;
	ibdev->node_guid = cpu_to_be64(dev->hello.guid);
	ibdev->phys_port_cnt = 1;
	ibdev->num_comp_vectors = 1;
	ibdev->dev.parent = dev->carrier->vdev->dev.parent;
	/* The provider rings the doorbell and arms by these two system calls. */
	ibdev->uverbs_cmd_mask |= BIT_ULL(IB_USER_VERBS_CMD_POST_SEND) |
				  BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);

	ib_set_device_ops(ibdev, &device_ops);
	ib_set_device_ops(ibdev, &skvm_address_ops);
	ib_set_device_ops(ibdev, &skvm_context_ops);
	ib_set_device_ops(ibdev, &skvm_cq_ops);
	ib_set_device_ops(ibdev, &skvm_memory_ops);
	ib_set_device_ops(ibdev, &skvm_post_ops);
	ib_set_device_ops(ibdev, &skvm_qp_ops);
	ib_set_device_ops(ibdev, &skvm_srq_ops);
	/* Without a DMA device, the kernel's requests carry its own virtual addresses. */
	return ib_register_device(ibdev, "skvm%d", NULL);
}
