// SPDX-License-Identifier: GPL-2.0-only
/* A VM's frames: allocating them, handing them to the core, and taking them back. */
#include <linux/pci.h>
#include <linux/uaccess.h>

#include "kserv.h"

#define BLOCK_ORDER 9
#define GFP_GUEST (GFP_KERNEL_ACCOUNT | __GFP_NOWARN)

static bool block_is_empty(struct kserv_vm *vm, u64 first)
{
	return !memchr_inv(&vm->pages[first], 0, KCORE_BLOCK * sizeof(*vm->pages));
}

struct page *kserv_page(struct kserv_vm *vm, u64 index)
{
	u64 first = round_down(index, KCORE_BLOCK);
	struct page *block = NULL;

	if (vm->pages[index])
		return vm->pages[index];
	if (!(vm->flags & KSERV_SMALL_PAGES) && block_is_empty(vm, first))
		block = alloc_pages(GFP_GUEST | __GFP_NORETRY, BLOCK_ORDER);
	if (block) {
		split_page(block, BLOCK_ORDER);
		for (int i = 0; i < KCORE_BLOCK; i++)
			vm->pages[first + i] = block + i;
	} else {
		vm->pages[index] = alloc_page(GFP_GUEST);
	}
	return vm->pages[index];
}

/* How many frames from `index` on, up to `end`, one hypercall can take. */
static u64 run_length(struct kserv_vm *vm, u64 index, u64 end)
{
	u64 pfn = page_to_pfn(vm->pages[index]), n = 1;

	while (index + n < end && (index + n) % KCORE_BLOCK && (pfn + n) % KCORE_BLOCK &&
	       vm->pages[index + n] == vm->pages[index] + n &&
	       test_bit(index + n, vm->given) == test_bit(index, vm->given))
		n++;
	return n;
}

static int move(struct kserv_vm *vm, u64 function, u64 index, u64 n)
{
	int error = kcore_errno(kcore_call(function, vm->id, KCORE_RAM_FRAME + index,
					   page_to_pfn(vm->pages[index]), n, 0));

	if (!error && function != KCORE_VM_RECLAIM)
		bitmap_set(vm->given, index, n);
	return error;
}

/* The core hashes with interrupts off, so it gets little at a time. */
#define LOAD_FRAMES 64

int kserv_load(struct kserv_vm *vm, const struct kserv_load *load)
{
	u64 first = load->frame - KCORE_RAM_FRAME, end = first + load->frames, n;
	const char __user *data = u64_to_user_ptr(load->data);

	if (first >= vm->frames || load->frames > vm->frames - first)
		return -EINVAL;
	for (u64 i = first; i < end; i++, data += PAGE_SIZE) {
		if (test_bit(i, vm->given))
			return -EEXIST;
		if (!kserv_page(vm, i))
			return -ENOMEM;
		if (copy_from_user(page_address(vm->pages[i]), data, PAGE_SIZE))
			return -EFAULT;
	}
	for (u64 i = first; i < end; i += n) {
		int error;

		n = run_length(vm, i, min(end, i + LOAD_FRAMES));
		error = move(vm, KCORE_VM_LOAD, i, n);
		if (error)
			return error;
		cond_resched();
	}
	return 0;
}

/* Gives all that is allocated of the frame's block, so that the core can map it as one. */
static int donate_around(struct kserv_vm *vm, u64 index)
{
	u64 first = round_down(index, KCORE_BLOCK), end = first + KCORE_BLOCK;

	if (!kserv_page(vm, index))
		return -ENOMEM;
	if (vm->flags & KSERV_SMALL_PAGES)
		first = index, end = index + 1;
	for (u64 i = first; i < end; i++) {
		int error = 0;

		if (vm->pages[i] && !test_bit(i, vm->given))
			error = move(vm, KCORE_VM_DONATE, i, run_length(vm, i, end));
		if (error)
			return error;
	}
	return 0;
}

int kserv_fault(struct kserv_vm *vm, u64 frame)
{
	int error;

	if (frame - KCORE_RAM_FRAME >= vm->frames)
		return -EFAULT;
	mutex_lock(&vm->lock);
	error = donate_around(vm, frame - KCORE_RAM_FRAME);
	mutex_unlock(&vm->lock);
	return error;
}

int kserv_assign(struct kserv_vm *vm, const struct kserv_assign *assign)
{
	struct pci_dev *device;
	u64 frame, frames;
	int error;

	if (assign->function > U8_MAX || vm->bar_frames)
		return -EINVAL;
	device = pci_get_domain_bus_and_slot(0, 0, assign->function);
	if (!device)
		return -ENODEV;
	frame = PHYS_PFN(pci_resource_start(device, 0));
	frames = PHYS_PFN(pci_resource_len(device, 0));
	error = device->driver ? -EBUSY : !frames || frames > KCORE_BLOCK ? -EOPNOTSUPP : 0;
	/* The host is about to lose the device's configuration space, and must forget it first. */
	if (!error)
		pci_stop_and_remove_bus_device_locked(device);
	pci_dev_put(device);
	if (!error)
		error = kcore_errno(kcore_call(KCORE_VM_ASSIGN, vm->id, assign->frame, frame, frames,
					       assign->function));
	if (error)
		return error;
	vm->bar_home = assign->frame;
	vm->bar_frame = frame;
	vm->bar_frames = frames;
	return 0;
}

void kserv_reclaim(struct kserv_vm *vm)
{
	int error = kcore_errno(kcore_call(KCORE_VM_STOP, vm->id, 0, 0, 0, 0));

	if (vm->bar_frames)
		kcore_call(KCORE_VM_RECLAIM, vm->id, vm->bar_home, vm->bar_frame, vm->bar_frames, 0);
	for (u64 i = 0, n; !error && i < vm->frames; i += n) {
		n = vm->pages[i] ? run_length(vm, i, vm->frames) : 1;
		if (test_bit(i, vm->given))
			error = move(vm, KCORE_VM_RECLAIM, i, n);
		for (u64 j = i; !error && j < i + n && vm->pages[j]; j++)
			put_page(vm->pages[j]);
		cond_resched();
	}
	/* A page that the core keeps is leaked, since its next user would fault. */
	if (error || kcore_call(KCORE_VM_FREE, vm->id, 0, 0, 0, 0) != KCORE_OK)
		pr_err("kserv: the core did not give VM %llu back\n", vm->id);
}

/*
 * Any frame can be mapped, but touching one that the guest has not granted raises SIGBUS. The
 * mapping is of bare frames, which nothing can pin: the kernel and its devices use a pinned page
 * with no way to recover from a fault.
 */
static vm_fault_t on_user_fault(struct vm_fault *fault)
{
	struct kserv_vm *vm = fault->vma->vm_file->private_data;

	if (fault->pgoff >= vm->frames || !test_bit(fault->pgoff, vm->given))
		return VM_FAULT_SIGBUS;
	return vmf_insert_pfn(fault->vma, fault->address, page_to_pfn(vm->pages[fault->pgoff]));
}

static const struct vm_operations_struct mapping = { .fault = on_user_fault };

int kserv_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	vma->vm_flags |= VM_PFNMAP | VM_IO | VM_DONTDUMP | VM_DONTEXPAND;
	vma->vm_ops = &mapping;
	return 0;
}
