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

#define RECORDS (PROBE_PAGES + KCORE_VCPUS)

static struct saved {
	u64 salt[3];
	struct kserv_record record[RECORDS];
} earlier, later;

static struct kserv_record forged;

/* Records go by the guest's frames, and the secret lies between the tree and the code. */
static const int page_of_record[PROBE_PAGES] = { 0, SECRET_PAGE, 1 };

static void save(struct probe *probe, struct saved *to, u64 buffer)
{
	union call call = { .x = { KCORE_VM_FREEZE, probe->vm } };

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
	EXPECT(CALL(KCORE_VM_THAW, probe->vm) == KCORE_OK);
}

static long import(u64 vm, const struct kserv_record *record, u64 pfn)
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
		EXPECT(import(vm, &forged, pfn) == KCORE_FORGED);
	}
	EXPECT(import(vm, &earlier.record[i], pfn) == KCORE_FORGED);
	for (int other = 0; other < RECORDS; other++)
		if (other != i)
			EXPECT(import(vm, &later.record[other], pfn) < 0);
	EXPECT(CALL(KCORE_VCPU_RUN, vm, 0) == KCORE_REFUSED);
	EXPECT(CALL(KCORE_VM_DONATE, vm, SECRET_FRAME, pfn, 1) == KCORE_REFUSED);
}

void attack_export(void)
{
	u64 buffer = new_frame(), rounds;
	struct probe probe;

	probe_create(&probe);
	probe_start(&probe);
	save(&probe, &earlier, buffer);
	EXPECT(probe_is_intact(&probe));
	save(&probe, &later, buffer);
	EXPECT(memcmp(earlier.record[0].text, later.record[0].text, PAGE_SIZE));
	rounds = probe.rounds;
	probe_destroy(&probe);

	probe_create(&probe);
	probe.rounds = rounds;
	EXPECT(CALL(KCORE_VM_RESTORE, probe.vm, 0, 0, 0, 0,
		    later.salt[0], later.salt[1], later.salt[2]) == KCORE_OK);
	for (int i = 0; i < RECORDS; i++) {
		u64 pfn = i < PROBE_PAGES ? probe.pfn[page_of_record[i]] : buffer;

		import_forgeries(probe.vm, i, pfn);
		EXPECT(import(probe.vm, &later.record[i], pfn) == KCORE_OK);
	}
	EXPECT(probe_is_intact(&probe));
	probe_destroy(&probe);
	__free_page(pfn_to_page(buffer));
}
