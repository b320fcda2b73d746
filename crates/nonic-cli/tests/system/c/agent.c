/* The agent comes when it is needed and goes when it is not, and traffic does not depend on it. */
#include "agents.h"
#include "cm.h"

static pid_t the_agent(void)
{
	pid_t agent;
	/* Those that lost the race for the socket are on their way out. */
	EVENTUALLY(count_agents(&agent) == 1);
	return agent;
}

static void await_no_agent(void)
{
	EVENTUALLY(count_agents(&(pid_t){0}) == 0 || (rest_ms(20), false));
}

static bool has_socket(void)
{
	FILE *sockets = MUST(fopen("/proc/net/unix", "re"));
	bool is_found = false;
	for (char line[512]; fgets(line, sizeof line, sockets);)
		is_found |= strstr(line, fabric()) != NULL;
	fclose(sockets);
	return is_found;
}

static void trade_on_cue(int line)
{
	await_cue(line);
	trade(meet(open_end(IBV_QPT_RC), line), line, SMALL);
}

SCENARIO(fifty_programs_at_once_share_one_agent)
{
	struct peer peers[50];
	for (int index = 0; index < COUNT(peers); index++)
		peers[index] = spawn(trade_on_cue);
	for (int index = 0; index < COUNT(peers); index++)
		cue(peers[index].line);
	for (int index = 0; index < COUNT(peers); index++)
		MUST(readable_within(peers[index].line, PATIENCE_MS));
	pid_t agent = the_agent();
	for (int index = 0; index < COUNT(peers); index++) {
		trade(meet(open_end(IBV_QPT_RC), peers[index].line), peers[index].line, SMALL);
		finish(peers[index]);
	}
	EQUAL(the_agent(), agent);
}

static void open_and_wait(int line)
{
	new_listener(RDMA_PS_TCP);
	keep_step(line);
}

SCENARIO(it_leaves_by_itself_and_comes_back_on_demand)
{
	EQUAL(count_agents(&(pid_t){0}), 0);
	struct peer peer = spawn(open_and_wait);
	await_cue(peer.line);
	/* Neither Ctrl-C nor a closed terminal is meant for it. */
	EXPECT(getsid(the_agent()) != getsid(0));
	EXPECT(has_socket());
	kill_peer(peer);
	await_no_agent();
	EVENTUALLY(!has_socket());

	peer = spawn(trade_on_cue);
	cue(peer.line);
	trade(meet(open_end(IBV_QPT_RC), peer.line), peer.line, SMALL);
	finish(peer);
}

static bool by_cm, has_traded;

static struct end *outlive_the_agent(int line, bool is_killer)
{
	struct end *end = by_cm ? meet_by_cm(line, is_killer) : meet(open_end(IBV_QPT_RC), line);
	if (has_traded)
		trade(end, line, SMALL);
	if (is_killer) {
		OK(kill(the_agent(), SIGKILL));
		await_no_agent();
	}
	keep_step(line);
	trade_both_sizes(end, line);
	return end;
}

static void outlive_then_wait(int line)
{
	outlive_the_agent(line, false);
	keep_step(line);
}

SCENARIOS(connections_outlive_it, 4)
{
	by_cm = choose(&variant, 2);
	has_traded = variant;
	struct peer peer = spawn(outlive_then_wait);
	struct end *end = outlive_the_agent(peer.line, true);
	await_cue(peer.line);
	kill_peer(peer);
	EQUAL(perform(end, IBV_WR_SEND, SMALL), IBV_WC_RETRY_EXC_ERR);
	if (by_cm) {
		OK(rdma_disconnect(end->id));
		EVENT(end->id, DISCONNECTED);
		rdma_destroy_qp(end->id);
		OK(rdma_destroy_id(end->id));
	} else {
		close_end(end);
	}
}

SCENARIO(a_handshake_fails_with_it)
{
	struct end *end = call(route_to(new_listener(RDMA_PS_TCP)));
	OK(kill(the_agent(), SIGKILL));
	EQUAL(EVENT(end->id, UNREACHABLE).is.status, -ETIMEDOUT);
}
