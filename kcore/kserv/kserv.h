/* SPDX-License-Identifier: GPL-2.0-only */
/* KServ: the host's side of KCore. It schedules, allocates and emulates, and is not trusted. */
#ifndef KSERV_H
#define KSERV_H

#include <kcore/kserv.h>
#include <linux/arm-smccc.h>
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/spinlock.h>

struct kserv_vcpu {
	struct mutex running;
	atomic64_t pending;
	u64 enabled; /* SGIs and PPIs */
	u64 answer; /* for the load or call that the last exit reported */
	bool answer_from_user;
	bool started; /* another vCPU has just turned it on */
	struct task_struct __rcu *task;
};

struct kserv_vm {
	u64 id; /* the core's number for it */
	bool created;
	u64 frames;
	u32 vcpu_count, flags;

	struct mutex lock; /* for the memory, the device and an export */
	struct page **pages;
	unsigned long *given; /* the frames that the core has taken */
	u64 bar_home, bar_frame, bar_frames;
	u64 next_record;

	spinlock_t gic_lock;
	u64 control, spis_enabled;
	u8 route[KSERV_INTERRUPTS];

	struct kserv_vcpu vcpu[KCORE_VCPUS];
};

static inline long kcore_call(u64 function, u64 vm, u64 a, u64 b, u64 c, u64 d)
{
	struct arm_smccc_res result;

	arm_smccc_1_1_hvc(function, vm, a, b, c, d, &result);
	return result.a0;
}

static inline int kcore_errno(long result)
{
	return result >= 0 ? 0 : result == KCORE_FORGED ? -EKEYREJECTED : -EPERM;
}

/* Frames are the guest's, counted from the start of its memory. */
struct page *kserv_page(struct kserv_vm *vm, u64 index);
int kserv_load(struct kserv_vm *vm, const struct kserv_load *load);
int kserv_fault(struct kserv_vm *vm, u64 frame);
int kserv_assign(struct kserv_vm *vm, const struct kserv_assign *assign);
void kserv_reclaim(struct kserv_vm *vm);
int kserv_mmap(struct file *file, struct vm_area_struct *vma);

void kserv_raise_spi(struct kserv_vm *vm, unsigned int interrupt);
void kserv_send_sgi(struct kserv_vm *vm, unsigned int from, u64 request);
bool kserv_gic_access(struct kserv_vm *vm, u64 address, bool write, u64 *value);

static inline u64 kserv_deliverable(struct kserv_vm *vm, struct kserv_vcpu *vcpu)
{
	return atomic64_read(&vcpu->pending) & (READ_ONCE(vcpu->enabled) | READ_ONCE(vm->spis_enabled));
}

void kserv_kick(struct kserv_vcpu *vcpu);
int kserv_run(struct kserv_vm *vm, struct kserv_run __user *user);

int kserv_ticket(struct kserv_vm *vm, struct kserv_ticket __user *user);
int kserv_freeze(struct kserv_vm *vm, struct kserv_state __user *user);
int kserv_export(struct kserv_vm *vm, struct kserv_record __user *user);
int kserv_restore(struct kserv_vm *vm, const struct kserv_state __user *user);
int kserv_import(struct kserv_vm *vm, const struct kserv_record __user *user);

#endif
