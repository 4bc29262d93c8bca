/* virtio-blk on a raw file. */
#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <string.h>
#include <unistd.h>

#include "vmm.h"

#define SECTOR 512
/* With segments of at most 64 KiB, one request fills at most half of the guest's smallest pool. */
#define MAX_SEGMENTS 16

static int file;
static uint64_t sectors;
/* A file system may pin the pages that it is given, and KServ lets nothing pin a guest's. */
static uint8_t buffer[16 << 20];

static void copy(const struct iovec *parts, int count, bool to_guest)
{
	uint8_t *at = buffer;

	for (const struct iovec *part = parts; part < parts + count; at += part++->iov_len)
		memcpy(to_guest ? part->iov_base : at, to_guest ? at : part->iov_base, part->iov_len);
}

static uint8_t serve(const struct virtio_blk_outhdr *request, const struct iovec *parts, int count, uint32_t *written)
{
	uint64_t bytes = 0;

	if (request->type == VIRTIO_BLK_T_FLUSH)
		return fdatasync(file) ? VIRTIO_BLK_S_IOERR : VIRTIO_BLK_S_OK;
	if (request->type != VIRTIO_BLK_T_IN && request->type != VIRTIO_BLK_T_OUT)
		return VIRTIO_BLK_S_UNSUPP;
	for (int i = 0; i < count; i++)
		bytes += parts[i].iov_len;
	if (bytes > sizeof(buffer) || request->sector > sectors || bytes > (sectors - request->sector) * SECTOR)
		return VIRTIO_BLK_S_IOERR;
	off_t offset = request->sector * SECTOR;

	if (request->type == VIRTIO_BLK_T_OUT) {
		copy(parts, count, false);
		return pwrite(file, buffer, bytes, offset) == (ssize_t)bytes ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR;
	}
	if (pread(file, buffer, bytes, offset) != (ssize_t)bytes)
		return VIRTIO_BLK_S_IOERR;
	copy(parts, count, true);
	*written += bytes;
	return VIRTIO_BLK_S_OK;
}

static void notify(unsigned int index)
{
	struct queue *queue = &virtio[DISK].queue[index % 2];
	struct virtio_blk_outhdr request;
	struct chain chain;

	/* Another vCPU can keep the ring full, but it then has a notification of its own to make. */
	for (int i = 0; i < QUEUE_SIZE && virtio_peek(queue, &chain); i++) {
		const struct iovec *status = &chain.part[chain.count - 1];
		uint32_t written = 1;

		if (chain.count < 2 || chain.part[0].iov_len != sizeof(request) || status->iov_len != 1)
			die(EXIT_FAILED, "the guest made a disk request with no header or no status");
		memcpy(&request, chain.part[0].iov_base, sizeof(request));
		*(uint8_t *)status->iov_base = serve(&request, chain.part + 1, chain.count - 2, &written);
		virtio_finish(queue, &chain, written);
	}
	virtio_interrupt(DISK, queue);
}

void disk_open(const char *path)
{
	file = open(path, O_RDWR | O_CLOEXEC);
	if (file < 0 || lseek(file, 0, SEEK_END) < 0)
		die(EXIT_BAD_INPUT, "cannot use %s as a disk: %m", path);
	sectors = lseek(file, 0, SEEK_END) / SECTOR;
	struct virtio_blk_config config = { .capacity = sectors, .seg_max = MAX_SEGMENTS };

	backends[DISK] = (struct backend){
		VIRTIO_ID_BLOCK, 1 << VIRTIO_BLK_F_FLUSH | 1 << VIRTIO_BLK_F_SEG_MAX, { 0 }, notify
	};
	memcpy(backends[DISK].config, &config, sizeof(backends[DISK].config));
}
