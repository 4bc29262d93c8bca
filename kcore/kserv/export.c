// SPDX-License-Identifier: GPL-2.0-only
/* Carries sealed records between the core and the VMM. */
#include <linux/uaccess.h>

#include "kserv.h"

#define HEADER_BYTES offsetof(struct kserv_record, text)

int kserv_ticket(struct kserv_vm *vm, struct kserv_ticket __user *user)
{
	struct arm_smccc_res drawn;
	struct kserv_ticket ticket;

	arm_smccc_1_1_hvc(KCORE_VM_TICKET, vm->id, &drawn);
	if (drawn.a0 != KCORE_OK)
		return kcore_errno(drawn.a0);
	ticket = (struct kserv_ticket){ { drawn.a1, drawn.a2, drawn.a3 } };
	return copy_to_user(user, &ticket, sizeof(ticket)) ? -EFAULT : 0;
}

int kserv_freeze(struct kserv_vm *vm, struct kserv_state __user *user)
{
	struct arm_smccc_1_2_regs call = { KCORE_VM_FREEZE, vm->id };
	struct kserv_ticket ticket;
	struct kserv_state state;

	if (copy_from_user(&ticket, &user->ticket, sizeof(ticket)))
		return -EFAULT;
	call.a6 = ticket.word[0], call.a7 = ticket.word[1], call.a8 = ticket.word[2];
	arm_smccc_1_2_hvc(&call, &call);
	if (call.a0 != KCORE_OK)
		return kcore_errno(call.a0);
	state = (struct kserv_state){ { call.a1, call.a2, call.a3 }, ticket, vm->control, vm->spis_enabled };
	memcpy(state.route, vm->route, sizeof(state.route));
	for (int i = 0; i < KCORE_VCPUS; i++) {
		state.vcpu[i].enabled = vm->vcpu[i].enabled;
		state.vcpu[i].pending = atomic64_read(&vm->vcpu[i].pending);
		state.vcpu[i].answer = vm->vcpu[i].answer;
	}
	vm->next_record = KCORE_RAM_FRAME;
	return copy_to_user(user, &state, sizeof(state)) ? -EFAULT : 0;
}

static u64 next_record(struct kserv_vm *vm)
{
	u64 index;

	if (vm->next_record >= KCORE_VCPU_RECORD)
		return vm->next_record;
	index = find_next_bit(vm->given, vm->frames, vm->next_record - KCORE_RAM_FRAME);
	return index < vm->frames ? KCORE_RAM_FRAME + index : KCORE_VCPU_RECORD;
}

int kserv_export(struct kserv_vm *vm, struct kserv_record __user *user)
{
	struct page *page = alloc_page(GFP_KERNEL);
	u64 number = next_record(vm);
	struct arm_smccc_res sealed;
	int error;

	if (!page)
		return -ENOMEM;
	arm_smccc_1_1_hvc(KCORE_VM_EXPORT, vm->id, number, page_to_pfn(page), &sealed);
	error = kcore_errno(sealed.a0);
	if (!error) {
		u64 header[] = { number, sealed.a0, sealed.a1, sealed.a2 };

		vm->next_record = number + 1;
		if (copy_to_user(user, header, HEADER_BYTES) ||
		    copy_to_user(user->text, page_address(page), PAGE_SIZE))
			error = -EFAULT;
	}
	put_page(page);
	return error;
}

int kserv_restore(struct kserv_vm *vm, const struct kserv_state __user *user)
{
	struct arm_smccc_1_2_regs call = { KCORE_VM_RESTORE, vm->id };
	struct kserv_state state;

	if (copy_from_user(&state, user, sizeof(state)))
		return -EFAULT;
	call.a6 = state.salt[0], call.a7 = state.salt[1], call.a8 = state.salt[2];
	arm_smccc_1_2_hvc(&call, &call);
	if (call.a0 != KCORE_OK)
		return kcore_errno(call.a0);
	vm->control = state.control;
	vm->spis_enabled = state.spis_enabled;
	memcpy(vm->route, state.route, sizeof(vm->route));
	for (int i = 0; i < KCORE_VCPUS; i++) {
		vm->vcpu[i].enabled = state.vcpu[i].enabled;
		atomic64_set(&vm->vcpu[i].pending, state.vcpu[i].pending);
		vm->vcpu[i].answer = state.vcpu[i].answer;
	}
	return 0;
}

static int import_from(struct kserv_vm *vm, const u64 *header, struct page *page, const void __user *text)
{
	struct arm_smccc_res result;

	if (!page)
		return -ENOMEM;
	if (copy_from_user(page_address(page), text, PAGE_SIZE))
		return -EFAULT;
	arm_smccc_1_1_hvc(KCORE_VM_IMPORT, vm->id, header[0], page_to_pfn(page), header[1], 0,
			  header[2], header[3], &result);
	return kcore_errno(result.a0);
}

/* A frame is opened in the page that holds its ciphertext, which then is the VM's. */
int kserv_import(struct kserv_vm *vm, const struct kserv_record __user *user)
{
	u64 header[HEADER_BYTES / sizeof(u64)], index;
	struct page *page;
	int error;

	if (copy_from_user(header, user, HEADER_BYTES))
		return -EFAULT;
	if (header[0] >= KCORE_VCPU_RECORD) {
		page = alloc_page(GFP_KERNEL);
		error = import_from(vm, header, page, user->text);
		if (page)
			put_page(page);
		return error;
	}
	index = header[0] - KCORE_RAM_FRAME;
	if (index >= vm->frames || test_bit(index, vm->given))
		return -EINVAL;
	error = import_from(vm, header, kserv_page(vm, index), user->text);
	if (!error)
		set_bit(index, vm->given);
	return error;
}
