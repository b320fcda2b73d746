/* Thread domains, parent domains, and the calls that the device makes to a program's allocator. */
#include "end.h"

static struct ibv_pd *parent;
static enum { LENDS, ABSTAINS, REFUSES, MISALIGNS } manner;
static struct loan {
	void *start, *block;
	uint64_t kind;
} loans[16];
static int lent;

static void *lend(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t kind)
{
	EXPECT(pd == parent && context == loans && size > 0 && gettid() == getpid());
	if (manner == ABSTAINS || manner == REFUSES)
		return manner == ABSTAINS ? IBV_ALLOCATOR_USE_DEFAULT : NULL;
	char *block;
	OK(posix_memalign((void **)&block, alignment, size + 1));
	loans[lent] = (struct loan){block + (manner == MISALIGNS), block, kind};
	return loans[lent++].start;
}

static void take_back(struct ibv_pd *pd, void *context, void *start, uint64_t kind)
{
	struct loan *loan = loans;
	while (loan->start != start)
		MUST(++loan < loans + lent);
	EXPECT(pd == parent && context == loans && kind == loan->kind && gettid() == getpid());
	free(loan->block);
	*loan = loans[--lent];
}

static struct ibv_td *make_parent(struct end *end)
{
	struct ibv_parent_domain_init_attr request = {.pd = end->pd,
		.td = MUST(ibv_alloc_td(end->context, &(struct ibv_td_init_attr){0})),
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = lend,
		.free = take_back,
		.pd_context = loans};
	parent = MUST(ibv_alloc_parent_domain(end->context, &request));
	return request.td;
}

static struct ibv_cq *try_cq(struct end *end, struct ibv_pd *under)
{
	struct ibv_cq_init_attr_ex request = {.cqe = DEPTH, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = under};
	return (struct ibv_cq *)ibv_create_cq_ex(end->context, &request);
}

SCENARIOS(every_loan_comes_back, 4)
{
	manner = choose(&variant, 2);
	struct end *end = open_bare_end(), *peer = open_end(IBV_QPT_RC);
	struct ibv_pd *plain = end->pd;
	struct ibv_td *threads = make_parent(end);
	end->pd = parent;
	end->receives = MUST(try_cq(end, parent));
	end->srq = MUST(ibv_create_srq(parent, &(struct ibv_srq_init_attr){end, {DEPTH, 1, 0}}));
	pair(add_qp(end, IBV_QPT_RC), peer);
	OK(ibv_resize_cq(end->receives, 4 * DEPTH));
	OK(ibv_modify_srq(end->srq, &(struct ibv_srq_attr){.max_wr = 4 * DEPTH}, IBV_SRQ_MAX_WR));
	deliver(end, peer);
	deliver(peer, end);
	EQUAL(lent, manner == LENDS ? 3 : 0);
	EQUAL(ibv_dealloc_pd(parent), EBUSY);
	if (variant) {
		OK(ibv_close_device(end->context));
	} else {
		OK(ibv_destroy_qp(end->qp));
		OK(ibv_destroy_srq(end->srq));
		OK(ibv_destroy_cq(end->receives));
		OK(ibv_dereg_mr(end->mr));
		EQUAL(ibv_dealloc_pd(plain), EBUSY);
		EQUAL(ibv_dealloc_td(threads), EBUSY);
		OK(ibv_dealloc_pd(parent));
		OK(ibv_dealloc_td(threads));
		OK(ibv_dealloc_pd(plain));
	}
	EQUAL(lent, 0);
}

SCENARIOS(a_bad_allocator_fails_the_call, 2)
{
	struct end *end = open_bare_end();
	struct ibv_qp_init_attr request = qp_request(end, IBV_QPT_RC);
	int code = variant ? EINVAL : ENOMEM;
	manner = REFUSES + variant;
	make_parent(end);
	GIVES_NULL(try_cq(end, parent), code);
	GIVES_NULL(ibv_create_qp(parent, &request), code);
	GIVES_NULL(ibv_create_srq(parent, &(struct ibv_srq_init_attr){end, {DEPTH, 1, 0}}), code);
	EQUAL(lent, 0);
	OK(ibv_dealloc_pd(parent));
}

SCENARIO(a_malformed_request_is_refused)
{
	struct end *end = open_bare_end();
	struct ibv_parent_domain_init_attr requests[] = {
		{.pd = NULL},
		{.pd = open_bare_end()->pd},
		{.pd = end->pd, .td = make_parent(open_bare_end())},
		{.pd = end->pd, .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS, .alloc = lend},
		{.pd = end->pd, .comp_mask = 1 << 20},
	};
	for (int nth = 0; nth < COUNT(requests); nth++)
		GIVES_NULL(ibv_alloc_parent_domain(end->context, &requests[nth]), EINVAL);
	GIVES_NULL(try_cq(end, end->pd), EINVAL);
	GIVES_NULL(ibv_alloc_td(end->context, &(struct ibv_td_init_attr){1}), EINVAL);
}
