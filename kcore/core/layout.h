/* Sizes and addresses. C, assembly, the linker script and the proofs all read this file. */
#ifndef LAYOUT_H
#define LAYOUT_H

#include <kcore/abi.h>

#define CPUS 8
#define VCPUS KCORE_VCPUS
#define PAGE 4096
#define PAGE_WORDS 512
#define FRAMES KCORE_FRAMES
#define RAM_FRAME KCORE_RAM_FRAME
#define BLOCK KCORE_BLOCK
#define BLOCKS 2048
#define GIBS 4

/* The host and the VMs are principals, and have tables. The core only owns pages. */
#define HOST 0
#define PRINCIPALS (KCORE_VMS + 1)
#define CORE PRINCIPALS
#define NONE (-1)

/* QEMU's virt machine with highmem=off. */
#define DISTRIBUTOR_FRAME 0x8000
#define DISTRIBUTOR_FRAMES 16
#define REDISTRIBUTOR_FRAME 0x80a0
#define REDISTRIBUTOR_FRAMES 32 /* for each CPU; gic.h says why the first is special */
#define IS_LPI_FRAME(p) (REDISTRIBUTOR_FRAME <= (p) && (p) < REDISTRIBUTOR_FRAME + CPUS * REDISTRIBUTOR_FRAMES && \
	(p) % REDISTRIBUTOR_FRAMES == 0)
#define UART_AT 0x09000000
#define RTC_AT 0x09010000
#define GPIO_AT 0x09030000
#define SMMU_AT 0x09050000
#define PCI_FRAME 0x10000
#define PCI_END_FRAME 0x3eff0
#define ECAM_FRAME 0x3f000
#define STREAMS 256 /* the functions of PCI bus 0 */

/*
 * The core's memory. What hardware reads has a fixed address, so that a descriptor which points
 * to it is a number that the proofs can check. kcore.lds.S checks that the parts do not overlap.
 */
#define RAM_AT 0x40000000
#define KEYS_AT 0x40100000
#define TEXT_AT 0x40200000
#define DATA_AT 0x40400000
#define TOP_AT 0x40900000
#define DMA_TOP_AT 0x40901000
#define CONTEXT_AT 0x40902000
#define COMMAND_AT 0x40903000
#define STREAM_AT 0x40904000
#define MIDDLE_AT 0x40a00000
#define DMA_MIDDLE_AT 0x40b00000
#define LEAF_AT 0x41000000
#define DMA_LEAF_AT 0x43800000
#define CORE_END_FRAME 0x46000
#define HOST_KERNEL_AT 0x60000000
#define STACK_BYTES 0x10000

/* The words of a saved CPU, after x0 to x30. */
#define R_ZERO 31 /* no register: an instruction that names it means zero */
#define R_PC 32
#define R_PSTATE 33
#define R_SYNDROME 34 /* ESR_EL2, or SYNDROME_INTERRUPT */
#define R_FAULT_VA 35
#define R_FAULT_IPA 36 /* HPFAR_EL2 */
#define R_AWAITED 37 /* one more than the register that the host's answer goes to, or 0 */
#define R_SCTLR 38
#define R_VBAR 39
#define R_ESR 40
#define R_FAR 41
#define R_ELR 42
#define R_SPSR 43
#define R_OTHER_SYSTEM 44 /* 20 words that only switch.S reads */
#define R_TIMER_DEADLINE 64
#define R_TIMER_CONTROL 65
#define R_LIST 66
#define LISTS 4
#define R_VGIC 70 /* VMCR and the two active priority registers */
#define R_PENDING 73 /* virtual interrupts that wait for a list register */
#define R_FLOAT 74 /* FPSR, FPCR and v0 to v31 */
#define WORDS 140

/* In a vCPU's record of an export, these follow the registers. */
#define CLOCK_WORD WORDS
#define IDENTITY_WORD (WORDS + 1)

/* No exception has this class. */
#define SYNDROME_INTERRUPT 0xfc000000
#define PSTATE_EL1_MASKED 0x3c5
#define SCTLR_MMU_OFF 0x30d00800

#endif
