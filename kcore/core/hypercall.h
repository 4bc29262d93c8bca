/* Every call of the host that is one step under the lock, which is all but KCORE_VCPU_RUN. */
#ifndef HYPERCALL_H
#define HYPERCALL_H

#include "export.h"

/*@
  predicate is_known(integer id) = KCORE_VM_CREATE <= id <= KCORE_VM_TICKET && id != KCORE_VCPU_RUN;

  predicate host_step{A, B}(integer id, integer vm, integer a, integer b, integer c, integer d, integer result) =
    (id == KCORE_VM_CREATE ==> creates{A, B}(vm, result)) &&
    (id == KCORE_VM_LOAD ==> loads{A, B}(vm, a, b, c, result)) &&
    (id == KCORE_VM_ASSIGN ==> assigns_device{A, B}(vm, a, b, c, d, result)) &&
    (id == KCORE_VM_BOOT ==> boots{A, B}(vm, c, result)) &&
    (id == KCORE_VM_DONATE ==> donates{A, B}(vm, a, b, c, result)) &&
    (id == KCORE_VM_FREEZE ==> freezes{A, B}(vm, result)) &&
    (id == KCORE_VM_EXPORT ==> exports{A, B}(vm, a, b, result)) &&
    (id == KCORE_VM_THAW ==> thaws{A, B}(vm, result)) &&
    (id == KCORE_VM_RESTORE ==> restores{A, B}(vm, result)) &&
    (id == KCORE_VM_IMPORT ==> imports{A, B}(vm, a, b, c, result)) &&
    (id == KCORE_VM_STOP ==> stops{A, B}(vm, result)) &&
    (id == KCORE_VM_RECLAIM ==> reclaims{A, B}(vm, a, b, c, result)) &&
    (id == KCORE_VM_FREE ==> frees{A, B}(vm, result)) &&
    (id == KCORE_VM_TICKET ==> tickets{A, B}(vm, result)) &&
    (!is_known(id) ==> unchanged{A, B} && result == (id == KCORE_VERSION ? KCORE_ABI_VERSION : KCORE_UNKNOWN));

  // What a call puts in a VM or its snapshot. The host does not see this.
  predicate hands_over{A, B}(integer id, integer vm, integer a, integer b, integer c, integer d, integer result) =
    (id == KCORE_VM_CREATE && result == KCORE_OK ==> is_blank{B}(vm)) &&
    (id == KCORE_VM_BOOT && result == KCORE_OK ==> starts{A, B}(vm, a, b, c, d)) &&
    (id == KCORE_VM_EXPORT && result >= 0 ==> seals_own{A, B}(vm, a, result)) &&
    (id == KCORE_VM_IMPORT && result == KCORE_OK ==> takes_record{A, B}(vm, a, c));

  // A salt, a ticket, a tag, or nothing.
  logic integer reply_words(integer id, integer result) =
    result < 0 ? 0 : id == KCORE_VM_FREEZE || id == KCORE_VM_TICKET ? 3 : id == KCORE_VM_EXPORT ? 2 : 0;
*/

/*@ requires core_ok;
  assigns ram_box, PAGES, STREAM_TABLE, MACHINES, BUFFERS, reply_box;
  ensures core_ok;
  ensures host_step{Pre, Post}(id, vm, a, b, c, d, \result);
  ensures hands_over{Pre, Post}(id, vm, a, b, c, d, \result);
  ensures replies_token(reply_words(id, \result));
*/
i64 hypercall(u64 id, i64 vm, i64 a, i64 b, i64 c, i64 d);

#endif
