/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* /dev/kserv. Each open file is one VM, and mapping it gives the VM's memory. */
#ifndef KCORE_KSERV_H
#define KCORE_KSERV_H

#include <linux/ioctl.h>
#include <linux/types.h>

#include "abi.h"

/* The guest's GICv3. Interrupts are numbered below 64, and all are edges. */
#define KSERV_DISTRIBUTOR 0x08000000
#define KSERV_REDISTRIBUTORS 0x080a0000
#define KSERV_FIRST_SPI 32
#define KSERV_INTERRUPTS 64

/* A flag: back the VM with 4 KiB pages only. */
#define KSERV_SMALL_PAGES 1

struct kserv_create {
	__u64 frames;
	__u32 vcpus, flags;
};

struct kserv_load {
	__u64 frame, frames;
	__u64 data; /* a pointer */
};

struct kserv_assign {
	__u64 function; /* on PCI bus 0 */
	__u64 frame; /* where the guest finds its registers */
};

struct kserv_boot {
	__u64 entry, argument, policy, identity;
	__u64 signature[8];
};

/* KSERV_RUN returns at a KCORE_EXIT_MMIO_*, POWER_OFF or RESET, or with EINTR. */
struct kserv_run {
	__u32 vcpu, exit;
	__u64 address, log2_size;
	__u64 value; /* what the guest wrote; on the next call, what it reads */
};

/* KSERV_TICKET comes before KSERV_CREATE, since only the move itself tells the VM's size. */
struct kserv_ticket {
	__u64 word[3];
};

/* What KServ knows of a VM, beyond what the core exports. KSERV_FREEZE reads only the ticket. */
struct kserv_state {
	__u64 salt[3];
	struct kserv_ticket ticket;
	__u64 control, spis_enabled;
	__u8 route[KSERV_INTERRUPTS];
	struct {
		__u64 enabled, pending, answer;
	} vcpu[KCORE_VCPUS];
};

struct kserv_record {
	__u64 number, flag, tag[2];
	__u8 text[4096];
};

#define KSERV_CREATE _IOW(0xb7, 0x40, struct kserv_create)
#define KSERV_LOAD _IOW(0xb7, 0x41, struct kserv_load)
#define KSERV_ASSIGN _IOW(0xb7, 0x42, struct kserv_assign)
#define KSERV_BOOT _IOW(0xb7, 0x43, struct kserv_boot)
#define KSERV_RUN _IOWR(0xb7, 0x44, struct kserv_run)
#define KSERV_INTERRUPT _IO(0xb7, 0x45)
#define KSERV_FREEZE _IOWR(0xb7, 0x46, struct kserv_state)
#define KSERV_EXPORT _IOR(0xb7, 0x47, struct kserv_record)
#define KSERV_THAW _IO(0xb7, 0x48)
#define KSERV_RESTORE _IOW(0xb7, 0x49, struct kserv_state)
#define KSERV_IMPORT _IOW(0xb7, 0x4a, struct kserv_record)
#define KSERV_TICKET _IOR(0xb7, 0x4b, struct kserv_ticket)

#endif
