/* Stream rsockets between two processes, on one host and on two: data, mappings, and every way of ending. */
#include "rsockets.h"

#include <sys/mman.h>

#define MUCH (6 << 20)

static bool is_cramped;

static int new_stream(void)
{
	int socket = OPEN(AF_INET, SOCK_STREAM);
	SET(socket, SOL_RDMA, RDMA_IOMAPSIZE, 2);
	if (is_cramped) {
		SET(socket, SOL_SOCKET, SO_RCVBUF, 5001);
		SET(socket, SOL_SOCKET, SO_SNDBUF, 3333);
		SET(socket, SOL_RDMA, RDMA_SQSIZE, 1);
		SET(socket, SOL_RDMA, RDMA_RQSIZE, 1);
	}
	return socket;
}

static void *write_much(void *socket)
{
	write_stream((intptr_t)socket, 0, is_cramped ? MUCH / 8 : MUCH);
	OK(rshutdown((intptr_t)socket, SHUT_WR));
	return NULL;
}

static void write_and_read(int socket)
{
	pthread_t writer = start_thread(write_much, (void *)(intptr_t)socket);
	read_stream(socket, 0, is_cramped ? MUCH / 8 : MUCH);
	EXPECT(is_at_end(socket));
	join(writer);
	OK(rclose(socket));
}

static void call_to_write_and_read(int line)
{
	write_and_read(call_across(line, new_stream()));
}

SCENARIOS(each_end_reads_in_one_thread_while_it_writes_in_another, 4)
{
	is_cramped = choose(&variant, 2);
	struct peer peer = spawn_caller(variant, call_to_write_and_read);
	write_and_read(accept_across(peer, new_stream()));
	finish(peer);
}

static void write_singly_and_then_read(int socket)
{
	for (size_t at = 0; at < 5000; at++)
		write_stream(socket, at, at + 1);
	read_stream(socket, 0, 5000);
	OK(rclose(socket));
}

static void call_and_write_singly(int line)
{
	write_singly_and_then_read(call_across(line, new_stream()));
}

SCENARIOS(both_ends_write_more_messages_than_there_are_credits_before_reading, 2)
{
	struct peer peer = spawn_caller(variant, call_and_write_singly);
	write_singly_and_then_read(accept_across(peer, new_stream()));
	finish(peer);
}

static enum { CLOSES, CLOSES_AT_ONCE, EXITS, ENDS_IN_EXIT_HANDLER } ending;
static int last_socket;
enum { LAST_WORDS = 60000 };

static void write_last_words(void)
{
	write_stream(last_socket, 0, LAST_WORDS);
}

static void write_and_go(int line)
{
	OK(ending == ENDS_IN_EXIT_HANDLER && atexit(write_last_words));
	last_socket = call_across(line, new_stream());
	if (ending == ENDS_IN_EXIT_HANDLER)
		return;
	write_last_words();
	if (ending == CLOSES_AT_ONCE)
		SET(last_socket, SOL_SOCKET, SO_LINGER, (struct linger){1, 0});
	OK(ending != EXITS && rclose(last_socket));
	if (ending == CLOSES)
		_exit(0);
}

SCENARIOS(what_was_written_is_read_after_its_writer_has_gone, 8)
{
	ending = choose(&variant, 4);
	struct peer peer = spawn_caller(variant, write_and_go);
	int socket = accept_across(peer, new_stream());
	finish(peer);
	EQUAL(events_within(socket, POLLIN, PATIENCE_MS), POLLIN);
	read_stream(socket, 0, LAST_WORDS);
	EXPECT(is_at_end(socket));
	EQUAL(events_within(socket, POLLIN | POLLRDHUP, 0), POLLIN | POLLRDHUP | POLLHUP);
	FAILS(rwrite(socket, "x", 1), ECONNRESET);
	OK(rclose(socket));
}

static void call_and_stay(int line)
{
	call_across(line, new_stream());
	cue(line);
	pause();
}

static void *expect_end(void *socket)
{
	EXPECT(is_at_end((intptr_t)socket));
	return NULL;
}

static void *expect_reset(void *socket)
{
	static char bytes[1 << 20];
	ssize_t size = rwrite((intptr_t)socket, bytes, sizeof bytes);
	EXPECT(size > 0 && size < sizeof bytes);
	FAILS(rwrite((intptr_t)socket, bytes, 1), ECONNRESET);
	return NULL;
}

SCENARIOS(a_peer_that_is_killed_ends_a_read_and_a_write, 2)
{
	struct peer peer = spawn_caller(variant, call_and_stay);
	intptr_t socket = accept_across(peer, new_stream());
	await_cue(peer.line);
	EQUAL(events_within(socket, POLLOUT, PATIENCE_MS), POLLOUT);
	pthread_t reader = start_thread(expect_end, (void *)socket), writer = start_thread(expect_reset, (void *)socket);
	EVENTUALLY(!events_within(socket, POLLOUT, 0));
	EXPECT(keeps_waiting(reader) && keeps_waiting(writer));
	kill_peer(peer);
	join(reader);
	join(writer);
	OK(rclose(socket));
}

enum { MAPPED = 300000, OFFSET = 1 << 30 };

static void write_into_mappings(int line)
{
	static uint8_t bytes[MAPPED];
	int socket = call_across(line, new_stream());
	for (size_t at = 0; at < MAPPED; at++)
		bytes[at] = byte_at(at);
	EXPECT(riomap(socket, bytes, MAPPED, PROT_NONE, 0, -1) == (off_t)bytes);
	read_stream(socket, 0, 1);
	FAILS(riowrite(socket, bytes, 1, OFFSET - 1, 0), EINVAL);
	EQUAL(riowrite(socket, bytes, MAPPED, OFFSET, 0), MAPPED);
	EQUAL(riowrite(socket, bytes + MAPPED - 5, 9, OFFSET + MAPPED - 5, 0), 5);
	write_stream(socket, 0, 1);
	read_stream(socket, 1, 2);
	FAILS(riowrite(socket, bytes, 1, OFFSET, 0), EINVAL);
	EQUAL(riowrite(socket, "new", 3, 7, 0), 3);
	OK(riounmap(socket, bytes, MAPPED));
	OK(rclose(socket));
}

SCENARIOS(a_peer_writes_into_what_is_mapped_and_nowhere_else, 2)
{
	static uint8_t bytes[MAPPED + 1], other[3];
	struct peer peer = spawn_caller(variant, write_into_mappings);
	int socket = accept_across(peer, new_stream());
	FAILS(riomap(socket, bytes, 10, PROT_READ, 0, 0), EINVAL);
	FAILS(riomap(socket, (void *)4096, 10, PROT_WRITE, 0, 0), EFAULT);
	EQUAL(riomap(socket, bytes, 1000, PROT_WRITE, 0, OFFSET), OFFSET);
	EQUAL(riomap(socket, bytes + 1000, MAPPED - 1000, PROT_WRITE, 0, OFFSET + 1000), OFFSET + 1000);
	FAILS(riomap(socket, other, 3, PROT_WRITE, 0, 7), ENOMEM);
	write_stream(socket, 0, 1);
	read_stream(socket, 0, 1);
	for (size_t at = 0; at <= MAPPED; at++)
		MUST(bytes[at] == (at < MAPPED ? byte_at(at) : 0));
	FAILS(riounmap(socket, bytes, 999), EINVAL);
	OK(riounmap(socket, bytes, 1000));
	for (int round = 0; round < 500; round++)
		OK(riomap(socket, bytes, 1, PROT_WRITE, 0, OFFSET) != OFFSET || riounmap(socket, bytes, 1));
	EQUAL(riomap(socket, other, 3, PROT_WRITE, 0, 7), 7);
	write_stream(socket, 1, 2);
	EXPECT(is_at_end(socket) && memcmp(other, "new", 3) == 0);
	finish(peer);
}
