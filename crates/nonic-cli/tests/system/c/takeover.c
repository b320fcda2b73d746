/* The agent is killed, and a new one takes over. */
#include "agents.h"
#include "subnet.h"

static bool has_traded;

static struct end *outlive_the_agent(int line, bool is_killer)
{
	struct end *end = meet_by_cm(line, is_killer);
	if (has_traded)
		trade(end, line, SMALL);
	if (is_killer)
		kill_agents();
	keep_step(line);
	trade_both_sizes(end, line);
	return end;
}

static void outlive_then_wait(int line)
{
	outlive_the_agent(line, false);
	keep_step(line);
}

SCENARIOS(a_connection_goes_on_and_its_peers_death_is_told_once, 4)
{
	has_traded = choose(&variant, 2);
	struct peer peer = spawn(outlive_then_wait);
	struct end *end = outlive_the_agent(peer.line, true);
	await_cue(peer.line);
	/* It may die without ever having met the last agent. */
	if (variant) {
		stop(peer);
		kill_agents();
	}
	kill_peer(peer);
	EVENT(end->id, DISCONNECTED);
	kill_agents();
	EXPECT(stays_quiet(end->id));
	rdma_destroy_qp(end->id);
	OK(rdma_destroy_id(end->id));
}

static void call_and_trade(int line)
{
	trade(meet_by_cm(line, false), line, SMALL);
}

SCENARIO(a_listener_keeps_its_port_and_is_reached_by_a_newcomer)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	kill_agents();
	struct peer peer = spawn(call_and_trade);
	TELL(peer.line, (uint16_t){rdma_get_src_port(listener)});
	trade(establish(answer(listener), peer.line), peer.line, SMALL);
	finish(peer);
	FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), address(host(), rdma_get_src_port(listener))), EADDRINUSE);
}

static void find_the_second_port_down(int line)
{
	struct ibv_context *context = open_nth(0);
	EQUAL(port_of(context, 2).state, IBV_PORT_DOWN);
	cue(line);
	PORT_EVENT(context, PORT_ACTIVE, 2);
}

SCENARIO(ports_keep_their_state)
{
	shape("1", "2");
	struct ibv_context *context = open_nth(0);
	NONIC("port down nonic0/2");
	PORT_EVENT(context, PORT_ERR, 2);
	kill_agents();
	struct peer newcomer = spawn(find_the_second_port_down);
	await_cue(newcomer.line);
	EXPECT(has_no_event(context));
	kill_agents();
	NONIC("port up nonic0/2");
	PORT_EVENT(context, PORT_ACTIVE, 2);
	finish(newcomer);
}

enum { ROUNDS = 12 };

static void connect_again_and_again(int line)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct end *end = meet_by_cm(line, false);
		trade(end, line, SMALL);
		OK(rdma_disconnect(end->id));
		EVENT(end->id, DISCONNECTED);
	}
}

/* Later kills of a round may hit an agent that is still taking over. */
static void kill_in_each_round(int line)
{
	srand(1);
	for (int round = 0; round < ROUNDS; round++) {
		await_cue(line);
		for (int nth = 0; nth < 3; nth++) {
			EVENTUALLY(count_agents(&(pid_t){0}) > 0);
			usleep(rand() % (200 << rand() % 7));
			kill_agents();
		}
		cue(line);
	}
}

SCENARIO(no_call_and_no_event_is_lost_or_repeated_whenever_it_dies)
{
	struct peer killer = spawn(kill_in_each_round), caller = spawn(connect_again_and_again);
	open_device();
	for (int round = 0; round < ROUNDS; round++) {
		cue(killer.line);
		struct rdma_cm_id *listener = listen_for(caller.line);
		struct end *end = establish(answer(listener), caller.line);
		trade(end, caller.line, SMALL);
		EVENT(end->id, DISCONNECTED);
		await_cue(killer.line);
		EXPECT(!readable_within(listener->channel->fd, 0));
	}
	finish(caller);
	finish(killer);
}
