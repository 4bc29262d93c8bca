#include "export.h"

#include "trusted/hw.h"

i64 export_freeze(i64 vm)
{
	if (!vm_in_phase(vm, RUNNING) || !vm_at_rest(vm) || !vms[vm].exportable || vms[vm].device != NONE)
		return KCORE_REFUSED;
	crypto_begin_export(vm, vms[vm].exportable);
	vms[vm].phase = FROZEN;
	vms[vm].cursor = RAM_FRAME;
	return KCORE_OK;
}

i64 export_thaw(i64 vm)
{
	if (!vm_in_phase(vm, FROZEN) || vms[vm].exportable == KCORE_POLICY_MOVE)
		return KCORE_REFUSED;
	vms[vm].phase = RUNNING;
	return KCORE_OK;
}

/*@ assigns \nothing;
  ensures \result != 0 <==> is_hosts_ram(p);
*/
static i64 host_owns(i64 p)
{
	return RAM_FRAME <= p && p < FRAMES && owner[p] == HOST;
}

/*@ requires core_ok;
  assigns \nothing;
  ensures \result != 0 <==> may_export(vm, record, p);
*/
static i64 can_export(i64 vm, i64 record, i64 p)
{
	if (!vm_in_phase(vm, FROZEN) || !host_owns(p))
		return 0;
	i64 cursor = vms[vm].cursor;

	if (cursor < RAM_FRAME || record < cursor || record > KCORE_LAST_RECORD)
		return 0;
	if (record == cursor && record >= FRAMES)
		return 1;
	if (record > FRAMES || (record < FRAMES && table_lookup(vm, record) == NONE))
		return 0;
	return table_is_unmapped(vm, cursor, record - cursor);
}

/* The cipher works in the core's own buffers, where the host cannot race with it. */
/*@ requires is_ram(p);
  assigns plain_box;
  ensures \forall integer j; is_word(j) ==> plain[j] == ram[p][j];
*/
static void read_frame(i64 p)
{
	hw_flush_cache(p, 1);
	/*@ loop invariant 0 <= i <= PAGE_WORDS && \forall integer j; 0 <= j < i ==> plain[j] == ram[p][j];
	  loop assigns i, plain_box; */
	for (i64 i = 0; i < PAGE_WORDS; i++)
		plain[i] = ram[p][i];
}

/*@ requires is_vm(vm) && is_vcpu(c);
  assigns plain_box, outside;
  ensures is_vcpus_text{Pre, Post}(vm, c);
*/
static void read_vcpu(i64 vm, i64 c)
{
	/*@ loop invariant 0 <= i <= PAGE_WORDS;
	  loop invariant \forall integer j; 0 <= j < i ==> plain[j] == (j < WORDS ? REG(j) : 0);
	  loop assigns i, plain_box; */
	for (i64 i = 0; i < PAGE_WORDS; i++)
		plain[i] = i < WORDS ? REG(i) : 0;
	plain[IDENTITY_WORD] = crypto_identity(vm);
	plain[CLOCK_WORD] = hw_counter() - clock_offset[vm];
}

/*@ requires is_ram(p);
  assigns ram_box;
  ensures same_ram_but{Pre, Post}(p, 1);
  ensures \forall integer j; is_word(j) ==> ram[p][j] == (secret != 0 ? plain[j] : sealed[j]);
*/
static void write_frame(i64 p, i64 secret)
{
	/*@ loop invariant 0 <= i <= PAGE_WORDS && same_ram_but{Pre, Here}(p, 1);
	  loop invariant \forall integer j; 0 <= j < i ==> ram[p][j] == (secret != 0 ? plain[j] : sealed[j]);
	  loop assigns i, ram_box; */
	for (i64 i = 0; i < PAGE_WORDS; i++)
		ram[p][i] = secret ? plain[i] : sealed[i];
}

/*@ requires core_ok && is_vm(vm) && RAM_FRAME <= record <= KCORE_LAST_RECORD;
  requires record < FRAMES ==> target[vm][record] != NONE;
  assigns plain_box, outside;
  ensures \result == flag_of(vm, record);
  ensures is_text{Pre, Post}(vm, record);
*/
static i64 read_record(i64 vm, i64 record)
{
	if (record >= FRAMES) {
		read_vcpu(vm, record - FRAMES);
		return power[vm][record - FRAMES] != OFF;
	}
	i64 p = table_lookup(vm, record);

	read_frame(p);
	return granted[p] != 0;
}

i64 export_record(i64 vm, i64 record, i64 p)
{
	if (!can_export(vm, record, p))
		return KCORE_REFUSED;
	i64 flag = read_record(vm, record);

	crypto_seal(vm, record, flag);
	write_frame(p, 0);
	vms[vm].cursor = record + 1;
	return flag;
}

i64 import_ticket(i64 vm)
{
	if (!vm_in_phase(vm, LOADING) || vms[vm].exportable)
		return KCORE_REFUSED;
	crypto_draw_ticket(vm);
	vms[vm].exportable = KCORE_POLICY_MOVE;
	return KCORE_OK;
}

i64 import_begin(i64 vm)
{
	/* A frame that was loaded before would be in the VM with no signature and no tag. */
	if (!vm_in_phase(vm, LOADING) || vms[vm].device != NONE || !vm_owns_nothing(vm))
		return KCORE_REFUSED;
	vms[vm].exportable = vms[vm].exportable == KCORE_POLICY_MOVE ? KCORE_POLICY_MOVE : KCORE_POLICY_SNAPSHOT;
	crypto_begin_import(vm, vms[vm].exportable);
	vms[vm].phase = IMPORTING;
	return KCORE_OK;
}

/*@ requires core_ok;
  assigns \nothing;
  ensures \result != 0 <==> may_import(vm, record, p, flag);
*/
static i64 can_import(i64 vm, i64 record, i64 p, i64 flag)
{
	if (!vm_in_phase(vm, IMPORTING) || record < RAM_FRAME || record > KCORE_LAST_RECORD)
		return 0;
	return host_owns(p) && 0 <= flag && flag <= 1 && (record >= FRAMES || table_lookup(vm, record) == NONE);
}

/*@ requires core_ok && may_import(vm, f, p, flag) && f < FRAMES;
  assigns PAGES, ram_box;
  ensures core_ok;
  ensures imports_frame{Pre, Post}(vm, f, p, flag);
*/
static void import_frame(i64 vm, i64 f, i64 p, i64 flag)
{
	memory_take(vm, f, p, 1, 0);
	//@ assert out_of_reach: target[HOST][p] == NONE;
	write_frame(p, 1);
	hw_flush_cache(p, 1);
	memory_share(p, flag);
}

/*@ requires core_ok && in_phase(vm, IMPORTING) && is_vcpu(c) && 0 <= flag <= 1;
  requires from_record(vm, FRAMES + c, flag, IDENTITY_WORD, plain[IDENTITY_WORD]);
  assigns MACHINES, outside;
  ensures core_ok;
  ensures imports_vcpu{Pre, Post}(vm, c, flag);
  ensures takes_text{Pre, Post}(vm, c);
*/
static void import_vcpu(i64 vm, i64 c, i64 flag)
{
	/*@ loop invariant 0 <= i <= WORDS && \forall integer j; 0 <= j < i ==> REG(j) == plain[j];
	  loop assigns i, vcpus[vm][c]; */
	for (i64 i = 0; i < WORDS; i++)
		REG(i) = plain[i];
	crypto_adopt(vm, plain[IDENTITY_WORD]);
	clock_offset[vm] = hw_counter() - plain[CLOCK_WORD];
	power[vm][c] = flag ? READY : OFF;
	if (c == VCPUS - 1)
		vms[vm].phase = RUNNING;
}

/*@ requires core_ok && may_import(vm, record, p, flag) && is_opened(vm, record, flag);
  assigns PAGES, ram_box, MACHINES;
  ensures core_ok;
  ensures record < FRAMES ==> imports_frame{Pre, Post}(vm, record, p, flag);
  ensures record >= FRAMES ==> imports_vcpu{Pre, Post}(vm, record - FRAMES, flag);
  ensures record >= FRAMES ==> takes_text{Pre, Post}(vm, record - FRAMES);
*/
static void import_text(i64 vm, i64 record, i64 p, i64 flag)
{
	if (record < FRAMES)
		import_frame(vm, record, p, flag);
	else
		import_vcpu(vm, record - FRAMES, flag);
}

i64 import_record(i64 vm, i64 record, i64 p, i64 flag)
{
	if (!can_import(vm, record, p, flag))
		return KCORE_REFUSED;
	/*@ loop invariant 0 <= i <= PAGE_WORDS;
	  loop assigns i, sealed_box; */
	for (i64 i = 0; i < PAGE_WORDS; i++)
		sealed[i] = ram[p][i];
	if (!crypto_open(vm, record, flag))
		return KCORE_FORGED;
	import_text(vm, record, p, flag);
	return KCORE_OK;
}
