/*
 * A TCP stream of a fixed size, whose two ends sleep when they wait. iperf3 polls instead, and on
 * a machine whose clock counts instructions that would be counted as work.
 *
 *   stream                       serves
 *   stream ADDRESS to|from MIB   sends to the server, or receives from it
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PORT 5201

struct request {
	bool to_server;
	long bytes;
};

static char buffer[128 << 10];

static void transfer(int peer, bool sending, long left)
{
	while (left > 0) {
		size_t size = left < (long)sizeof(buffer) ? (size_t)left : sizeof(buffer);
		ssize_t done = sending ? write(peer, buffer, size) : read(peer, buffer, size);

		if (done <= 0)
			errx(1, "the stream broke with %ld bytes left", left);
		left -= done;
	}
}

static _Noreturn void serve(int listener, const struct sockaddr_in *address)
{
	if (bind(listener, (const void *)address, sizeof(*address)) || listen(listener, 1) || daemon(0, 1))
		err(1, "cannot serve");
	for (;;) {
		int peer = accept(listener, NULL, NULL);
		struct request request;

		if (recv(peer, &request, sizeof(request), MSG_WAITALL) == sizeof(request))
			transfer(peer, !request.to_server, request.bytes);
		close(peer);
	}
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	int peer = socket(AF_INET, SOCK_STREAM, 0);

	if (argc == 1)
		serve(peer, &address);
	if (argc != 4 || !inet_aton(argv[1], &address.sin_addr))
		errx(2, "usage: stream [ADDRESS to|from MIB]");
	struct request request = { !strcmp(argv[2], "to"), atol(argv[3]) << 20 };

	if (connect(peer, (void *)&address, sizeof(address)) || write(peer, &request, sizeof(request)) < 0)
		err(1, "cannot reach %s", argv[1]);
	transfer(peer, request.to_server, request.bytes);
	/* The server closes once it has every byte. */
	return read(peer, buffer, 1) != 0;
}
