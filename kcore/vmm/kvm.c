/* The same guest on stock KVM. It is the benchmarks' baseline, and checks no signature. */
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "vmm.h"

#define HUGE_PAGE (KCORE_BLOCK * PAGE)
#define CORE_REGISTER(name) (KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(name))
#define MUST(fd, request, argument) must(#request, ioctl(fd, request, argument))

static int vm, vcpu[KCORE_VCPUS];
static struct kvm_run *shared[KCORE_VCPUS];

static int must(const char *what, int result)
{
	if (result < 0)
		die(EXIT_FAILED, "%s: %m", what);
	return result;
}

static void *map(size_t bytes, int flags, int fd)
{
	void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);

	must("mmap", mapped == MAP_FAILED ? -1 : 0);
	return mapped;
}

static void set_gic(int gic, uint32_t group, uint64_t attribute, const void *value)
{
	struct kvm_device_attr request = { .group = group, .attr = attribute, .addr = (uintptr_t)value };

	MUST(gic, KVM_SET_DEVICE_ATTR, &request);
}

static void create_gic(void)
{
	struct kvm_create_device gic = { .type = KVM_DEV_TYPE_ARM_VGIC_V3 };

	MUST(vm, KVM_CREATE_DEVICE, &gic);
	set_gic(gic.fd, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, &(uint64_t){ KSERV_DISTRIBUTOR });
	set_gic(gic.fd, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST, &(uint64_t){ KSERV_REDISTRIBUTORS });
	set_gic(gic.fd, KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, &(uint32_t){ KSERV_INTERRUPTS });
	set_gic(gic.fd, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, NULL);
}

static void *create(const struct kserv_create *request)
{
	int system = must("/dev/kvm", open("/dev/kvm", O_RDWR | O_CLOEXEC));
	size_t bytes = request->frames * PAGE;
	uint8_t *area = map(bytes + HUGE_PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	struct kvm_vcpu_init init;

	area += -(uintptr_t)area % HUGE_PAGE;
	madvise(area, bytes, request->flags & KSERV_SMALL_PAGES ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
	vm = MUST(system, KVM_CREATE_VM, 0);
	MUST(vm, KVM_SET_USER_MEMORY_REGION,
	     (&(struct kvm_userspace_memory_region){ 0, 0, MEMORY_AT, bytes, (uintptr_t)area }));
	MUST(vm, KVM_ARM_PREFERRED_TARGET, &init);
	for (unsigned int i = 0; i < request->vcpus; i++) {
		vcpu[i] = MUST(vm, KVM_CREATE_VCPU, i);
		init.features[0] = 1 << KVM_ARM_VCPU_PSCI_0_2 | (i ? 1 << KVM_ARM_VCPU_POWER_OFF : 0);
		MUST(vcpu[i], KVM_ARM_VCPU_INIT, &init);
		shared[i] = map(MUST(system, KVM_GET_VCPU_MMAP_SIZE, 0), MAP_SHARED, vcpu[i]);
	}
	create_gic();
	return area;
}

static void load(uint64_t frame, uint64_t frames, const void *data)
{
	memcpy(memory + frame * PAGE - MEMORY_AT, data, frames * PAGE);
}

static void boot(const struct kserv_boot *request)
{
	MUST(vcpu[0], KVM_SET_ONE_REG, (&(struct kvm_one_reg){ CORE_REGISTER(regs.pc), (uintptr_t)&request->entry }));
	MUST(vcpu[0], KVM_SET_ONE_REG,
	     (&(struct kvm_one_reg){ CORE_REGISTER(regs.regs[0]), (uintptr_t)&request->argument }));
}

static bool run(struct kserv_run *request)
{
	struct kvm_run *state = shared[request->vcpu];

	if (request->exit == KCORE_EXIT_MMIO_READ)
		memcpy(state->mmio.data, &request->value, sizeof(request->value));
	request->exit = 0;
	if (ioctl(vcpu[request->vcpu], KVM_RUN, 0)) {
		must("KVM_RUN", errno == EINTR ? 0 : -1);
		return false;
	}
	if (state->exit_reason == KVM_EXIT_SYSTEM_EVENT) {
		request->exit = state->system_event.type == KVM_SYSTEM_EVENT_SHUTDOWN ? KCORE_EXIT_POWER_OFF : KCORE_EXIT_RESET;
		return true;
	}
	if (state->exit_reason != KVM_EXIT_MMIO)
		die(EXIT_FAILED, "KVM left the guest for reason %u", state->exit_reason);
	request->exit = state->mmio.is_write ? KCORE_EXIT_MMIO_WRITE : KCORE_EXIT_MMIO_READ;
	request->address = state->mmio.phys_addr;
	memcpy(&request->value, state->mmio.data, sizeof(request->value));
	request->value &= ~0UL >> (64 - 8 * state->mmio.len);
	return true;
}

static void interrupt(unsigned int number)
{
	struct kvm_irq_level edge = { .irq = KVM_ARM_IRQ_TYPE_SPI << KVM_ARM_IRQ_TYPE_SHIFT | number, .level = 1 };

	MUST(vm, KVM_IRQ_LINE, &edge);
}

const struct hypervisor kvm = { create, load, boot, run, interrupt };
