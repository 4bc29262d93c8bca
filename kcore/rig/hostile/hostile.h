/* SPDX-License-Identifier: GPL-2.0-only */
/* The tests that play a host which has turned against its guests. They run in the rig alone. */
#ifndef HOSTILE_H
#define HOSTILE_H

#include <kcore/kserv.h>
#include <linux/arm-smccc.h>
#include <linux/mm.h>

#include "../bare/bare.h"

extern unsigned int failures;

#define EXPECT(condition) ({ \
	bool held_ = (condition); \
	if (!held_ && failures++ < 10) \
		pr_err("FAILED: %s:%d: %s\n", __func__, __LINE__, #condition); \
	held_; \
})

/* x0 to x17, before a call and after it. */
union call {
	struct arm_smccc_1_2_regs regs;
	u64 x[18];
};

static inline long make_call(union call *call)
{
	arm_smccc_1_2_hvc(&call->regs, &call->regs);
	return call->x[0];
}

#define CALL(...) make_call(&(union call){ .x = { __VA_ARGS__ } })

/* The probe's image has a page of device tree and a page of code. */
#define IMAGE_PAGES 2

struct probe_image {
	struct kserv_boot boot;
	u64 frame[IMAGE_PAGES];
	u8 page[IMAGE_PAGES][PAGE_SIZE];
};

/* The same pages are signed twice: `image` allows snapshots, and `move_boot` only moves. */
extern struct probe_image image;
extern struct kserv_boot move_boot;

#define SECRET_PAGE IMAGE_PAGES
#define PROBE_PAGES (IMAGE_PAGES + 1)

struct probe {
	u64 vm, rounds;
	u64 frame[PROBE_PAGES], pfn[PROBE_PAGES];
};

int probe_read_images(void);
u64 new_frame(void);
void probe_create(struct probe *probe);
void probe_load(struct probe *probe, const struct probe_image *from);
long probe_boot(u64 vm, const struct kserv_boot *boot);
void probe_start(struct probe *probe);
long probe_step(struct probe *probe, union call *exit);
bool probe_is_intact(struct probe *probe);
void probe_destroy(struct probe *probe);

#define RECORDS (PROBE_PAGES + KCORE_VCPUS)

struct saved {
	u64 salt[3], rounds;
	struct kserv_record record[RECORDS];
};

void export_probe(struct probe *probe, struct saved *to, struct kserv_ticket ticket, u64 buffer);
long begin_import(u64 vm, const struct saved *saved);
long import_record(u64 vm, const struct kserv_record *record, u64 pfn);
u64 frame_for(const struct probe *probe, int record, u64 buffer);

bool can_read(u64 pfn);
bool is_blank(u64 pfn);
bool has_canary(const void *words, size_t bytes);

void attack_memory(void);
void attack_leftovers(void);
void attack_control(void);
void attack_device(void);
void attack_dma(void);
void attack_registers(void);
void attack_boot(void);
void attack_export(void);
void attack_move(void);
void attack_storm(void);

#endif
