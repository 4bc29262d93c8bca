/* The guest on KCore, through KServ. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "vmm.h"

int kserv = -1;

static void open_kserv(void)
{
	if (kserv < 0)
		kserv = open("/dev/kserv", O_RDWR | O_CLOEXEC);
	if (kserv < 0)
		die(EXIT_FAILED, "cannot open /dev/kserv, which kserv.ko makes: %m");
}

struct kserv_ticket kcore_draw_ticket(void)
{
	struct kserv_ticket ticket;

	open_kserv();
	if (!ioctl(kserv, KSERV_TICKET, &ticket))
		return ticket;
	if (errno == ENOSPC)
		die(EXIT_FAILED, "cannot create a VM: the core has no room for another");
	die(EXIT_FAILED, "cannot draw a ticket: %m");
}

/* The mapping comes first, since only that can be undone. */
void *kcore_try_create(const struct kserv_create *request)
{
	open_kserv();
	void *mapped = mmap(NULL, request->frames * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, kserv, 0);

	if (mapped == MAP_FAILED)
		return NULL;
	if (ioctl(kserv, KSERV_CREATE, request) >= 0)
		return mapped;
	munmap(mapped, request->frames * PAGE);
	return NULL;
}

static void *create(const struct kserv_create *request)
{
	void *mapped = kcore_try_create(request);

	if (!mapped)
		die(EXIT_FAILED, "cannot create a VM: %s", errno == ENOSPC ? "the core has no room for another" :
		    errno == EINVAL ? "its memory or its number of vCPUs is out of range" : strerror(errno));
	return mapped;
}

static void load(uint64_t frame, uint64_t frames, const void *data)
{
	if (ioctl(kserv, KSERV_LOAD, &(struct kserv_load){ frame, frames, (uintptr_t)data }))
		die(EXIT_FAILED, "cannot load the image: %m");
}

static void boot(const struct kserv_boot *request)
{
	if (!ioctl(kserv, KSERV_BOOT, request))
		return;
	if (errno == EKEYREJECTED)
		die(EXIT_BAD_INPUT, "the core rejects the image's signature: it was changed, or another key signed it");
	die(EXIT_FAILED, "cannot boot: %m");
}

static bool run(struct kserv_run *request)
{
	if (!ioctl(kserv, KSERV_RUN, request))
		return true;
	if (errno != EINTR)
		die(EXIT_FAILED, "vCPU %u cannot go on: %m", request->vcpu);
	return false;
}

static void interrupt(unsigned int number)
{
	ioctl(kserv, KSERV_INTERRUPT, number);
}

const struct hypervisor kcore = { create, load, boot, run, interrupt };
