/* Each ability that `ibv_query_device_ex` claims is there, up to the limit that it gives. */
#include "end.h"

static struct ibv_device_attr_ex device;
static struct end *near, *far;

static void set_up(void)
{
	pair(near = open_end(IBV_QPT_RC), far = open_end(IBV_QPT_RC));
	OK(ibv_query_device_ex(near->context, NULL, &device));
}

static struct ibv_dm *try_memory(size_t length)
{
	return ibv_alloc_dm(near->context, &(struct ibv_alloc_dm_attr){.length = length});
}

SCENARIO(device_memory)
{
	set_up();
	GIVES_NULL(try_memory(device.max_dm_size + 1), EINVAL);
	struct ibv_dm *most = MUST(try_memory(device.max_dm_size - SMALL)), *rest = MUST(try_memory(SMALL));
	GIVES_NULL(try_memory(4), ENOMEM);
	OK(ibv_free_dm(most));
	MUST(try_memory(4));

	struct ibv_mr *region = MUST(ibv_reg_dm_mr(near->pd, rest, 0, SMALL, ALL_ACCESS | IBV_ACCESS_ZERO_BASED));
	far->peer.key = region->rkey, far->peer.exposed = 0;
	fill(far->memory->out, SMALL, 1);
	OK(perform(far, IBV_WR_RDMA_WRITE, SMALL));
	OK(ibv_memcpy_from_dm(near->memory->in, rest, 0, SMALL));
	EXPECT(holds(near->memory->in, SMALL, 1));
	EQUAL(ibv_memcpy_to_dm(rest, 4, near->memory->in, SMALL), EFAULT);
	EQUAL(ibv_free_dm(rest), EBUSY);
	OK(ibv_dereg_mr(region));
	OK(ibv_free_dm(rest));
}

SCENARIOS(on_demand_paging, 2)
{
	enum { EVERY = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC };
	set_up();
	EQUAL(device.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
	EQUAL(device.odp_caps.per_transport_caps.rc_odp_caps & device.xrc_odp_caps & EVERY, EVERY);
	EQUAL(device.odp_caps.per_transport_caps.ud_odp_caps & EVERY, IBV_ODP_SUPPORT_SEND);
	EXPECT(device.orig_attr.device_cap_flags & IBV_DEVICE_XRC);

	void *start = variant ? NULL : far->memory;
	size_t length = variant ? SIZE_MAX : sizeof *far->memory;
	far->mr = MUST(ibv_reg_mr(far->pd, start, length, ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	near->peer.key = far->mr->rkey;
	struct ibv_sge range = piece(far, far->memory->exposed, SMALL);
	OK(ibv_advise_mr(far->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1));
	EQUAL(ibv_advise_mr(far->pd, 9, 0, &range, 1), EOPNOTSUPP);
	EQUAL(ibv_advise_mr(far->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 2, &range, 1), EINVAL);
	deliver(near, far);

	/* A page past the end of its file is mapped, and gives SIGBUS to whoever touches it. */
	int flags = MAP_SHARED | MAP_FIXED, empty = memfd_create("empty", 0);
	MUST(mmap(far->memory->exposed, SMALL, PROT_READ | PROT_WRITE, flags, empty, 0) != MAP_FAILED);
	EQUAL(perform(near, variant ? IBV_WR_RDMA_WRITE : IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(the_null_region)
{
	set_up();
	fill(near->memory->out, SMALL, 1);
	memset(far->memory->exposed, 0xee, SMALL);
	near->mr = MUST(ibv_alloc_null_mr(near->pd));
	EXPECT(near->mr->addr == NULL && near->mr->length == SIZE_MAX);
	OK(perform(near, IBV_WR_RDMA_WRITE, SMALL));
	EXPECT(is_all(far->memory->exposed, SMALL, 0));
	OK(ibv_dereg_mr(near->mr));
}

static uint64_t ticks(void)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
	OK(ibv_query_rt_values_ex(near->context, &values));
	EQUAL(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return values.raw_clock.tv_nsec;
}

static uint64_t nanoseconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

SCENARIO(timestamps)
{
	set_up();
	uint64_t fields = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
	struct end *end = open_bare_end();
	struct ibv_cq_ex *cq = MUST(ibv_create_cq_ex(end->context, &(struct ibv_cq_init_attr_ex){1, .wc_flags = fields}));
	end->sends = ibv_cq_ex_to_cq(cq);
	pair(add_qp(end, IBV_QPT_RC), open_end(IBV_QPT_RC));

	uint64_t wall = nanoseconds(CLOCK_REALTIME), steady = nanoseconds(CLOCK_MONOTONIC), began = ticks();
	rest_ms(5);
	post(end, IBV_WR_RDMA_WRITE, SMALL);
	EVENTUALLY(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);
	rest_ms(5);
	uint64_t stamp = ibv_wc_read_completion_ts(cq), wall_stamp = ibv_wc_read_completion_wallclock_ns(cq);
	ibv_end_poll(cq);
	EXPECT(began < stamp && stamp < ticks() && (stamp & device.completion_timestamp_mask) == stamp);
	EXPECT(wall < wall_stamp && wall_stamp < nanoseconds(CLOCK_REALTIME));
	uint64_t lapse = (stamp - began) * 1000000 / device.hca_core_clock;
	EXPECT(5000000 <= lapse && lapse <= nanoseconds(CLOCK_MONOTONIC) - steady);
	EQUAL(ibv_query_rt_values_ex(near->context, &(struct ibv_values_ex){.comp_mask = 2}), EINVAL);
}

SCENARIO(moderation)
{
	set_up();
	struct ibv_modify_cq_attr request = {
		IBV_CQ_ATTR_MODERATE, {device.cq_mod_caps.max_cq_count, device.cq_mod_caps.max_cq_period}};
	OK(ibv_modify_cq(near->sends, &request));
	OK(ibv_req_notify_cq(near->sends, 0));
	uint64_t began = nanoseconds(CLOCK_MONOTONIC);
	OK(perform(near, IBV_WR_RDMA_WRITE, SMALL));
	EXPECT(readable_within(near->channel->fd, PATIENCE_MS));
	EXPECT(nanoseconds(CLOCK_MONOTONIC) - began >= request.moderate.cq_period * 1000ull);
	EQUAL(ibv_modify_cq(near->sends, &(struct ibv_modify_cq_attr){2}), EINVAL);
}

SCENARIOS(rate_limits, 2)
{
	set_up();
	struct ibv_qp_attr values = {.rate_limit = device.packet_pacing_caps.qp_rate_limit_min};
	EXPECT(ibv_is_qpt_supported(device.packet_pacing_caps.supported_qpts, IBV_QPT_RC));
	OK(variant ? ibv_modify_qp(near->qp, &values, IBV_QP_RATE_LIMIT)
		   : ibv_modify_qp_rate_limit(near->qp, &(struct ibv_qp_rate_limit_attr){values.rate_limit}));
	post(near, IBV_WR_RDMA_WRITE, LARGE);
	EXPECT(stays_empty(near->sends));
	values.rate_limit = device.packet_pacing_caps.qp_rate_limit_max;
	OK(ibv_modify_qp_rate_limit(near->qp, &(struct ibv_qp_rate_limit_attr){values.rate_limit}));
	OK(sent(near).status);
	OK(ibv_query_qp(near->qp, &values, IBV_QP_RATE_LIMIT, &(struct ibv_qp_init_attr){0}));
	EQUAL(values.rate_limit, device.packet_pacing_caps.qp_rate_limit_max);
}

SCENARIO(ece_offers_and_accepts_no_option)
{
	struct ibv_ece ece = {.options = 7};
	set_up();
	OK(ibv_query_ece(near->qp, &ece));
	EXPECT(ece.vendor_id == device.orig_attr.vendor_id && ece.options == 0);
	ece.options = 7;
	OK(ibv_set_ece(near->qp, &ece));
	EQUAL(ece.options, 0);
	EQUAL(ibv_set_ece(near->qp, &(struct ibv_ece){.comp_mask = 1}), EINVAL);
	EQUAL(ibv_query_ece(near->qp, NULL), EINVAL);
}
