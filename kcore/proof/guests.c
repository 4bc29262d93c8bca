/*
 * Noninterference towards a guest. Two states look the same to VM v if they agree on what is v's.
 * They may differ in everything of the host and of the other VMs. A step that is not about v leaves
 * v's view as it was. A step about v, taken in two such states A and C, leaves B and D looking the
 * same again, provided that the two runs agree on the inputs that are meant for v.
 */
#include "../core/hypercall.h"
#include "../core/run.h"

/*@
  predicate same_own_books{A, B}(integer v) = same_vm{A, B}(v) &&
    (\forall integer c; is_vcpu(c) ==> KEPT(power[v][c])) &&
    (\forall integer f; is_frame(f) ==> KEPT(target[v][f])) &&
    (\forall integer p; is_frame(p) ==> (WAS(owner[p]) == v <==> NOW(owner[p]) == v)) &&
    (\forall integer p; is_frame(p) && WAS(owner[p]) == v ==> KEPT(granted[p]));
  predicate same_own_ram{A, B}(integer v) =
    \forall integer p, i; is_ram(p) && is_word(i) && WAS(owner[p]) == v ==> KEPT(ram[p][i]);
  predicate same_own_cpus{A, B}(integer v) = KEPT(clock_offset[v]) &&
    \forall integer c, i; is_vcpu(c) && 0 <= i < WORDS ==> KEPT(vcpus[v][c].word[i]);
  predicate same_view{A, B}(integer v) = same_own_books{A, B}(v) && same_own_ram{A, B}(v) && same_own_cpus{A, B}(v);

  predicate same_frames{A, B}(integer first, integer n) =
    \forall integer p, i; within(p, first, n) && is_word(i) ==> KEPT(ram[p][i]);
  predicate same_text{A, B} = \forall integer i; 0 <= i < PAGE_WORDS ==> KEPT(plain[i]);
  predicate same_time{A, B} = KEPT(counter(outside));
  predicate same_secrets{A, B}(integer v) = KEPT(identity_of(outside, v)) &&
    \forall integer i; KEPT(key_word(outside, v, i)) && KEPT(random_word(outside, v, i));
*/

/* As for the host, each theorem is in parts, which provers find far sooner than the whole. */
#define UNSEEN(name, step) \
	check lemma name##_is_unseen{A, B}: \forall integer v, vm, a, b, c, d, r; \
		WAS(owners_ok && vm_maps_ok) && is_vm(v) && v != vm && step ==> same_view{A, B}(v)
#define PART(part, name, first, second, inputs) \
	check lemma part##_after_##name{A, B, C, D}: \forall integer vm, a, b, c, d, r; \
		WAS(owners_ok) && \at(owners_ok, C) && is_vm(vm) && same_view{A, C}(vm) && r >= 0 && \
		first && second && inputs ==> same_own_##part{B, D}(vm)
#define OWN(...) PART(books, __VA_ARGS__); PART(ram, __VA_ARGS__); PART(cpus, __VA_ARGS__)
#define STEP(name, inputs, ...) UNSEEN(name, (name{A, B}(__VA_ARGS__))); \
	OWN(name, (name{A, B}(__VA_ARGS__)), (name{C, D}(__VA_ARGS__)), inputs)
#define BOTH(name, ...) name{A, B}(__VA_ARGS__) && name{C, D}(__VA_ARGS__)
#define NOTHING \true

/*@
  // A call that fails changes nothing. Whether it fails is the host's to know, by noninterference.c.
  STEP(creates, (is_blank{B}(vm) && is_blank{D}(vm)), vm, r);
  STEP(loads, (same_frames{A, C}(b, c)), vm, a, b, c, r);
  STEP(assigns_device, NOTHING, vm, a, b, c, d, r);
  STEP(boots, (BOTH(starts, vm, a, b, c, d) && same_time{B, D}), vm, c, r);
  STEP(donates, NOTHING, vm, a, b, c, r);
  STEP(freezes, NOTHING, vm, r);
  STEP(exports, NOTHING, vm, a, b, r);
  STEP(thaws, NOTHING, vm, r);
  STEP(tickets, NOTHING, vm, r);
  STEP(restores, NOTHING, vm, r);
  STEP(stops, NOTHING, vm, r);
  STEP(reclaims, NOTHING, vm, a, b, c, r);
  STEP(frees, NOTHING, vm, r);

  // An import's input is the text that the cipher has opened for this VM.
  UNSEEN(imports, (imports{A, B}(vm, a, b, c, r)));
  OWN(frame_imports, (imports_frame{A, B}(vm, a, b, c)), (imports_frame{C, D}(vm, a, b, c)), (same_text{B, D}));
  PART(books, vcpu_imports, (imports_vcpu{A, B}(vm, a, c)), (imports_vcpu{C, D}(vm, a, c)), NOTHING);
  PART(ram, vcpu_imports, (imports_vcpu{A, B}(vm, a, c)), (imports_vcpu{C, D}(vm, a, c)), NOTHING);
  check lemma cpus_after_vcpu_imports{A, B, C, D}: \forall integer vm, c;
    same_own_cpus{A, C}(vm) && BOTH(takes_text, vm, c) && same_text{B, D} && same_time{B, D} &&
    \at(plain[CLOCK_WORD], B) == \at(plain[CLOCK_WORD], D) ==> same_own_cpus{B, D}(vm);

  // The host chooses the answer a and the interrupts b.
  STEP(enters, (BOTH(answers, vm, c, a, b)), d, vm, c, r);
  STEP(prepares, is_vcpu(c), vm, c);
  STEP(parks, NOTHING, vm, c, r);

  // What is sealed for a VM, and so what it later gets back, is its own. The rest is the time.
  check lemma exports_seal_own_state{A, B, C, D}: \forall integer vm, record, p, i;
    WAS(vm_maps_ok) && may_export{A}(vm, record, p) && same_view{A, C}(vm) && same_secrets{A, C}(vm) &&
    BOTH(is_text, vm, record) && is_word(i) && (record < FRAMES || i != CLOCK_WORD) ==>
      \at(plain[i], B) == \at(plain[i], D);

  // A trap's inputs are the VM's own key and random bits, and the answer of its own device.
  UNSEEN(serves, (is_vm(vm) && serves{A, B}(vm, c, r)));
  PART(ram, serves, (serves{A, B}(vm, c, r)), (serves{C, D}(vm, c, r)), NOTHING);
  check lemma the_named_vcpu_starts{A, B}: \forall integer vm, c;
    shows{A, B}(vm, c, KCORE_EXIT_CPU_ON) ==> NOW(reply[0]) == WAS(REG(1));
  PART(books, serves, (serves{A, B}(vm, c, r)), (serves{C, D}(vm, c, r)),
    (is_vcpu(c) && (r == KCORE_EXIT_CPU_ON ==> NOW(reply[0]) == WAS(REG(1)) && \at(reply[0], D) == \at(REG(1), C))));

  predicate same_vcpu{A, B}(integer vm, integer c) = \forall integer i; 0 <= i < WORDS ==> KEPT(REG(i));
  check lemma exits_agree{A, C}: \forall integer vm, c;
    is_vm(vm) && is_vcpu(c) && same_view{A, C}(vm) ==> trap_exit{A}(vm, c) == trap_exit{C}(vm, c);
  check lemma clock_after_serves{A, B}: \forall integer vm, c, r;
    is_vm(vm) && serves{A, B}(vm, c, r) ==> KEPT(clock_offset[vm]);
  check lemma siblings_after_serves{A, B, C, D}: \forall integer vm, c, d, r;
    is_vm(vm) && is_vcpu(c) && is_vcpu(d) && d != c && same_own_cpus{A, C}(vm) &&
    BOTH(serves, vm, c, r) && BOTH(starts_clean, vm, c, r) ==> same_vcpu{B, D}(vm, d);

  predicate same_trap{A, C}(integer vm, integer c) = is_vm(vm) && is_vcpu(c) && same_vcpu{A, C}(vm, c) &&
    same_secrets{A, C}(vm) && \forall integer d; is_vcpu(d) ==> \at(power[vm][d], A) == \at(power[vm][d], C);
  lemma calls_agree{A, C}: \forall integer vm, c, r, i; same_trap{A, C}(vm, c) && 0 <= i < WORDS ==>
    after_call{A}(vm, c, r, i) == after_call{C}(vm, c, r, i);
  lemma words_agree{A, C}: \forall integer vm, c, r, i; same_trap{A, C}(vm, c) && 0 <= i < WORDS ==>
    after_trap{A}(vm, c, r, i) == after_trap{C}(vm, c, r, i);
  check lemma vcpu_after_serves{A, B, C, D}: \forall integer vm, c, r;
    same_trap{A, C}(vm, c) && same_vm{A, C}(vm) && BOTH(returns, vm, c, r) &&
    (WAS(ASKS_DEVICE) ==> \at(REG(0), B) == \at(REG(0), D)) ==> same_vcpu{B, D}(vm, c);
*/
