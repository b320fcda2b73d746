/* What the device lacks gives EOPNOTSUPP, which is what programs look for before they fall back. */
#include "cm.h"

SCENARIO(objects)
{
	struct end *end = open_end(IBV_QPT_UD);
	struct ibv_context *context = end->context;
	GIVES_NULL(ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){0}), EOPNOTSUPP);
	GIVES_NULL(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = SMALL}), EOPNOTSUPP);
	GIVES_NULL(ibv_alloc_td(context, &(struct ibv_td_init_attr){0}), EOPNOTSUPP);
	GIVES_NULL(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){.pd = end->pd}), EOPNOTSUPP);
	GIVES_NULL(ibv_alloc_null_mr(end->pd), EOPNOTSUPP);
	GIVES_NULL(ibv_create_flow(end->qp, &(struct ibv_flow_attr){0}), EOPNOTSUPP);
	GIVES_NULL(ibv_create_wq(context, &(struct ibv_wq_init_attr){0}), EOPNOTSUPP);
	GIVES_NULL(ibv_import_pd(context, end->pd->handle), EOPNOTSUPP);
	GIVES_NULL(ibv_reg_dmabuf_mr(end->pd, 0, 0, 0, -1, 0), EOPNOTSUPP);
	GIVES_NULL(ibv_reg_mr(end->pd, end->memory, SMALL, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);

	struct ibv_qp_init_attr raw = qp_request(end, IBV_QPT_RAW_PACKET);
	struct ibv_cq_init_attr_ex stamped = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
	struct ibv_srq_init_attr_ex tagged = {.attr = {1, 1, 0},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_TM,
		.pd = end->pd};
	GIVES_NULL(ibv_create_qp(end->pd, &raw), EOPNOTSUPP);
	GIVES_NULL(ibv_create_cq_ex(context, &stamped), EOPNOTSUPP);
	GIVES_NULL(ibv_create_srq_ex(context, &tagged), EOPNOTSUPP);
}

SCENARIO(operations)
{
	struct end *end = open_end(IBV_QPT_UD);
	struct ibv_device_attr device;
	pair(end, open_end(IBV_QPT_UD));
	OK(ibv_query_device(end->context, &device));
	EQUAL(device.max_mcast_grp, 0);
	EQUAL(ibv_attach_mcast(end->qp, &(union ibv_gid){{0xff}}, 0), EOPNOTSUPP);
	FAILS(rdma_join_multicast(new_listener(RDMA_PS_UDP), address("239.0.0.1", 0), NULL), EOPNOTSUPP);
	EQUAL(ibv_query_ece(end->qp, &(struct ibv_ece){0}), EOPNOTSUPP);
	EQUAL(ibv_modify_cq(end->sends, &(struct ibv_modify_cq_attr){0}), EOPNOTSUPP);
	EQUAL(try_post(end, IBV_WR_TSO, SMALL), EOPNOTSUPP);
	EQUAL(ibv_query_qp_data_in_order(end->qp, IBV_WR_SEND, 0), 0);
}
