/*
 * A snapshot or a move is the state of the emulated devices, which the host knows, and the core's
 * records. A move is the guest's only copy, so both of its ends wait out a fault where they can.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "vmm.h"

#define SAVED "KCORE-SAVED-1\n\0"
#define MOVED "KCORE-MOVED-1\n\0"
#define BATCH 256
#define RETRY_MICROSECONDS 200000

struct header {
	char magic[16];
	uint64_t checksum, frames, vcpus;
	struct kserv_state kserv;
	struct virtio virtio[VIRTIO_DEVICES];
	struct uart uart;
};

union first_page {
	uint8_t bytes[PAGE];
	struct header header;
};

struct draft {
	char path[PATH_MAX];
	int file, last_error;
	bool is_move;
};

static struct kserv_record batch[BATCH];

/* FNV-1a. It guards against accidents only: the core trusts nothing in this page. */
static uint64_t checksum(const union first_page *first)
{
	uint64_t sum = 0xcbf29ce484222325;

	for (size_t i = offsetof(struct header, frames); i < PAGE; i++)
		sum = (sum ^ first->bytes[i]) * 0x100000001b3;
	return sum;
}

static bool may_retry(struct draft *draft)
{
	int error = errno;

	if (!draft->is_move)
		return false;
	if (error != draft->last_error)
		fprintf(stderr, "kcore-vmm: cannot write %s: %m. Trying until it works, since the guest is lost "
			"if this process ends\n", draft->path);
	draft->last_error = error;
	usleep(RETRY_MICROSECONDS);
	return true;
}

static bool append(struct draft *draft, const char *bytes, size_t size)
{
	while (size) {
		ssize_t written = write(draft->file, bytes, size);

		if (written > 0)
			bytes += written, size -= written;
		else if (!may_retry(draft))
			return false;
	}
	return true;
}

static bool append_records(struct draft *draft)
{
	for (bool last = false; !last;) {
		size_t n = 0;

		while (n < BATCH && !last) {
			if (!ioctl(kserv, KSERV_EXPORT, &batch[n]))
				last = batch[n++].number == KCORE_LAST_RECORD;
			else if (!may_retry(draft))
				return false;
		}
		if (!append(draft, (char *)batch, n * sizeof(*batch)))
			return false;
	}
	return true;
}

static bool finish(struct draft *draft, const char *path)
{
	if (!draft->is_move && fsync(draft->file))
		return false;
	while (rename(draft->path, path))
		if (!may_retry(draft))
			return false;
	return true;
}

/* A failure leaves the guest able to run, and an earlier file whole. */
bool snapshot_save(const char *path, bool is_move)
{
	union first_page first = { 0 };
	struct header *header = &first.header;
	struct draft draft = { .is_move = is_move };

	memcpy(header->magic, is_move ? MOVED : SAVED, sizeof(header->magic));
	header->frames = shape.frames;
	header->vcpus = shape.vcpus;
	header->uart = uart;
	memcpy(header->virtio, virtio, sizeof(virtio));
	if (is_move && !ticket_read(path, &header->kserv.ticket))
		return false;
	snprintf(draft.path, sizeof(draft.path), "%s.part", path);
	/* A failed fsync may drop what was written, and the core seals a move only once. So each write syncs. */
	draft.file = open(draft.path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | (is_move ? O_SYNC : 0), 0666);
	if (draft.file < 0) {
		fprintf(stderr, "kcore-vmm: cannot save to %s: %m\n", path);
		return false;
	}
	bool frozen = !ioctl(kserv, KSERV_FREEZE, &header->kserv);

	if (frozen && is_move)
		ticket_remove(path);
	header->checksum = checksum(&first);
	bool ok = frozen && append(&draft, (char *)&first, PAGE) && append_records(&draft) && finish(&draft, path);

	if (ok)
		fprintf(stderr, "kcore-vmm: %s to %s\n", is_move ? "moved" : "saved", path);
	else if (!frozen)
		fputs("kcore-vmm: the core does not export this guest; sign it with --export\n", stderr);
	else
		fprintf(stderr, "kcore-vmm: cannot save to %s: %m\n", path);
	close(draft.file);
	if (!ok)
		unlink(draft.path);
	if (frozen && !is_move)
		ioctl(kserv, KSERV_THAW, 0);
	return ok;
}

/* For a move, it either fails or uses up the ticket. */
static bool begin(const struct header *header, bool is_move)
{
	shape.frames = header->frames;
	shape.vcpus = header->vcpus;
	memory = is_move ? kcore_try_create(&shape) : hypervisor->create(&shape);
	if (!memory)
		return false;
	uart = header->uart;
	memcpy(virtio, header->virtio, sizeof(virtio));
	if (ioctl(kserv, KSERV_RESTORE, &header->kserv))
		die(EXIT_FAILED, "cannot restore: %m");
	return true;
}

enum outcome { DONE, FOREIGN, DAMAGED, OTHER_TICKET, CUT_SHORT, REJECTED, NO_MEMORY };
static unsigned long imported;

/* Goes on from the record at which an earlier call stopped. A snapshot has no ticket. */
static enum outcome import(FILE *file, const struct kserv_ticket *ticket)
{
	union first_page first;
	const struct header *header = &first.header;

	setvbuf(file, (char *)batch, _IOFBF, sizeof(batch));
	if (!fread(&first, PAGE, 1, file) || memcmp(header->magic, ticket ? MOVED : SAVED, sizeof(header->magic)))
		return FOREIGN;
	/* The core would reject a wrong salt or ticket too, but only after using up the ticket. */
	if (header->checksum != checksum(&first) || header->vcpus > KCORE_VCPUS)
		return DAMAGED;
	if (ticket && memcmp(ticket, &header->kserv.ticket, sizeof(*ticket)))
		return OTHER_TICKET;
	if (!memory && !begin(header, ticket))
		return errno == ENOMEM ? NO_MEMORY : DAMAGED;
	if (fseek(file, PAGE + imported * sizeof(*batch), SEEK_SET))
		return CUT_SHORT;
	for (struct kserv_record record = { 0 }; record.number != KCORE_LAST_RECORD; imported++) {
		if (!fread(&record, sizeof(record), 1, file))
			return CUT_SHORT;
		if (ioctl(kserv, KSERV_IMPORT, &record))
			return errno == ENOMEM ? NO_MEMORY : REJECTED;
	}
	return DONE;
}

static void explain(enum outcome outcome, const char *path, const char *kind)
{
	if (outcome == FOREIGN)
		fprintf(stderr, "kcore-vmm: %s is not a %s of version 1\n", path, kind);
	else if (outcome == DAMAGED)
		fprintf(stderr, "kcore-vmm: the first page of %s is damaged\n", path);
	else if (outcome == OTHER_TICKET)
		fprintf(stderr, "kcore-vmm: %s was made for another ticket\n", path);
	else if (outcome == CUT_SHORT)
		fprintf(stderr, "kcore-vmm: %s is cut short\n", path);
	else if (outcome == NO_MEMORY)
		fprintf(stderr, "kcore-vmm: there is not enough memory for %s\n", path);
	else
		fprintf(stderr, "kcore-vmm: the core rejects record %lu of %s: it was changed or moved, "
			"or is from another %s, or this machine has other keys\n", imported, path, kind);
}

void snapshot_restore(const char *path)
{
	FILE *file = fopen(path, "re");

	if (!file)
		die(EXIT_BAD_INPUT, "cannot open %s: %m", path);
	enum outcome outcome = import(file, NULL);

	fclose(file);
	if (outcome == DONE)
		return;
	explain(outcome, path, "snapshot");
	_exit(outcome == NO_MEMORY ? EXIT_FAILED : EXIT_BAD_INPUT);
}

void snapshot_receive(const char *path)
{
	struct kserv_ticket ticket = ticket_offer(path);

	for (enum outcome told = DONE;; usleep(RETRY_MICROSECONDS)) {
		FILE *file = fopen(path, "re");

		if (!file)
			continue;
		enum outcome outcome = import(file, &ticket);

		fclose(file);
		if (outcome == DONE)
			break;
		if (outcome != told) {
			explain(outcome, path, "move");
			fputs("kcore-vmm: still waiting, since no other process can use this ticket\n", stderr);
		}
		told = outcome;
	}
	ticket_remove(path);
	fprintf(stderr, "kcore-vmm: moved from %s\n", path);
}
