// SPDX-License-Identifier: GPL-2.0-only
/*
 * Seeded random hypercalls. The storm keeps its own account of a pool of frames, and holds the
 * core to it. It spares the VMs that it found running only those calls that a host may rightly
 * make, such as stopping them, and it offers no frame that the kernel needs.
 */
#include <linux/module.h>
#include <linux/prandom.h>

#include "hostile.h"

#define POOL_ORDER 10
#define POOL_FRAMES (1 << POOL_ORDER)
#define FUNCTIONS (KCORE_VM_TICKET - KCORE_VERSION + 1)
#define UNUSED_PCI_FRAME 0x3e000
#define FIRST_UNUSED_FUNCTION 0x40

static unsigned long seed = 1, calls = 1000;
module_param(seed, ulong, 0);
module_param(calls, ulong, 0);

static struct rnd_state random;
static struct probe victim;
static unsigned long spared, accepted[FUNCTIONS], frozen_movers;
static unsigned long movers, moved; /* a bit for each VM */
static u64 pool;

static struct place {
	u64 vm, frame;
} places[POOL_FRAMES];

static struct {
	u64 frame, pfn, frames;
} bars[KCORE_VMS + 1];

static u32 below(u32 n)
{
	return prandom_u32_state(&random) % n;
}

/* None of these is a frame that the host owns. */
static u64 wild(void)
{
	static const u64 edges[] = {
		0, 1, ~0ULL, S64_MAX, S64_MIN, KCORE_FRAMES - 1, KCORE_FRAMES, KCORE_RAM_FRAME,
		0x40200, 0x45fff, 0x9050, 1ULL << 32, (1ULL << 52) + 0x50000,
	};
	u64 value = below(4) ? edges[below(ARRAY_SIZE(edges))] : (u64)prandom_u32_state(&random) << 32 | below(~0U);

	/* With the most memory there can be, the last frame is the kernel's. */
	return value == KCORE_FRAMES - 1 && pfn_valid(value) ? KCORE_FRAMES : value;
}

static u64 or_wild(u64 value)
{
	return below(12) ? value : wild();
}

static u64 some_offset(void)
{
	return below(3) ? below(POOL_FRAMES) : below(2) * KCORE_BLOCK;
}

static u64 some_count(void)
{
	return below(8) ? 1 + below(3) : KCORE_BLOCK - 1 + below(3);
}

static void account(u64 function, u64 vm, u64 frame, u64 pfn, u64 n)
{
	if (!EXPECT(pfn - pool < POOL_FRAMES && n <= pool + POOL_FRAMES - pfn))
		return;
	for (u64 i = 0; function != KCORE_VM_RECLAIM && i < POOL_FRAMES; i++)
		EXPECT(places[i].vm != vm || places[i].frame - frame >= n);
	for (u64 i = 0; i < n; i++) {
		struct place *place = &places[pfn - pool + i];

		if (function == KCORE_VM_RECLAIM) {
			EXPECT(place->vm == vm && place->frame == frame + i && is_blank(pfn + i));
			*place = (struct place){ 0 };
		} else {
			EXPECT(!place->vm && !can_read(pfn + i));
			*place = (struct place){ vm, frame + i };
		}
	}
}

static void issue(u64 function, u64 vm, u64 a, u64 b, u64 c, u64 d)
{
	union call call = { .x = { function, vm, a, b, c, d, wild(), wild() } };
	bool is_spared = vm <= KCORE_VMS && spared & BIT(vm);

	if (is_spared && (function == KCORE_VM_STOP || function == KCORE_VM_FREEZE ||
			  function == KCORE_VCPU_RUN || function == KCORE_VM_DONATE))
		return;
	if (make_call(&call) < 0) {
		EXPECT(!memchr_inv(&call.x[1], 0, 3 * sizeof(u64)));
		return;
	}
	EXPECT(!has_canary(&call, sizeof(call)));
	if (!EXPECT(function - KCORE_VERSION < FUNCTIONS) || function == KCORE_VERSION)
		return;
	accepted[function - KCORE_VERSION]++;
	if (!EXPECT(!is_spared && vm - 1 < KCORE_VMS) || !EXPECT(function != KCORE_VM_IMPORT))
		return;
	if (moved & BIT(vm))
		EXPECT(function == KCORE_VM_EXPORT || function == KCORE_VM_STOP || function == KCORE_VM_RECLAIM ||
		       function == KCORE_VM_FREE);
	if (function == KCORE_VM_FREEZE && movers & BIT(vm))
		moved |= BIT(vm), frozen_movers++;
	if (function == KCORE_VM_FREE)
		movers &= ~BIT(vm), moved &= ~BIT(vm);
	if (function == KCORE_VM_ASSIGN && EXPECT(d % 8 == 0))
		bars[vm].frame = a, bars[vm].pfn = b, bars[vm].frames = c;
	if (function == KCORE_VM_EXPORT)
		EXPECT(b - pool < POOL_FRAMES && !places[b - pool].vm);
	if (function == KCORE_VM_LOAD || function == KCORE_VM_DONATE ||
	    (function == KCORE_VM_RECLAIM && b >= KCORE_RAM_FRAME))
		account(function, vm, a, b, c);
}

static void tear_down(u64 vm)
{
	issue(KCORE_VM_STOP, vm, 0, 0, 0, 0);
	issue(KCORE_VM_RECLAIM, vm, bars[vm].frame, bars[vm].pfn, bars[vm].frames, 0);
	for (u64 i = 0; i < POOL_FRAMES; i++)
		if (places[i].vm == vm)
			issue(KCORE_VM_RECLAIM, vm, places[i].frame, pool + i, 1, 0);
	issue(KCORE_VM_FREE, vm, 0, 0, 0, 0);
}

/* Chance alone would never pass the signature, and so never reach a running VM. */
static void boot_a_probe(u64 vm)
{
	bool moves = below(2);

	tear_down(vm);
	issue(KCORE_VM_CREATE, vm, 0, 0, 0, 0);
	for (int i = 0; i < IMAGE_PAGES; i++) {
		u64 offset = below(POOL_FRAMES);

		if (!places[offset].vm)
			memcpy(pfn_to_kaddr(pool + offset), image.page[i], PAGE_SIZE);
		issue(KCORE_VM_LOAD, vm, image.frame[i], pool + offset, 1, 0);
	}
	if (probe_boot(vm, moves ? &move_boot : &image.boot) != KCORE_OK)
		return;
	accepted[KCORE_VM_BOOT - KCORE_VERSION]++;
	movers |= moves * BIT(vm);
}

static void one_call(void)
{
	u64 function = KCORE_VERSION + below(FUNCTIONS + 1), vm = 1 + below(KCORE_VMS), offset = some_offset();
	u64 frame = KCORE_RAM_FRAME + (below(4) ? some_offset() : SECRET_FRAME - KCORE_RAM_FRAME);
	u64 pfn = below(10) ? pool + offset : victim.pfn[below(PROBE_PAGES)];
	u64 n = pfn == pool + offset ? some_count() : 1;

	if (!below(100) && !(spared & BIT(vm)))
		return below(3) ? boot_a_probe(vm) : tear_down(vm);
	/* Stopping ends all else, so it is rare. */
	if (function == KCORE_VM_STOP && below(8))
		return;
	if (function == KCORE_VM_RECLAIM && places[offset].vm && below(2))
		frame = places[offset].frame;
	if (function == KCORE_VCPU_RUN)
		frame = below(2) * below(KCORE_VCPUS + 1);
	if (function == KCORE_VM_ASSIGN)
		frame = below(KCORE_BLOCK), pfn = below(4) ? UNUSED_PCI_FRAME + offset : pfn;
	/* A wild count could reach past the victim's frame, or the pool, only by crossing a block. */
	issue(or_wild(function), or_wild(vm), or_wild(frame), or_wild(pfn), or_wild(n),
	      below(4) ? FIRST_UNUSED_FUNCTION + 8 * below(0x20) + !below(4) : ~0ULL);
}

void attack_storm(void)
{
	struct page *pages = alloc_pages(GFP_KERNEL, POOL_ORDER);

	if (!EXPECT(pages))
		return;
	pool = page_to_pfn(pages);
	prandom_seed_state(&random, seed);
	probe_create(&victim);
	probe_start(&victim);
	for (u64 vm = 1; vm <= KCORE_VMS; vm++)
		if (CALL(KCORE_VM_CREATE, vm) != KCORE_OK)
			spared |= BIT(vm);
	for (unsigned long i = 0; i < calls && !failures; i++) {
		one_call();
		cond_resched();
	}
	for (u64 vm = 1; vm <= KCORE_VMS; vm++)
		if (!(spared & BIT(vm)))
			tear_down(vm);
	for (u64 i = 0; i < POOL_FRAMES; i++)
		EXPECT(!places[i].vm && can_read(pool + i));
	EXPECT(probe_is_intact(&victim));
	probe_destroy(&victim);
	/* A storm that the core only refused would show little. */
	pr_err("hostile: accepted, by call:");
	for (u64 function = KCORE_VM_CREATE; function <= KCORE_VM_TICKET; function++)
		pr_cont(" %lu", accepted[function - KCORE_VERSION]);
	pr_cont("; movers frozen: %lu\n", frozen_movers);
	EXPECT(accepted[KCORE_VM_DONATE - KCORE_VERSION] && accepted[KCORE_VCPU_RUN - KCORE_VERSION]);
	EXPECT(frozen_movers > 0);
	if (!failures)
		__free_pages(pages, POOL_ORDER);
}
