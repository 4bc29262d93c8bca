/* Options, threads and signals. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "vmm.h"

static const char usage[] =
	"usage: kcore-vmm [OPTION...] IMAGE\n"
	"       kcore-vmm [OPTION...] --restore SNAPSHOT\n"
	"       kcore-vmm [OPTION...] --move-from FILE\n"
	"Runs a signed guest, with its console on standard input and output.\n\n"
	"  --disk FILE       a raw image, as a virtio disk\n"
	"  --tap NAME        a tap device, as a virtio network card\n"
	"  --mac ADDRESS     that card's address; the guest picks one otherwise\n"
	"  --device SLOT     give the guest the PCI device at 00:SLOT.0\n"
	"  --snapshot FILE   on SIGUSR1, save the guest there and go on;\n"
	"                    on SIGUSR2, save it and exit\n"
	"  --move-to FILE    on SIGUSR2, read FILE.ticket, move the guest to FILE, and exit\n"
	"  --move-from FILE  write FILE.ticket, wait for FILE, and run the guest in it\n"
	"  --small-pages     use no 2 MiB pages\n"
	"  --pin             keep vCPU n on CPU n\n"
	"  --kvm             run on stock KVM, unprotected, for comparison\n";

const struct hypervisor *hypervisor = &kcore;
struct kserv_create shape;
uint8_t *memory;
pthread_mutex_t devices = PTHREAD_MUTEX_INITIALIZER;

static struct {
	const char *disk, *tap, *mac, *device, *snapshot, *restore, *move_to, *move_from, *image;
	bool pin;
} options;

static pthread_t vcpus[KCORE_VCPUS];
static pthread_barrier_t pause_barrier;
static atomic_bool pausing;
static atomic_uint paused;

void die(int status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fputs("kcore-vmm: ", stderr);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_exit(status);
}

static void parse(int argc, char **argv)
{
	static const struct option known[] = {
		{ "disk", 1, 0, 'd' }, { "tap", 1, 0, 't' }, { "mac", 1, 0, 'm' }, { "device", 1, 0, 'p' },
		{ "snapshot", 1, 0, 's' }, { "restore", 1, 0, 'r' }, { "small-pages", 0, 0, '4' },
		{ "move-to", 1, 0, 'o' }, { "move-from", 1, 0, 'i' },
		{ "pin", 0, 0, 'c' }, { "kvm", 0, 0, 'k' }, { "help", 0, 0, 'h' }, { 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		switch (option) {
		case 'd': options.disk = optarg; break;
		case 't': options.tap = optarg; break;
		case 'm': options.mac = optarg; break;
		case 'p': options.device = optarg; break;
		case 's': options.snapshot = optarg; break;
		case 'r': options.restore = optarg; break;
		case 'o': options.move_to = optarg; break;
		case 'i': options.move_from = optarg; break;
		case '4': shape.flags |= KSERV_SMALL_PAGES; break;
		case 'c': options.pin = true; break;
		case 'k': hypervisor = &kvm; break;
		case 'h': fputs(usage, stdout); exit(0);
		default: die(EXIT_BAD_INPUT, "see kcore-vmm --help");
		}
	}
	bool snapshots = options.snapshot || options.restore, moves = options.move_to || options.move_from;

	if (argc - optind + !!options.restore + !!options.move_from != 1)
		die(EXIT_BAD_INPUT, "give one image, or --restore, or --move-from; see kcore-vmm --help");
	options.image = argv[optind];
	if (hypervisor == &kvm && (options.device || snapshots || moves))
		die(EXIT_BAD_INPUT, "--kvm goes with no --device, snapshot or move");
	if (options.device && (snapshots || moves))
		die(EXIT_BAD_INPUT, "a guest with a --device cannot be saved, restored or moved");
	if (snapshots && moves)
		die(EXIT_BAD_INPUT, "a guest is signed either for snapshots or for moves, so give the options of one");
}

/* The core would freeze it all the same, into a file that nothing can open. */
static void check_policy(uint64_t policy)
{
	if (options.snapshot && policy == KCORE_POLICY_MOVE)
		die(EXIT_BAD_INPUT, "%s is signed with --export move, so use --move-to", options.image);
	if (options.move_to && policy != KCORE_POLICY_MOVE)
		die(EXIT_BAD_INPUT, "--move-to needs an image that is signed with --export move");
}

static void assign(const char *slot)
{
	char *end;
	struct kserv_assign request = { strtoul(slot, &end, 16) * 8, DEVICE_AT / PAGE };

	if (*end || end == slot || request.function > 255)
		die(EXIT_BAD_INPUT, "--device takes a slot from 00 to 1f, not %s", slot);
	if (!ioctl(kserv, KSERV_ASSIGN, &request))
		return;
	if (errno == ENODEV)
		die(EXIT_BAD_INPUT, "the host has no device at 00:%s.0. One that was ever assigned, even to an "
		    "image that was then rejected, comes back only when the machine is reset", slot);
	die(EXIT_FAILED, "cannot assign 00:%s.0, which must have no driver and one BAR: %m", slot);
}

static void access_device(struct kserv_run *run)
{
	bool write = run->exit == KCORE_EXIT_MMIO_WRITE;
	uint64_t offset = run->address - VIRTIO_AT;

	pthread_mutex_lock(&devices);
	if (run->address - UART_AT < 8)
		run->value = uart_access(run->address - UART_AT, write, run->value);
	else if (offset < VIRTIO_DEVICES * VIRTIO_STRIDE)
		run->value = virtio_access(offset / VIRTIO_STRIDE, offset % VIRTIO_STRIDE, write, run->value);
	else
		run->value = ~0UL;
	pthread_mutex_unlock(&devices);
}

/* It pauses only after a run that a signal ended, since KServ then has every answer. */
static void *run_vcpu(void *number)
{
	struct kserv_run run = { .vcpu = (uintptr_t)number };
	cpu_set_t own;

	CPU_ZERO(&own);
	CPU_SET(run.vcpu, &own);
	if (options.pin && sched_setaffinity(0, sizeof(own), &own))
		die(EXIT_BAD_INPUT, "--pin needs CPU %u: %m", run.vcpu);
	for (;;) {
		if (!hypervisor->run(&run)) {
			if (!pausing)
				continue;
			paused++;
			pthread_barrier_wait(&pause_barrier);
		} else if (run.exit == KCORE_EXIT_MMIO_READ || run.exit == KCORE_EXIT_MMIO_WRITE) {
			access_device(&run);
		} else if (run.exit == KCORE_EXIT_RESET) {
			die(EXIT_FAILED, "the guest asked for a reset");
		} else {
			_exit(0);
		}
	}
}

static void save(const char *path, bool and_exit)
{
	pausing = true;
	/* A signal that comes just before a run is lost, so it is sent until it works. */
	for (; paused < shape.vcpus; usleep(1000))
		for (unsigned int i = 0; i < shape.vcpus; i++)
			pthread_kill(vcpus[i], SIGURG);
	pthread_mutex_lock(&devices);
	if (snapshot_save(path, options.move_to) && and_exit)
		_exit(0);
	pthread_mutex_unlock(&devices);
	pausing = false;
	paused = 0;
	pthread_barrier_wait(&pause_barrier);
}

static void on_kick(int signal)
{
	(void)signal;
}

static void on_private_page(int signal)
{
	static const char why[] = "kcore-vmm: the guest did I/O on memory that it has not granted. "
				  "It must load kcore_guest before virtio_mmio.\n";

	(void)signal;
	(void)!write(STDERR_FILENO, why, sizeof(why) - 1);
	_exit(EXIT_FAILED);
}

static pthread_t spawn(void *(*body)(void *), uintptr_t argument)
{
	pthread_t thread;

	errno = pthread_create(&thread, NULL, body, (void *)argument);
	if (errno)
		die(EXIT_FAILED, "cannot start a thread: %m");
	return thread;
}

int main(int argc, char **argv)
{
	struct kserv_boot boot;
	sigset_t requests;

	parse(argc, argv);
	sigemptyset(&requests);
	sigaddset(&requests, SIGUSR1);
	sigaddset(&requests, SIGUSR2);
	sigprocmask(SIG_BLOCK, &requests, NULL);
	sigaction(SIGURG, &(struct sigaction){ .sa_handler = on_kick, .sa_flags = SA_RESTART }, NULL);
	sigaction(SIGBUS, &(struct sigaction){ .sa_handler = on_private_page }, NULL);
	if (options.disk)
		disk_open(options.disk);
	if (options.tap)
		net_open(options.tap, options.mac);
	if (options.restore) {
		snapshot_restore(options.restore);
	} else if (options.move_from) {
		snapshot_receive(options.move_from);
	} else {
		image_load(options.image, &boot);
		check_policy(boot.policy);
		if (options.device)
			assign(options.device);
		hypervisor->boot(&boot);
	}
	pthread_barrier_init(&pause_barrier, NULL, shape.vcpus + 1);
	for (unsigned int i = 0; i < shape.vcpus; i++)
		vcpus[i] = spawn(run_vcpu, i);
	spawn(uart_read_input, 0);
	if (options.tap)
		spawn(net_receive, 0);
	for (int request; !sigwait(&requests, &request);) {
		if (options.snapshot)
			save(options.snapshot, request == SIGUSR2);
		else if (options.move_to && request == SIGUSR2)
			save(options.move_to, true);
		else if (options.move_to)
			fputs("kcore-vmm: not saving, since this guest may only move; SIGUSR2 moves it\n", stderr);
		else
			fputs("kcore-vmm: not saving, since there is no --snapshot\n", stderr);
	}
	return EXIT_FAILED;
}
