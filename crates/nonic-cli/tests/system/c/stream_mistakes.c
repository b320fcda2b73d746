/* Mistakes on iWARP. A plain TCP socket stands in for a peer that is not nonic. */
#include "facts.h"

#include <sys/resource.h>

enum { SERVICE = 7471 };

static struct end *client, *server;

static void name_ends(void)
{
	QP_FACT("client", client->qp);
	QP_FACT("server", server->qp);
	FACT("caller", "127.0.0.1:%d", ntohs(rdma_get_src_port(client->id)));
	FACT("listener", "127.0.0.1:%d", ntohs(rdma_get_src_port(server->id)));
}

static void connect_pair(void)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct connection connection = connect_ends(route_to(listener), listener);
	client = connection.active, server = connection.passive;
	client->peer = (struct card){.key = server->mr->rkey, .exposed = (uintptr_t)server->memory->exposed};
	name_ends();
}

static void aim_at_page(int access, int offset)
{
	struct ibv_mr *mr = new_page(server->pd, access);
	client->peer.key = mr->rkey;
	client->peer.out = client->peer.exposed = (uintptr_t)mr->addr + offset;
}

static void await_end(void)
{
	EVENT(client->id, DISCONNECTED);
	EVENT(server->id, DISCONNECTED);
	EVENTUALLY(state_of(client->qp) == IBV_QPS_ERR && state_of(server->qp) == IBV_QPS_ERR);
}

SCENARIO(write_past_the_end)
{
	connect_pair();
	aim_at_page(ALL_ACCESS, PAGE - SMALL + 1);
	post(client, IBV_WR_RDMA_WRITE, SMALL);
	await_end();
}

SCENARIO(read_without_the_right)
{
	connect_pair();
	aim_at_page(IBV_ACCESS_LOCAL_WRITE, 0);
	EQUAL(perform(client, IBV_WR_RDMA_READ, SMALL), IBV_WC_REM_ACCESS_ERR);
	await_end();
}

SCENARIO(read_into_private_memory)
{
	connect_pair();
	client->mr = MUST(ibv_reg_mr(client->pd, client->memory, sizeof *client->memory, IBV_ACCESS_LOCAL_WRITE));
	EQUAL(perform(client, IBV_WR_RDMA_READ, SMALL), IBV_WC_LOC_PROT_ERR);
	await_end();
}

SCENARIO(no_receive)
{
	connect_pair();
	post(client, IBV_WR_SEND, SMALL);
	await_end();
}

SCENARIO(short_receive)
{
	connect_pair();
	struct ibv_sge sge = piece(server, server->memory->in, SMALL - 1);
	struct ibv_recv_wr *bad, wr = {.wr_id = 9, .sg_list = &sge, .num_sge = 1};
	OK(ibv_post_recv(server->qp, &wr, &bad));
	post(client, IBV_WR_SEND, SMALL);
	await_end();
}

SCENARIO(passive_end_sends_first)
{
	connect_pair();
	post(server, IBV_WR_SEND, SMALL);
	await_words("waiting");
}

SCENARIO(ordinary_teardown)
{
	connect_pair();
	deliver(client, server);
	post_receive(server);
	OK(rdma_disconnect(client->id));
	await_end();
	EQUAL(received(server).status, IBV_WC_WR_FLUSH_ERR);
}

/* Variant 1 has private data. */
SCENARIOS(rejected, 2)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	client = call(route_to(listener));
	QP_FACT("client", client->qp);
	OK(rdma_reject(EVENT(listener, CONNECT_REQUEST).is.id, "later", variant ? 5 : 0));
	EVENT(client->id, REJECTED);
}

/* Each scenario has loopback addresses of its own. */
static struct sockaddr *place(int host)
{
	const char *text = own_address(224 + host, getpid());
	FACT("host%d", "%s", host, text);
	if (host == 0)
		OK(setenv("NONIC_NET", text, true));
	return address(text, htons(SERVICE));
}

static void call_out(struct sockaddr *where)
{
	client = call(resolve(new_id(RDMA_PS_TCP), where));
	QP_FACT("client", client->qp);
}

SCENARIO(nobody_listens)
{
	call_out(address(host(), htons(SERVICE)));
	EVENT(client->id, REJECTED);
}

SCENARIO(nobody_listens_on_another_host)
{
	place(0);
	call_out(place(1));
	EVENT(client->id, REJECTED);
}

static const char REPLY[20] = "MPA ID Rep Frame\x40\x01", REPLY_FOR_MARKERS[20] = "MPA ID Rep Frame\xc0\x01";

/* Takes the client's call and its request, and gives this answer. */
static int answer_with(const char *answer, size_t length)
{
	place(0);
	struct sockaddr *where = place(1);
	int door = socket(AF_INET, SOCK_STREAM, 0);
	OK(setsockopt(door, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
	OK(bind(door, where, sizeof(struct sockaddr_in)) || listen(door, 1));
	call_out(where);
	int stream = accept(door, NULL, NULL);
	MUST(recv(stream, (char[24]){0}, 24, MSG_WAITALL) == 24 && write(stream, answer, length) == length);
	return stream;
}

SCENARIO(listener_speaks_another_protocol)
{
	answer_with("HTTP/1.1 400 Bad Request\r\n", 26);
	EVENT(client->id, REJECTED);
}

SCENARIO(listener_hangs_up)
{
	close(answer_with("", 0));
	EVENT(client->id, REJECTED);
}

SCENARIO(listener_demands_markers)
{
	answer_with(REPLY_FOR_MARKERS, sizeof REPLY_FOR_MARKERS);
	EVENT(client->id, REJECTED);
}

/* The stream is reset, is cut, or has a frame whose CRC is wrong. */
SCENARIOS(stream_breaks, 3)
{
	int stream = answer_with(REPLY, sizeof REPLY);
	EVENT(client->id, ESTABLISHED);
	static const char EMPTY_WRITE[20] = "\x00\x0e\xc1\x40";
	if (variant == 0)
		OK(setsockopt(stream, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
	else
		MUST(write(stream, EMPTY_WRITE, variant == 1 ? 10 : sizeof EMPTY_WRITE) > 0);
	if (variant < 2)
		close(stream);
	EVENT(client->id, DISCONNECTED);
	EVENTUALLY(state_of(client->qp) == IBV_QPS_ERR);
}

/* Variant 1 demands markers. */
SCENARIOS(caller_is_turned_away, 2)
{
	struct sockaddr *where = place(0);
	listen_at(new_id(RDMA_PS_TCP), where);
	int knock = socket(AF_INET, SOCK_STREAM, 0), stream = socket(AF_INET, SOCK_STREAM, 0);
	OK(connect(knock, where, sizeof(struct sockaddr_in)) || close(knock));
	OK(connect(stream, where, sizeof(struct sockaddr_in)));
	static const char GREETINGS[][20] = {"GET / HTTP/1.1\r\n\r\n", "MPA ID Req Frame\xc0\x01"};
	MUST(write(stream, GREETINGS[variant], 20) == 20);
	await_words("turned away");
}

static void ask_to_connect(int stream, struct sockaddr *where)
{
	OK(connect(stream, where, sizeof(struct sockaddr_in)));
	MUST(write(stream, "MPA ID Req Frame\x40\x01\0", 20) == 20);
}

SCENARIO(requests_are_left_unanswered)
{
	enum { MOST = 32, LIMIT = 2 * MOST, REJECTION_FLAG = 0x20 };
	struct sockaddr *where = place(0);
	struct rdma_cm_id *listener = new_id(RDMA_PS_TCP), *last;
	listen_at(listener, where);
	/* The callers' sockets lie above the limit, where they take none of the listener's room. */
	int callers[MOST + 2];
	for (int nth = 0; nth < COUNT(callers); nth++) {
		int low = socket(AF_INET, SOCK_STREAM, 0);
		callers[nth] = fcntl(low, F_DUPFD, LIMIT);
		close(low);
	}
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}));
	for (int nth = 0; nth < MOST; nth++) {
		ask_to_connect(callers[nth], where);
		last = EVENT(listener, CONNECT_REQUEST).is.id;
	}
	char reply[20];
	ask_to_connect(callers[MOST], where);
	HEAR(callers[MOST], reply);
	EXPECT(reply[16] & REJECTION_FLAG);
	OK(rdma_reject(last, NULL, 0));
	ask_to_connect(callers[MOST + 1], where);
	EVENT(listener, CONNECT_REQUEST);
}

/* Gives one of them. */
static int use_up_descriptors(void)
{
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
	int first = dup(STDIN_FILENO);
	while (dup(STDIN_FILENO) >= 0)
		;
	return first;
}

SCENARIO(caller_has_no_descriptor)
{
	client = end_of(route_to(new_listener(RDMA_PS_TCP)));
	QP_FACT("client", client->qp);
	use_up_descriptors();
	OK(rdma_connect(client->id, TERMS()));
	EVENT(client->id, UNREACHABLE);
}

SCENARIO(listener_has_no_descriptor)
{
	struct sockaddr *where = place(0);
	struct rdma_cm_id *listener = listen_at(new_id(RDMA_PS_TCP), where);
	int stream = socket(AF_INET, SOCK_STREAM, 0), spare = use_up_descriptors();
	ask_to_connect(stream, where);
	char said[256] = "";
	EVENTUALLY(pread(STDERR_FILENO, said, sizeof said - 1, 0) > 0 && strstr(said, "caller"));
	EXPECT(stays_quiet(listener));
	close(spare);
	EVENT(listener, CONNECT_REQUEST);
}
