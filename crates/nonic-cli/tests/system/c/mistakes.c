/* Mistakes between a client and a server. Variant 1 has them on two hosts. */
#include "agents.h"
#include "facts.h"

/* From `split` on, both processes run the scenario. */
static bool is_server, is_on_wire;
static int line;
static struct peer server;
static const char *server_faults;
static struct end *end;
/* What `connect_qp` sets, and what `request` posts. */
static struct ibv_qp_attr values;
static struct ibv_sge sge;

#define MISTAKE(name) SCENARIOS(name, 2)

static void fork_server(void)
{
	int lines[2];
	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, lines));
	server = (struct peer){fork(), lines[0]};
	MUST(server.pid >= 0);
	is_server = server.pid == 0;
	role = is_server ? "server" : "client";
	line = lines[is_server];
	close(lines[!is_server]);
	prctl(PR_SET_PDEATHSIG, is_server ? SIGKILL : 0);
}

static void split(enum ibv_qp_type type)
{
	pid_t leader = getpid();
	fork_server();
	const char *host = own_address(220 + is_server, leader);
	is_on_wire = atoi(arguments[2]);
	if (is_on_wire) {
		OK(setenv("NONIC_NET", host, true));
		FACT("%s_host", "%s", role, host);
		FACT("at_%s", "on %s", role, host);
	} else
		FACT("at_%s", "in process %d (mistakes)", role, getpid());
	FACT("%s_pid", "%d", role, getpid());
	OK(is_server && server_faults && setenv("NONIC_FAULT", server_faults, true));
	end = open_end(type);
	FACT("%s", "QP %#08x", role, end->qp->qp_num);
	/* The clock runs long only where a stray request must be seen several times. */
	end->timeout = is_on_wire ? 16 : 12;
	end->retries = 7;
	end->peer = swap_cards(end, line);
	values = values_for(end, IBV_QPS_INIT);
	values.path_mtu = IBV_MTU_1024;
	sge = piece(end, end->memory->out, SMALL);
}

static void connect_qp_up_to(enum ibv_qp_state last)
{
	int only_rc = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	for (values.qp_state = IBV_QPS_INIT; values.qp_state <= last; values.qp_state++) {
		int mask = mask_for(end, values.qp_state);
		OK(ibv_modify_qp(end->qp, &values, end->qp->qp_type == IBV_QPT_RC ? mask : mask & ~only_rc));
	}
	if (end->qp->qp_type == IBV_QPT_UD)
		end->ah = MUST(ibv_create_ah(end->pd, &values.ah_attr));
	keep_step(line);
}

static void connect_qp(void)
{
	connect_qp_up_to(IBV_QPS_RTS);
}

static void part(void)
{
	keep_step(line);
	if (!is_server)
		finish(server);
}

static uint32_t qkey = QKEY;

static void request(enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr *bad,
		wr = {.wr_id = 7, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
	if (end->ah)
		wr.wr.ud = (typeof(wr.wr.ud)){end->ah, end->peer.qpn, qkey};
	else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic = (typeof(wr.wr.atomic)){end->peer.exposed, 1, 0, end->peer.key};
	else
		wr.wr.rdma = (typeof(wr.wr.rdma)){end->peer.exposed, end->peer.key};
	OK(ibv_post_send(end->qp, &wr, &bad));
}

/* The client makes its request. A send after it is flushed, of which nothing is to be said. */
static void attempt(enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	if (is_server)
		return;
	request(opcode);
	EQUAL(sent(end).status, status);
	if (status != IBV_WC_SUCCESS)
		EQUAL(perform(end, IBV_WR_SEND, SMALL), IBV_WC_WR_FLUSH_ERR);
}

/* The server fails too. */
static void be_refused(enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	attempt(opcode, status);
	EVENTUALLY(state_of(end->qp) == IBV_QPS_ERR);
	part();
}

static void go_unanswered(void)
{
	attempt(IBV_WR_SEND, IBV_WC_RETRY_EXC_ERR);
	part();
}

/* The client is to aim at a page of the server's. */
static struct ibv_mr *offer_page(struct ibv_pd *pd, int access)
{
	struct ibv_mr *mr = is_server ? new_page(pd, access) : NULL;
	if (is_server)
		TELL(line, *mr);
	else {
		struct ibv_mr theirs;
		HEAR(line, theirs);
		end->peer.key = theirs.rkey;
		end->peer.exposed = (uintptr_t)theirs.addr;
	}
	return mr;
}

static void offer_receive(struct ibv_sge room)
{
	struct ibv_recv_wr *bad, wr = {.wr_id = 9, .sg_list = &room, .num_sge = 1};
	OK(is_server ? ibv_post_recv(end->qp, &wr, &bad) : 0);
	keep_step(line);
}

MISTAKE(stale_rkey)
{
	split(IBV_QPT_RC);
	struct ibv_mr *mr = offer_page(end->pd, ALL_ACCESS);
	OK(is_server ? ibv_dereg_mr(mr) : 0);
	connect_qp();
	be_refused(IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
}

MISTAKE(unknown_rkey)
{
	split(IBV_QPT_RC);
	end->peer.key = 0x12345678;
	connect_qp();
	be_refused(IBV_WR_RDMA_READ, IBV_WC_REM_ACCESS_ERR);
}

MISTAKE(rkey_of_another_pd)
{
	split(IBV_QPT_RC);
	offer_page(MUST(ibv_alloc_pd(end->context)), ALL_ACCESS);
	connect_qp();
	be_refused(IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
}

MISTAKE(past_the_end)
{
	split(IBV_QPT_RC);
	offer_page(end->pd, ALL_ACCESS);
	end->peer.exposed += PAGE - SMALL + 1;
	connect_qp();
	be_refused(IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
}

MISTAKE(before_the_start)
{
	split(IBV_QPT_RC);
	offer_page(end->pd, ALL_ACCESS);
	end->peer.exposed -= 8;
	connect_qp();
	be_refused(IBV_WR_RDMA_READ, IBV_WC_REM_ACCESS_ERR);
}

MISTAKE(region_lacks_access)
{
	split(IBV_QPT_RC);
	offer_page(end->pd, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	connect_qp();
	be_refused(IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
}

MISTAKE(qp_lacks_access)
{
	split(IBV_QPT_RC);
	values.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	connect_qp();
	be_refused(IBV_WR_RDMA_READ, IBV_WC_REM_INV_REQ_ERR);
}

MISTAKE(misaligned_atomic)
{
	split(IBV_QPT_RC);
	end->peer.exposed += 4;
	sge.length = 8;
	connect_qp();
	be_refused(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_REM_INV_REQ_ERR);
}

MISTAKE(target_is_unmapped)
{
	split(IBV_QPT_RC);
	struct ibv_mr *mr = offer_page(end->pd, ALL_ACCESS);
	connect_qp();
	/* Nothing else can come to be mapped there. */
	OK(is_server ? mprotect(mr->addr, PAGE, PROT_NONE) : 0);
	keep_step(line);
	be_refused(IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
}

/* The client's own buffer is a page of its own. */
static struct ibv_mr *use_page(struct ibv_pd *pd, int access)
{
	if (is_server)
		return NULL;
	struct ibv_mr *mr = new_page(pd, access);
	sge = (struct ibv_sge){(uintptr_t)mr->addr, SMALL, mr->lkey};
	return mr;
}

static void fail_at_home(enum ibv_wr_opcode opcode)
{
	connect_qp();
	attempt(opcode, IBV_WC_LOC_PROT_ERR);
	part();
}

MISTAKE(stale_lkey)
{
	split(IBV_QPT_RC);
	struct ibv_mr *mr = use_page(end->pd, ALL_ACCESS);
	OK(is_server ? 0 : ibv_dereg_mr(mr));
	fail_at_home(IBV_WR_SEND);
}

MISTAKE(lkey_of_another_pd)
{
	split(IBV_QPT_RC);
	use_page(MUST(ibv_alloc_pd(end->context)), ALL_ACCESS);
	fail_at_home(IBV_WR_RDMA_WRITE);
}

MISTAKE(buffer_past_the_end)
{
	split(IBV_QPT_RC);
	use_page(end->pd, ALL_ACCESS);
	sge.length = PAGE + 2;
	fail_at_home(IBV_WR_SEND);
}

MISTAKE(read_into_a_read_only_region)
{
	split(IBV_QPT_RC);
	use_page(end->pd, 0);
	fail_at_home(IBV_WR_RDMA_READ);
}

MISTAKE(receive_with_no_key)
{
	split(IBV_QPT_RC);
	connect_qp();
	offer_receive((struct ibv_sge){sge.addr, SMALL, 0});
	be_refused(IBV_WR_SEND, IBV_WC_REM_OP_ERR);
}

MISTAKE(short_receive)
{
	split(IBV_QPT_RC);
	connect_qp();
	offer_receive(piece(end, end->memory->in, SMALL - 1));
	be_refused(IBV_WR_SEND, IBV_WC_REM_INV_REQ_ERR);
}

MISTAKE(no_receive)
{
	split(IBV_QPT_RC);
	values.rnr_retry = 2;
	connect_qp();
	attempt(IBV_WR_SEND, IBV_WC_RNR_RETRY_EXC_ERR);
	part();
}

MISTAKE(no_receive_and_endless_retries)
{
	split(IBV_QPT_RC);
	values.min_rnr_timer = 24;
	connect_qp();
	if (!is_server)
		request(IBV_WR_SEND);
	await_words("waiting for 3s: ");
	if (is_on_wire)
		await_words("waiting for 3s at ");
	offer_receive(sge);
	EQUAL((is_server ? received(end) : sent(end)).status, IBV_WC_SUCCESS);
	part();
}

/* Each wait is short, though together they are long. */
MISTAKE(receives_come_late_and_steadily)
{
	split(IBV_QPT_RC);
	values.min_rnr_timer = 20;
	connect_qp();
	for (int message = 0; message < 8; message++) {
		if (is_server) {
			rest_ms(450);
			post_receive(end);
		} else
			request(IBV_WR_SEND);
		EQUAL((is_server ? received(end) : sent(end)).status, IBV_WC_SUCCESS);
	}
	part();
}

MISTAKE(peer_was_killed)
{
	split(IBV_QPT_RC);
	values.retry_cnt = 1;
	connect_qp();
	while (is_server)
		pause();
	kill_peer(server);
	attempt(IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
}

/* The explanation is made with the QP locked, so it must not wait for the agent. */
SCENARIO(peer_has_faults)
{
	server_faults = "partition,seed=1";
	split(IBV_QPT_RC);
	values.retry_cnt = 1;
	connect_qp();
	if (!is_server) {
		pid_t agent = the_agent();
		OK(kill(agent, SIGSTOP));
		attempt(IBV_WR_SEND, IBV_WC_RETRY_EXC_ERR);
		OK(kill(agent, SIGCONT));
	}
	part();
}

MISTAKE(peer_was_destroyed)
{
	split(IBV_QPT_RC);
	connect_qp();
	OK(is_server ? ibv_destroy_qp(end->qp) : 0);
	keep_step(line);
	go_unanswered();
}

MISTAKE(peer_is_in_init)
{
	split(IBV_QPT_RC);
	connect_qp_up_to(is_server ? IBV_QPS_INIT : IBV_QPS_RTS);
	go_unanswered();
}

MISTAKE(peer_is_in_init_and_there_is_no_timeout)
{
	split(IBV_QPT_RC);
	values.timeout = 0;
	connect_qp_up_to(is_server ? IBV_QPS_INIT : IBV_QPS_RTS);
	if (!is_server)
		request(IBV_WR_SEND);
	await_words("waiting");
	/* Or the server's exit would end the wait, and that would be explained too. */
	OK(!is_server && ibv_destroy_qp(end->qp));
	part();
}

MISTAKE(peer_is_connected_elsewhere)
{
	split(IBV_QPT_RC);
	if (is_server)
		FACT("other", "QP %#08x", values.dest_qp_num ^= 1);
	connect_qp();
	go_unanswered();
}

MISTAKE(psns_differ)
{
	split(IBV_QPT_RC);
	values.sq_psn = 0x200;
	values.rq_psn = 0x100;
	connect_qp();
	go_unanswered();
}

MISTAKE(mtus_differ)
{
	split(IBV_QPT_RC);
	values.path_mtu = is_server ? IBV_MTU_512 : IBV_MTU_1024;
	sge.length = 2000;
	connect_qp();
	be_refused(IBV_WR_RDMA_WRITE, IBV_WC_REM_INV_REQ_ERR);
}

static void take_different_partitions(void)
{
	if (is_server || is_on_wire)
		NONIC("port pkeys 0xffff,0x8001");
	keep_step(line);
	PORT_EVENT(end->context, PKEY_CHANGE, PORT);
	values.pkey_index = is_server;
}

MISTAKE(pkeys_differ)
{
	split(IBV_QPT_RC);
	take_different_partitions();
	connect_qp();
	go_unanswered();
}

MISTAKE(wrong_lid)
{
	split(IBV_QPT_RC);
	if (!is_server)
		values.ah_attr = (struct ibv_ah_attr){.dlid = 77, .port_num = PORT};
	connect_qp();
	go_unanswered();
}

MISTAKE(wrong_gid)
{
	split(IBV_QPT_RC);
	if (!is_server)
		MUST(inet_pton(AF_INET6, "::ffff:203.0.113.9", &values.ah_attr.grh.dgid));
	connect_qp();
	go_unanswered();
}

MISTAKE(unreliable_write_is_refused)
{
	split(IBV_QPT_UC);
	offer_page(end->pd, IBV_ACCESS_LOCAL_WRITE);
	connect_qp();
	attempt(IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	await_words("dropped");
	part();
}

static void lose_datagram(void)
{
	attempt(IBV_WR_SEND, IBV_WC_SUCCESS);
	await_words("drop");
	part();
}

MISTAKE(qkeys_differ)
{
	split(IBV_QPT_UD);
	qkey = 0x4321;
	connect_qp();
	offer_receive(piece(end, end->memory->in, PAGE));
	lose_datagram();
}

MISTAKE(datagram_of_another_partition)
{
	split(IBV_QPT_UD);
	take_different_partitions();
	connect_qp();
	offer_receive(piece(end, end->memory->in, PAGE));
	lose_datagram();
}

MISTAKE(datagram_finds_no_receive)
{
	split(IBV_QPT_UD);
	connect_qp();
	lose_datagram();
}

MISTAKE(datagram_for_no_qp)
{
	split(IBV_QPT_UD);
	if (!is_server)
		FACT("other", "QP %#08x", end->peer.qpn ^= 1);
	connect_qp();
	lose_datagram();
}

MISTAKE(datagram_for_a_qp_in_init)
{
	split(IBV_QPT_UD);
	connect_qp_up_to(is_server ? IBV_QPS_INIT : IBV_QPS_RTS);
	lose_datagram();
}

MISTAKE(no_room_for_the_grh)
{
	split(IBV_QPT_UD);
	connect_qp();
	offer_receive(piece(end, end->memory->in, SMALL));
	attempt(IBV_WR_SEND, IBV_WC_SUCCESS);
	if (is_server)
		EQUAL(received(end).status, IBV_WC_LOC_LEN_ERR);
	part();
}

MISTAKE(datagram_past_the_mtu)
{
	split(IBV_QPT_UD);
	sge.length = 4097;
	connect_qp();
	attempt(IBV_WR_SEND, IBV_WC_LOC_LEN_ERR);
	part();
}

MISTAKE(last_datagram_to_a_peer_that_has_left)
{
	split(IBV_QPT_UD);
	connect_qp();
	offer_receive(piece(end, end->memory->in, PAGE));
	attempt(IBV_WR_SEND, IBV_WC_SUCCESS);
	if (is_server) {
		EQUAL(received(end).status, IBV_WC_SUCCESS);
		OK(ibv_destroy_qp(end->qp));
	}
	keep_step(line);
	attempt(IBV_WR_SEND, IBV_WC_SUCCESS);
	part();
}
