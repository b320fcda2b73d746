/* The ways between two processes, and a checked exchange over each. */
#pragma once
#include "cm.h"

/* Too long for a lane or a packet, and no multiple of either. */
enum { MEDIUM = 100003 };

static const struct route {
	const char *link;
	bool is_between_hosts;
} ROUTES[] = {{"ib", false}, {"roce", true}, {"iwarp", false}, {"iwarp", true}};

/* A host is a loopback address, which is the scenario's own. */
static inline void move_to_host(int host, pid_t leader)
{
	const char *address = own_address(230 + host, leader);
	OK(setenv("NONIC_NET", address, true));
	if (host == 0)
		OK(setenv("TEST_ADDRESS", address, true));
}

/* Starts a peer at the far end of the route. This process is then at the near end. */
static inline struct peer spawn_across(int route, void (*play)(int line))
{
	/* Four times as long, since the peer may be under a debugger. */
	usual_timeout = WIRE_TIMEOUT + 2;
	OK(setenv("NONIC_LINK", ROUTES[route].link, true));
	if (!ROUTES[route].is_between_hosts)
		return spawn(play);
	move_to_host(0, getpid());
	move_to_host(1, getpid());
	struct peer peer = spawn(play);
	move_to_host(0, getpid());
	return peer;
}

/* Each operation at two sizes, and a completion event. */
static inline void exchange(struct end *end, int line)
{
	OK(ibv_req_notify_cq(end->receives, 0));
	trade(end, line, SMALL);
	trade(end, line, MEDIUM);
	struct ibv_cq *cq;
	void *context;
	MUST(readable_within(end->channel->fd, PATIENCE_MS));
	OK(ibv_get_cq_event(end->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	keep_step(line);
}

static inline void hang_up(struct end *end)
{
	OK(rdma_disconnect(end->id));
	EVENT(end->id, DISCONNECTED);
	rdma_destroy_qp(end->id);
	OK(ibv_dereg_mr(end->mr) || ibv_destroy_cq(end->sends) || ibv_destroy_cq(end->receives));
	OK(ibv_destroy_comp_channel(end->channel) || ibv_dealloc_pd(end->pd));
	struct rdma_event_channel *channel = end->id->channel;
	OK(rdma_destroy_id(end->id));
	rdma_destroy_event_channel(channel);
	OK(munmap(end->memory, sizeof *end->memory));
	free(end);
}

/* A whole connection, which frees all that it made. The other end of `line` plays `serve`. */
static inline void visit(int line)
{
	struct end *end = meet_by_cm(line, false);
	exchange(end, line);
	hang_up(end);
}

static inline void serve(int line)
{
	struct rdma_cm_id *listener = listen_for(line);
	struct end *end = establish(answer(listener), line);
	OK(rdma_destroy_id(listener));
	exchange(end, line);
	hang_up(end);
}
