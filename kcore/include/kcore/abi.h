/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* KCore's hypercall interface. docs/kcore-hypercalls.md describes each call. */
#ifndef KCORE_ABI_H
#define KCORE_ABI_H

#define KCORE_ABI_VERSION 1

#define KCORE_VMS 4 /* numbered from 1 */
#define KCORE_VCPUS 4

/* Addresses travel as numbers of 4 KiB frames. Host and guests have the same 4 GiB layout. */
#define KCORE_FRAMES 0x100000
#define KCORE_RAM_FRAME 0x40000 /* devices lie below, memory from here on */
#define KCORE_BLOCK 512 /* frames in 2 MiB; no run of frames may cross such a boundary */

/* 64-bit fast calls in the range that SMCCC keeps for a hypervisor's vendor. */
#define KCORE_VERSION 0xc6004b00
#define KCORE_VM_CREATE 0xc6004b01
#define KCORE_VM_LOAD 0xc6004b02
#define KCORE_VM_ASSIGN 0xc6004b03
#define KCORE_VM_BOOT 0xc6004b04
#define KCORE_VM_DONATE 0xc6004b05
#define KCORE_VCPU_RUN 0xc6004b06
#define KCORE_VM_FREEZE 0xc6004b07
#define KCORE_VM_EXPORT 0xc6004b08
#define KCORE_VM_THAW 0xc6004b09
#define KCORE_VM_RESTORE 0xc6004b0a
#define KCORE_VM_IMPORT 0xc6004b0b
#define KCORE_VM_STOP 0xc6004b0c
#define KCORE_VM_RECLAIM 0xc6004b0d
#define KCORE_VM_FREE 0xc6004b0e
#define KCORE_VM_TICKET 0xc6004b0f

#define KCORE_GUEST_GRANT 0xc6004b80
#define KCORE_GUEST_REVOKE 0xc6004b81
#define KCORE_GUEST_ACCEPT_DEVICE 0xc6004b82
#define KCORE_GUEST_CALL_HOST 0xc6004b83
#define KCORE_GUEST_DISK_KEY 0xc6004b84

#define KCORE_OK 0
#define KCORE_UNKNOWN (-1)
#define KCORE_REFUSED (-3)
#define KCORE_FORGED (-4)

/* What KCORE_VCPU_RUN returns. */
#define KCORE_EXIT_INTERRUPT 1
#define KCORE_EXIT_IDLE 2
#define KCORE_EXIT_FAULT 3
#define KCORE_EXIT_MMIO_READ 4
#define KCORE_EXIT_MMIO_WRITE 5
#define KCORE_EXIT_SGI 6
#define KCORE_EXIT_CALL 7
#define KCORE_EXIT_CPU_ON 8
#define KCORE_EXIT_CPU_OFF 9
#define KCORE_EXIT_POWER_OFF 10
#define KCORE_EXIT_RESET 11

/* The signed policy. Any other value allows no export. */
#define KCORE_POLICY_SNAPSHOT 1
#define KCORE_POLICY_MOVE 2

/* An export holds a VM's frames in rising order, and then one record for each possible vCPU. */
#define KCORE_VCPU_RECORD KCORE_FRAMES
#define KCORE_LAST_RECORD (KCORE_VCPU_RECORD + KCORE_VCPUS - 1)

#endif
