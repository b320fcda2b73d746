/* Ends that the connection manager connects. */
#pragma once
#include "end.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

/* The reasons in a REJ message. */
enum { REJECT_TIMEOUT = 4, REJECT_NO_SERVICE = 8, REJECT_CONSUMER = 28 };

/* Set TEST_ADDRESS to an adapter's own address to run a scenario on that adapter. */
static inline const char *host(void)
{
	return getenv("TEST_ADDRESS") ?: "127.0.0.1";
}

/* An address under 127.`block` that only the leader's scenario has. It lasts until the next call. */
static inline const char *own_address(int block, pid_t leader)
{
	static char text[32];
	snprintf(text, sizeof text, "127.%d.%d.%d", block, leader >> 8 & 0xff, leader & 0xff);
	return text;
}

/* Puts the device on the network, at such an address. */
static inline void use_own_address(int block)
{
	const char *own = own_address(block, getpid());
	usual_timeout = WIRE_TIMEOUT;
	OK(setenv("NONIC_NET", own, true) || setenv("TEST_ADDRESS", own, true));
}

/* The port is in network order. The address lasts until the next call but one. */
static inline struct sockaddr *address(const char *text, uint16_t port)
{
	static struct sockaddr_in6 results[2];
	static int turn;
	struct sockaddr_in6 *six = &results[turn ^= 1];
	*six = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port};
	struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = port};
	if (inet_pton(AF_INET, text, &four.sin_addr) == 1)
		memcpy(six, &four, sizeof four);
	else
		MUST(inet_pton(AF_INET6, text, &six->sin6_addr) == 1);
	return (struct sockaddr *)six;
}

/* An acknowledged event, with its own copy of the private data. */
struct event {
	struct rdma_cm_event is;
	uint8_t data[256];
};

static inline struct event next_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event;
	MUST(readable_within(channel->fd, PATIENCE_MS));
	OK(rdma_get_cm_event(channel, &event));
	struct event copy = {.is = *event};
	if (event->param.conn.private_data)
		memcpy(copy.data, event->param.conn.private_data, event->param.conn.private_data_len);
	OK(rdma_ack_cm_event(event));
	return copy;
}

static inline struct event expect_event(struct rdma_cm_id *id, enum rdma_cm_event_type kind, const char *file, int line)
{
	bool has_come = readable_within(id->channel->fd, PATIENCE_MS);
	struct event event = has_come ? next_event(id->channel) : (struct event){0};
	if (has_come && event.is.event == kind)
		return event;
	report(file, line, "%s with status %d, not %s", has_come ? rdma_event_str(event.is.event) : "no event",
		event.is.status, rdma_event_str(kind));
	_exit(1);
}

/* The next event on the ID's channel, which must be of this kind. */
#define EVENT(id, kind) expect_event(id, RDMA_CM_EVENT_##kind, __FILE__, __LINE__)

static inline bool stays_quiet(struct rdma_cm_id *id)
{
	return !readable_within(id->channel->fd, WATCH_MS);
}

/* On a channel of its own. */
static inline struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	OK(rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, space));
	return id;
}

static inline struct rdma_cm_id *listen_at(struct rdma_cm_id *id, struct sockaddr *where)
{
	OK(rdma_bind_addr(id, where));
	OK(rdma_listen(id, 8));
	return id;
}

static inline struct rdma_cm_id *new_listener(enum rdma_port_space space)
{
	return listen_at(new_id(space), address(host(), 0));
}

static inline struct rdma_cm_id *resolve(struct rdma_cm_id *id, struct sockaddr *destination)
{
	OK(rdma_resolve_addr(id, NULL, destination, PATIENCE_MS));
	EVENT(id, ADDR_RESOLVED);
	OK(rdma_resolve_route(id, PATIENCE_MS));
	EVENT(id, ROUTE_RESOLVED);
	return id;
}

static inline struct rdma_cm_id *route_to(struct rdma_cm_id *listener)
{
	return resolve(new_id(listener->ps), address(host(), rdma_get_src_port(listener)));
}

static inline struct end *end_of(struct rdma_cm_id *id)
{
	struct end *end = prepare_end(id->verbs, map_memory(NULL));
	struct ibv_qp_init_attr request = qp_request(end, id->qp_type);
	if (id->qp_type == IBV_QPT_RC)
		OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &end->timeout, 1));
	OK(rdma_create_qp(id, end->pd, &request));
	end->id = id;
	end->qp = id->qp;
	return end;
}

#define TERMS(...)                  \
	(&(struct rdma_conn_param){ \
		.responder_resources = 4, .initiator_depth = 4, .retry_count = 2, .rnr_retry_count = 7, __VA_ARGS__})

static inline struct end *call(struct rdma_cm_id *id)
{
	struct end *end = end_of(id);
	OK(rdma_connect(id, TERMS()));
	return end;
}

static inline struct end *answer(struct rdma_cm_id *listener)
{
	struct end *end = end_of(EVENT(listener, CONNECT_REQUEST).is.id);
	OK(rdma_accept(end->id, TERMS()));
	return end;
}

struct connection {
	struct end *active, *passive;
};

/* Both ends are in this process. */
static inline struct connection connect_ends(struct rdma_cm_id *caller, struct rdma_cm_id *listener)
{
	struct end *active = call(caller), *passive = answer(listener);
	EVENT(active->id, ESTABLISHED);
	EVENT(passive->id, ESTABLISHED);
	return (struct connection){active, passive};
}

static inline struct rdma_cm_id *listen_for(int line)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	TELL(line, (uint16_t){rdma_get_src_port(listener)});
	return listener;
}

static inline struct rdma_cm_id *route_across(int line)
{
	uint16_t port;
	HEAR(line, port);
	return resolve(new_id(RDMA_PS_TCP), address(host(), port));
}

static inline struct end *establish(struct end *end, int line)
{
	EVENT(end->id, ESTABLISHED);
	end->peer = swap_cards(end, line);
	return end;
}

/* The process at the other end of `line` takes the other part. */
static inline struct end *meet_by_cm(int line, bool is_passive)
{
	return establish(is_passive ? answer(listen_for(line)) : call(route_across(line)), line);
}
