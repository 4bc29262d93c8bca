// SPDX-License-Identifier: GPL-2.0-only
/* The device file, and a VM's life. */
#include <linux/cpuhotplug.h>
#include <linux/interrupt.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/of_irq.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "kserv.h"

static int claim_number(struct kserv_vm *vm)
{
	for (u64 id = 1; !vm->id && id <= KCORE_VMS; id++)
		if (kcore_call(KCORE_VM_CREATE, id, 0, 0, 0, 0) == KCORE_OK)
			vm->id = id;
	return vm->id ? 0 : -ENOSPC;
}

static int create(struct kserv_vm *vm, const struct kserv_create *request)
{
	if (vm->created)
		return -EEXIST;
	if (!request->frames || request->frames > KCORE_FRAMES - KCORE_RAM_FRAME ||
	    request->frames % KCORE_BLOCK || !request->vcpus || request->vcpus > KCORE_VCPUS ||
	    request->flags & ~KSERV_SMALL_PAGES)
		return -EINVAL;
	kvfree(vm->pages);
	bitmap_free(vm->given);
	vm->pages = kvcalloc(request->frames, sizeof(*vm->pages), GFP_KERNEL_ACCOUNT);
	vm->given = bitmap_zalloc(request->frames, GFP_KERNEL_ACCOUNT);
	if (!vm->pages || !vm->given)
		return -ENOMEM;
	if (claim_number(vm))
		return -ENOSPC;
	vm->frames = request->frames;
	vm->vcpu_count = request->vcpus;
	vm->flags = request->flags;
	smp_store_release(&vm->created, true);
	return vm->id;
}

static int boot(struct kserv_vm *vm, const struct kserv_boot *request)
{
	struct arm_smccc_1_2_regs call = {
		KCORE_VM_BOOT, vm->id, request->entry, request->argument, request->policy, request->identity
	};
	const u64 *s = request->signature;

	call.a6 = s[0], call.a7 = s[1], call.a8 = s[2], call.a9 = s[3];
	call.a10 = s[4], call.a11 = s[5], call.a12 = s[6], call.a13 = s[7];
	arm_smccc_1_2_hvc(&call, &call);
	return kcore_errno(call.a0);
}

static long control(struct kserv_vm *vm, unsigned int command, void __user *user)
{
	union {
		struct kserv_create create;
		struct kserv_load load;
		struct kserv_assign assign;
		struct kserv_boot boot;
	} request;

	if (_IOC_DIR(command) == _IOC_WRITE && _IOC_SIZE(command) <= sizeof(request) &&
	    copy_from_user(&request, user, _IOC_SIZE(command)))
		return -EFAULT;
	switch (command) {
	case KSERV_CREATE:
		return create(vm, &request.create);
	case KSERV_LOAD:
		return kserv_load(vm, &request.load);
	case KSERV_ASSIGN:
		return kserv_assign(vm, &request.assign);
	case KSERV_BOOT:
		return boot(vm, &request.boot);
	case KSERV_TICKET:
		return claim_number(vm) ?: kserv_ticket(vm, user);
	case KSERV_FREEZE:
		return kserv_freeze(vm, user);
	case KSERV_EXPORT:
		return kserv_export(vm, user);
	case KSERV_THAW:
		return kcore_errno(kcore_call(KCORE_VM_THAW, vm->id, 0, 0, 0, 0));
	case KSERV_RESTORE:
		return kserv_restore(vm, user);
	case KSERV_IMPORT:
		return kserv_import(vm, user);
	default:
		return -ENOTTY;
	}
}

static long kserv_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct kserv_vm *vm = file->private_data;
	long result;

	if (!smp_load_acquire(&vm->created) && command != KSERV_CREATE && command != KSERV_TICKET)
		return -ENXIO;
	if (command == KSERV_RUN)
		return kserv_run(vm, (void __user *)argument);
	if (command == KSERV_INTERRUPT) {
		if (argument < KSERV_FIRST_SPI || argument >= KSERV_INTERRUPTS)
			return -EINVAL;
		kserv_raise_spi(vm, argument);
		return 0;
	}
	mutex_lock(&vm->lock);
	result = control(vm, command, (void __user *)argument);
	mutex_unlock(&vm->lock);
	return result;
}

static int kserv_open(struct inode *inode, struct file *file)
{
	struct kserv_vm *vm = kzalloc(sizeof(*vm), GFP_KERNEL_ACCOUNT);

	if (!vm)
		return -ENOMEM;
	mutex_init(&vm->lock);
	spin_lock_init(&vm->gic_lock);
	for (int i = 0; i < KCORE_VCPUS; i++)
		mutex_init(&vm->vcpu[i].running);
	file->private_data = vm;
	return 0;
}

static int kserv_release(struct inode *inode, struct file *file)
{
	struct kserv_vm *vm = file->private_data;

	if (vm->id)
		kserv_reclaim(vm);
	kvfree(vm->pages);
	bitmap_free(vm->given);
	kfree(vm);
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = kserv_open,
	.release = kserv_release,
	.unlocked_ioctl = kserv_ioctl,
	.mmap = kserv_mmap,
};

static struct miscdevice device = { .minor = MISC_DYNAMIC_MINOR, .name = "kserv", .fops = &operations };

/*
 * While a guest runs, EL2's timer stands in for the host's. Its interrupt must be enabled to end
 * the guest's turn, but the core has withdrawn it by the time that the host could take it.
 */
#define EL2_TIMER_INDEX 3
static unsigned int timer_irq;
static int hotplug_state;
static DEFINE_PER_CPU(int, timer_cookie);

static irqreturn_t on_timer(int irq, void *cookie)
{
	return IRQ_HANDLED;
}

static int enable_timer(unsigned int cpu)
{
	enable_percpu_irq(timer_irq, IRQ_TYPE_NONE);
	return 0;
}

static int disable_timer(unsigned int cpu)
{
	disable_percpu_irq(timer_irq);
	return 0;
}

static int __init kserv_init(void)
{
	struct device_node *timer;
	int error;

	if (kcore_call(KCORE_VERSION, 0, 0, 0, 0, 0) != KCORE_ABI_VERSION) {
		pr_err("kserv: this kernel does not run on KCore with interface %d\n", KCORE_ABI_VERSION);
		return -ENODEV;
	}
	timer = of_find_compatible_node(NULL, NULL, "arm,armv8-timer");
	timer_irq = irq_of_parse_and_map(timer, EL2_TIMER_INDEX);
	of_node_put(timer);
	error = request_percpu_irq(timer_irq, on_timer, "kserv", &timer_cookie);
	if (error)
		return error;
	hotplug_state = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "kserv", enable_timer, disable_timer);
	error = hotplug_state < 0 ? hotplug_state : misc_register(&device);
	if (error && hotplug_state >= 0)
		cpuhp_remove_state(hotplug_state);
	if (error)
		free_percpu_irq(timer_irq, &timer_cookie);
	return error;
}

static void __exit kserv_exit(void)
{
	misc_deregister(&device);
	cpuhp_remove_state(hotplug_state);
	free_percpu_irq(timer_irq, &timer_cookie);
}

module_init(kserv_init);
module_exit(kserv_exit);
MODULE_DESCRIPTION("Runs VMs on KCore");
MODULE_LICENSE("GPL");
