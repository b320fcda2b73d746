/* The agent is killed while programs are stopped, or cannot start another. */
#include "agents.h"
#include "cm.h"
#include "complaints.h"

#include <sys/resource.h>

static void listen_then_trade(int line)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct rdma_cm_id *listener = listen_for(line);
	meet(end, line);
	await_cue(line);
	trade(end, line, SMALL);
	trade(establish(answer(listener), line), line, SMALL);
}

SCENARIO(a_stopped_program_keeps_its_numbers_and_gets_what_came_meanwhile)
{
	struct peer sleeper = spawn(listen_then_trade);
	uint16_t port;
	HEAR(sleeper.line, port);
	struct end *end = open_end(IBV_QPT_RC);
	struct card card = swap_cards(end, sleeper.line);
	stop(sleeper);
	for (int round = 0; round < 2; round++) {
		kill_agents();
		FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), address(host(), port)), EADDRINUSE);
	}
	connect_to(end, card);
	struct end *caller = call(resolve(new_id(RDMA_PS_TCP), address(host(), port)));
	resume(sleeper);
	keep_step(sleeper.line);
	cue(sleeper.line);
	trade(end, sleeper.line, SMALL);
	trade(establish(caller, sleeper.line), sleeper.line, SMALL);
	finish(sleeper);
}

static void listen_and_wait(int line)
{
	listen_for(line);
	await_cue(line);
}

static void be_refused(__attribute__((unused)) int line)
{
	catch_complaints();
	struct ibv_device **devices = ibv_get_device_list(NULL);
	bool has_opened = devices && devices[0] && ibv_open_device(devices[0]);
	expect_complaint("continue or end those that are stopped");
	EXPECT(!has_opened);
}

SCENARIOS(nothing_is_handed_out_while_every_program_is_stopped, 2)
{
	struct peer sleeper = spawn(listen_and_wait);
	uint16_t port;
	HEAR(sleeper.line, port);
	stop(sleeper);
	kill_agents();
	if (variant) {
		finish(spawn(be_refused));
		resume(sleeper);
		FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), address(host(), port)), EADDRINUSE);
	} else {
		kill_peer(sleeper);
		OK(rdma_bind_addr(new_id(RDMA_PS_TCP), address(host(), port)));
	}
}

SCENARIO(with_no_executable_traffic_goes_on_and_handshakes_fail_until_it_is_back)
{
	char *real = strdup(MUST(getenv("NONIC_AGENT"))), link[4096];
	snprintf(link, sizeof link, "%s/%s", MUST(getenv("TMPDIR")), fabric());
	OK(symlink(real, link));
	OK(setenv("NONIC_AGENT", link, true));
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct rdma_cm_id *other = new_listener(RDMA_PS_TCP);
	struct connection open = connect_ends(route_to(listener), listener);
	struct end *caller = call(route_to(new_listener(RDMA_PS_TCP)));
	OK(unlink(link));
	catch_complaints();
	kill_agents();
	expect_complaint("only established traffic goes on: cannot run");
	EQUAL(EVENT(caller->id, UNREACHABLE).is.status, -ETIMEDOUT);
	deliver(open.active, open.passive);
	FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), address(host(), 0)), EIO);
	OK(rdma_disconnect(open.active->id));
	EVENT(open.active->id, DISCONNECTED);
	uint16_t given_up = rdma_get_src_port(other);
	OK(rdma_destroy_id(other));

	OK(symlink(real, link));
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	EVENTUALLY(rdma_bind_addr(id, address(host(), 0)) == 0 || (rest_ms(20), false));
	/* What it let go of meanwhile is not forgotten. */
	OK(rdma_bind_addr(new_id(RDMA_PS_TCP), address(host(), given_up)));
	EVENT(open.passive->id, DISCONNECTED);
	EXPECT(stays_quiet(open.active->id));
	connect_ends(route_to(listener), listener);
}

static void receive_one(int line)
{
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	post_receive(end);
	keep_step(line);
}

SCENARIO(a_first_send_waits_for_a_program_that_has_been_stopped_since_the_kill)
{
	struct peer sleeper = spawn(receive_one);
	struct end *end = open_end(IBV_QPT_RC);
	struct card card = swap_cards(end, sleeper.line);
	keep_step(sleeper.line);
	await_cue(sleeper.line);
	stop(sleeper);
	kill_agents();
	connect_to(end, card);
	OK(try_post(end, IBV_WR_SEND, SMALL));
	rest_ms(1500);
	EXPECT(stays_empty(end->sends));
	resume(sleeper);
	EQUAL(sent(end).status, IBV_WC_SUCCESS);
	cue(sleeper.line);
	finish(sleeper);
}

SCENARIO(a_program_with_no_descriptor_to_spare_comes_back)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct rdma_cm_id *ids[] = {new_id(RDMA_PS_TCP), new_id(RDMA_PS_TCP)};
	pid_t agent = the_agent();
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 4096}));
	while (dup(STDERR_FILENO) >= 0)
		continue;
	OK(kill(agent, SIGKILL));
	FAILS(rdma_bind_addr(ids[0], address(host(), rdma_get_src_port(listener))), EADDRINUSE);
	OK(rdma_bind_addr(ids[1], address(host(), 0)));
}
