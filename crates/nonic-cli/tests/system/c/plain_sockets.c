/* An echo server and its client that know nothing of RDMA: `serve|call tcp|fork|udp ADDRESS PORT`.
 * The client prints `echoed`, and whether the kernel carried its socket. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { TOTAL = 2 << 20, DATAGRAMS = 100, CALLS = 2 };
/* An option that only an rsocket has. */
enum { SOL_RDMA = 0x10000, RDMA_SQSIZE = 0 };

static char sent[TOTAL], received[TOTAL];

static void echo(int connection)
{
	for (ssize_t size; (size = read(connection, received, sizeof received));)
		MUST(size > 0 && write(connection, received, size) == size);
}

static void serve(int own, bool forks)
{
	for (int call = 0; call < CALLS; call++) {
		fd_set set = {0};
		FD_SET(own, &set);
		MUST(forks || select(own + 1, &set, NULL, NULL, NULL) == 1);
		int connection = accept(own, NULL, NULL);
		MUST(connection >= 0);
		if (!forks || fork() == 0) {
			echo(connection);
			if (forks)
				exit(0);
		}
		MUST(close(connection) == 0);
	}
	for (int status; wait(&status) > 0;)
		MUST(status == 0);
}

static void serve_datagrams(int own)
{
	for (ssize_t size = 1; size > 0;) {
		struct sockaddr_storage from;
		socklen_t length = sizeof from;
		MUST((size = recvfrom(own, received, sizeof received, 0, (struct sockaddr *)&from, &length)) >= 0);
		MUST(sendto(own, received, size, 0, (struct sockaddr *)&from, length) == size);
	}
}

static void call(int own)
{
	size_t out = 1, in = 0;
	MUST(write(own, sent, 1) == 1 && fcntl(own, F_SETFL, O_NONBLOCK) == 0);
	for (ssize_t size = 1; size > 0;) {
		struct pollfd entry = {own, out < TOTAL ? POLLIN | POLLOUT : POLLIN};
		MUST(poll(&entry, 1, -1) == 1);
		if (entry.revents & POLLOUT) {
			MUST((size = send(own, sent + out, TOTAL - out, 0)) > 0);
			MUST((out += size) < TOTAL || shutdown(own, SHUT_WR) == 0);
		} else {
			MUST((size = recv(own, received + in % TOTAL, TOTAL - in % TOTAL, 0)) >= 0);
			in += size;
		}
	}
	MUST(in == TOTAL && memcmp(sent, received, TOTAL) == 0);
}

static void call_by_datagrams(int own)
{
	for (ssize_t size = DATAGRAMS; size >= 0; size--) {
		MUST(send(own, sent + size, size, 0) == size);
		MUST(recv(own, received, sizeof received, 0) == size && memcmp(sent + size, received, size) == 0);
	}
}

int main(int count, char **words)
{
	MUST(count == 5);
	bool is_udp = strcmp(words[2], "udp") == 0;
	struct addrinfo *where, hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = is_udp ? SOCK_DGRAM : SOCK_STREAM};
	MUST(getaddrinfo(words[3], words[4], &hints, &where) == 0);
	if (strcmp(words[1], "serve") == 0) {
		int own = socket(where->ai_family, where->ai_socktype, 0);
		MUST(setsockopt(own, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
		MUST(bind(own, where->ai_addr, where->ai_addrlen) == 0 && (is_udp || listen(own, 1) == 0));
		close(creat("is-listening", 0600));
		is_udp ? serve_datagrams(own) : serve(own, strcmp(words[2], "fork") == 0);
		return 0;
	}
	for (size_t at = 0; at < TOTAL; at++)
		sent[at] = rand();
	for (int nth = 0; nth < (is_udp ? 1 : CALLS); nth++) {
		int own = socket(where->ai_family, where->ai_socktype, 0);
		MUST(connect(own, where->ai_addr, where->ai_addrlen) == 0);
		is_udp ? call_by_datagrams(own) : call(own);
		bool is_rsocket = getsockopt(own, SOL_RDMA, RDMA_SQSIZE, &(int){0}, &(socklen_t){sizeof(int)}) == 0;
		printf("echoed by %s\n", is_rsocket ? "an rsocket" : "the kernel");
		MUST(close(own) == 0);
	}
}
