/* What a C program sees of an iWARP device, and what becomes of a connection when its process ends. */
#include "agents.h"
#include "cm.h"

/* Variant 0 stays on one host. In variant 1 the connections are TCP's, on an address of the scenario's own. */
static void pick_network(int variant)
{
	if (variant)
		use_own_address(220);
}

static struct connection new_connection(void)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct connection ends = connect_ends(route_to(listener), listener);
	ends.active->peer = card_of(ends.passive);
	ends.passive->peer = card_of(ends.active);
	return ends;
}

SCENARIO(the_device_says_what_it_is_and_what_it_lacks)
{
	struct end *end = open_bare_end();
	EQUAL(end->context->device->node_type, IBV_NODE_RNIC);
	EQUAL(end->context->device->transport_type, IBV_TRANSPORT_IWARP);
	struct ibv_port_attr port;
	OK(ibv_query_port(end->context, PORT, &port));
	EQUAL(port.link_layer, IBV_LINK_LAYER_ETHERNET);
	struct ibv_device_attr device;
	OK(ibv_query_device(end->context, &device));
	EQUAL(device.max_ah + device.max_mcast_grp, 0);
	EQUAL(device.device_cap_flags & (IBV_DEVICE_XRC | IBV_DEVICE_RC_RNR_NAK_GEN), 0);
	EXPECT(device.atomic_cap != IBV_ATOMIC_NONE);

	struct ibv_qp_init_attr datagrams = qp_request(end, IBV_QPT_UD);
	GIVES_NULL(ibv_create_qp(end->pd, &datagrams), EOPNOTSUPP);
	struct ibv_qp_init_attr_ex request = {.send_cq = end->sends,
		.recv_cq = end->receives,
		.cap = {1, 1, 1, 1, 0},
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM};
	GIVES_NULL(ibv_create_qp_ex(end->context, &request), EOPNOTSUPP);
	request.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	EXPECT(ibv_create_qp_ex(end->context, &request));
	EQUAL(try_post(new_connection().active, IBV_WR_SEND_WITH_IMM, 0), EOPNOTSUPP);
}

SCENARIOS(an_events_status_is_an_errno, 2)
{
	pick_network(variant);
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct end *refused = call(route_to(listener));
	OK(rdma_reject(EVENT(listener, CONNECT_REQUEST).is.id, "no", 2));
	struct event rejection = EVENT(refused->id, REJECTED);
	EQUAL(rejection.is.status, -ECONNREFUSED);
	EXPECT(rejection.is.param.conn.private_data_len == 2 && memcmp(rejection.data, "no", 2) == 0);
	struct rdma_cm_id *late = route_to(listener);
	OK(rdma_destroy_id(listener));
	EQUAL(EVENT(call(late)->id, REJECTED).is.status, -ECONNREFUSED);

	struct connection orderly = new_connection(), abortive = new_connection();
	OK(rdma_disconnect(orderly.active->id));
	EQUAL(EVENT(orderly.active->id, DISCONNECTED).is.status, 0);
	EQUAL(EVENT(orderly.passive->id, DISCONNECTED).is.status, 0);
	EQUAL(state_of(orderly.passive->qp), IBV_QPS_ERR);
	move_to(abortive.active, IBV_QPS_ERR);
	EQUAL(EVENT(abortive.passive->id, DISCONNECTED).is.status, -ECONNRESET);
}

static void trade_twice(int line)
{
	struct end *end = meet_by_cm(line, false);
	for (int round = 0; round < 2; round++) {
		await_cue(line);
		trade_both_sizes(end, line);
	}
}

SCENARIOS(a_connection_and_its_close_outlive_the_agent, 2)
{
	pick_network(variant);
	struct peer peer = spawn(trade_twice);
	struct end *end = meet_by_cm(peer.line, true);
	for (int round = 0; round < 2; round++) {
		if (round == 1)
			kill_agents();
		cue(peer.line);
		trade_both_sizes(end, peer.line);
	}
	finish(peer);
	EVENT(end->id, DISCONNECTED);
}

static void leave_a_child(int line)
{
	if (fork() != 0)
		cue(line);
	/* The child stays until the other end of the line has closed. */
	_exit(read(line, &(char){0}, 1) != 0);
}

static void fork_and_wait(int line)
{
	meet_by_cm(line, false);
	leave_a_child(line);
}

SCENARIOS(a_forked_child_does_not_hide_its_parents_death, 2)
{
	pick_network(variant);
	struct peer peer = spawn(fork_and_wait);
	struct end *end = meet_by_cm(peer.line, true);
	post_receive(end);
	await_cue(peer.line);
	kill_peer(peer);
	EVENT(end->id, DISCONNECTED);
	EQUAL(received(end).status, IBV_WC_WR_FLUSH_ERR);
}

static void fork_while_calling(int line)
{
	call(route_across(line));
	await_cue(line);
	leave_a_child(line);
}

static void fork_while_called(int line)
{
	EVENT(listen_for(line), CONNECT_REQUEST);
	await_cue(line);
	leave_a_child(line);
}

SCENARIOS(nor_does_it_in_a_handshake, 4)
{
	pick_network(choose(&variant, 2));
	struct peer peer = spawn(variant ? fork_while_calling : fork_while_called);
	struct rdma_cm_id *id =
		variant ? EVENT(listen_for(peer.line), CONNECT_REQUEST).is.id : call(route_across(peer.line))->id;
	keep_step(peer.line);
	kill_peer(peer);
	EVENT(id, REJECTED);
}

static void send_until_full_and_exit(int line)
{
	struct end *end = meet_by_cm(line, false);
	await_cue(line);
	fill(end->memory->out, 16 << 10, 5);
	for (int nth = 0; nth < DEPTH; nth++)
		post(end, IBV_WR_SEND, 16 << 10);
	int completed = 0;
	for (struct ibv_wc wc; ibv_poll_cq(end->sends, 1, &wc) == 1; completed++)
		EQUAL(wc.status, IBV_WC_SUCCESS);
	TELL(line, completed);
	_exit(0);
}

static void talk_and_then_receive(int line)
{
	struct end *end = meet_by_cm(line, true);
	for (int nth = 0; nth < DEPTH; nth++)
		post_receive(end);
	/* It leaves as soon as the first message has come, and would reset a socket that had simply closed. */
	post(end, IBV_WR_RDMA_WRITE, SMALL);
	cue(line);
	int completed;
	HEAR(line, completed);
	MUST(completed > 0);
	while (completed--)
		EQUAL(received(end).status, IBV_WC_SUCCESS);
	EXPECT(holds(end->memory->in, 16 << 10, 5));
}

static void relay(struct peer from, struct peer to)
{
	char message[256];
	MUST(readable_within(from.line, PATIENCE_MS));
	ssize_t length = read(from.line, message, sizeof message);
	MUST(length > 0 && write(to.line, message, length) == length);
}

SCENARIOS(every_send_that_completed_arrives_though_its_process_has_ended, 2)
{
	pick_network(variant);
	struct peer receiver = spawn(talk_and_then_receive), sender = spawn(send_until_full_and_exit);
	/* The port, the two cards, and the word that the receives are posted. */
	relay(receiver, sender);
	relay(sender, receiver);
	relay(receiver, sender);
	await_cue(receiver.line);
	stop(receiver);
	cue(sender.line);
	relay(sender, receiver);
	finish(sender);
	resume(receiver);
	finish(receiver);
}
