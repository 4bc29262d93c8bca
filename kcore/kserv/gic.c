// SPDX-License-Identifier: GPL-2.0-only
/* As much of a GICv3's distributor and redistributors as Linux uses. The core has the rest. */
#include <linux/irqchip/arm-gic-v3.h>
#include <linux/sizes.h>

#include "kserv.h"

#define TYPER (9 << 19 | (KSERV_INTERRUPTS / 32 - 1)) /* 10 bits of interrupt number */
#define SGI_PAGE SZ_64K

static void raise(struct kserv_vcpu *vcpu, unsigned int interrupt)
{
	atomic64_or(BIT_ULL(interrupt), &vcpu->pending);
	kserv_kick(vcpu);
}

void kserv_raise_spi(struct kserv_vm *vm, unsigned int interrupt)
{
	raise(&vm->vcpu[READ_ONCE(vm->route[interrupt]) % KCORE_VCPUS], interrupt);
}

void kserv_send_sgi(struct kserv_vm *vm, unsigned int from, u64 request)
{
	u64 targets = request & BIT_ULL(ICC_SGI1R_IRQ_ROUTING_MODE_BIT) ? ~BIT_ULL(from) : request;

	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (targets & BIT_ULL(i))
			raise(&vm->vcpu[i], request >> ICC_SGI1R_SGI_ID_SHIFT & 15);
}

static u64 read_distributor(struct kserv_vm *vm, u64 offset)
{
	switch (offset) {
	case GICD_CTLR:
		return vm->control | GICD_CTLR_DS | GICD_CTLR_ARE_NS;
	case GICD_TYPER:
		return TYPER;
	case GICD_ISENABLER + 4:
	case GICD_ICENABLER + 4:
		return vm->spis_enabled >> 32;
	case GICD_ICFGR + 8 ... GICD_ICFGR + 12:
		return 0xaaaaaaaa;
	case GICD_IROUTER ... GICD_IROUTER + 8 * KSERV_INTERRUPTS - 1:
		return offset % 8 ? 0 : vm->route[(offset - GICD_IROUTER) / 8];
	case GICD_PIDR2:
		return GIC_PIDR2_ARCH_GICv3;
	default:
		return 0;
	}
}

static void write_distributor(struct kserv_vm *vm, u64 offset, u64 value)
{
	switch (offset) {
	case GICD_CTLR:
		vm->control = value & (GICD_CTLR_ENABLE_G1 | GICD_CTLR_ENABLE_G1A);
		break;
	case GICD_ISENABLER + 4:
		WRITE_ONCE(vm->spis_enabled, vm->spis_enabled | value << 32);
		for (unsigned int i = 0; i < vm->vcpu_count; i++)
			kserv_kick(&vm->vcpu[i]);
		break;
	case GICD_ICENABLER + 4:
		WRITE_ONCE(vm->spis_enabled, vm->spis_enabled & ~(value << 32));
		break;
	case GICD_ISPENDR + 4:
		for (unsigned int i = 0; i < 32; i++)
			if (value & BIT_ULL(i))
				kserv_raise_spi(vm, KSERV_FIRST_SPI + i);
		break;
	case GICD_IROUTER ... GICD_IROUTER + 8 * KSERV_INTERRUPTS - 1:
		if (offset % 8 == 0)
			WRITE_ONCE(vm->route[(offset - GICD_IROUTER) / 8], value % vm->vcpu_count);
		break;
	}
}

static u64 read_redistributor(struct kserv_vm *vm, u64 n, u64 offset)
{
	switch (offset) {
	case GICR_TYPER:
		return n << 32 | n << 8 | (n == vm->vcpu_count - 1 ? GICR_TYPER_LAST : 0);
	case GICR_TYPER + 4:
		return n;
	case GICR_PIDR2:
		return GIC_PIDR2_ARCH_GICv3;
	case SGI_PAGE + GICR_ISENABLER0:
	case SGI_PAGE + GICR_ICENABLER0:
		return vm->vcpu[n].enabled;
	default:
		return 0;
	}
}

static void write_redistributor(struct kserv_vcpu *vcpu, u64 offset, u32 value)
{
	if (offset == SGI_PAGE + GICR_ISENABLER0)
		WRITE_ONCE(vcpu->enabled, vcpu->enabled | value);
	if (offset == SGI_PAGE + GICR_ICENABLER0)
		WRITE_ONCE(vcpu->enabled, vcpu->enabled & ~(u64)value);
	kserv_kick(vcpu);
}

/* Returns false if the address is not the GIC's. */
bool kserv_gic_access(struct kserv_vm *vm, u64 address, bool write, u64 *value)
{
	u64 offset = address - KSERV_DISTRIBUTOR, n = (address - KSERV_REDISTRIBUTORS) / SZ_128K;

	if (offset >= SZ_64K && n >= vm->vcpu_count)
		return false;
	spin_lock(&vm->gic_lock);
	if (offset < SZ_64K && write)
		write_distributor(vm, offset, *value);
	else if (offset < SZ_64K)
		*value = read_distributor(vm, offset);
	else if (write)
		write_redistributor(&vm->vcpu[n], address % SZ_128K, *value);
	else
		*value = read_redistributor(vm, n, address % SZ_128K);
	spin_unlock(&vm->gic_lock);
	return true;
}
