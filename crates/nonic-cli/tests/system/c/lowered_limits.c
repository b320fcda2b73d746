/* What a program meets under --limits. The values are those that `watching.rs` passes. */
#include "end.h"

enum { COUNTED = 3, WRS = 40, CQES = 70, SGES = 2, READS = 16, MEBIBYTE = 1 << 20 };

SCENARIO(the_device_reports_them)
{
	struct ibv_device_attr_ex extended;
	OK(ibv_query_device_ex(open_device(), NULL, &extended));
	struct ibv_device_attr *device = &extended.orig_attr;
	int counts[] = {device->max_qp, device->max_cq, device->max_pd, device->max_mr, device->max_mw,
		device->max_srq, device->max_ah};
	for (int nth = 0; nth < COUNT(counts); nth++)
		EQUAL(counts[nth], COUNTED);
	EQUAL(device->max_qp_wr, WRS);
	EQUAL(device->max_srq_wr, WRS + 1);
	EQUAL(device->max_cqe, CQES);
	EQUAL(device->max_sge, SGES);
	EQUAL(device->max_srq_sge, SGES);
	EQUAL(device->max_qp_rd_atom, READS);
	EQUAL(device->max_qp_init_rd_atom, READS);
	EQUAL(device->max_mr_size, 10 * MEBIBYTE);
	EQUAL(extended.max_dm_size, 4096);
}

/* `existing` of the kind are there already. Destroying one makes room for another. */
#define RUNS_OUT(existing, make, destroy)                        \
	({                                                       \
		typeof(make) last = NULL;                        \
		for (int made = existing; made < COUNTED; made++) \
			last = MUST(make);                       \
		GIVES_NULL(make, ENOMEM);                        \
		OK(destroy(last));                               \
		MUST(make);                                      \
	})

SCENARIO(objects_run_out)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct ibv_qp_init_attr request = qp_request(end, IBV_QPT_RC);
	struct ibv_ah_attr path = path_to(card_of(end));
	RUNS_OUT(1, ibv_create_qp(end->pd, &request), ibv_destroy_qp);
	RUNS_OUT(2, ibv_create_cq(end->context, 1, NULL, NULL, 0), ibv_destroy_cq);
	RUNS_OUT(1, ibv_alloc_pd(end->context), ibv_dealloc_pd);
	RUNS_OUT(1, ibv_reg_mr(end->pd, end->memory, 1, 0), ibv_dereg_mr);
	RUNS_OUT(0, ibv_alloc_mw(end->pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
	RUNS_OUT(0, ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){NULL, {1, 1, 0}}), ibv_destroy_srq);
	RUNS_OUT(0, ibv_create_ah(end->pd, &path), ibv_destroy_ah);
}

SCENARIO(sizes_are_refused_past_them)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct ibv_qp_init_attr request = qp_request(end, IBV_QPT_RC);
	struct ibv_qp_cap most = {WRS, WRS, SGES, SGES, SMALL};
	for (int field = 0; field < 5; field++) {
		request.cap = most;
		((uint32_t *)&request.cap)[field]++;
		GIVES_NULL(ibv_create_qp(end->pd, &request), EINVAL);
	}
	request.cap = most;
	MUST(ibv_create_qp(end->pd, &request));

	GIVES_NULL(ibv_create_cq(end->context, CQES + 1, NULL, NULL, 0), EINVAL);
	EQUAL(ibv_resize_cq(end->sends, CQES + 1), EINVAL);
	OK(ibv_resize_cq(end->sends, CQES));

	GIVES_NULL(ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){NULL, {WRS + 2, 1, 0}}), EINVAL);
	GIVES_NULL(ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){NULL, {1, SGES + 1, 0}}), EINVAL);
	MUST(ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){NULL, {WRS + 1, SGES, 0}}));

	GIVES_NULL(ibv_reg_mr(end->pd, end->memory, 10 * MEBIBYTE + 1, IBV_ACCESS_ON_DEMAND), EINVAL);
	MUST(ibv_alloc_dm(end->context, &(struct ibv_alloc_dm_attr){.length = 4096}));
	GIVES_NULL(ibv_alloc_dm(end->context, &(struct ibv_alloc_dm_attr){.length = 1}), ENOMEM);

	connect_to(end, card_of(end));
	move_to(end, IBV_QPS_SQD);
	struct ibv_qp_attr values = {.qp_state = IBV_QPS_SQD, .max_rd_atomic = READS + 1};
	EQUAL(ibv_modify_qp(end->qp, &values, IBV_QP_STATE | IBV_QP_MAX_QP_RD_ATOMIC), EINVAL);
	values.max_rd_atomic = READS;
	OK(ibv_modify_qp(end->qp, &values, IBV_QP_STATE | IBV_QP_MAX_QP_RD_ATOMIC));
}

SCENARIO(memlock_counts_whole_pages_that_an_adapter_would_pin)
{
	struct end *end = open_bare_end();
	uint8_t *start = end->memory->out;
	size_t room = 12 * MEBIBYTE - sizeof *end->memory;
	GIVES_NULL(ibv_reg_mr(end->pd, start + 1, room, 0), ENOMEM);
	struct ibv_mr *rest = MUST(ibv_reg_mr(end->pd, start, room, 0));
	GIVES_NULL(ibv_reg_mr(end->pd, start, 1, 0), ENOMEM);
	OK(ibv_dereg_mr(MUST(ibv_reg_mr(end->pd, start, room, IBV_ACCESS_ON_DEMAND))));
	OK(ibv_rereg_mr(rest, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE));
	OK(ibv_dereg_mr(rest));
	MUST(ibv_reg_mr(end->pd, start, room, 0));
}
