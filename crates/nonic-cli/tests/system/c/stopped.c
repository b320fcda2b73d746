/* A peer that is stopped, as at a breakpoint, uses up no retries and makes no call wait. */
#include "breakpoint.h"
#include "cm.h"

static struct stream stream;

/* An adapter would give up after 8 µs. */
static struct end *meet_impatiently(int line)
{
	struct end *end = open_end(IBV_QPT_RC);
	end->timeout = 1;
	end->retries = 0;
	return meet(end, line);
}

static void be_a_target(int line)
{
	struct end *end = meet_impatiently(line);
	fill(end->memory->out, LARGE, 2);
	while (end->receiving < DEPTH)
		post_receive(end);
	keep_step(line);
	if (stream.opcode == IBV_WR_SEND) {
		while (end->receiving)
			EQUAL(received(end).byte_len, stream.length);
		EXPECT(holds(end->memory->in, stream.length, 1));
	}
	if (stream.opcode == IBV_WR_RDMA_WRITE)
		EXPECT(holds(end->memory->exposed, stream.length, 1));
	if (stream.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		EQUAL(*(uint64_t *)end->memory->exposed, DEPTH);
}

SCENARIOS(requests_wait_for_its_return_or_its_death, 2 * COUNT(STREAMS))
{
	bool returns = choose(&variant, 2);
	stream = STREAMS[variant];
	bool is_direct = !is_two_copy() && (stream.opcode == IBV_WR_RDMA_WRITE || stream.opcode == IBV_WR_RDMA_READ);
	struct peer peer = spawn(be_a_target);
	struct end *end = meet_impatiently(peer.line);
	fill(end->memory->out, LARGE, 1);
	await_cue(peer.line);
	stop(peer);
	while (end->sending < DEPTH)
		post(end, stream.opcode, stream.length);
	/* Small ones may go by the ring, which is quicker, but must not depend on its reader. */
	while (is_direct && end->sending)
		EQUAL(sent(end).status, IBV_WC_SUCCESS);
	EXPECT(stays_empty(end->sends));
	EQUAL(state_of(end->qp), IBV_QPS_RTS);

	if (!returns) {
		kill_peer(peer);
		EQUAL(pump_until_failure(end, stream), IBV_WC_RETRY_EXC_ERR);
		return expect_flush(end);
	}
	resume(peer);
	while (end->sending)
		EQUAL(sent(end).status, IBV_WC_SUCCESS);
	if (stream.opcode == IBV_WR_RDMA_READ)
		EXPECT(holds(end->memory->in, stream.length, 2));
	cue(peer.line);
	finish(peer);
}

SCENARIOS(everything_can_be_destroyed_with_requests_waiting, COUNT(STREAMS))
{
	struct peer peer = spawn(be_a_target);
	struct end *end = meet_impatiently(peer.line);
	await_cue(peer.line);
	stop(peer);
	while (end->sending < 4)
		post(end, STREAMS[variant].opcode, STREAMS[variant].length);
	close_end(end);
	kill_peer(peer);
}

enum withdrawal { DEREGISTER, DESTROY_QP, FAIL_QP, RESET_QP, WITHDRAWALS };
static enum { VISITOR_RUNS, VISITOR_IS_STOPPED, VISITOR_IS_ABOUT_TO_COPY, VISITORS } visitor;

static enum ibv_wc_status withdraw(struct end *end, enum withdrawal how)
{
	if (how == DEREGISTER)
		OK(ibv_dereg_mr(end->mr));
	else if (how == DESTROY_QP)
		OK(ibv_destroy_qp(end->qp));
	else
		move_to(end, how == FAIL_QP ? IBV_QPS_ERR : IBV_QPS_RESET);
	return how == DEREGISTER ? IBV_WC_REM_ACCESS_ERR : IBV_WC_RETRY_EXC_ERR;
}

static void stream_until_refused(int line)
{
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	memset(end->memory->out, 0xee, LARGE);
	OK(pump(end, stream));
	cue(line);
	if (visitor == VISITOR_IS_ABOUT_TO_COPY)
		stop_before_next_copy();
	enum ibv_wc_status status = pump_until_failure(end, stream);
	/* Nor has a READ seen what was stored after its permission ended. */
	EXPECT(!memchr(end->memory->in, 0x55, AREA));
	TELL(line, status);
}

SCENARIOS(withdrawn_memory_is_left_alone, WITHDRAWALS * VISITORS * 2)
{
	enum withdrawal how = choose(&variant, WITHDRAWALS);
	visitor = choose(&variant, VISITORS);
	stream = (struct stream){variant ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, LARGE};
	struct peer peer = spawn(stream_until_refused);
	struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
	await_cue(peer.line);
	if (visitor == VISITOR_IS_STOPPED)
		stop(peer);
	if (visitor == VISITOR_IS_ABOUT_TO_COPY)
		MUST(WIFSTOPPED(await_change(peer, WUNTRACED)));
	enum ibv_wc_status expected = withdraw(end, how), status;
	/* A byte of each page, from the end, is quick enough to meet a copy that is still under way. */
	volatile uint8_t *visited = variant ? end->memory->out : end->memory->exposed;
	for (int at = LARGE - 1; at >= 0; at -= 4096)
		visited[at] = 0x55;
	resume(peer);
	HEAR(peer.line, status);
	EQUAL(status, expected);
	for (int at = LARGE - 1; at >= 0; at -= 4096)
		MUST(visited[at] == 0x55);
	finish(peer);
}

static void take_one_datagram(int line)
{
	struct end *end = meet(open_end(IBV_QPT_UD), line);
	post_receive(end);
	cue(line);
	EQUAL(received(end).status, IBV_WC_SUCCESS);
	await_cue(line);
}

SCENARIO(a_stopped_datagram_receiver_holds_up_no_other)
{
	struct peer peer = spawn(take_one_datagram);
	struct end *end = meet(open_end(IBV_QPT_UD), peer.line), *other = open_end(IBV_QPT_UD);
	struct card stopped = end->peer;
	connect_to(other, card_of(end));
	await_cue(peer.line);
	stop(peer);
	for (int round = 0; round < 20; round++) {
		end->peer = stopped;
		for (int count = 0; count < 200; count++)
			OK(perform(end, IBV_WR_SEND, 4096));
		end->peer = card_of(other);
		deliver(end, other);
	}
	resume(peer);
	cue(peer.line);
	finish(peer);
}

static void serve(int line)
{
	struct end *end = meet_by_cm(line, true);
	trade_both_sizes(end, line);
	cue(line);
	EVENT(end->id, DISCONNECTED);
}

SCENARIO(a_stopped_listener_answers_later)
{
	struct peer peer = spawn(serve);
	struct rdma_cm_id *id = route_across(peer.line);
	stop(peer);
	struct end *end = call(id);
	EXPECT(stays_quiet(id));
	resume(peer);
	trade_both_sizes(establish(end, peer.line), peer.line);

	/* Disconnecting needs nothing of the peer. */
	await_cue(peer.line);
	stop(peer);
	OK(rdma_disconnect(id));
	EVENT(id, DISCONNECTED);
	resume(peer);
	finish(peer);
}

static void be_late_to_connect(int line)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct card card = swap_cards(end, line);
	end->peer = card;
	move_to(end, IBV_QPS_INIT);
	post_receive(end);
	raise(SIGSTOP);
	move_to(end, IBV_QPS_RTR);
	EQUAL(received(end).byte_len, SMALL);
}

SCENARIO(a_peer_stopped_before_it_connects_uses_up_no_retries)
{
	struct peer peer = spawn(be_late_to_connect);
	struct end *end = open_end(IBV_QPT_RC);
	end->timeout = 16;
	end->retries = 3;
	connect_to(end, swap_cards(end, peer.line));
	MUST(WIFSTOPPED(await_change(peer, WUNTRACED)));
	post(end, IBV_WR_SEND, SMALL);
	/* An adapter would give up after 1,074 ms. */
	rest_ms(1500);
	resume(peer);
	EQUAL(sent(end).status, IBV_WC_SUCCESS);
	finish(peer);
}
