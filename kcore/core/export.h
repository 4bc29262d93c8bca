/*
 * Snapshots and migration. An export is a sequence of sealed records. The core writes them only in
 * order and leaves none out, and the cipher binds each to its place. So whoever opens the last
 * record has opened them all.
 *
 * The key of a move also depends on a ticket, which one VM on one machine has drawn and can use once.
 */
#ifndef EXPORT_H
#define EXPORT_H

#include "trusted/crypto.h"
#include "vm.h"

/*@
  predicate replies_token(integer n) = \forall integer i; 0 <= i < REPLY_WORDS ==>
    (i < n ==> reply[i] == token[i] && from_cipher(reply[i])) && (i >= n ==> reply[i] == 0);
  predicate only_books_change{A, B} = same_memory{A, B} && same_vcpus{A, B} && same_streams{A, B};

  predicate freezes{A, B}(integer vm, integer result) =
    GUARDED(in_phase(vm, RUNNING) && at_rest(vm) && vms[vm].exportable != 0 && vms[vm].device == NONE,
      vm_becomes{A, B}(vm, FROZEN, WAS(vms[vm].exportable), RAM_FRAME, NONE) && only_books_change{A, B});

  predicate thaws{A, B}(integer vm, integer result) =
    GUARDED(in_phase(vm, FROZEN) && vms[vm].exportable != KCORE_POLICY_MOVE,
      phase_becomes{A, B}(vm, RUNNING) && only_books_change{A, B});

  predicate is_next(integer vm, integer record) = vms[vm].cursor <= record <= KCORE_LAST_RECORD &&
    (record < FRAMES ==> target[vm][record] != NONE) &&
    (record > FRAMES ==> record == vms[vm].cursor) &&
    (record <= FRAMES ==> unmapped(vm, vms[vm].cursor, record - vms[vm].cursor));
  predicate is_hosts_ram(integer p) = is_ram(p) && owner[p] == HOST;
  predicate may_export(integer vm, integer record, integer p) =
    in_phase(vm, FROZEN) && RAM_FRAME <= vms[vm].cursor &&
    is_next(vm, record) && is_hosts_ram(p);
  // Whether the frame is granted, or the vCPU is on. The host knows both.
  logic integer flag_of(integer vm, integer record) =
    (record < FRAMES ? granted[target[vm][record]] : power[vm][record - FRAMES]) != 0 ? 1 : 0;

  predicate exports{A, B}(integer vm, integer record, integer p, integer result) =
    (!WAS(may_export(vm, record, p)) ==> refused{A, B}(result)) &&
    (WAS(may_export(vm, record, p)) ==> result == flag_of{A}(vm, record) &&
      vm_becomes{A, B}(vm, FROZEN, WAS(vms[vm].exportable), record + 1, WAS(vms[vm].device)) &&
      same_pages{A, B} && same_ram_but{A, B}(p, 1) && same_vcpus{A, B} && same_streams{A, B} &&
      \forall integer i; is_word(i) ==> NOW(ram[p][i] == sealed[i] && from_cipher(sealed[i])));

  // What is sealed is the VM's own frame, or its own vCPU, clock and identity, under the right label.
  predicate is_vcpus_text{A, B}(integer vm, integer c) =
    (\forall integer i; is_word(i) && i != CLOCK_WORD ==>
      NOW(plain[i]) == WAS(i < WORDS ? REG(i) : i == IDENTITY_WORD ? identity_of(outside, vm) : 0)) &&
    \exists integer world; NOW(plain[CLOCK_WORD]) == (u64)(counter(world) - WAS(clock_offset[vm]));
  predicate is_text{A, B}(integer vm, integer record) = record >= FRAMES ? is_vcpus_text{A, B}(vm, record - FRAMES) :
    \forall integer i; is_word(i) ==> NOW(plain[i]) == WAS(ram[target[vm][record]][i]);
  predicate seals_own{A, B}(integer vm, integer record, integer flag) =
    is_text{A, B}(vm, record) && \forall integer i; is_word(i) ==> NOW(seals(vm, record, flag, i, plain[i], sealed[i]));

  predicate tickets{A, B}(integer vm, integer result) =
    GUARDED(in_phase(vm, LOADING) && vms[vm].exportable == 0,
      vm_becomes{A, B}(vm, LOADING, KCORE_POLICY_MOVE, WAS(vms[vm].cursor), WAS(vms[vm].device)) &&
      only_books_change{A, B});

  predicate restores{A, B}(integer vm, integer result) =
    GUARDED(in_phase(vm, LOADING) && vms[vm].device == NONE && owns_nothing(vm),
      vm_becomes{A, B}(vm, IMPORTING,
        WAS(vms[vm].exportable) == KCORE_POLICY_MOVE ? KCORE_POLICY_MOVE : KCORE_POLICY_SNAPSHOT,
        WAS(vms[vm].cursor), NONE) && only_books_change{A, B});

  predicate may_import(integer vm, integer record, integer p, integer flag) =
    in_phase(vm, IMPORTING) && RAM_FRAME <= record <= KCORE_LAST_RECORD && is_hosts_ram(p) &&
    0 <= flag <= 1 && (record < FRAMES ==> target[vm][record] == NONE);
  predicate imports_frame{A, B}(integer vm, integer f, integer p, integer flag) =
    owner_becomes{A, B}(vm, p, 1) && vm_remapped{A, B}(vm, f, p, 1) && grant_becomes{A, B}(flag, p, 1) &&
    same_ram_but{A, B}(p, 1) && same_machines{A, B} &&
    \forall integer i; is_word(i) ==> NOW(ram[p][i] == plain[i]);
  predicate imports_vcpu{A, B}(integer vm, integer c, integer flag) =
    phase_becomes{A, B}(vm, c == VCPUS - 1 ? RUNNING : IMPORTING) && only_vm_changes{A, B}(vm) &&
    same_power_but{A, B}(vm, c) && NOW(power[vm][c]) == flag;

  predicate imports{A, B}(integer vm, integer record, integer p, integer flag, integer result) =
    WAS(may_import(vm, record, p, flag)) && forged{A, B}(result) ||
    GUARDED(may_import(vm, record, p, flag),
      (record < FRAMES ? imports_frame{A, B}(vm, record, p, flag) : imports_vcpu{A, B}(vm, record - FRAMES, flag)));

  predicate is_opened(integer vm, integer record, integer flag) =
    \forall integer i; is_word(i) ==> from_record(vm, record, flag, i, plain[i]);
  predicate takes_text{A, B}(integer vm, integer c) =
    same_siblings{A, B}(vm, c) && NOW(clock_offset[vm] == (u64)(counter(outside) - plain[CLOCK_WORD])) &&
    \forall integer i; 0 <= i < WORDS ==> NOW(REG(i) == plain[i]);
  predicate takes_record{A, B}(integer vm, integer record, integer flag) =
    is_opened{B}(vm, record, flag) && (record >= FRAMES ==> takes_text{A, B}(vm, record - FRAMES));
*/

/*@ requires core_ok;
  assigns vms_box, token_box, outside;
  ensures core_ok;
  ensures freezes{Pre, Post}(vm, \result);
  ensures \result >= 0 ==> \forall integer i; 0 <= i < 3 ==> from_cipher(token[i]);
*/
i64 export_freeze(i64 vm);

/*@ requires core_ok;
  assigns vms_box;
  ensures core_ok;
  ensures thaws{Pre, Post}(vm, \result);
*/
i64 export_thaw(i64 vm);

/*@ requires core_ok;
  assigns vms_box, ram_box, BUFFERS, outside;
  ensures core_ok;
  ensures exports{Pre, Post}(vm, record, p, \result);
  ensures \result >= 0 ==> \forall integer i; 0 <= i < 2 ==> from_cipher(token[i]);
  ensures \result >= 0 ==> seals_own{Pre, Post}(vm, record, \result);
*/
i64 export_record(i64 vm, i64 record, i64 p);

/*@ requires core_ok;
  assigns vms_box, token_box, outside;
  ensures core_ok;
  ensures tickets{Pre, Post}(vm, \result);
  ensures \result >= 0 ==> \forall integer i; 0 <= i < 3 ==> from_cipher(token[i]);
*/
i64 import_ticket(i64 vm);

/*@ requires core_ok;
  assigns vms_box, outside;
  ensures core_ok;
  ensures restores{Pre, Post}(vm, \result);
*/
i64 import_begin(i64 vm);

/*@ requires core_ok;
  assigns PAGES, ram_box, MACHINES, BUFFERS;
  ensures core_ok;
  ensures imports{Pre, Post}(vm, record, p, flag, \result);
  ensures \result == KCORE_OK ==> takes_record{Pre, Post}(vm, record, flag);
*/
i64 import_record(i64 vm, i64 record, i64 p, i64 flag);

#endif
