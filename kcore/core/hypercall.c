#include "hypercall.h"

/*@ requires core_ok;
  assigns ram_box, PAGES, STREAM_TABLE, MACHINES, BUFFERS;
  ensures core_ok;
  ensures host_step{Pre, Post}(id, vm, a, b, c, d, \result);
  ensures hands_over{Pre, Post}(id, vm, a, b, c, d, \result);
  ensures \forall integer i; 0 <= i < reply_words(id, \result) ==> from_cipher(token[i]);
*/
static i64 dispatch(u64 id, i64 vm, i64 a, i64 b, i64 c, i64 d)
{
	switch (id) {
	case KCORE_VERSION:
		return KCORE_ABI_VERSION;
	case KCORE_VM_CREATE:
		return vm_create(vm);
	case KCORE_VM_LOAD:
		return vm_load(vm, a, b, c);
	case KCORE_VM_ASSIGN:
		return vm_assign(vm, a, b, c, d);
	case KCORE_VM_BOOT:
		return vm_boot(vm, a, b, c, d);
	case KCORE_VM_DONATE:
		return vm_donate(vm, a, b, c);
	case KCORE_VM_FREEZE:
		return export_freeze(vm);
	case KCORE_VM_EXPORT:
		return export_record(vm, a, b);
	case KCORE_VM_THAW:
		return export_thaw(vm);
	case KCORE_VM_RESTORE:
		return import_begin(vm);
	case KCORE_VM_IMPORT:
		return import_record(vm, a, b, c);
	case KCORE_VM_STOP:
		return vm_stop(vm);
	case KCORE_VM_RECLAIM:
		return vm_reclaim(vm, a, b, c);
	case KCORE_VM_FREE:
		return vm_free(vm);
	case KCORE_VM_TICKET:
		return import_ticket(vm);
	default:
		return KCORE_UNKNOWN;
	}
}

i64 hypercall(u64 id, i64 vm, i64 a, i64 b, i64 c, i64 d)
{
	i64 result = dispatch(id, vm, a, b, c, d);
	i64 words = result < 0 ? 0 : id == KCORE_VM_FREEZE || id == KCORE_VM_TICKET ? 3 : id == KCORE_VM_EXPORT ? 2 : 0;

	/*@ loop invariant 0 <= i <= REPLY_WORDS;
	  loop invariant \forall integer j; 0 <= j < i ==> reply[j] == (j < words ? token[j] : 0);
	  loop assigns i, reply_box; */
	for (i64 i = 0; i < REPLY_WORDS; i++)
		reply[i] = i < words ? token[i] : 0;
	return result;
}
