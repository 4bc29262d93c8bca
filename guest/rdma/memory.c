// SPDX-License-Identifier: GPL-2.0-only
/* Protection domains and memory regions. */
#include <rdma/ib_umem.h>

#include "skvm_rdma.h"

/* Hints, and a right that is void without memory windows. */
#define IGNORED_ACCESS (IB_ACCESS_MW_BIND | IB_ACCESS_HUGETLB | IB_ACCESS_OPTIONAL)

struct skvm_mr {
	struct ib_mr ib;
	struct ib_umem *umem;
};

static int skvm_alloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	return skvm_call(to_dev(pd->device), &to_pd(pd)->handle, SKVM_WORDS(SKVM_CREATE_PD));
}

static int skvm_dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	skvm_destroy(to_dev(pd->device), SKVM_DESTROY_PD, to_pd(pd)->handle);
	return 0;
}

/* A region of the pages of @umem, or without one of all physical memory. */
static struct ib_mr *create_mr(struct ib_pd *pd, struct ib_umem *umem, u64 address, u64 length,
			       int access)
{
	struct skvm_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL);
	struct skvm_dev *dev = to_dev(pd->device);
	struct scatterlist *run;
	int i, err;

	if (!mr)
		return ERR_PTR(-ENOMEM);
	skvm_begin(dev);
	if (umem) {
		for_each_sgtable_sg(&umem->sgt_append.sgt, run, i)
			skvm_add_extent(dev, sg_phys(run), run->length);
	} else {
		skvm_add_extent(dev, 0, length);
	}
	err = skvm_finish(dev, &mr->ib.lkey,
			  SKVM_WORDS(SKVM_CREATE_MR, to_pd(pd)->handle, access & SKVM_ACCESS,
				     address, length, umem ? ib_umem_offset(umem) : 0));
	if (err) {
		kfree(mr);
		return ERR_PTR(err);
	}
	mr->ib.rkey = mr->ib.lkey;
	mr->umem = umem;
	return &mr->ib;
}

/*
 * The kernel's direct map, with room for memory that is plugged in later. Its key is good only
 * in this protection domain, which no program can name.
 */
static struct ib_mr *skvm_get_dma_mr(struct ib_pd *pd, int access)
{
	return create_mr(pd, NULL, (uintptr_t)__va(0), BIT_ULL(MAX_PHYSMEM_BITS), access);
}

static struct ib_mr *skvm_reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 address,
				      int access, struct ib_udata *udata)
{
	struct ib_umem *umem;
	struct ib_mr *mr;

	if (access & ~(SKVM_ACCESS | IGNORED_ACCESS))
		return ERR_PTR(-EOPNOTSUPP);
	/* This checks that the program may do with the pages what @access allows. */
	umem = ib_umem_get(pd->device, start, length, access);
	if (IS_ERR(umem))
		return ERR_CAST(umem);
	mr = create_mr(pd, umem, address, length, access);
	if (IS_ERR(mr))
		ib_umem_release(umem);
	return mr;
}

static int skvm_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata)
{
	struct skvm_mr *mr = container_of(ibmr, struct skvm_mr, ib);

	skvm_destroy(to_dev(ibmr->device), SKVM_DESTROY_MR, ibmr->lkey);
	ib_umem_release(mr->umem);
	kfree(mr);
	return 0;
}

const struct ib_device_ops skvm_memory_ops = {
	.alloc_pd = skvm_alloc_pd,
	.dealloc_pd = skvm_dealloc_pd,
	.dereg_mr = skvm_dereg_mr,
	.get_dma_mr = skvm_get_dma_mr,
	.reg_user_mr = skvm_reg_user_mr,
	INIT_RDMA_OBJ_SIZE(ib_pd, skvm_pd, ib),
};
