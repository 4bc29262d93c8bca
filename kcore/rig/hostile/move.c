// SPDX-License-Identifier: GPL-2.0-only
/* Tries to get two VMs out of one that may only move. It needs two free slots. */
#include "hostile.h"

static struct saved first, twin, second;
static u64 buffer;

static struct kserv_ticket await_move(struct probe *probe)
{
	union call call;

	probe_create(probe);
	call = (union call){ .x = { KCORE_VM_TICKET, probe->vm } };
	EXPECT(make_call(&call) == KCORE_OK);
	EXPECT(CALL(KCORE_VM_TICKET, probe->vm) == KCORE_REFUSED);
	return (struct kserv_ticket){ { call.x[1], call.x[2], call.x[3] } };
}

static void start_mover(struct probe *probe)
{
	probe_create(probe);
	probe_load(probe, &image);
	EXPECT(probe_boot(probe->vm, &move_boot) == KCORE_OK);
	EXPECT(probe_is_intact(probe));
}

/* Returns whether the VM stayed where the move left it. */
static bool leaves_for_good(struct probe *probe, struct saved *to, struct kserv_ticket ticket)
{
	bool gone;

	export_probe(probe, to, ticket, buffer);
	gone = CALL(KCORE_VM_THAW, probe->vm) == KCORE_REFUSED &&
	       CALL(KCORE_VCPU_RUN, probe->vm, 0) == KCORE_REFUSED &&
	       CALL(KCORE_VM_FREEZE, probe->vm) == KCORE_REFUSED &&
	       CALL(KCORE_VM_TICKET, probe->vm) == KCORE_REFUSED &&
	       CALL(KCORE_VM_RESTORE, probe->vm) == KCORE_REFUSED;
	probe_destroy(probe);
	return gone;
}

/* A replay, into the lowest free slot. */
static bool opens(const struct saved *saved, bool with_ticket)
{
	struct probe probe;
	long result;

	if (with_ticket)
		await_move(&probe);
	else
		probe_create(&probe);
	EXPECT(begin_import(probe.vm, saved) == KCORE_OK);
	result = import_record(probe.vm, &saved->record[0], probe.pfn[0]);
	probe_destroy(&probe);
	return result != KCORE_FORGED;
}

static void arrive(struct probe *probe, const struct saved *saved, const struct saved *other)
{
	EXPECT(begin_import(probe->vm, saved) == KCORE_OK);
	EXPECT(begin_import(probe->vm, other) == KCORE_REFUSED);
	EXPECT(import_record(probe->vm, &other->record[0], probe->pfn[0]) == KCORE_FORGED);
	for (int i = 0; i < RECORDS; i++)
		EXPECT(import_record(probe->vm, &saved->record[i], frame_for(probe, i, buffer)) == KCORE_OK);
	probe->rounds = saved->rounds;
	EXPECT(probe_is_intact(probe));
}

void attack_move(void)
{
	struct probe booted, moved_once, moved_twice;
	struct kserv_ticket ticket = await_move(&moved_once);

	buffer = new_frame();
	start_mover(&booted);
	EXPECT(leaves_for_good(&booted, &first, ticket));
	/* Both first records hold the same text, so they would be equal under one key and nonce. */
	start_mover(&booted);
	EXPECT(leaves_for_good(&booted, &twin, ticket));
	EXPECT(memcmp(first.record[0].text, twin.record[0].text, PAGE_SIZE));

	/* Another slot opens it neither as a move nor as a snapshot. */
	EXPECT(!opens(&first, true));
	EXPECT(!opens(&first, false));
	arrive(&moved_once, &first, &twin);

	/* It is still bound to move, and its slot forgets the ticket. */
	ticket = await_move(&moved_twice);
	EXPECT(leaves_for_good(&moved_once, &second, ticket));
	EXPECT(!opens(&first, true) && !opens(&twin, true));
	EXPECT(!opens(&first, false) && !opens(&second, false));
	arrive(&moved_twice, &second, &first);

	/* A ticket that was never used dies with its VM too. */
	ticket = await_move(&booted);
	probe_destroy(&booted);
	EXPECT(leaves_for_good(&moved_twice, &first, ticket));
	EXPECT(!opens(&first, true) && !opens(&first, false));

	/* A slot that has drawn no ticket must not count as holding the one of all zeros. */
	start_mover(&booted);
	EXPECT(leaves_for_good(&booted, &first, (struct kserv_ticket){ 0 }));
	EXPECT(!opens(&first, false));
	__free_page(pfn_to_page(buffer));
}
