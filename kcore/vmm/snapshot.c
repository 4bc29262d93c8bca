/* A snapshot is the state of the emulated devices, which the host knows, and the core's records. */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "vmm.h"

#define MAGIC "KCORE-SAVED-1\n\0"

struct header {
	char magic[16];
	uint64_t frames, vcpus;
	struct kserv_state kserv;
	struct virtio virtio[VIRTIO_DEVICES];
	struct uart uart;
};

static char file_buffer[1 << 20];

static bool write_records(FILE *file, const struct header *header)
{
	struct kserv_record record = { 0 };
	bool ok = !setvbuf(file, file_buffer, _IOFBF, sizeof(file_buffer)) && fwrite(header, PAGE, 1, file);

	while (ok && record.number != KCORE_LAST_RECORD)
		ok = !ioctl(kserv, KSERV_EXPORT, &record) && fwrite(&record, sizeof(record), 1, file);
	ok = ok && !fflush(file) && !fsync(fileno(file));
	return !fclose(file) && ok;
}

/* A failure leaves the guest able to run, and an earlier snapshot whole. */
bool snapshot_save(const char *path)
{
	static union {
		struct header header;
		char page[PAGE];
	} first;
	struct header *header = &first.header;
	char draft[PATH_MAX];

	*header = (struct header){ .magic = MAGIC, .frames = shape.frames, .vcpus = shape.vcpus, .uart = uart };
	memcpy(header->virtio, virtio, sizeof(virtio));
	if (ioctl(kserv, KSERV_FREEZE, &header->kserv)) {
		fputs("kcore-vmm: the core does not export this guest; sign it with --allow-export\n", stderr);
		return false;
	}
	snprintf(draft, sizeof(draft), "%s.part", path);
	FILE *file = fopen(draft, "we");
	bool ok = file && write_records(file, header) && !rename(draft, path);

	if (!ok) {
		fprintf(stderr, "kcore-vmm: cannot save to %s: %m\n", path);
		unlink(draft);
	} else {
		fprintf(stderr, "kcore-vmm: saved to %s\n", path);
	}
	ioctl(kserv, KSERV_THAW, 0);
	return ok;
}

void snapshot_restore(const char *path)
{
	FILE *file = fopen(path, "re");
	struct kserv_record record = { 0 };
	struct header header;

	if (!file)
		die(EXIT_BAD_INPUT, "cannot open %s: %m", path);
	setvbuf(file, file_buffer, _IOFBF, sizeof(file_buffer));
	if (!fread(&header, sizeof(header), 1, file) || memcmp(header.magic, MAGIC, sizeof(header.magic)) ||
	    header.vcpus > KCORE_VCPUS || fseek(file, PAGE, SEEK_SET))
		die(EXIT_BAD_INPUT, "%s is not a snapshot of version 1", path);
	shape.frames = header.frames;
	shape.vcpus = header.vcpus;
	memory = hypervisor->create(&shape);
	uart = header.uart;
	memcpy(virtio, header.virtio, sizeof(virtio));
	if (ioctl(kserv, KSERV_RESTORE, &header.kserv))
		die(EXIT_FAILED, "cannot restore: %m");
	for (unsigned long n = 0; record.number != KCORE_LAST_RECORD; n++) {
		if (!fread(&record, sizeof(record), 1, file))
			die(EXIT_BAD_INPUT, "%s is cut short", path);
		if (!ioctl(kserv, KSERV_IMPORT, &record))
			continue;
		if (errno == ENOMEM)
			die(EXIT_FAILED, "cannot restore: %m");
		die(EXIT_BAD_INPUT, "the core rejects record %lu of %s: it was changed or moved, "
		    "or is from another snapshot, or this machine has other keys", n, path);
	}
	fclose(file);
}
