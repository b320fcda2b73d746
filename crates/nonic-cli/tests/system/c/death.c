/* A peer that ends, in any way and at any moment, never hangs or corrupts the survivor. */
#include "cm.h"

static enum death { EXITS, IS_KILLED, EXECS, IS_KILLED_BUT_LEAVES_A_CHILD, EXECS_BUT_LEAVES_A_CHILD, DEATHS } death;
static struct stream stream;
static bool by_cm;

/* The child holds every descriptor and mapping for as long as the survivor lives. */
static void leave_a_child(int line)
{
	pid_t child = fork();
	MUST(child >= 0);
	if (child == 0)
		_exit(poll(&(struct pollfd){line, POLLRDHUP, 0}, 1, -1) < 0);
}

static void die(int line)
{
	if (death == IS_KILLED_BUT_LEAVES_A_CHILD || death == EXECS_BUT_LEAVES_A_CHILD)
		leave_a_child(line);
	if (death == EXITS)
		exit(failures != 0);
	if (death == EXECS || death == EXECS_BUT_LEAVES_A_CHILD)
		OK(execlp("sleep", "sleep", "600", NULL));
	raise(SIGKILL);
}

static void die_on_cue(int line)
{
	await_cue(line);
	die(line);
}

static void await_death(struct peer peer)
{
	if (death == EXECS || death == EXECS_BUT_LEAVES_A_CHILD) {
		EVENTUALLY(strcmp(file_text("/proc/%d/comm", peer.pid), "sleep\n") == 0);
	} else {
		EQUAL(await_change(peer, 0), death == EXITS ? 0 : SIGKILL);
	}
}

static void have_die(struct peer peer)
{
	cue(peer.line);
	await_death(peer);
}

static struct end *connect_across(int line, bool is_passive)
{
	return by_cm ? meet_by_cm(line, is_passive) : meet(open_end(IBV_QPT_RC), line);
}

static void trade_then_die(int line)
{
	trade(connect_across(line, true), line, SMALL);
	die_on_cue(line);
}

SCENARIOS(at_rest_a_request_runs_out_of_retries, DEATHS * COUNT(STREAMS))
{
	death = choose(&variant, DEATHS);
	stream = STREAMS[variant];
	struct peer peer = spawn(trade_then_die);
	struct end *end = connect_across(peer.line, false);
	trade(end, peer.line, SMALL);
	have_die(peer);
	EQUAL(state_of(end->qp), IBV_QPS_RTS);

	int64_t began = now_ms();
	post(end, stream.opcode, stream.length);
	post(end, stream.opcode, stream.length);
	EQUAL(sent(end).status, IBV_WC_RETRY_EXC_ERR);
	EXPECT(now_ms() - began >= end->retries * (4096ll << end->timeout) / 1000000);
	expect_flush(end);
	close_end(end);
}

SCENARIOS(at_rest_the_cm_tells_and_disconnecting_flushes, DEATHS)
{
	death = variant;
	by_cm = true;
	struct peer peer = spawn(trade_then_die);
	struct end *end = connect_across(peer.line, false);
	trade(end, peer.line, SMALL);
	post_receive(end);
	OK(ibv_req_notify_cq(end->receives, 0));
	have_die(peer);
	EQUAL(EVENT(end->id, DISCONNECTED).is.status, 0);
	EXPECT(stays_empty(end->receives));
	EQUAL(state_of(end->qp), IBV_QPS_RTS);

	OK(rdma_disconnect(end->id));
	EXPECT(readable_within(end->channel->fd, PATIENCE_MS));
	EQUAL(received(end).status, IBV_WC_WR_FLUSH_ERR);
	rdma_destroy_qp(end->id);
	OK(rdma_destroy_id(end->id));
}

/* From a thread of its own, so that it comes in the middle of the other thread's call. */
static void *die_meanwhile(void *line)
{
	die_on_cue((intptr_t)line);
	return NULL;
}

static void stream_until_death(int line)
{
	struct end *end = connect_across(line, true);
	start_thread(die_meanwhile, (void *)(intptr_t)line);
	for (;;)
		OK(pump(end, stream));
}

SCENARIOS(in_the_middle_of_streams_both_ways, DEATHS * 2 * COUNT(STREAMS))
{
	death = choose(&variant, DEATHS);
	by_cm = choose(&variant, 2);
	stream = STREAMS[variant];
	struct peer peer = spawn(stream_until_death);
	struct end *end = connect_across(peer.line, false);
	fill(end->memory->out, SMALL, 1);
	for (int count = 0; count < 8; count++)
		OK(pump(end, stream));
	cue(peer.line);
	EQUAL(pump_until_failure(end, stream), IBV_WC_RETRY_EXC_ERR);
	await_death(peer);
	if (by_cm) {
		EVENT(end->id, DISCONNECTED);
		OK(rdma_disconnect(end->id));
	}
	expect_flush(end);
	EXPECT(holds(end->memory->out, SMALL, 1));

	/* The same QP is as good as new. */
	struct end *other = open_end(IBV_QPT_RC);
	move_to(end, IBV_QPS_RESET);
	pair(end, other);
	deliver(end, other);
	deliver(other, end);
}

/* An adapter would wait for ever, but here it is known that no answer can come. */
SCENARIOS(a_timeout_of_zero_does_not_outwait_the_dead, DEATHS)
{
	death = variant;
	struct peer peer = spawn(trade_then_die);
	struct end *end = open_end(IBV_QPT_RC);
	end->timeout = 0;
	trade(meet(end, peer.line), peer.line, SMALL);
	/* The peer has no receive, so this is still waiting when it dies. */
	post(end, IBV_WR_SEND, SMALL);
	have_die(peer);
	EQUAL(sent(end).status, IBV_WC_RETRY_EXC_ERR);
}

static void send_then_die(int line)
{
	struct end *end = connect_across(line, true);
	fill(end->memory->out, stream.length, 7);
	await_cue(line);
	OK(perform(end, IBV_WR_SEND, stream.length));
	die(line);
}

SCENARIOS(last_words_are_delivered, DEATHS * 2)
{
	death = choose(&variant, DEATHS);
	stream.length = variant ? LARGE : SMALL;
	struct peer peer = spawn(send_then_die);
	struct end *end = connect_across(peer.line, false);
	post_receive(end);
	have_die(peer);
	EQUAL(received(end).byte_len, stream.length);
	EXPECT(holds(end->memory->in, stream.length, 7));
}

static void receive_then_die(int line)
{
	struct end *end = open_end(IBV_QPT_RC);
	connect_to(end, swap_cards(end, line));
	post_receive(end);
	cue(line);
	OK(received(end).status);
	die(line);
}

SCENARIOS(a_send_that_was_received_succeeds, DEATHS * 2)
{
	death = choose(&variant, DEATHS);
	struct peer peer = spawn(receive_then_die);
	struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
	post(end, IBV_WR_SEND, variant ? LARGE : SMALL);
	await_death(peer);
	EQUAL(sent(end).status, IBV_WC_SUCCESS);
}

static enum { REQUEST_UNREAD, REQUEST_READ, ACCEPTED, STEPS } step;

static void call_then_die(int line)
{
	call(route_across(line));
	cue(line);
	die_on_cue(line);
}

SCENARIOS(the_caller_dies_in_the_handshake, DEATHS * STEPS)
{
	death = choose(&variant, DEATHS);
	step = variant;
	struct peer peer = spawn(call_then_die);
	struct rdma_cm_id *listener = listen_for(peer.line);
	await_cue(peer.line);
	MUST(readable_within(listener->channel->fd, PATIENCE_MS));
	if (step == REQUEST_UNREAD)
		have_die(peer);
	struct end *end = end_of(EVENT(listener, CONNECT_REQUEST).is.id);
	post_receive(end);
	if (step == ACCEPTED)
		OK(rdma_accept(end->id, TERMS()));
	if (step != REQUEST_UNREAD)
		have_die(peer);

	struct event event = EVENT(listener, REJECTED);
	EXPECT(event.is.id == end->id);
	/* The reply may or may not have reached the caller. */
	EXPECT(event.is.status == REJECT_TIMEOUT || (step == ACCEPTED && event.is.status == REJECT_CONSUMER));
	EQUAL(received(end).status, IBV_WC_WR_FLUSH_ERR);
	FAILS(rdma_accept(end->id, TERMS()), EINVAL);
	rdma_destroy_qp(end->id);
	OK(rdma_destroy_id(end->id));

	struct connection next = connect_ends(route_to(listener), listener);
	deliver(next.active, next.passive);
}

static void listen_then_die(int line)
{
	struct rdma_cm_id *listener = listen_for(line);
	MUST(readable_within(listener->channel->fd, PATIENCE_MS));
	if (step == REQUEST_READ)
		EVENT(listener, CONNECT_REQUEST);
	if (step == ACCEPTED)
		answer(listener);
	die(line);
}

SCENARIOS(the_listener_dies_in_the_handshake, DEATHS * STEPS)
{
	death = choose(&variant, DEATHS);
	step = variant;
	struct peer peer = spawn(listen_then_die);
	struct end *end = call(route_across(peer.line));
	post_receive(end);
	await_death(peer);
	if (step == ACCEPTED) {
		/* The reply is already on its way, and nothing recalls it. */
		EVENT(end->id, ESTABLISHED);
		EVENT(end->id, DISCONNECTED);
		rdma_disconnect(end->id);
	} else {
		EQUAL(EVENT(end->id, REJECTED).is.status, REJECT_CONSUMER);
	}
	EQUAL(received(end).status, IBV_WC_WR_FLUSH_ERR);

	/* Its port answers no more, and is free. */
	struct sockaddr *port = rdma_get_peer_addr(end->id);
	EQUAL(EVENT(call(resolve(new_id(RDMA_PS_TCP), port))->id, REJECTED).is.status, REJECT_NO_SERVICE);
	OK(rdma_bind_addr(new_id(RDMA_PS_TCP), port));
}
