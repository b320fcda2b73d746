/* Sends that are built with the `ibv_wr_*` calls. */
#include "end.h"

enum {
	SENDS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	RELIABLE = SENDS | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_WRITE |
		IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
		IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW |
		IBV_QP_EX_WITH_ATOMIC_WRITE,
	IMMEDIATE = 0x01020304,
};

static struct end *near, *far;
static struct ibv_qp_ex *qp;

static struct ibv_qp *create(struct end *end, enum ibv_qp_type type, uint64_t operations)
{
	struct ibv_qp_init_attr_ex request = {.send_cq = end->sends,
		.recv_cq = end->receives,
		.cap = {DEPTH, DEPTH, 2, 2, SMALL},
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
		.send_ops_flags = operations};
	return ibv_create_qp_ex(end->context, &request);
}

static void set_up(enum ibv_qp_type type)
{
	near = open_bare_end();
	near->qp = MUST(create(near, type, type == IBV_QPT_RC ? RELIABLE : SENDS));
	qp = MUST(ibv_qp_to_qp_ex(near->qp));
	pair(near, far = open_end(type));
	fill(near->memory->out, 4096, 1);
	fill(far->memory->out, 4096, 2);
	qp->wr_flags = IBV_SEND_SIGNALED;
}

static void set_data(void *start, uint32_t length)
{
	ibv_wr_set_sge(qp, near->mr->lkey, (uintptr_t)start, length);
}

/* Builds one request, and expects it to complete as `kind`. */
#define RUN(kind, ...)                            \
	({                                        \
		ibv_wr_start(qp);                 \
		qp->wr_id = __LINE__;             \
		__VA_ARGS__;                      \
		OK(ibv_wr_complete(qp));          \
		struct ibv_wc wc = sent(near);    \
		EQUAL(wc.status, IBV_WC_SUCCESS); \
		EQUAL(wc.opcode, kind);           \
		EQUAL(wc.wr_id, qp->wr_id);       \
	})

static void expect_arrival(enum ibv_wc_opcode opcode, uint32_t length, unsigned flags, uint32_t tag)
{
	struct ibv_wc wc = received(far);
	EQUAL(wc.status, IBV_WC_SUCCESS);
	EQUAL(wc.opcode, opcode);
	EQUAL(wc.byte_len, length);
	EQUAL(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV), flags);
	EQUAL(flags ? wc.imm_data : 0, tag);
}

SCENARIO(sends_take_their_data_in_four_ways)
{
	set_up(IBV_QPT_RC);
	uint8_t *out = near->memory->out, unregistered[SMALL];
	struct ibv_sge sges[] = {piece(near, out + 2, 10), piece(near, out + 12, SMALL - 10)};
	struct ibv_data_buf pieces[] = {{out + 4, 1}, {out + 5, SMALL - 1}};
	fill(unregistered, SMALL, 4);
	for (int way = 0; way < 4; way++) {
		post_receive(far);
		if (way == 0)
			RUN(IBV_WC_SEND, ibv_wr_send(qp), set_data(out + 1, SMALL));
		if (way == 1)
			RUN(IBV_WC_SEND, ibv_wr_send(qp), ibv_wr_set_sge_list(qp, 2, sges));
		if (way == 2)
			RUN(IBV_WC_SEND, ibv_wr_send(qp), ibv_wr_set_inline_data(qp, unregistered, SMALL),
				memset(unregistered, 0, SMALL));
		if (way == 3)
			RUN(IBV_WC_SEND, ibv_wr_send(qp), ibv_wr_set_inline_data_list(qp, 2, pieces));
		expect_arrival(IBV_WC_RECV, SMALL, 0, 0);
		EXPECT(holds(far->memory->in, SMALL, 2 + way));
	}
}

SCENARIO(immediates_and_one_sided_operations)
{
	set_up(IBV_QPT_RC);
	struct card to = near->peer;
	uint64_t *fetched = (uint64_t *)near->memory->in, *word = (uint64_t *)far->memory->exposed;
	post_receive(far);
	RUN(IBV_WC_SEND, ibv_wr_send_imm(qp, IMMEDIATE), set_data(near->memory->out, 9));
	expect_arrival(IBV_WC_RECV, 9, IBV_WC_WITH_IMM, IMMEDIATE);

	post_receive(far);
	RUN(IBV_WC_RDMA_WRITE, ibv_wr_rdma_write(qp, to.key, to.exposed), set_data(near->memory->out, 100));
	RUN(IBV_WC_RDMA_WRITE, ibv_wr_rdma_write_imm(qp, to.key, to.exposed + 100, IMMEDIATE),
		set_data(near->memory->out + 100, 50));
	expect_arrival(IBV_WC_RECV_RDMA_WITH_IMM, 50, IBV_WC_WITH_IMM, IMMEDIATE);
	EXPECT(holds(far->memory->exposed, 150, 1));
	RUN(IBV_WC_RDMA_READ, ibv_wr_rdma_read(qp, to.key, to.out), set_data(fetched, 4096));
	EXPECT(holds(near->memory->in, 4096, 2));

	*word = 40;
	RUN(IBV_WC_FETCH_ADD, ibv_wr_atomic_fetch_add(qp, to.key, to.exposed, 2), set_data(fetched, 8));
	EXPECT(*fetched == 40 && *word == 42);
	RUN(IBV_WC_COMP_SWAP, ibv_wr_atomic_cmp_swp(qp, to.key, to.exposed, 42, 7), set_data(fetched, 8));
	EXPECT(*fetched == 42 && *word == 7);
}

SCENARIO(windows_are_bound_and_invalidated)
{
	set_up(IBV_QPT_RC);
	struct ibv_mw *window = MUST(ibv_alloc_mw(near->pd, IBV_MW_TYPE_2));
	struct ibv_mw_bind_info range = {near->mr, far->peer.exposed, SMALL, IBV_ACCESS_REMOTE_WRITE};
	far->peer.key = ibv_inc_rkey(window->rkey);
	RUN(IBV_WC_BIND_MW, ibv_wr_bind_mw(qp, window, far->peer.key, &range));
	EQUAL(perform(far, IBV_WR_RDMA_WRITE, SMALL), IBV_WC_SUCCESS);
	EXPECT(holds(near->memory->exposed, SMALL, 2));

	struct ibv_send_wr *bad, bind = {.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
	bind.bind_mw.mw = MUST(ibv_alloc_mw(far->pd, IBV_MW_TYPE_2));
	bind.bind_mw.rkey = ibv_inc_rkey(bind.bind_mw.mw->rkey);
	bind.bind_mw.bind_info = (struct ibv_mw_bind_info){far->mr, near->peer.exposed, SMALL, IBV_ACCESS_REMOTE_WRITE};
	OK(ibv_post_send(far->qp, &bind, &bad));
	OK(sent(far).status);
	post_receive(far);
	RUN(IBV_WC_SEND, ibv_wr_send_inv(qp, bind.bind_mw.rkey), set_data(near->memory->out, 1));
	expect_arrival(IBV_WC_RECV, 1, IBV_WC_WITH_INV, bind.bind_mw.rkey);

	RUN(IBV_WC_LOCAL_INV, ibv_wr_local_inv(qp, far->peer.key));
	EQUAL(perform(far, IBV_WR_RDMA_WRITE, SMALL), IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(a_datagram_takes_an_address)
{
	set_up(IBV_QPT_UD);
	post_receive(far);
	RUN(IBV_WC_SEND, ibv_wr_send_imm(qp, IMMEDIATE), ibv_wr_set_ud_addr(qp, near->ah, near->peer.qpn, QKEY),
		set_data(near->memory->out, SMALL));
	expect_arrival(IBV_WC_RECV, GRH + SMALL, IBV_WC_WITH_IMM, IMMEDIATE);
	EXPECT(holds(far->memory->in + GRH, SMALL, 1));
}

static void start_writes(int count)
{
	ibv_wr_start(qp);
	for (qp->wr_id = 0; qp->wr_id < count; qp->wr_id++) {
		ibv_wr_rdma_write(qp, near->peer.key, near->peer.exposed);
		set_data(near->memory->out, SMALL);
	}
}

SCENARIO(a_batch_is_posted_whole_or_not_at_all)
{
	set_up(IBV_QPT_RC);
	start_writes(2);
	ibv_wr_abort(qp);
	start_writes(2);
	ibv_wr_set_inline_data(qp, near->memory->out, 4096);
	EXPECT(ibv_wr_complete(qp) != 0);
	start_writes(8 * DEPTH);
	EXPECT(ibv_wr_complete(qp) != 0);
	EXPECT(stays_empty(near->sends) && is_all(far->memory->exposed, SMALL, 0));

	start_writes(DEPTH);
	OK(ibv_wr_complete(qp));
	for (int id = 0; id < DEPTH; id++)
		EQUAL(sent(near).wr_id, id);
	/* The older call works on the same QP. */
	deliver(near, far);
}

SCENARIO(only_what_was_asked_for_and_is_possible_is_offered)
{
	struct end *end = open_end(IBV_QPT_RC);
	EXPECT(!ibv_qp_to_qp_ex(end->qp));
	GIVES_NULL(create(end, IBV_QPT_UD, IBV_QP_EX_WITH_RDMA_WRITE), EOPNOTSUPP);
	GIVES_NULL(create(end, IBV_QPT_UC, IBV_QP_EX_WITH_RDMA_READ), EOPNOTSUPP);
	GIVES_NULL(create(end, IBV_QPT_RC, IBV_QP_EX_WITH_TSO), EOPNOTSUPP);
}

SCENARIO(an_atomic_write_takes_its_word_at_once)
{
	set_up(IBV_QPT_RC);
	uint64_t word = 5, *landed = (uint64_t *)far->memory->exposed;
	RUN(IBV_WC_ATOMIC_WRITE, ibv_wr_atomic_write(qp, near->peer.key, near->peer.exposed, &word), word = 6);
	EQUAL(*landed, 5);

	struct ibv_send_wr *bad, request = {.sg_list = &(struct ibv_sge){(uintptr_t)&word, 8},
		.num_sge = 1,
		.opcode = IBV_WR_ATOMIC_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {near->peer.exposed, near->peer.key}};
	EQUAL(ibv_post_send(near->qp, &request, &bad), EINVAL);
	request.send_flags |= IBV_SEND_INLINE;
	OK(ibv_post_send(near->qp, &request, &bad));
	EQUAL(sent(near).opcode, IBV_WC_ATOMIC_WRITE);
	EQUAL(*landed, 6);
	request.sg_list->length = 4;
	EQUAL(ibv_post_send(near->qp, &request, &bad), EINVAL);
	GIVES_NULL(create(near, IBV_QPT_UC, IBV_QP_EX_WITH_ATOMIC_WRITE), EOPNOTSUPP);
}
