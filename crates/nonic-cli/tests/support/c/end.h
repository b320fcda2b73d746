/* One end of a connection: a QP, with its own CQs and memory. */
#pragma once
#include "scenario.h"

#include <infiniband/verbs.h>
#include <sys/mman.h>

enum {
	PORT = 1,
	IPV4_GID = 1,
	QKEY = 0x1234,
	GRH = 40,
	DEPTH = 32,
	SMALL = 64,
	/* More than a ring holds or one cross-process copy moves, and no multiple of either. */
	LARGE = (1 << 21) + 4099,
	AREA = 3 << 20,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		IBV_ACCESS_REMOTE_ATOMIC,
};

struct memory {
	/* What this end sends and writes, and the peer reads. */
	uint8_t out[AREA];
	/* Where its receives, READs and atomics land. */
	uint8_t in[AREA];
	/* Where the peer's WRITEs and atomics land. */
	uint8_t exposed[AREA];
};

/* What a peer needs to know. */
struct card {
	uint32_t qpn, key, srqn;
	uint16_t lid;
	union ibv_gid gid;
	uint64_t out, exposed;
};

/* 67 ms, for the ends that are yet to be made. */
static uint8_t usual_timeout = 14;
/* 2 s. Between hosts, a peer that a crowded machine starves uses up retries. */
static const uint8_t WIRE_TIMEOUT = 19;

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *sends, *receives;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct rdma_cm_id *id;
	struct ibv_ah *ah;
	struct memory *memory;
	struct ibv_mr *mr;
	uint8_t timeout, retries;
	struct card peer;
	/* Requests that have been posted and have not completed. */
	int sending, receiving;
};

static inline bool is_two_copy(void)
{
	return strcmp(getenv("NONIC_TWO_COPY") ?: "0", "1") == 0;
}

static inline struct ibv_context *open_device(void)
{
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = MUST(ibv_open_device(MUST(devices[0])));
	ibv_free_device_list(devices);
	return context;
}

/* Anywhere, if `address` is null. */
static inline struct memory *map_memory(void *address)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0);
	void *memory = mmap(address, sizeof(struct memory), PROT_READ | PROT_WRITE, flags, -1, 0);
	MUST(memory != MAP_FAILED);
	return memory;
}

/* Everything but the QP. */
static inline struct end *prepare_end(struct ibv_context *context, struct memory *memory)
{
	struct end *end = MUST(malloc(sizeof *end));
	*end = (struct end){.context = context, .memory = memory, .timeout = usual_timeout, .retries = 2};
	end->pd = MUST(ibv_alloc_pd(context));
	end->channel = MUST(ibv_create_comp_channel(context));
	end->sends = MUST(ibv_create_cq(context, 2 * DEPTH, end, end->channel, 0));
	end->receives = MUST(ibv_create_cq(context, 2 * DEPTH, end, end->channel, 0));
	end->mr = MUST(ibv_reg_mr(end->pd, memory, sizeof *memory, ALL_ACCESS | IBV_ACCESS_MW_BIND));
	return end;
}

static inline struct ibv_qp_init_attr qp_request(struct end *end, enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){.qp_context = end,
		.send_cq = end->sends,
		.recv_cq = end->receives,
		.srq = end->srq,
		.cap = {DEPTH, DEPTH, 2, 2, SMALL},
		.qp_type = type};
}

static inline struct end *add_qp(struct end *end, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr request = qp_request(end, type);
	end->qp = MUST(ibv_create_qp(end->pd, &request));
	return end;
}

static inline struct end *open_bare_end(void)
{
	return prepare_end(open_device(), map_memory(NULL));
}

static inline struct end *open_end(enum ibv_qp_type type)
{
	return add_qp(open_bare_end(), type);
}

static inline struct end *open_end_with_srq(void)
{
	struct end *end = open_bare_end();
	end->srq = MUST(ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){end, {DEPTH, 1, 0}}));
	return add_qp(end, IBV_QPT_RC);
}

static inline void close_end(struct end *end)
{
	OK(ibv_destroy_qp(end->qp));
	OK(end->ah ? ibv_destroy_ah(end->ah) : 0);
	OK(end->srq ? ibv_destroy_srq(end->srq) : 0);
	OK(ibv_dereg_mr(end->mr));
	OK(ibv_destroy_cq(end->sends));
	OK(ibv_destroy_cq(end->receives));
	OK(ibv_destroy_comp_channel(end->channel));
	OK(ibv_dealloc_pd(end->pd));
	OK(ibv_close_device(end->context));
	OK(munmap(end->memory, sizeof *end->memory));
	free(end);
}

static inline struct card card_of(struct end *end)
{
	struct ibv_port_attr port;
	OK(ibv_query_port(end->context, PORT, &port));
	struct card card = {.qpn = end->qp->qp_num,
		.key = end->mr->rkey,
		.lid = port.lid,
		.out = (uintptr_t)end->memory->out,
		.exposed = (uintptr_t)end->memory->exposed};
	OK(ibv_query_gid(end->context, PORT, IPV4_GID, &card.gid));
	return card;
}

static inline struct ibv_ah_attr path_to(struct card card)
{
	return (struct ibv_ah_attr){.grh = {.dgid = card.gid, .sgid_index = IPV4_GID, .hop_limit = 1},
		.dlid = card.lid,
		.is_global = 1,
		.port_num = PORT};
}

static inline int mask_for(struct end *end, enum ibv_qp_state state)
{
	enum { ROUTE = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN };
	static const int masks[][IBV_QPS_ERR + 1] = {
		[IBV_QPT_RC][IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPT_RC][IBV_QPS_RTR] = ROUTE | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPT_RC][IBV_QPS_RTS] =
			IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
		[IBV_QPT_UD][IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
		[IBV_QPT_UD][IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};
	return IBV_QP_STATE | masks[end->qp->qp_type == IBV_QPT_UD ? IBV_QPT_UD : IBV_QPT_RC][state];
}

static inline struct ibv_qp_attr values_for(struct end *end, enum ibv_qp_state state)
{
	return (struct ibv_qp_attr){.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = ALL_ACCESS,
		.ah_attr = path_to(end->peer),
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = end->peer.qpn,
		.max_dest_rd_atomic = 16,
		.max_rd_atomic = 16,
		.min_rnr_timer = 1,
		.rnr_retry = 7,
		.timeout = end->timeout,
		.retry_cnt = end->retries};
}

static inline void move_to(struct end *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr values = values_for(end, state);
	OK(ibv_modify_qp(end->qp, &values, mask_for(end, state)));
}

static inline enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr values;
	OK(ibv_query_qp(qp, &values, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
	return values.qp_state;
}

static inline void connect_to(struct end *end, struct card peer)
{
	end->peer = peer;
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		move_to(end, state);
	struct ibv_ah_attr path = path_to(peer);
	if (end->qp->qp_type == IBV_QPT_UD)
		end->ah = MUST(ibv_create_ah(end->pd, &path));
}

static inline void pair(struct end *one, struct end *other)
{
	connect_to(one, card_of(other));
	connect_to(other, card_of(one));
}

static inline struct card swap_cards(struct end *end, int line)
{
	struct card card = card_of(end);
	TELL(line, card);
	HEAR(line, card);
	return card;
}

/* Connects to the end of the process at the other end of `line`, which does likewise. */
static inline struct end *meet(struct end *end, int line)
{
	connect_to(end, swap_cards(end, line));
	keep_step(line);
	return end;
}

static inline struct ibv_sge piece(struct end *end, void *start, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)start, length, end->mr->lkey};
}

/* An atomic adds one. */
static inline int try_post(struct end *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	bool is_read = opcode == IBV_WR_RDMA_READ, is_atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct ibv_sge sge = piece(end, is_read || is_atomic ? end->memory->in : end->memory->out, length);
	struct ibv_send_wr *bad,
		request = {.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
	request.qp_type.xrc.remote_srqn = end->peer.srqn;
	if (end->ah)
		request.wr.ud = (typeof(request.wr.ud)){end->ah, end->peer.qpn, QKEY};
	else if (is_atomic)
		request.wr.atomic = (typeof(request.wr.atomic)){end->peer.exposed, 1, 0, end->peer.key};
	else
		request.wr.rdma = (typeof(request.wr.rdma)){is_read ? end->peer.out : end->peer.exposed, end->peer.key};
	return ibv_post_send(end->qp, &request, &bad);
}

static inline void post(struct end *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	OK(try_post(end, opcode, length));
	end->sending++;
}

static inline void post_receive(struct end *end)
{
	struct ibv_sge sge = piece(end, end->memory->in, AREA);
	struct ibv_recv_wr *bad, request = {.sg_list = &sge, .num_sge = 1};
	OK(end->srq ? ibv_post_srq_recv(end->srq, &request, &bad) : ibv_post_recv(end->qp, &request, &bad));
	end->receiving++;
}

static inline struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	EVENTUALLY(ibv_poll_cq(cq, 1, &wc) == 1);
	return wc;
}

static inline struct ibv_wc sent(struct end *end)
{
	end->sending--;
	return next_completion(end->sends);
}

static inline struct ibv_wc received(struct end *end)
{
	end->receiving--;
	return next_completion(end->receives);
}

static inline enum ibv_wc_status perform(struct end *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	post(end, opcode, length);
	return sent(end).status;
}

static inline bool stays_empty(struct ibv_cq *cq)
{
	rest_ms(WATCH_MS);
	return ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) == 0;
}

/* Differs from page to page, so that a misplaced piece shows. */
static inline uint8_t pattern(size_t index, uint32_t seed)
{
	return ((uint32_t)index + seed) * 2654435761u >> 24;
}

static inline void fill(uint8_t *bytes, size_t length, uint32_t seed)
{
	for (size_t index = 0; index < length; index++)
		bytes[index] = pattern(index, seed);
}

static inline bool holds(const uint8_t *bytes, size_t length, uint32_t seed)
{
	size_t index = 0;
	while (index < length && bytes[index] == pattern(index, seed))
		index++;
	return index == length;
}

static inline bool is_all(const uint8_t *bytes, size_t length, uint8_t value)
{
	return bytes[0] == value && memcmp(bytes, bytes + 1, length - 1) == 0;
}

/* One checked SEND between two ends of this process. */
static inline void deliver(struct end *from, struct end *to)
{
	uint32_t seed = random(), header = to->qp->qp_type == IBV_QPT_UD ? GRH : 0;
	fill(from->memory->out, SMALL, seed);
	post_receive(to);
	EQUAL(perform(from, IBV_WR_SEND, SMALL), IBV_WC_SUCCESS);
	EQUAL(received(to).byte_len, header + SMALL);
	EXPECT(holds(to->memory->in + header, SMALL, seed));
}

/* Two processes each SEND, WRITE, READ and add to the other, and check every byte. */
static inline void trade(struct end *end, int line, uint32_t length)
{
	struct memory *memory = end->memory;
	uint32_t own = random() + end->qp->qp_num, theirs;
	fill(memory->out, length, own);
	post_receive(end);
	TELL(line, own);
	HEAR(line, theirs);
	EQUAL(perform(end, IBV_WR_RDMA_WRITE, length), IBV_WC_SUCCESS);
	EQUAL(perform(end, IBV_WR_SEND, length), IBV_WC_SUCCESS);
	EQUAL(received(end).byte_len, length);
	EXPECT(holds(memory->in, length, theirs));
	EXPECT(holds(memory->exposed, length, theirs));

	memset(memory->in, 0, length);
	EQUAL(perform(end, IBV_WR_RDMA_READ, length), IBV_WC_SUCCESS);
	EXPECT(holds(memory->in, length, theirs));

	*(uint64_t *)memory->exposed = own;
	keep_step(line);
	EQUAL(perform(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_SUCCESS);
	keep_step(line);
	EQUAL(*(uint64_t *)memory->in, theirs);
	EQUAL(*(uint64_t *)memory->exposed, own + 1ull);
}

static inline void trade_both_sizes(struct end *end, int line)
{
	trade(end, line, SMALL);
	trade(end, line, LARGE);
}

static const struct stream {
	enum ibv_wr_opcode opcode;
	uint32_t length;
} STREAMS[] = {
	{IBV_WR_SEND, SMALL},
	{IBV_WR_SEND, LARGE},
	{IBV_WR_RDMA_WRITE, SMALL},
	{IBV_WR_RDMA_WRITE, LARGE},
	{IBV_WR_RDMA_READ, LARGE},
	{IBV_WR_ATOMIC_FETCH_AND_ADD, 8},
};

/* Keeps both queues busy until one more request completes, and gives its status. */
static inline enum ibv_wc_status pump(struct end *end, struct stream stream)
{
	struct ibv_wc wc;
	while (end->sending < 4)
		post(end, stream.opcode, stream.length);
	for (int64_t began = now_ms(); ibv_poll_cq(end->sends, 1, &wc) != 1; sched_yield()) {
		MUST(now_ms() - began < PATIENCE_MS);
		if (ibv_poll_cq(end->receives, 1, &wc) == 1)
			end->receiving--;
		while (end->receiving < DEPTH)
			post_receive(end);
	}
	end->sending--;
	return wc.status;
}

static inline enum ibv_wc_status pump_until_failure(struct end *end, struct stream stream)
{
	enum ibv_wc_status status;
	for (int64_t began = now_ms(); (status = pump(end, stream)) == IBV_WC_SUCCESS;)
		MUST(now_ms() - began < PATIENCE_MS);
	return status;
}

/* Every request of a failed QP comes back. Receives that were done by then keep their success. */
static inline void expect_flush(struct end *end)
{
	post_receive(end);
	while (end->sending)
		EQUAL(sent(end).status, IBV_WC_WR_FLUSH_ERR);
	while (received(end).status == IBV_WC_SUCCESS)
		MUST(end->receiving);
	while (end->receiving)
		EQUAL(received(end).status, IBV_WC_WR_FLUSH_ERR);
	EQUAL(state_of(end->qp), IBV_QPS_ERR);
}
