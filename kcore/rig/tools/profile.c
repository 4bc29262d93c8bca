/* Samples every CPU until SIGTERM, and prints the milliseconds in each of the kernel's functions. */
#include <err.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PERIOD_NS 199000 /* out of step with the scheduler's tick */
#define PAGE 4096
#define RING_PAGES 128 /* 6 seconds; later samples are lost */
#define CPUS 2
#define MAX_FUNCTIONS 200000

struct sample {
	struct perf_event_header header;
	uint64_t address;
};

static struct function {
	uint64_t address, samples;
	char name[48];
} functions[MAX_FUNCTIONS] = { { .name = "(user)" } };
static size_t count = 1;

static struct perf_event_mmap_page *start(int cpu)
{
	struct perf_event_attr clock = {
		.type = PERF_TYPE_SOFTWARE, .size = sizeof(clock), .config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = PERIOD_NS, .sample_type = PERF_SAMPLE_IP,
	};
	int event = syscall(SYS_perf_event_open, &clock, -1, cpu, -1, 0);
	void *ring = mmap(NULL, (RING_PAGES + 1) * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);

	if (ring == MAP_FAILED)
		err(1, "cannot sample CPU %d", cpu);
	return ring;
}

static int by_address(const void *a, const void *b)
{
	const struct function *first = a, *second = b;

	return (first->address > second->address) - (first->address < second->address);
}

static void read_functions(void)
{
	FILE *symbols = fopen("/proc/kallsyms", "r");

	if (!symbols)
		err(1, "/proc/kallsyms");
	while (count < MAX_FUNCTIONS &&
	       fscanf(symbols, "%lx %*c %47s%*[^\n]", &functions[count].address, functions[count].name) == 2)
		count++;
	qsort(functions, count, sizeof(*functions), by_address);
}

static struct function *function_at(uint64_t address)
{
	size_t low = 0, high = count;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		*(functions[middle].address <= address ? &low : &high) = middle;
	}
	return &functions[low];
}

int main(void)
{
	struct perf_event_mmap_page *ring[CPUS];
	uint64_t end[CPUS];
	sigset_t stop;

	sigemptyset(&stop);
	sigaddset(&stop, SIGTERM);
	sigprocmask(SIG_BLOCK, &stop, NULL);
	for (int cpu = 0; cpu < CPUS; cpu++)
		ring[cpu] = start(cpu);
	sigwaitinfo(&stop, NULL);
	for (int cpu = 0; cpu < CPUS; cpu++)
		end[cpu] = ring[cpu]->data_head;
	prctl(PR_TASK_PERF_EVENTS_DISABLE);
	read_functions();
	for (int cpu = 0; cpu < CPUS; cpu++) {
		for (uint64_t at = 0; at < end[cpu];) {
			const struct sample *sample = (void *)((char *)ring[cpu] + PAGE + at);

			if (sample->header.type == PERF_RECORD_SAMPLE)
				function_at(sample->address)->samples++;
			at += sample->header.size;
		}
	}
	for (size_t i = 0; i < count; i++)
		if (functions[i].samples)
			printf("%8.1f %s\n", functions[i].samples * PERIOD_NS / 1e6, functions[i].name);
	return 0;
}
