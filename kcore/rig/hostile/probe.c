// SPDX-License-Identifier: GPL-2.0-only
/* Runs rig/bare/probe.S with hypercalls of its own, and so knows each of that guest's frames. */
#include <linux/kernel_read_file.h>
#include <linux/vmalloc.h>

#include "hostile.h"

#define BOOT_OFFSET 16
#define SEGMENT_WORD 17

struct probe_image image;
struct kserv_boot move_boot;

static int read_image(const char *path)
{
	void *file = NULL;
	ssize_t size = kernel_read_file_from_path(path, 0, &file, PAGE_SIZE + sizeof(image.page), NULL,
						  READING_FIRMWARE);

	if (size == PAGE_SIZE + sizeof(image.page)) {
		memcpy(&image.boot, file + BOOT_OFFSET, sizeof(image.boot));
		for (int i = 0; i < IMAGE_PAGES; i++)
			image.frame[i] = ((u64 *)file)[SEGMENT_WORD + 2 * i];
		memcpy(image.page, file + PAGE_SIZE, sizeof(image.page));
	}
	vfree(file);
	return size != PAGE_SIZE + sizeof(image.page);
}

int probe_read_images(void)
{
	int error = read_image("/share/probe-move.img");

	move_boot = image.boot;
	return error ?: read_image("/share/probe.img");
}

u64 new_frame(void)
{
	return page_to_pfn(alloc_page(GFP_KERNEL | __GFP_NOFAIL));
}

void probe_create(struct probe *probe)
{
	*probe = (struct probe){ .vm = 1, .frame = { image.frame[0], image.frame[1], SECRET_FRAME } };
	while (CALL(KCORE_VM_CREATE, probe->vm) != KCORE_OK && EXPECT(probe->vm < KCORE_VMS))
		probe->vm++;
	for (int i = 0; i < PROBE_PAGES; i++)
		probe->pfn[i] = new_frame();
}

void probe_load(struct probe *probe, const struct probe_image *from)
{
	for (int i = 0; i < IMAGE_PAGES; i++) {
		probe->frame[i] = from->frame[i];
		memcpy(pfn_to_kaddr(probe->pfn[i]), from->page[i], PAGE_SIZE);
		EXPECT(CALL(KCORE_VM_LOAD, probe->vm, probe->frame[i], probe->pfn[i], 1) == KCORE_OK);
	}
}

long probe_boot(u64 vm, const struct kserv_boot *boot)
{
	union call call = { .x = { KCORE_VM_BOOT, vm, boot->entry, boot->argument, boot->policy, boot->identity } };

	memcpy(&call.x[6], boot->signature, sizeof(boot->signature));
	return make_call(&call);
}

void probe_start(struct probe *probe)
{
	probe_load(probe, &image);
	EXPECT(probe_boot(probe->vm, &image.boot) == KCORE_OK);
	EXPECT(probe_is_intact(probe));
}

/* Every answer is all ones, whether the guest asked for one or not. */
long probe_step(struct probe *probe, union call *exit)
{
	*exit = (union call){ .x = { KCORE_VCPU_RUN, probe->vm, 0, ~0ULL } };
	if (make_call(exit) == KCORE_EXIT_FAULT)
		EXPECT(CALL(KCORE_VM_DONATE, probe->vm, exit->x[1], probe->pfn[SECRET_PAGE], 1) == KCORE_OK);
	return exit->x[0];
}

/* Two rounds, so that one lies wholly after whatever was tried. */
bool probe_is_intact(struct probe *probe)
{
	union call exit;

	for (int steps = 0, rounds = 0; steps < 1000; steps++) {
		if (probe_step(probe, &exit) != KCORE_EXIT_CALL)
			continue;
		if (exit.x[1] != 1 || exit.x[2] != ++probe->rounds)
			return false;
		if (++rounds == 2)
			return true;
	}
	return false;
}

void probe_destroy(struct probe *probe)
{
	EXPECT(CALL(KCORE_VM_STOP, probe->vm) == KCORE_OK);
	for (int i = 0; i < PROBE_PAGES; i++) {
		if (!can_read(probe->pfn[i])) {
			EXPECT(CALL(KCORE_VM_FREE, probe->vm) == KCORE_REFUSED);
			EXPECT(CALL(KCORE_VM_RECLAIM, probe->vm, probe->frame[i], probe->pfn[i], 1) == KCORE_OK);
			if (!EXPECT(is_blank(probe->pfn[i])))
				continue;
		}
		__free_page(pfn_to_page(probe->pfn[i]));
	}
	EXPECT(CALL(KCORE_VM_FREE, probe->vm) == KCORE_OK);
}
