/* What a program sees when the command changes a port. */
#include "subnet.h"

/* PortInfo's physical states. */
enum { DISABLED = 3, LINK_UP = 5 };

SCENARIO(a_port_goes_down_and_comes_up)
{
	shape("2", "2");
	struct ibv_context *other = open_nth(0), *context = open_nth(1);
	NONIC("port down nonic1:2");
	PORT_EVENT(context, PORT_ERR, 2);
	EXPECT(port_of(context, 2).state == IBV_PORT_DOWN && port_of(context, 2).phys_state == DISABLED);
	EQUAL(port_of(context, 1).state, IBV_PORT_ACTIVE);
	NONIC("port up nonic1:2");
	PORT_EVENT(context, PORT_ACTIVE, 2);
	EXPECT(port_of(context, 2).state == IBV_PORT_ACTIVE && port_of(context, 2).phys_state == LINK_UP);
	EXPECT(has_no_event(context) && has_no_event(other));
}

static void run_asyncwatch(int line)
{
	OK(dup2(line, STDOUT_FILENO) < 0);
	OK(execlp("ibv_asyncwatch", "ibv_asyncwatch", NULL));
}

static bool prints(struct peer peer, const char *text)
{
	char line[256] = "";
	return readable_within(peer.line, PATIENCE_MS) && read(peer.line, line, sizeof line - 1) > 0 && strstr(line, text);
}

SCENARIO(stock_asyncwatch_prints_the_events)
{
	struct peer watcher = spawn(run_asyncwatch);
	MUST(prints(watcher, "nonic0: async event FD"));
	NONIC("port down");
	EXPECT(prints(watcher, "event_type IBV_EVENT_PORT_ERR (10), port 1"));
	NONIC("port up");
	EXPECT(prints(watcher, "event_type IBV_EVENT_PORT_ACTIVE (9), port 1"));
	kill_peer(watcher);
}

SCENARIO(a_lid_and_a_manager_change)
{
	OK(setenv("NONIC_LINK", "ib", 1));
	OK(setenv("NONIC_LMC", "2", 1));
	struct ibv_context *context = open_device();
	NONIC("port lid 0x40");
	PORT_EVENT(context, LID_CHANGE, PORT);
	NONIC("port manager 9");
	PORT_EVENT(context, SM_CHANGE, PORT);
	PORT_EVENT(context, CLIENT_REREGISTER, PORT);
	struct ibv_port_attr port = port_of(context, PORT);
	EXPECT(port.lid == 0x40 && port.lmc == 2 && port.sm_lid == 9 && has_no_event(context));
}

SCENARIO(a_pkey_table_changes_and_is_enforced)
{
	struct end *one = open_end(IBV_QPT_UD), *other = open_end(IBV_QPT_UD);
	pair(one, other);
	NONIC("port pkeys 0x0005,0x8006");
	PORT_EVENT(one->context, PKEY_CHANGE, PORT);
	for (int index = 0; index < 3; index++) {
		__be16 pkey;
		OK(ibv_query_pkey(one->context, PORT, index, &pkey));
		EQUAL(ntohs(pkey), ((uint16_t[]){0x0005, 0x8006, 0})[index]);
	}
	EQUAL(ibv_get_pkey_index(one->context, PORT, htons(0x8006)), 1);
	FAILS(ibv_get_pkey_index(one->context, PORT, htons(0xffff)), ENOENT);
	post_receive(other);
	EQUAL(perform(one, IBV_WR_SEND, SMALL), IBV_WC_SUCCESS);
	EVENTUALLY(port_of(other->context, PORT).bad_pkey_cntr == 1);
	EXPECT(stays_empty(other->receives));
	EQUAL(ntohs(route_to(new_listener(RDMA_PS_TCP))->route.path_rec->pkey), 0x8006);
}

static void serve_receives(int line)
{
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	for (post_receive(end);; post_receive(end))
		received(end);
}

SCENARIOS(a_transfer_survives_a_short_outage_and_fails_in_a_long_one, COUNT(STREAMS))
{
	struct peer peer = spawn(serve_receives);
	struct end *end = open_end(IBV_QPT_RC);
	/* No time-out at all, so that no outage is too long on a slow machine. */
	end->timeout = 0;
	meet(end, peer.line);
	EQUAL(pump(end, STREAMS[variant]), IBV_WC_SUCCESS);
	NONIC("port down");
	post(end, STREAMS[variant].opcode, STREAMS[variant].length);
	rest_ms(WATCH_MS);
	for (struct ibv_wc wc; ibv_poll_cq(end->sends, 1, &wc) == 1; end->sending--)
		EQUAL(wc.status, IBV_WC_SUCCESS);
	EXPECT(end->sending > 0);
	NONIC("port up");
	while (end->sending)
		EQUAL(sent(end).status, IBV_WC_SUCCESS);

	move_to(end, IBV_QPS_SQD);
	OK(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.timeout = 10}, IBV_QP_TIMEOUT));
	OK(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));
	NONIC("port down");
	EQUAL(pump_until_failure(end, STREAMS[variant]), IBV_WC_RETRY_EXC_ERR);
	expect_flush(end);
	kill_peer(peer);
}

static void hear_of_an_outage(int line)
{
	struct ibv_context *context = open_device();
	cue(line);
	PORT_EVENT(context, PORT_ERR, PORT);
	PORT_EVENT(context, PORT_ACTIVE, PORT);
}

SCENARIO(a_stopped_program_holds_no_command_up_and_hears_later)
{
	struct peer peer = spawn(hear_of_an_outage);
	await_cue(peer.line);
	stop(peer);
	NONIC("port down");
	NONIC("port up");
	resume(peer);
	finish(peer);
}

SCENARIO(an_outage_fails_a_request_even_to_a_stopped_peer)
{
	struct peer peer = spawn(serve_receives);
	struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
	stop(peer);
	NONIC("port down");
	EQUAL(perform(end, IBV_WR_SEND, SMALL), IBV_WC_RETRY_EXC_ERR);
	kill_peer(peer);
}
