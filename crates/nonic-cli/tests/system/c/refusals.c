/* Bad flags, masks and requests get the errno that an adapter gives. */
#include "end.h"

SCENARIO(regions)
{
	struct end *end = open_bare_end();
	uint8_t *start = end->memory->out;
	GIVES_NULL(ibv_reg_mr(end->pd, start, SMALL, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	GIVES_NULL(ibv_reg_mr(end->pd, start, SMALL, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	GIVES_NULL(ibv_reg_mr(end->pd, start, SMALL, 1 << 19), EINVAL);
	GIVES_NULL(ibv_reg_mr(end->pd, start, SIZE_MAX, 0), EINVAL);
	GIVES_NULL(ibv_reg_mr(end->pd, NULL, SMALL, 0), EFAULT);
	GIVES_NULL(ibv_reg_mr_iova(end->pd, start, SMALL, 1, 0), EINVAL);
	void *fixed = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	GIVES_NULL(ibv_reg_mr(end->pd, fixed, SMALL, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	EXPECT(ibv_reg_mr(end->pd, fixed, SMALL, IBV_ACCESS_REMOTE_READ));
	/* Optional flags are hints, known or not. */
	EXPECT(ibv_reg_mr(end->pd, start, SMALL, IBV_ACCESS_RELAXED_ORDERING | 1 << 25));
	GIVES_NULL(ibv_alloc_mw(end->pd, 3), EINVAL);
}

SCENARIO(queues)
{
	struct end *end = open_bare_end();
	struct ibv_context *context = end->context;
	struct ibv_device_attr device;
	OK(ibv_query_device(context, &device));
	GIVES_NULL(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	GIVES_NULL(ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL);
	GIVES_NULL(ibv_create_cq(context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
	GIVES_NULL(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);
	GIVES_NULL(ibv_create_cq(context, 1, NULL, NULL, -1), EINVAL);
	GIVES_NULL(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 1, .comp_mask = 1 << 9}), EINVAL);
	EQUAL(ibv_resize_cq(end->sends, 0), EINVAL);
	OK(ibv_resize_cq(end->sends, 1000));
	EXPECT(end->sends->cqe >= 1000);

#define REFUSES_QP(change)                                                \
	({                                                                \
		struct ibv_qp_init_attr qp = qp_request(end, IBV_QPT_RC); \
		change;                                                   \
		GIVES_NULL(ibv_create_qp(end->pd, &qp), EINVAL);          \
	})
	REFUSES_QP(qp.qp_type = 77);
	REFUSES_QP(qp.recv_cq = NULL);
	REFUSES_QP(qp.cap.max_send_wr = device.max_qp_wr + 1);
	REFUSES_QP(qp.cap.max_recv_sge = device.max_sge + 1);
	REFUSES_QP(qp.cap.max_inline_data = 1 << 20);

	GIVES_NULL(ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){.attr = {0, 1, 0}}), EINVAL);
	struct ibv_srq *srq = MUST(ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
	struct ibv_srq_attr sizes = {.srq_limit = device.max_srq_wr + 1};
	EQUAL(ibv_modify_srq(srq, &sizes, IBV_SRQ_LIMIT), EINVAL);
	OK(ibv_query_srq(srq, &sizes));
	EXPECT(sizes.max_wr >= DEPTH && sizes.srq_limit == 0);
}

SCENARIO(qp_changes)
{
	struct end *end = open_end(IBV_QPT_RC);
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = PORT};
	EQUAL(ibv_modify_qp(end->qp, &init, mask & ~IBV_QP_PORT), EINVAL);
	EQUAL(ibv_modify_qp(end->qp, &init, mask | IBV_QP_QKEY), EINVAL);
	EXPECT(ibv_modify_qp(end->qp, &init, mask | 1 << 29) != 0);
	EQUAL(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 2}, mask), EINVAL);
	EQUAL(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE), EINVAL);
	EQUAL(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = 42}, IBV_QP_STATE), EINVAL);
	EQUAL(state_of(end->qp), IBV_QPS_RESET);

	/* What the mask does not name may be rubbish. */
	move_to(end, IBV_QPS_INIT);
	memset(&init, 0xff, sizeof init);
	init.qp_state = IBV_QPS_ERR;
	OK(ibv_modify_qp(end->qp, &init, IBV_QP_STATE));
	EQUAL(end->qp->state, IBV_QPS_ERR);
}

static void expect_second_refused(struct end *end, struct ibv_send_wr second, int error)
{
	struct ibv_send_wr *bad = NULL, third = {3, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED},
			   first = third;
	first.wr_id = 1;
	first.next = &second;
	second.next = &third;
	EQUAL(ibv_post_send(end->qp, &first, &bad), error);
	EXPECT(bad == &second);
	EQUAL(next_completion(end->sends).wr_id, 1);
	EXPECT(stays_empty(end->sends));
}

SCENARIO(a_list_of_sends_stops_at_the_bad_one)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct ibv_sge sges[100] = {piece(end, end->memory->out, 4096)};
	struct ibv_send_wr *bad = NULL, early = {.opcode = IBV_WR_SEND};
	EQUAL(ibv_post_send(end->qp, &early, &bad), EINVAL);
	EXPECT(bad == &early);

	pair(end, open_end(IBV_QPT_RC));
	expect_second_refused(end, (struct ibv_send_wr){.sg_list = sges, .num_sge = COUNT(sges)}, EINVAL);
	expect_second_refused(
		end, (struct ibv_send_wr){.sg_list = sges, .num_sge = 1, .send_flags = IBV_SEND_INLINE}, EINVAL);
	expect_second_refused(end, (struct ibv_send_wr){.sg_list = sges, .num_sge = -1}, EINVAL);
	expect_second_refused(end, (struct ibv_send_wr){.opcode = 99}, EINVAL);
}

SCENARIOS(a_list_of_receives_stops_where_the_queue_is_full, 2)
{
	struct end *end = variant ? open_end_with_srq() : open_end(IBV_QPT_RC);
	struct ibv_recv_wr *bad = NULL, list[8 * DEPTH] = {0};
	for (int index = 1; index < COUNT(list); index++)
		list[index - 1].next = &list[index];
	move_to(end, IBV_QPS_INIT);
	EQUAL(end->srq ? ibv_post_srq_recv(end->srq, list, &bad) : ibv_post_recv(end->qp, list, &bad), ENOMEM);
	EXPECT(bad >= list + DEPTH && bad < list + COUNT(list));
	if (end->srq)
		EQUAL(ibv_post_recv(end->qp, list, &bad), EINVAL);
}

SCENARIO(what_is_in_use_is_busy)
{
	struct end *end = open_end_with_srq();
	EQUAL(ibv_dealloc_pd(end->pd), EBUSY);
	EQUAL(ibv_destroy_cq(end->sends), EBUSY);
	EQUAL(ibv_destroy_cq(end->receives), EBUSY);
	EQUAL(ibv_destroy_srq(end->srq), EBUSY);
	EQUAL(ibv_destroy_comp_channel(end->channel), EBUSY);
	struct end *other = open_end(IBV_QPT_RC);
	pair(end, other);
	deliver(other, end);
	close_end(end);
}

SCENARIO(a_changed_handle_names_nothing)
{
	struct end *end = open_end(IBV_QPT_RC);
#define WITH_BAD_HANDLE(object, destroy) \
	(object->handle ^= 1 << 20, EQUAL(destroy(object), ENOENT), object->handle ^= 1 << 20)
	WITH_BAD_HANDLE(end->qp, ibv_destroy_qp);
	WITH_BAD_HANDLE(end->mr, ibv_dereg_mr);
	WITH_BAD_HANDLE(end->sends, ibv_destroy_cq);
	WITH_BAD_HANDLE(end->pd, ibv_dealloc_pd);
	close_end(end);
}

SCENARIO(objects_of_two_contexts_do_not_mix)
{
	struct end *end = open_bare_end(), *other = open_bare_end();
	struct ibv_qp_init_attr request = qp_request(other, IBV_QPT_RC);
	GIVES_NULL(ibv_create_qp(end->pd, &request), EINVAL);
}
