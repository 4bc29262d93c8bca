/* What holds whenever the lock is free. Specification only. */
#ifndef INVARIANT_H
#define INVARIANT_H

#include "state.h"
#include "trusted/inputs.h"

/* The low bits of descriptors. They are added, not or-ed, since bit operations stall provers. */
#define TABLE_BITS 3
#define MEMORY_BITS 0x7ff /* stage 2: write-back, inner shareable, read and write */
#define DEVICE_BITS 0x400000000004c7 /* stage 2: nGnRE, read and write, never execute */
#define DMA_BITS 0xf43 /* stage 1: attribute 0, inner shareable, read and write, per ASID */
#define PAGE_TO_BLOCK 2
#define STREAM_ABORTS 1
#define STREAM_TRANSLATES 0xb
/* 32-bit addresses, 4 KiB pages, coherent walks, no TTB1, faults abort. The ASID goes on top. */
#define CONTEXT_BITS 0xe200c0003520
#define ASID_UNIT 0x1000000000000

/* A macro, since a predicate cannot be the condition of a term. */
#define within(p, first, n) ((first) <= (p) && (p) < (first) + (n))

/*@
  predicate is_cpu(integer n) = 0 <= n < CPUS;
  predicate is_vcpu(integer c) = 0 <= c < VCPUS;
  predicate is_vm(integer w) = HOST < w < PRINCIPALS;
  predicate is_principal(integer w) = HOST <= w < PRINCIPALS;
  predicate is_frame(integer p) = 0 <= p < FRAMES;
  predicate is_ram(integer p) = RAM_FRAME <= p < FRAMES;
  predicate is_word(integer i) = 0 <= i < PAGE_WORDS;
  predicate is_stream(integer d) = 0 <= d < STREAMS;
  predicate is_run(integer p, integer n) =
    is_frame(p) && 0 < n <= BLOCK && p % BLOCK + n <= BLOCK && p + n <= FRAMES;
  // Returning with this PSTATE cannot reach EL2.
  predicate below_el2(integer pstate) = pstate % 16 < 8;

  logic integer page_entry(integer p) = p * PAGE + (p < RAM_FRAME ? DEVICE_BITS : MEMORY_BITS);
  logic integer table_entry(integer at, integer index) = at + index * PAGE + TABLE_BITS;

  // The levels that never change after boot. Devices cannot reach the first GiB, which holds
  // other devices' registers.
  predicate roots_ok =
    (\forall integer w, i; is_principal(w) && 0 <= i < GIBS ==>
      top[w][i] == table_entry(MIDDLE_AT, w * GIBS + i) &&
      dma_top[w][i] == (i == 0 ? 0 : table_entry(DMA_MIDDLE_AT, w * GIBS + i))) &&
    (\forall integer w, b; is_principal(w) && 0 <= b < BLOCKS ==>
      dma_middle[w][b] == table_entry(DMA_LEAF_AT, w * BLOCKS + b));

  predicate leaf_ok(integer w, integer f) =
    NONE <= target[w][f] < FRAMES &&
    leaf[w][f] == (target[w][f] == NONE ? 0 : page_entry(target[w][f])) &&
    dma_leaf[w][f] == (target[w][f] == NONE ? 0 : target[w][f] * PAGE + DMA_BITS);
  predicate leaves_ok = \forall integer w, f; is_principal(w) && is_frame(f) ==> leaf_ok(w, f);

  predicate middle_ok(integer w, integer b) =
    block[w][b] == NONE ? middle[w][b] == table_entry(LEAF_AT, w * BLOCKS + b) :
      is_frame(block[w][b]) && block[w][b] % BLOCK == 0 &&
      middle[w][b] == page_entry(block[w][b]) - PAGE_TO_BLOCK;
  predicate middles_ok =
    \forall integer w, b; is_principal(w) && 0 <= b < BLOCKS ==> middle_ok(w, b);

  // A block entry is a short cut: the leaves under it stay, and say the same.
  predicate blocks_ok = \forall integer w, b, f;
    is_principal(w) && 0 <= b < BLOCKS && block[w][b] != NONE && within(f, b * BLOCK, BLOCK) ==>
      target[w][f] == block[w][b] + f - b * BLOCK;

  predicate tables_ok = leaves_ok && middles_ok && blocks_ok && stale == NONE && dma_stale == NONE;

  predicate host_sees(integer p) = owner[p] == HOST || granted[p] != 0;
  predicate is_reserved(integer p) =
    RAM_FRAME <= p < CORE_END_FRAME || within(p, SMMU_AT / PAGE, 32) ||
    DISTRIBUTOR_FRAME + DISTRIBUTOR_FRAMES <= p < REDISTRIBUTOR_FRAME || IS_LPI_FRAME(p);

  predicate host_map_ok =
    \forall integer p; is_frame(p) ==> target[HOST][p] == (owner[p] == HOST || granted[p] != 0 ? p : NONE);
  // A VM maps only its own frames, each once, and never a device where it expects memory.
  predicate vm_maps_ok = \forall integer w, f; is_vm(w) && is_frame(f) && target[w][f] != NONE ==>
    is_frame(target[w][f]) && owner[target[w][f]] == w && home[target[w][f]] == f &&
    (f >= RAM_FRAME <==> target[w][f] >= RAM_FRAME);
  predicate owners_ok = \forall integer p; is_frame(p) ==>
    (granted[p] != 0 ==> is_vm(owner[p]) && is_ram(p)) && (is_reserved(p) ==> owner[p] == CORE);
  predicate memory_ok = tables_ok && host_map_ok && vm_maps_ok && owners_ok;

  predicate contexts_ok = \forall integer w; is_principal(w) ==>
    context[w][0] == CONTEXT_BITS + w * ASID_UNIT && context[w][1] == DMA_TOP_AT + w * 64;
  logic integer stream_entry(integer w) =
    w == CORE ? STREAM_ABORTS : CONTEXT_AT + w * 64 + STREAM_TRANSLATES;
  predicate streams_ok = \forall integer d; is_stream(d) ==>
    HOST <= stream_owner[d] <= CORE && stream[d][0] == stream_entry(stream_owner[d]);

  // A device that reaches a VM's memory is that VM's, and the host cannot configure it.
  predicate devices_ok =
    (\forall integer d; is_stream(d) && is_vm(stream_owner[d]) ==> vms[stream_owner[d]].device == d) &&
    (\forall integer w; is_vm(w) && vms[w].device != NONE ==>
      is_stream(vms[w].device) && owner[ECAM_FRAME + vms[w].device] == CORE &&
      stream_owner[vms[w].device] == w && is_run(vms[w].bar_frame, vms[w].bar_frames) &&
      (vms[w].phase == LOADING || vms[w].phase == RUNNING));

  predicate vms_ok =
    (\forall integer p; is_frame(p) && is_vm(owner[p]) ==> vms[owner[p]].phase != FREE) &&
    (\forall integer w, c; is_vm(w) && is_vcpu(c) && power[w][c] >= BUSY ==> vms[w].phase == RUNNING) &&
    (\forall integer w; is_vm(w) ==> 0 <= vms[w].cursor);
*/

/* A macro, so that WP drops the parts that a function leaves alone before any prover runs. */
#define core_ok (memory_ok && streams_ok && devices_ok && vms_ok)

#endif
