/* Windows, re-registration, and regions with an address of their own. */
#include "end.h"

static struct end *owner, *visitor;

static void set_up(void)
{
	pair(owner = open_end(IBV_QPT_RC), visitor = open_end(IBV_QPT_RC));
	fill(visitor->memory->out, 4096, 1);
}

/* A refusal fails both QPs, so they are connected anew. */
static enum ibv_wc_status write_with(uint32_t key, void *address, uint32_t length)
{
	visitor->peer.key = key;
	visitor->peer.exposed = (uintptr_t)address;
	enum ibv_wc_status status = perform(visitor, IBV_WR_RDMA_WRITE, length);
	if (status != IBV_WC_SUCCESS) {
		move_to(owner, IBV_QPS_RESET);
		move_to(visitor, IBV_QPS_RESET);
		pair(owner, visitor);
	}
	return status;
}

static struct ibv_mw_bind_info range_of(uint32_t length)
{
	return (struct ibv_mw_bind_info){owner->mr, (uintptr_t)owner->memory->exposed, length, IBV_ACCESS_REMOTE_WRITE};
}

static uint32_t bind_first_type(struct ibv_mw *window, uint32_t length)
{
	OK(ibv_bind_mw(owner->qp, window, &(struct ibv_mw_bind){5, IBV_SEND_SIGNALED, range_of(length)}));
	struct ibv_wc wc = sent(owner);
	EXPECT(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_BIND_MW && wc.wr_id == 5);
	return window->rkey;
}

SCENARIO(a_window_of_type_1_gets_a_new_key_at_each_bind)
{
	set_up();
	uint8_t *start = owner->memory->exposed;
	struct ibv_mw *window = MUST(ibv_alloc_mw(owner->pd, IBV_MW_TYPE_1));
	uint32_t first = bind_first_type(window, SMALL);
	EQUAL(write_with(first, start, SMALL), IBV_WC_SUCCESS);
	EXPECT(holds(start, SMALL, 1));
	EQUAL(write_with(first, start, SMALL + 1), IBV_WC_REM_ACCESS_ERR);
	EQUAL(ibv_dereg_mr(owner->mr), EBUSY);

	uint32_t second = bind_first_type(window, 4096);
	EQUAL(write_with(first, start, SMALL), IBV_WC_REM_ACCESS_ERR);
	EQUAL(write_with(second, start, 4096), IBV_WC_SUCCESS);
	EQUAL(write_with(bind_first_type(window, 0), start, SMALL), IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dealloc_mw(window));
	close_end(owner);
}

SCENARIO(a_window_of_type_2_is_bound_by_a_request)
{
	set_up();
	uint8_t *start = owner->memory->exposed;
	struct ibv_mw *window = MUST(ibv_alloc_mw(owner->pd, IBV_MW_TYPE_2));
	EQUAL(ibv_bind_mw(owner->qp, window, &(struct ibv_mw_bind){.bind_info = range_of(SMALL)}), EINVAL);
	uint32_t key = ibv_inc_rkey(window->rkey);
	struct ibv_send_wr *bad, bind = {.opcode = IBV_WR_BIND_MW,
					 .send_flags = IBV_SEND_SIGNALED,
					 .bind_mw = {window, key, range_of(SMALL)}};
	struct ibv_send_wr invalidate = {
		.opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = key};
	OK(ibv_post_send(owner->qp, &bind, &bad));
	EQUAL(sent(owner).opcode, IBV_WC_BIND_MW);
	EQUAL(write_with(key, start, SMALL), IBV_WC_SUCCESS);
	EXPECT(holds(start, SMALL, 1));
	OK(ibv_post_send(owner->qp, &invalidate, &bad));
	EQUAL(sent(owner).opcode, IBV_WC_LOCAL_INV);
	EQUAL(write_with(key, start, SMALL), IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dealloc_mw(window));
}

SCENARIO(a_region_is_reached_by_its_iova)
{
	set_up();
	uint8_t *start = owner->memory->exposed, *iova = (void *)0x70000;
	struct ibv_mr *mr = MUST(ibv_reg_mr_iova(owner->pd, start, 4096, (uintptr_t)iova, ALL_ACCESS));
	EXPECT(mr->addr == start && mr->length == 4096 && mr->pd == owner->pd && mr->context == owner->context);
	EQUAL(write_with(mr->rkey, start, SMALL), IBV_WC_REM_ACCESS_ERR);
	EQUAL(write_with(mr->rkey, iova + 100, SMALL), IBV_WC_SUCCESS);
	EXPECT(holds(start + 100, SMALL, 1));
}

SCENARIO(a_region_is_registered_again)
{
	set_up();
	uint8_t *start = owner->memory->exposed, *moved = owner->memory->in;
	struct ibv_pd *other = MUST(ibv_alloc_pd(owner->context));
	struct ibv_mr *mr = MUST(ibv_reg_mr(owner->pd, start, SMALL, IBV_ACCESS_LOCAL_WRITE));
	FAILS_AS(ibv_rereg_mr(mr, 1 << 9, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT, EINVAL);
	FAILS_AS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, moved, 0, 0), IBV_REREG_MR_ERR_INPUT, EINVAL);
	FAILS_AS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE),
		IBV_REREG_MR_ERR_CMD, EINVAL);
	EQUAL(write_with(mr->rkey, start, SMALL), IBV_WC_REM_ACCESS_ERR);
	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS));
	EQUAL(write_with(mr->rkey, start, SMALL), IBV_WC_SUCCESS);

	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	EXPECT(mr->pd == other);
	EQUAL(ibv_dealloc_pd(other), EBUSY);
	EQUAL(write_with(mr->rkey, start, SMALL), IBV_WC_REM_ACCESS_ERR);

	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_TRANSLATION, owner->pd, moved, 4096, 0));
	EXPECT(mr->addr == moved && mr->length == 4096);
	EQUAL(write_with(mr->rkey, start, SMALL), IBV_WC_REM_ACCESS_ERR);
	EQUAL(write_with(mr->rkey, moved, 4096), IBV_WC_SUCCESS);
	EXPECT(holds(moved, 4096, 1));
	OK(ibv_dealloc_pd(other));
}
