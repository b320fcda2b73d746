/* Pairs of rsockets, and a stream of bytes in which any loss or repeat shows. */
#pragma once
#include "cm.h"

#include <netinet/tcp.h>
#include <rdma/rsocket.h>

#define SET(socket, level, name, ...) \
	OK(rsetsockopt(socket, level, name, &(typeof(__VA_ARGS__)[]){__VA_ARGS__}, sizeof(__VA_ARGS__)))
#define OPEN(family, kind)                              \
	({                                              \
		int socket_ = rsocket(family, kind, 0); \
		MUST(socket_ >= 0);                     \
		socket_;                                \
	})
#define AT(text, port) address(text, port), sizeof(struct sockaddr_in6)

static inline int option(int socket, int level, int name)
{
	int value;
	OK(rgetsockopt(socket, level, name, &value, &(socklen_t){sizeof value}));
	return value;
}

/* In network order. */
static inline uint16_t port_of_socket(int socket)
{
	struct sockaddr_in6 name;
	OK(rgetsockname(socket, (struct sockaddr *)&name, &(socklen_t){sizeof name}));
	return name.sin6_port;
}

static inline int bound(int socket)
{
	OK(rbind(socket, AT(host(), 0)));
	return socket;
}

static inline int listening(int socket)
{
	OK(rlisten(bound(socket), 1));
	return socket;
}

static inline int connected(int socket, uint16_t port)
{
	OK(rconnect(socket, AT(host(), port)));
	return socket;
}

static inline int accepted(int listener)
{
	int socket = raccept(listener, NULL, NULL);
	MUST(socket >= 0);
	return socket;
}

struct pair {
	int near, far;
};

static inline struct pair pair_of(int caller, int listener)
{
	struct pair pair = {connected(caller, port_of_socket(listening(listener))), accepted(listener)};
	OK(rclose(listener));
	return pair;
}

static inline struct pair new_pair(void)
{
	return pair_of(OPEN(AF_INET, SOCK_STREAM), OPEN(AF_INET, SOCK_STREAM));
}

static inline short events_within(int socket, short events, int ms)
{
	struct pollfd entry = {socket, events, 0};
	MUST(rpoll(&entry, 1, ms) >= 0);
	return entry.revents;
}

static inline uint8_t byte_at(size_t place)
{
	return place ^ place >> 8 ^ place >> 16;
}

/* Sizes from one byte to more than the buffers hold. */
static inline size_t next_size(unsigned *seed, size_t left)
{
	size_t size = 1 + rand_r(seed) % (2 << rand_r(seed) % 18);
	return size < left ? size : left;
}

static inline void write_stream(int socket, size_t from, size_t to)
{
	static __thread uint8_t bytes[1 << 18];
	for (unsigned seed = 1; from < to;) {
		size_t size = next_size(&seed, to - from);
		for (size_t at = 0; at < size; at++)
			bytes[at] = byte_at(from++);
		MUST(rwrite(socket, bytes, size) == size);
	}
}

static inline void read_stream(int socket, size_t from, size_t to)
{
	static __thread uint8_t bytes[1 << 18];
	for (unsigned seed = 2; from < to;) {
		ssize_t size = rread(socket, bytes, next_size(&seed, to - from));
		MUST(size > 0);
		for (ssize_t at = 0; at < size; at++)
			MUST(bytes[at] == byte_at(from++));
	}
}

/* Writes until the peer's buffer is full, and gives the count. */
static inline size_t fill_buffers(int socket)
{
	uint8_t bytes[4096];
	size_t count = 0;
	while (events_within(socket, POLLOUT, count < option(socket, SOL_SOCKET, SO_RCVBUF) / 2 ? PATIENCE_MS : WATCH_MS)) {
		for (size_t at = 0; at < sizeof bytes; at++)
			bytes[at] = byte_at(count + at);
		ssize_t size = rsend(socket, bytes, sizeof bytes, MSG_DONTWAIT);
		MUST(size > 0);
		count += size;
	}
	return count;
}

static inline int packets_received(void)
{
	return atoi(file_text("/sys/class/infiniband/nonic0/ports/1/counters/port_rcv_packets"));
}

static inline bool is_at_end(int socket)
{
	return rread(socket, &(char){0}, 1) == 0;
}

/* The peer is on another host if `is_apart`, and calls `host()`. Call it before the first socket. */
static inline struct peer spawn_caller(bool is_apart, void (*play)(int line))
{
	OK(is_apart && setenv("TEST_ADDRESS", own_address(220, getpid()), true));
	OK(is_apart && setenv("NONIC_NET", own_address(221, getpid()), true));
	struct peer peer = spawn(play);
	OK(is_apart && setenv("NONIC_NET", own_address(220, getpid()), true));
	return peer;
}

static inline int call_across(int line, int socket)
{
	uint16_t port;
	HEAR(line, port);
	return connected(socket, port);
}

static inline int accept_across(struct peer peer, int listener)
{
	TELL(peer.line, (uint16_t){port_of_socket(listening(listener))});
	return accepted(listener);
}
