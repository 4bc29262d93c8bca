/*
 * Take two states, A and C, that look the same to the host. They may differ in every private frame,
 * register and key. Take the same step in both, to B and D. Then the host gets the same result, and
 * B and D look the same again, provided that the two runs agree on what the step releases.
 */
#include "../core/hypercall.h"
#include "../core/run.h"

/*@
  predicate same_frame{A, B}(integer p) = \forall integer i; is_word(i) ==> KEPT(ram[p][i]);
  predicate same_books{A, B} = same_pages{A, B} && same_vms{A, B} && same_power{A, B} && same_streams{A, B};
  predicate same_open_ram{A, B} =
    \forall integer p, i; is_ram(p) && is_word(i) && host_sees{A}(p) ==> KEPT(ram[p][i]);
  predicate alike{A, B} = same_books{A, B} && same_open_ram{A, B};

  predicate same_ciphertext{A, B} = \forall integer i; is_word(i) ==> KEPT(sealed[i]);
  predicate same_plaintext{A, B} = \forall integer i; is_word(i) ==> KEPT(plain[i]);
*/

#define NOTHING \true
#define VERDICT (r == KCORE_FORGED <==> s == KCORE_FORGED)

/* One theorem in three parts, which provers find far sooner than the whole. */
#define PART(part, conclusion, name, released, ...) \
	check lemma part##_of_##name{A, B, C, D}: \forall integer vm, a, b, c, d, r, s; \
		WAS(owners_ok && vm_maps_ok) && alike{A, C} && \
		name{A, B}(__VA_ARGS__, r) && name{C, D}(__VA_ARGS__, s) && released ==> conclusion
#define NONINTERFERENCE(...) \
	PART(result, r == s, __VA_ARGS__); \
	PART(books, (r == s ==> same_books{B, D}), __VA_ARGS__); \
	PART(memory, (r == s ==> same_open_ram{B, D}), __VA_ARGS__)

/*@
  NONINTERFERENCE(creates, NOTHING, vm);
  NONINTERFERENCE(loads, NOTHING, vm, a, b, c);
  NONINTERFERENCE(boots, VERDICT, vm, c);
  NONINTERFERENCE(donates, NOTHING, vm, a, b, c);
  NONINTERFERENCE(freezes, NOTHING, vm);
  NONINTERFERENCE(exports, (same_ciphertext{B, D}), vm, a, b);
  NONINTERFERENCE(thaws, NOTHING, vm);
  NONINTERFERENCE(tickets, NOTHING, vm);
  NONINTERFERENCE(restores, NOTHING, vm);
  // A frame that was granted at the export is granted again.
  NONINTERFERENCE(imports, (VERDICT && (c == 1 ==> same_plaintext{B, D})), vm, a, b, c);
  NONINTERFERENCE(stops, NOTHING, vm);
  NONINTERFERENCE(reclaims, NOTHING, vm, a, b, c);
  NONINTERFERENCE(frees, NOTHING, vm);
  NONINTERFERENCE(enters, NOTHING, a, vm, c);

  // This call changes so much that its books go in parts too.
  PART(result, r == s, assigns_device, NOTHING, vm, a, b, c, d);
  PART(maps, (r == s ==> same_maps{B, D}), assigns_device, NOTHING, vm, a, b, c, d);
  PART(owners, (r == s ==> same_owners{B, D} && same_grants{B, D}), assigns_device, NOTHING, vm, a, b, c, d);
  PART(vms, (r == s ==> same_vms{B, D}), assigns_device, NOTHING, vm, a, b, c, d);
  PART(streams, (r == s ==> same_power{B, D} && same_streams{B, D}), assigns_device, NOTHING, vm, a, b, c, d);
  PART(memory, (r == s ==> same_open_ram{B, D}), assigns_device, NOTHING, vm, a, b, c, d);

  // A trap releases its exit, the words that `releases` allows, and which frames are granted.
  check lemma secrecy_of_traps{A, B, C, D}: \forall integer vm, c, exit;
    alike{A, C} && serves{A, B}(vm, c, exit) && serves{C, D}(vm, c, exit) &&
    \at(reply[0], B) == \at(reply[0], D) && same_grants{B, D} &&
    (\forall integer p; is_ram(p) && \at(granted[p], B) != 0 ==> same_frame{A, C}(p)) ==> alike{B, D};
*/
