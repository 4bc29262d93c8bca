/* A small VMM for KCore's guests. docs/kcore-formats.md gives the machine that they see. */
#ifndef VMM_H
#define VMM_H

#include <kcore/kserv.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/uio.h>

#define PAGE 4096
#define MEMORY_AT 0x40000000
#define UART_AT 0x09000000
#define UART_INTERRUPT 33
#define VIRTIO_AT 0x0a000000
#define VIRTIO_STRIDE 0x200
#define VIRTIO_INTERRUPT 48
#define DEVICE_AT 0x20000000

enum { EXIT_BAD_INPUT = 2, EXIT_FAILED = 3 };
_Noreturn void die(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* What runs the guest: KCore, or for comparison stock KVM. */
struct hypervisor {
	void *(*create)(const struct kserv_create *shape); /* returns the guest's memory */
	void (*load)(uint64_t frame, uint64_t frames, const void *data);
	void (*boot)(const struct kserv_boot *boot);
	bool (*run)(struct kserv_run *run); /* false if a signal came first */
	void (*interrupt)(unsigned int number);
};

extern const struct hypervisor kcore, kvm, *hypervisor;
extern int kserv;
struct kserv_ticket kcore_draw_ticket(void);
void *kcore_try_create(const struct kserv_create *shape); /* NULL and errno, with nothing changed */

extern struct kserv_create shape;
extern uint8_t *memory;

/* Held for each access to a device, and throughout a snapshot. */
extern pthread_mutex_t devices;

void image_load(const char *path, struct kserv_boot *boot);

extern struct uart {
	uint8_t interrupts, line, modem, scratch, empty_reported;
	uint8_t has_input, input;
} uart;

uint64_t uart_access(uint64_t offset, bool write, uint64_t value);
void *uart_read_input(void *unused);

enum { DISK, NET, VIRTIO_DEVICES };
#define QUEUE_SIZE 256

struct queue {
	uint64_t address[3]; /* descriptors, available ring, used ring */
	uint32_t size, ready;
	uint16_t next;
};

extern struct virtio {
	uint32_t status, interrupt, feature_page, selected;
	struct queue queue[2];
} virtio[VIRTIO_DEVICES];

struct backend {
	uint32_t id; /* 0 if there is none */
	uint64_t features;
	uint8_t config[16];
	void (*notify)(unsigned int queue);
};

extern struct backend backends[VIRTIO_DEVICES];

struct chain {
	uint16_t head;
	int count;
	struct iovec part[QUEUE_SIZE];
};

uint64_t virtio_access(unsigned int device, uint64_t offset, bool write, uint64_t value);
bool virtio_peek(struct queue *queue, struct chain *chain);
void virtio_finish(struct queue *queue, const struct chain *chain, uint32_t written);
void virtio_interrupt(unsigned int device, struct queue *queue);

void disk_open(const char *path);
void net_open(const char *tap, const char *mac);
void *net_receive(void *unused);

bool snapshot_save(const char *path, bool is_move);
void snapshot_restore(const char *path);
void snapshot_receive(const char *path);

/* Each takes the path of the move. */
struct kserv_ticket ticket_offer(const char *path);
bool ticket_read(const char *path, struct kserv_ticket *ticket);
void ticket_remove(const char *path);

#endif
