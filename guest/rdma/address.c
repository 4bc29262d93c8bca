// SPDX-License-Identifier: GPL-2.0-only
/* Address handles. They are entries in the area, so making one need not sleep. */
#include "skvm_rdma.h"

int skvm_check_address(const struct rdma_ah_attr *attr)
{
	if (!(rdma_ah_get_ah_flags(attr) & IB_AH_GRH) || !rdma_ah_read_grh(attr)->sgid_attr)
		return -EINVAL;
	return 0;
}

static int skvm_create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init,
			  struct ib_udata *udata)
{
	gfp_t gfp = init->flags & RDMA_CREATE_AH_SLEEPABLE ? GFP_KERNEL : GFP_ATOMIC;
	const struct ib_global_route *route = rdma_ah_read_grh(init->ah_attr);
	struct skvm_dev *dev = to_dev(ibah->device);
	struct rxe_create_ah_resp response = {};
	struct skvm_ah *ah = to_ah(ibah);
	struct skvm_address *entry;
	int handle, err;

	err = skvm_check_address(init->ah_attr);
	if (err)
		return err;
	handle = ida_alloc_range(&dev->addresses, udata ? SKVM_FIRST_USER_ADDRESS : 1,
				 SKVM_ADDRESSES - 1, gfp);
	if (handle < 0)
		return -ENOMEM;
	response.ah_num = handle;
	err = skvm_respond(udata, &response, sizeof(response));
	if (err) {
		ida_free(&dev->addresses, handle);
		return err;
	}
	ah->handle = handle;
	ah->attr = *init->ah_attr;
	ah->attr.grh.sgid_attr = NULL;

	entry = &dev->area->addresses[handle];
	entry->source = route->sgid_attr->gid;
	entry->destination = route->dgid;
	entry->flow_label = route->flow_label;
	entry->traffic_class = route->traffic_class;
	entry->hop_limit = route->hop_limit;
	/* The domain makes the entry valid, and keeps other programs from using it. */
	virt_store_release(&entry->pd, to_pd(ibah->pd)->handle);
	return 0;
}

static int skvm_query_ah(struct ib_ah *ibah, struct rdma_ah_attr *attr)
{
	*attr = to_ah(ibah)->attr;
	return 0;
}

static int skvm_destroy_ah(struct ib_ah *ibah, u32 flags)
{
	struct skvm_dev *dev = to_dev(ibah->device);
	u32 handle = to_ah(ibah)->handle;

	WRITE_ONCE(dev->area->addresses[handle].pd, 0);
	ida_free(&dev->addresses, handle);
	return 0;
}

const struct ib_device_ops skvm_address_ops = {
	.create_ah = skvm_create_ah,
	.create_user_ah = skvm_create_ah,
	.destroy_ah = skvm_destroy_ah,
	.query_ah = skvm_query_ah,
	INIT_RDMA_OBJ_SIZE(ib_ah, skvm_ah, ib),
};
