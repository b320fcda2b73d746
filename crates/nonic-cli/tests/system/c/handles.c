/* Pointers that would crash rdma-core are refused, and nothing is done through them. */
#include "cm.h"

/* Volatile, so that the compiler does not act on its being null. */
static void *volatile bad;

static void expect_refusals(int destroy_error)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct ibv_qp_init_attr request = qp_request(end, IBV_QPT_RC);
	struct ibv_ah_attr path = path_to(card_of(end));
	GIVES_NULL(ibv_open_device(bad), ENODEV);
	GIVES_NULL(ibv_alloc_pd(bad), EINVAL);
	GIVES_NULL(ibv_create_comp_channel(bad), EINVAL);
	GIVES_NULL(ibv_create_cq(bad, 1, NULL, NULL, 0), EINVAL);
	GIVES_NULL(ibv_reg_mr(bad, end->memory, SMALL, 0), EINVAL);
	GIVES_NULL(ibv_create_qp(bad, &request), EINVAL);
	GIVES_NULL(ibv_create_srq(bad, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}), EINVAL);
	GIVES_NULL(ibv_create_ah(bad, &path), EINVAL);
	GIVES_NULL(ibv_qp_to_qp_ex(bad), EINVAL);
	request.send_cq = bad;
	GIVES_NULL(ibv_create_qp(end->pd, &request), EINVAL);
	EQUAL(ibv_query_device(bad, &(struct ibv_device_attr){0}), EINVAL);
	FAILS(ibv_query_gid(bad, PORT, 0, &(union ibv_gid){0}), EINVAL);
	EQUAL(ibv_modify_qp(bad, &(struct ibv_qp_attr){0}, IBV_QP_STATE), EINVAL);
	EQUAL(ibv_query_qp(bad, &(struct ibv_qp_attr){0}, 0, &request), EINVAL);
	EQUAL(ibv_resize_cq(bad, 8), EINVAL);
	EQUAL(ibv_query_srq(bad, &(struct ibv_srq_attr){0}), EINVAL);
	FAILS(ibv_get_cq_event(bad, &(struct ibv_cq *){0}, &(void *){0}), EINVAL);
	FAILS(ibv_get_async_event(bad, &(struct ibv_async_event){0}), EINVAL);
	FAILS(ibv_close_device(bad), EINVAL);

	EQUAL(ibv_dealloc_pd(bad), destroy_error);
	EQUAL(ibv_dereg_mr(bad), destroy_error);
	EQUAL(ibv_destroy_cq(bad), destroy_error);
	EQUAL(ibv_destroy_qp(bad), destroy_error);
	EQUAL(ibv_destroy_srq(bad), destroy_error);
	EQUAL(ibv_destroy_ah(bad), destroy_error);
	EQUAL(ibv_destroy_comp_channel(bad), destroy_error);

	FAILS(rdma_bind_addr(bad, address(host(), 0)), EINVAL);
	FAILS(rdma_listen(bad, 1), EINVAL);
	FAILS(rdma_resolve_route(bad, 1), EINVAL);
	FAILS(rdma_connect(bad, NULL), EINVAL);
	FAILS(rdma_accept(bad, NULL), EINVAL);
	FAILS(rdma_disconnect(bad), EINVAL);
	FAILS(rdma_destroy_id(bad), EINVAL);
	FAILS(rdma_get_cm_event(bad, &(struct rdma_cm_event *){0}), EINVAL);
	FAILS(rdma_ack_cm_event(bad), EINVAL);

	pair(end, open_end(IBV_QPT_RC));
	EQUAL(perform(end, IBV_WR_RDMA_WRITE, SMALL), IBV_WC_SUCCESS);
}

SCENARIO(null_is_refused)
{
	expect_refusals(EINVAL);
}

SCENARIO(a_pointer_to_nothing_is_refused)
{
	bad = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	expect_refusals(ENOENT);
}

SCENARIO(an_object_of_another_type_is_refused)
{
	bad = MUST(ibv_alloc_mw(open_bare_end()->pd, IBV_MW_TYPE_1));
	expect_refusals(EINVAL);
	OK(ibv_dealloc_mw(bad));
}

SCENARIO(nothing_is_destroyed_twice)
{
	struct end *end = open_end_with_srq();
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
#define TWICE(call) (OK(call), EQUAL(call, ENOENT))
	TWICE(ibv_destroy_qp(end->qp));
	TWICE(ibv_destroy_srq(end->srq));
	TWICE(ibv_dereg_mr(end->mr));
	TWICE(ibv_destroy_cq(end->sends));
	TWICE(ibv_destroy_cq(end->receives));
	TWICE(ibv_destroy_comp_channel(end->channel));
	TWICE(ibv_dealloc_pd(end->pd));
	GIVES_NULL(ibv_reg_mr(end->pd, end->memory, SMALL, 0), EINVAL);
	OK(ibv_close_device(end->context));
	FAILS(ibv_close_device(end->context), EINVAL);
	OK(rdma_destroy_id(id));
	FAILS(rdma_destroy_id(id), EINVAL);
}

SCENARIO(a_missing_argument_is_refused)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	GIVES_NULL(ibv_create_qp(end->pd, bad), EINVAL);
	GIVES_NULL(ibv_create_srq(end->pd, bad), EINVAL);
	GIVES_NULL(ibv_create_ah(end->pd, bad), EINVAL);
	EQUAL(ibv_query_device(end->context, bad), EINVAL);
	EQUAL(ibv_modify_qp(end->qp, bad, IBV_QP_STATE), EINVAL);
	EQUAL(ibv_poll_cq(end->sends, 1, bad), -EINVAL);
	FAILS(ibv_query_gid(end->context, PORT, 0, bad), EINVAL);
	FAILS(ibv_get_cq_event(end->channel, bad, bad), EINVAL);
	FAILS(rdma_create_id(id->channel, bad, NULL, RDMA_PS_TCP), EINVAL);
	FAILS(rdma_bind_addr(id, bad), EINVAL);
	FAILS(rdma_resolve_addr(id, NULL, bad, 1), EINVAL);
	FAILS(rdma_get_cm_event(id->channel, bad), EINVAL);
}
