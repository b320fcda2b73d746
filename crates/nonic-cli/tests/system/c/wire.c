/* Processes that are on different hosts, as far as they know, and what becomes of them. */
#include "agents.h"
#include "cm.h"

#include <dlfcn.h>
#include <netinet/udp.h>
#include <sys/syscall.h>

static pid_t leader;

/* Each scenario has loopback addresses of its own. */
static const char *address_of_host(int host)
{
	leader = leader ?: getpid();
	return own_address(210 + host, leader);
}

static void move_in(int host)
{
	usual_timeout = WIRE_TIMEOUT;
	OK(setenv("NONIC_NET", address_of_host(host), true));
	OK(setenv("TEST_ADDRESS", address_of_host(0), true));
}

static struct peer spawn_on(int host, void (*play)(int line))
{
	move_in(host);
	struct peer peer = spawn(play);
	move_in(0);
	return peer;
}

static void hold_a_socket(int line)
{
	open_end(IBV_QPT_RC);
	cue(line);
	await_cue(line);
}

static void trade_on_each_cue(int line)
{
	struct end *end = meet_by_cm(line, false);
	for (int round = 0; round < 3; round++) {
		await_cue(line);
		trade_both_sizes(end, line);
	}
}

SCENARIO(traffic_outlives_the_agents_and_then_a_neighbour)
{
	struct peer far = spawn_on(1, trade_on_each_cue), neighbour = spawn_on(0, hold_a_socket);
	await_cue(neighbour.line);
	struct end *end = meet_by_cm(far.line, true);
	for (int round = 0; round < 3; round++) {
		if (round == 1)
			EXPECT(kill_agents() >= 2);
		if (round == 2)
			kill_peer(neighbour);
		cue(far.line);
		trade_both_sizes(end, far.line);
	}
	finish(far);
}

static void call_on_each_cue(int line)
{
	for (int round = 0; round < 3; round++)
		trade(meet_by_cm(line, false), line, SMALL);
}

/* A process that is stopped throughout keeps its socket, and one that comes later gets another. */
SCENARIO(new_agents_take_over_the_port_and_the_connections)
{
	struct peer far = spawn_on(1, call_on_each_cue), sleeper = spawn_on(0, trade_on_each_cue);
	struct end *ends[3], *sleepers = meet_by_cm(sleeper.line, true);
	stop(sleeper);
	for (int round = 0; round < COUNT(ends); round++) {
		struct rdma_cm_id *listener = listen_for(far.line);
		MUST(readable_within(listener->channel->fd, PATIENCE_MS));
		EXPECT(kill_agents() >= 2);
		struct peer neighbour = spawn_on(0, hold_a_socket);
		await_cue(neighbour.line);
		kill_peer(neighbour);
		trade(ends[round] = establish(answer(listener), far.line), far.line, SMALL);
	}
	finish(far);
	for (int round = 0; round < COUNT(ends); round++)
		EVENT(ends[round]->id, DISCONNECTED);
	resume(sleeper);
	for (int round = 0; round < 3; round++) {
		cue(sleeper.line);
		trade_both_sizes(sleepers, sleeper.line);
	}
	finish(sleeper);
}

static void vanish_at_the_last_receive(int line)
{
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	post_receive(end);
	/* It polls for long enough to be left in charge of its ACKs. */
	for (int polls = 0; ibv_poll_cq(end->receives, 1, &(struct ibv_wc){0}) == 0; polls++)
		if (polls == 1000)
			cue(line);
	_exit(0);
}

SCENARIOS(the_last_message_is_acknowledged_though_its_receiver_vanishes, 4)
{
	struct peer peer = spawn_on(1, vanish_at_the_last_receive);
	struct end *end = open_end(IBV_QPT_RC);
	end->timeout = 22;
	end->retries = 0;
	meet(end, peer.line);
	await_cue(peer.line);
	EQUAL(perform(end, IBV_WR_SEND, SMALL), IBV_WC_SUCCESS);
	finish(peer);
}

static void trade_then_wait(int line)
{
	trade(meet_by_cm(line, false), line, SMALL);
	keep_step(line);
}

SCENARIOS(a_peer_that_is_killed_or_stopped_uses_up_the_retries, 2)
{
	struct peer peer = spawn_on(1, trade_then_wait);
	struct end *end = meet_by_cm(peer.line, true);
	trade(end, peer.line, SMALL);
	await_cue(peer.line);
	if (variant)
		stop(peer);
	else
		kill_peer(peer);
	EQUAL(perform(end, IBV_WR_RDMA_WRITE, SMALL), IBV_WC_RETRY_EXC_ERR);
	if (variant)
		kill_peer(peer);
	EVENT(end->id, DISCONNECTED);
}

static int count_descriptors(void)
{
	glob_t found;
	OK(glob("/proc/self/fd/*", 0, NULL, &found));
	int count = found.gl_pathc;
	globfree(&found);
	return count;
}

static void await_free_port(void)
{
	int plain = socket(AF_INET, SOCK_DGRAM, 0);
	EVENTUALLY(bind(plain, address(address_of_host(0), htons(4791)), sizeof(struct sockaddr_in)) == 0);
}

static void trade_once(int line)
{
	trade_both_sizes(meet(open_end(IBV_QPT_RC), line), line);
}

SCENARIO(closing_the_device_gives_back_its_sockets_and_then_the_port)
{
	struct peer peer = spawn_on(1, trade_once);
	int descriptors = count_descriptors();
	struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
	trade_both_sizes(end, peer.line);
	close_end(end);
	EQUAL(count_descriptors(), descriptors);
	await_free_port();
	finish(peer);
}

SCENARIO(a_forked_child_does_not_hold_the_port)
{
	move_in(0);
	struct end *end = open_end(IBV_QPT_RC);
	struct peer child = spawn(await_cue);
	close_end(end);
	await_free_port();
	cue(child.line);
	finish(child);
}

static atomic_bool refuses_offload;
static atomic_int refusals;

/* This takes the place of the C library's function, for nonic too. Such a refusal comes from a
 * route through IPsec, or on older kernels from an adapter that cannot make checksums. */
long syscall(long number, ...)
{
	long words[6];
	va_list values;
	va_start(values, number);
	for (int word = 0; word < 6; word++)
		words[word] = va_arg(values, long);
	va_end(values);
	if (number == SYS_sendmmsg && refuses_offload) {
		struct msghdr *first = (struct msghdr *)words[1];
		for (struct cmsghdr *control = CMSG_FIRSTHDR(first); control; control = CMSG_NXTHDR(first, control))
			if (control->cmsg_level == SOL_UDP && control->cmsg_type == UDP_SEGMENT) {
				refusals++;
				errno = EIO;
				return -1;
			}
		words[2] = 1;
	}
	static typeof(syscall) *real;
	real = real ?: dlsym(RTLD_NEXT, "syscall");
	return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

SCENARIO(packets_go_one_by_one_where_offload_is_refused)
{
	struct peer peer = spawn_on(1, trade_once);
	refuses_offload = true;
	trade_once(peer.line);
	EXPECT(refusals > 0 && refusals < 20);
	finish(peer);
}
