/* What the device lacks gives EOPNOTSUPP, which is what programs look for before they fall back. */
#include "end.h"

SCENARIO(objects)
{
	struct end *end = open_end(IBV_QPT_UD);
	struct ibv_context *context = end->context;
	GIVES_NULL(ibv_create_flow(end->qp, &(struct ibv_flow_attr){0}), EOPNOTSUPP);
	GIVES_NULL(ibv_create_wq(context, &(struct ibv_wq_init_attr){0}), EOPNOTSUPP);
	GIVES_NULL(ibv_reg_dmabuf_mr(end->pd, 0, 0, 0, -1, 0), EOPNOTSUPP);

	struct ibv_qp_init_attr raw = qp_request(end, IBV_QPT_RAW_PACKET);
	struct ibv_cq_init_attr_ex with_flows = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG};
	struct ibv_srq_init_attr_ex tagged = {.attr = {1, 1, 0},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_TM,
		.pd = end->pd};
	GIVES_NULL(ibv_create_qp(end->pd, &raw), EOPNOTSUPP);
	GIVES_NULL(ibv_create_cq_ex(context, &with_flows), EOPNOTSUPP);
	GIVES_NULL(ibv_create_srq_ex(context, &tagged), EOPNOTSUPP);
}

SCENARIO(operations)
{
	struct end *end = open_end(IBV_QPT_UD);
	pair(end, open_end(IBV_QPT_UD));
	EQUAL(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){0}, IBV_QP_ALT_PATH), EOPNOTSUPP);
	EQUAL(try_post(end, IBV_WR_TSO, SMALL), EOPNOTSUPP);
	EQUAL(ibv_query_qp_data_in_order(end->qp, IBV_WR_SEND, 0), 0);
}

SCENARIO(capabilities)
{
	struct ibv_device_attr_ex device;
	OK(ibv_query_device_ex(open_device(), NULL, &device));
	EQUAL(device.raw_packet_caps | device.max_wq_type_rq | device.tso_caps.max_tso, 0);
	EQUAL(device.rss_caps.supported_qpts | device.tm_caps.max_num_tags | device.orig_attr.max_raw_ethy_qp, 0);
	EQUAL(device.device_cap_flags_ex & (IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_MANAGED_FLOW_STEERING), 0);
}
