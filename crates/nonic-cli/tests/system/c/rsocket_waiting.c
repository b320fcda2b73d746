/* How a thread waits for rsockets, and all that may end its wait. */
#include "rsockets.h"

#include <dlfcn.h>
#include <sys/epoll.h>

enum { READS, WRITES, ACCEPTS, POLLS, POLLS_BOTH_KINDS, SELECTS, WAYS };

static struct pair ends;
static int listener, way, pipes[2];
static size_t filled;
static atomic_int handled;

static void set_up(int chosen)
{
	way = chosen;
	ends = new_pair();
	listener = listening(OPEN(AF_INET, SOCK_STREAM));
	OK(pipe(pipes));
	filled = way == WRITES ? fill_buffers(ends.near) : 0;
}

/* Gives the result, or the errno negated. */
static void *block(void *unused)
{
	struct pollfd entries[] = {{ends.near, POLLIN}, {pipes[0], POLLIN}};
	fd_set set = {0};
	FD_SET(ends.near, &set);
	intptr_t result = way == READS ? rread(ends.near, &(char){0}, 1)
		: way == WRITES        ? rwrite(ends.near, "x", 1)
		: way == ACCEPTS       ? (raccept(listener, NULL, NULL) < 0 ? -1 : 1)
		: way == SELECTS       ? rselect(ends.near + 1, &set, NULL, NULL, NULL)
				       : rpoll(entries, way == POLLS ? 1 : 2, -1);
	return (void *)(result < 0 ? -errno : result);
}

static void unblock(void)
{
	if (way == WRITES)
		read_stream(ends.far, 0, filled);
	else if (way == ACCEPTS)
		connected(OPEN(AF_INET, SOCK_STREAM), port_of_socket(listener));
	else
		write_stream(ends.far, 0, 1);
}

static void count_signal(int number)
{
	handled++;
}

SCENARIOS(a_signal_interrupts_or_restarts_as_in_a_system_call, 2 * WAYS)
{
	bool restarts = choose(&variant, 2);
	set_up(variant);
	OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal, .sa_flags = restarts ? SA_RESTART : 0}, NULL));
	pthread_t thread = start_thread(block, NULL);
	void *result;
	if (restarts && way < POLLS) {
		EVENTUALLY(pthread_kill(thread, SIGUSR1) == 0 && handled > 50);
		unblock();
		EQUAL(join(thread), 1);
	} else {
		EVENTUALLY((pthread_kill(thread, SIGUSR1), pthread_tryjoin_np(thread, &result) == 0));
		EQUAL(result, -EINTR);
	}
}

SCENARIOS(a_cancelled_thread_leaves_the_socket_to_the_next, WAYS)
{
	set_up(variant);
	pthread_t cancelled = start_thread(block, NULL), next = start_thread(block, NULL);
	EXPECT(keeps_waiting(cancelled));
	OK(pthread_cancel(cancelled));
	EXPECT(join(cancelled) == PTHREAD_CANCELED);
	unblock();
	EQUAL(join(next), 1);
}

SCENARIOS(a_shutdown_or_a_close_in_another_thread_ends_the_wait, 2 * POLLS_BOTH_KINDS)
{
	bool closes = choose(&variant, 2);
	set_up(variant);
	pthread_t thread = start_thread(block, NULL);
	EXPECT(keeps_waiting(thread));
	int socket = way == ACCEPTS ? listener : ends.near;
	OK(closes ? rclose(socket) : rshutdown(socket, SHUT_RDWR));
	int after_shutdown[] = {0, -EPIPE, -EINVAL, 1};
	EQUAL(join(thread), closes && way != POLLS ? -EBADF : after_shutdown[way]);
}

SCENARIO(a_time_out_gives_what_has_come)
{
	set_up(WRITES);
	struct timeval brief = {0, 20000};
	char bytes[8];
	SET(ends.near, SOL_SOCKET, SO_RCVTIMEO, brief);
	SET(ends.near, SOL_SOCKET, SO_SNDTIMEO, brief);
	SET(listener, SOL_SOCKET, SO_RCVTIMEO, brief);
	FAILS(rread(ends.near, bytes, 8), EAGAIN);
	FAILS(rwrite(ends.near, bytes, 8), EAGAIN);
	FAILS(raccept(listener, NULL, NULL), EAGAIN);
	write_stream(ends.far, 0, 3);
	EQUAL(events_within(ends.near, POLLIN, PATIENCE_MS), POLLIN);
	EQUAL(rrecv(ends.near, bytes, 8, MSG_WAITALL), 3);
}

SCENARIO(poll_and_select_mix_rsockets_and_files)
{
	set_up(POLLS_BOTH_KINDS);
	pthread_t thread = start_thread(block, NULL);
	EXPECT(keeps_waiting(thread) && write(pipes[1], "x", 1) == 1 && join(thread) == (void *)1);
	struct pollfd entries[] = {{-1, POLLIN, 7}, {ends.near, POLLIN}, {pipes[0], POLLIN}, {ends.far, POLLOUT}, {999, 0}};
	EQUAL(rpoll(entries, COUNT(entries), 0), 3);
	for (int nth = 0; nth < COUNT(entries); nth++)
		EQUAL(entries[nth].revents, ((short[]){0, 0, POLLIN, POLLOUT, POLLNVAL})[nth]);

	fd_set readable = {0}, writable = {0};
	struct timeval timeout = {0, 10000};
	FD_SET(ends.near, &readable);
	EXPECT(rselect(FD_SETSIZE, &readable, NULL, NULL, &timeout) == 0 && !FD_ISSET(ends.near, &readable));
	EQUAL(timeout.tv_usec, 0);
	FD_SET(ends.near, &readable);
	FD_SET(pipes[0], &readable);
	FD_SET(ends.near, &writable);
	EQUAL(rselect(FD_SETSIZE, &readable, &writable, NULL, NULL), 2);
	EXPECT(!FD_ISSET(ends.near, &readable) && FD_ISSET(pipes[0], &readable) && FD_ISSET(ends.near, &writable));
	FD_SET(999, &readable);
	FAILS(rselect(FD_SETSIZE, &readable, NULL, NULL, NULL), EBADF);
}

/* Debian's headers are older than these calls. */
#define CALL(name, ...) ((typeof(epoll_##name) *)MUST(dlsym(RTLD_DEFAULT, "repoll_" #name)))(__VA_ARGS__)
#define WATCH(operation, descriptor, events) \
	CALL(ctl, set, EPOLL_CTL_##operation, descriptor, &(struct epoll_event){events, {.fd = descriptor}})

static int set;

static int next_ready(int ms)
{
	struct epoll_event event = {.data.fd = -1};
	MUST(CALL(wait, set, &event, 1, ms) >= 0);
	return event.data.fd;
}

static void *await_ready(void *unused)
{
	return (void *)(intptr_t)next_ready(-1);
}

SCENARIO(a_poll_set_has_levels_edges_and_turns)
{
	set_up(READS);
	MUST((set = CALL(create, 0)) >= 0);
	write_stream(ends.far, 0, 1);
	pthread_t thread = start_thread(await_ready, NULL);
	EXPECT(keeps_waiting(thread));
	OK(WATCH(ADD, ends.near, EPOLLIN));
	EQUAL(join(thread), ends.near);
	FAILS(WATCH(ADD, ends.near, EPOLLIN), EEXIST);
	FAILS(WATCH(MOD, ends.far, EPOLLIN), ENOENT);
	OK(WATCH(ADD, pipes[0], EPOLLIN) || write(pipes[1], "x", 1) != 1);
	for (int round = 0; round < 2; round++)
		EXPECT(next_ready(0) == pipes[0] && next_ready(0) == ends.near);
	OK(WATCH(DEL, pipes[0], 0) || WATCH(MOD, ends.near, EPOLLIN | EPOLLONESHOT));
	EXPECT(next_ready(0) == ends.near && next_ready(0) == -1);
	OK(WATCH(MOD, ends.near, EPOLLIN | EPOLLET));
	EVENTUALLY(next_ready(WATCH_MS) == -1);
	write_stream(ends.far, 1, 2);
	EQUAL(next_ready(PATIENCE_MS), ends.near);
	OK(WATCH(MOD, ends.near, EPOLLIN) || rclose(ends.near));
	EQUAL(next_ready(0), -1);
	OK(rclose(set));
}
