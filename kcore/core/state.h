/*
 * All of the core's state, in the shape that WP proves quickly:
 *
 * - The proved code never takes a variable's address, so each array is a value of its own and no
 *   goal reasons about pointers.
 * - Each array is the only member of a structure, its box. An assigns clause can name a box, but
 *   only a range of an array, and every range costs quantified goals.
 * - Indices are signed, so an overflow is an error to rule out, not a remainder in each formula.
 */
#ifndef STATE_H
#define STATE_H

#include "layout.h"

typedef long i64;
typedef unsigned long u64;
typedef unsigned int u32;
typedef unsigned char u8;

#define BOX(type, name, shape) extern struct name { type at shape; } name

/* Physical memory, which the core maps one to one. */
BOX(u64, ram_box, [FRAMES][PAGE_WORDS]);
#define ram ram_box.at

/* Each principal has a table for CPUs and one for the SMMU, of three levels each. */
BOX(i64, top_box, [PRINCIPALS][8]);
BOX(i64, middle_box, [PRINCIPALS][BLOCKS]);
BOX(i64, leaf_box, [PRINCIPALS][FRAMES]);
BOX(i64, dma_top_box, [PRINCIPALS][8]);
BOX(i64, dma_middle_box, [PRINCIPALS][BLOCKS]);
BOX(i64, dma_leaf_box, [PRINCIPALS][FRAMES]);
#define top top_box.at
#define middle middle_box.at
#define leaf leaf_box.at
#define dma_top dma_top_box.at
#define dma_middle dma_middle_box.at
#define dma_leaf dma_leaf_box.at

#define COMMANDS 16
BOX(i64, stream_box, [STREAMS][8]);
BOX(i64, context_box, [PRINCIPALS][8]);
BOX(i64, command_box, [COMMANDS][2]);
#define stream stream_box.at
#define context context_box.at
#define command command_box.at
extern u32 commands_sent;

/* A frame is granted if the VM that owns it has opened it to the host. */
BOX(u8, owner_box, [FRAMES]);
BOX(u8, granted_box, [FRAMES]);
#define owner owner_box.at
#define granted granted_box.at

enum phase { FREE, LOADING, RUNNING, FROZEN, IMPORTING, STOPPED };

struct vm {
	i64 phase;
	i64 exportable; /* how: a KCORE_POLICY_*, or 0. While LOADING, MOVE means that it holds a ticket */
	i64 cursor; /* the first record that an export has not passed */
	i64 device; /* its PCI function, or NONE */
	i64 bar_home, bar_frame, bar_frames; /* the device's registers: for the guest, and really */
};

/* A vCPU that is BUSY + n belongs to physical CPU n. */
enum vcpu_power { OFF, READY, BUSY };

struct cpu {
	u64 word[WORDS];
};

BOX(struct vm, vms_box, [PRINCIPALS]);
BOX(i64, power_box, [PRINCIPALS][VCPUS]);
BOX(struct cpu, vcpus_box, [PRINCIPALS][VCPUS]);
BOX(u64, clock_box, [PRINCIPALS]);
#define vms vms_box.at
#define power power_box.at
#define vcpus vcpus_box.at
#define clock_offset clock_box.at

/* host_start is where a CPU that the host turns on starts, and its x0. */
BOX(struct cpu, hosts_box, [CPUS]);
BOX(u64, start_box, [CPUS][2]);
#define hosts hosts_box.at
#define host_start start_box.at

/* A register of the vCPU or the host's CPU that a function is about. */
#define REG(i) vcpus[vm][c].word[i]
#define HOST_REG(i) hosts[cpu].word[i]

/* What the present hypercall returns in x1 to x3. SMCCC 1.1 keeps the other registers. */
#define REPLY_WORDS 3
BOX(u64, reply_box, [REPLY_WORDS]);
#define reply reply_box.at

/* The crypto library's arguments and results. A token is a signature, a salt, a ticket, a seed or a tag. */
#define TOKEN_WORDS 8
BOX(u64, plain_box, [PAGE_WORDS]);
BOX(u64, sealed_box, [PAGE_WORDS]);
BOX(u64, token_box, [TOKEN_WORDS]);
#define plain plain_box.at
#define sealed sealed_box.at
#define token token_box.at

/*@ ghost
  // The frame that both of a principal's tables give for each of its frames, or NONE.
  BOX(i64, target_box, [PRINCIPALS][FRAMES]);
  // The first frame of a 2 MiB block entry, or NONE where the entry points to the leaves.
  BOX(i64, block_box, [PRINCIPALS][BLOCKS]);
  // Where a frame lies in the VM that owns it.
  BOX(i64, home_box, [FRAMES]);
  // The principal whose table translates a PCI function's DMA, or CORE if that is blocked.
  BOX(i64, stream_owner_box, [STREAMS]);
  // The principal for which a TLB may still hold an entry that its table has lost, or NONE.
  extern i64 stale, dma_stale;
  // Whether this CPU holds the lock.
  extern i64 locked;
  // Stands for what the crypto library and the devices remember.
  extern i64 outside;
*/
#define target target_box.at
#define block block_box.at
#define home home_box.at
#define stream_owner stream_owner_box.at

/* Lists for assigns clauses. */
#define QUEUE command_box, commands_sent, outside
#define LEAVES leaf_box, dma_leaf_box, target_box
#define MIDDLES middle_box, block_box
#define TABLES LEAVES, MIDDLES, stale, dma_stale, QUEUE
#define PAGES TABLES, granted_box, owner_box, home_box
#define STREAM_TABLE stream_box, stream_owner_box
#define MACHINES vms_box, power_box, vcpus_box, clock_box
#define BUFFERS plain_box, sealed_box, token_box
#define SHARED ram_box, PAGES, STREAM_TABLE, MACHINES, BUFFERS, reply_box, start_box

#endif
