/* A move's ticket travels as FILE.ticket, from the machine that awaits FILE to the one that writes it. */
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "vmm.h"

#define MAGIC "KCORE-TICKET-1\n"

struct ticket_file {
	char magic[16];
	struct kserv_ticket ticket;
};

static char name[PATH_MAX];

static void name_after(const char *path)
{
	snprintf(name, sizeof(name), "%s.ticket", path);
}

/* A ticket dies with this process, and a guest that was then moved with it would be lost. */
static void withdraw(int number)
{
	unlink(name);
	raise(number);
}

static void on_ending(void (*handler)(int))
{
	static const int endings[] = { SIGHUP, SIGINT, SIGTERM };
	struct sigaction before;

	for (size_t i = 0; i < sizeof(endings) / sizeof(*endings); i++)
		if (!sigaction(endings[i], NULL, &before) && before.sa_handler != SIG_IGN)
			sigaction(endings[i], &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_RESETHAND }, NULL);
}

struct kserv_ticket ticket_offer(const char *path)
{
	struct ticket_file content = { MAGIC, kcore_draw_ticket() };

	name_after(path);
	on_ending(withdraw);
	FILE *file = fopen(name, "we");

	if (!file || !fwrite(&content, sizeof(content), 1, file) || fclose(file))
		die(EXIT_BAD_INPUT, "cannot write %s: %m", name);
	fprintf(stderr, "kcore-vmm: wrote %s, and waiting for %s\n", name, path);
	return content.ticket;
}

bool ticket_read(const char *path, struct kserv_ticket *ticket)
{
	struct ticket_file content;

	name_after(path);
	FILE *file = fopen(name, "re");
	bool ok = file && fread(&content, sizeof(content), 1, file) && !memcmp(content.magic, MAGIC, sizeof(MAGIC));

	if (file)
		fclose(file);
	if (ok)
		*ticket = content.ticket;
	else
		fprintf(stderr, "kcore-vmm: not moving, since there is no ticket in %s; --move-from makes one\n", name);
	return ok;
}

void ticket_remove(const char *path)
{
	on_ending(SIG_DFL);
	name_after(path);
	unlink(name);
}
