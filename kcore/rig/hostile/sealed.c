// SPDX-License-Identifier: GPL-2.0-only
/* Attacks on signatures and on exports. */
#include "hostile.h"

static struct probe_image changed;

static void expect_no_boot(void)
{
	struct probe probe;

	probe_create(&probe);
	probe_load(&probe, &changed);
	EXPECT(probe_boot(probe.vm, &changed.boot) == KCORE_FORGED);
	EXPECT(CALL(KCORE_VCPU_RUN, probe.vm, 0) == KCORE_REFUSED);
	probe_destroy(&probe);
	changed = image;
}

void attack_boot(void)
{
	u64 *const words[] = {
		&changed.boot.entry, &changed.boot.argument, &changed.boot.policy, &changed.boot.identity,
		&changed.boot.signature[0], &changed.boot.signature[7], &changed.frame[1],
		(u64 *)changed.page[0], (u64 *)changed.page[1] + 511,
	};
	struct probe probe;

	changed = image;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		*words[i] ^= 1;
		expect_no_boot();
	}
	/* A guest that may only move, passed off as one that allows snapshots. */
	changed.boot = move_boot;
	changed.boot.policy = KCORE_POLICY_SNAPSHOT;
	expect_no_boot();
	/* One frame more than was signed, and then a signed VM that is given an unsigned frame. */
	probe_create(&probe);
	probe_load(&probe, &image);
	EXPECT(CALL(KCORE_VM_LOAD, probe.vm, SECRET_FRAME, probe.pfn[SECRET_PAGE], 1) == KCORE_OK);
	EXPECT(probe_boot(probe.vm, &image.boot) == KCORE_FORGED);
	EXPECT(CALL(KCORE_VM_RESTORE, probe.vm) == KCORE_REFUSED);
	probe_destroy(&probe);
	probe_create(&probe);
	probe_load(&probe, &image);
	EXPECT(probe_boot(probe.vm, &image.boot) == KCORE_OK);
	EXPECT(CALL(KCORE_VM_LOAD, probe.vm, SECRET_FRAME, probe.pfn[SECRET_PAGE], 1) == KCORE_REFUSED);
	probe_destroy(&probe);
}

static struct saved earlier, later;
static struct kserv_record forged;

/* Records go by the guest's frames, and the secret lies between the tree and the code. */
static const int page_of_record[PROBE_PAGES] = { 0, SECRET_PAGE, 1 };

u64 frame_for(const struct probe *probe, int record, u64 buffer)
{
	return record < PROBE_PAGES ? probe->pfn[page_of_record[record]] : buffer;
}

void export_probe(struct probe *probe, struct saved *to, struct kserv_ticket ticket, u64 buffer)
{
	union call call = { .x = { KCORE_VM_FREEZE, probe->vm } };

	to->rounds = probe->rounds;
	memcpy(&call.x[6], &ticket, sizeof(ticket));
	EXPECT(make_call(&call) == KCORE_OK);
	memcpy(to->salt, &call.x[1], sizeof(to->salt));
	EXPECT(CALL(KCORE_VCPU_RUN, probe->vm, 0) == KCORE_REFUSED);
	/* Leaving a frame out would let the host blank it. */
	EXPECT(CALL(KCORE_VM_EXPORT, probe->vm, SECRET_FRAME, buffer) == KCORE_REFUSED);
	EXPECT(CALL(KCORE_VM_EXPORT, probe->vm, KCORE_LAST_RECORD, buffer) == KCORE_REFUSED);
	EXPECT(CALL(KCORE_VM_EXPORT, probe->vm, probe->frame[0], probe->pfn[SECRET_PAGE]) == KCORE_REFUSED);
	for (int i = 0; i < RECORDS; i++) {
		u64 number = i < PROBE_PAGES ? probe->frame[page_of_record[i]] : KCORE_VCPU_RECORD + i - PROBE_PAGES;

		call = (union call){ .x = { KCORE_VM_EXPORT, probe->vm, number, buffer } };
		EXPECT(make_call(&call) >= 0);
		to->record[i].number = number;
		to->record[i].flag = call.x[0];
		memcpy(to->record[i].tag, &call.x[1], sizeof(to->record[i].tag));
		memcpy(to->record[i].text, pfn_to_kaddr(buffer), PAGE_SIZE);
	}
	EXPECT(!has_canary(to, sizeof(*to)));
}

static void save(struct probe *probe, struct saved *to, u64 buffer)
{
	export_probe(probe, to, (struct kserv_ticket){ 0 }, buffer);
	EXPECT(CALL(KCORE_VM_THAW, probe->vm) == KCORE_OK);
}

long begin_import(u64 vm, const struct saved *saved)
{
	return CALL(KCORE_VM_RESTORE, vm, 0, 0, 0, 0, saved->salt[0], saved->salt[1], saved->salt[2]);
}

long import_record(u64 vm, const struct kserv_record *record, u64 pfn)
{
	if (!EXPECT(can_read(pfn)))
		return KCORE_OK;
	memcpy(pfn_to_kaddr(pfn), record->text, PAGE_SIZE);
	return CALL(KCORE_VM_IMPORT, vm, record->number, pfn, record->flag, 0, record->tag[0], record->tag[1]);
}

static void import_forgeries(u64 vm, int i, u64 pfn)
{
	u64 *const words[] = { &forged.number, &forged.flag, &forged.tag[1], (u64 *)forged.text };

	for (size_t w = 0; w < ARRAY_SIZE(words); w++) {
		forged = later.record[i];
		*words[w] ^= 1;
		EXPECT(import_record(vm, &forged, pfn) == KCORE_FORGED);
	}
	EXPECT(import_record(vm, &earlier.record[i], pfn) == KCORE_FORGED);
	for (int other = 0; other < RECORDS; other++)
		if (other != i)
			EXPECT(import_record(vm, &later.record[other], pfn) < 0);
	EXPECT(CALL(KCORE_VCPU_RUN, vm, 0) == KCORE_REFUSED);
	EXPECT(CALL(KCORE_VM_DONATE, vm, SECRET_FRAME, pfn, 1) == KCORE_REFUSED);
}

void attack_export(void)
{
	u64 buffer = new_frame();
	struct probe probe;

	probe_create(&probe);
	probe_start(&probe);
	save(&probe, &earlier, buffer);
	EXPECT(probe_is_intact(&probe));
	save(&probe, &later, buffer);
	EXPECT(memcmp(earlier.record[0].text, later.record[0].text, PAGE_SIZE));
	probe_destroy(&probe);

	probe_create(&probe);
	probe.rounds = later.rounds;
	EXPECT(begin_import(probe.vm, &later) == KCORE_OK);
	for (int i = 0; i < RECORDS; i++) {
		u64 pfn = frame_for(&probe, i, buffer);

		import_forgeries(probe.vm, i, pfn);
		EXPECT(import_record(probe.vm, &later.record[i], pfn) == KCORE_OK);
	}
	EXPECT(probe_is_intact(&probe));
	probe_destroy(&probe);
	__free_page(pfn_to_page(buffer));
}
