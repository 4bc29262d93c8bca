/* virtio-net on a tap device. The guest may leave checksums and segmentation to the host. */
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#include "vmm.h"

enum { RECEIVE, TRANSMIT };

static int tap;
static pthread_cond_t buffers_posted = PTHREAD_COND_INITIALIZER;

static void notify(unsigned int index)
{
	struct queue *queue = &virtio[NET].queue[TRANSMIT];
	struct chain chain;

	if (index == RECEIVE) {
		pthread_cond_signal(&buffers_posted);
		return;
	}
	for (int i = 0; i < QUEUE_SIZE && virtio_peek(queue, &chain); i++) {
		/* A packet that the tap refuses is lost, as on a wire. */
		(void)!writev(tap, chain.part, chain.count);
		virtio_finish(queue, &chain, 0);
	}
	virtio_interrupt(NET, queue);
}

static bool receive_one(struct queue *queue, const struct chain *chain)
{
	struct virtio_net_hdr_v1 *header = chain->part[0].iov_base;
	ssize_t length = readv(tap, chain->part, chain->count);

	if (length < 0)
		return false;
	if (chain->part[0].iov_len >= sizeof(*header))
		header->num_buffers = 1;
	virtio_finish(queue, chain, length);
	return true;
}

void *net_receive(void *unused)
{
	struct queue *queue = &virtio[NET].queue[RECEIVE];
	struct pollfd ready = { .fd = tap, .events = POLLIN };
	struct chain chain;

	while (poll(&ready, 1, -1) < 0 || !(ready.revents & POLLERR)) {
		pthread_mutex_lock(&devices);
		while (!virtio_peek(queue, &chain))
			pthread_cond_wait(&buffers_posted, &devices);
		for (int i = 0; i < QUEUE_SIZE && virtio_peek(queue, &chain) && receive_one(queue, &chain); i++)
			;
		virtio_interrupt(NET, queue);
		pthread_mutex_unlock(&devices);
	}
	fputs("kcore-vmm: the tap device is gone, and the guest receives nothing more\n", stderr);
	return unused;
}

void net_open(const char *name, const char *mac)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	int header_bytes = sizeof(struct virtio_net_hdr_v1);

	if (strlen(name) >= IFNAMSIZ)
		die(EXIT_BAD_INPUT, "%s is too long for the name of a tap device", name);
	strcpy(request.ifr_name, name);
	tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (tap < 0 || ioctl(tap, TUNSETIFF, &request) || ioctl(tap, TUNSETVNETHDRSZ, &header_bytes))
		die(EXIT_FAILED, "cannot open the tap device %s: %m", name);
	backends[NET] = (struct backend){
		VIRTIO_ID_NET, 1 << VIRTIO_NET_F_CSUM | 1 << VIRTIO_NET_F_HOST_TSO4, { 0 }, notify
	};
	if (!mac)
		return;
	if (!ether_aton_r(mac, (struct ether_addr *)backends[NET].config))
		die(EXIT_BAD_INPUT, "%s is not an address like 02:00:00:00:00:01", mac);
	backends[NET].features |= 1 << VIRTIO_NET_F_MAC;
}
