/* A second pointer to a context, a PD, a region or device memory. */
#include "end.h"

static struct ibv_context *import(struct end *end)
{
	return MUST(ibv_import_device(dup(end->context->cmd_fd)));
}

static struct ibv_dm *new_memory(struct ibv_context *context)
{
	return MUST(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = SMALL}));
}

/* An end in `context` that has the PD and the region of `original`. */
static struct end *borrow(struct end *original, struct ibv_context *context)
{
	struct end *end = prepare_end(context, original->memory);
	end->pd = MUST(ibv_import_pd(context, original->pd->handle));
	end->mr = MUST(ibv_import_mr(end->pd, original->mr->handle));
	return add_qp(end, IBV_QPT_RC);
}

SCENARIOS(imported_objects_work_after_either_context_closes, 2)
{
	struct end *original = open_end(IBV_QPT_RC), *copy = borrow(original, import(original));
	struct ibv_dm *memory = new_memory(original->context);
	struct ibv_dm *same = MUST(ibv_import_dm(copy->context, memory->handle));
	EXPECT(copy->mr->lkey == original->mr->lkey && copy->mr->length == original->mr->length);
	EXPECT(copy->mr->addr == NULL && copy->pd->handle == original->pd->handle);
	OK(ibv_memcpy_to_dm(memory, 0, &(uint32_t){42}, 4));

	struct end *kept = variant ? original : copy, *peer = open_end(IBV_QPT_RC);
	uint32_t word = 0;
	int closed = (variant ? copy : original)->context->cmd_fd;
	OK(ibv_close_device((variant ? copy : original)->context));
	FAILS(fcntl(closed, F_GETFD), EBADF);
	pair(kept, peer);
	deliver(kept, peer);
	deliver(peer, kept);
	OK(ibv_memcpy_from_dm(&word, variant ? memory : same, 0, 4));
	EQUAL(word, 42);
	OK(ibv_close_device(kept->context));
}

SCENARIOS(destroying_through_either_pointer_ends_it_for_both, 2)
{
	struct end *original = open_end(IBV_QPT_RC), *copy = borrow(original, import(original));
	struct end *destroyer = variant ? original : copy, *other = variant ? copy : original;
	struct end *peer = open_end(IBV_QPT_RC);
	uint32_t region = other->mr->handle, domain = other->pd->handle;
	pair(other, peer);
	OK(ibv_dereg_mr(destroyer->mr));
	EQUAL(perform(peer, IBV_WR_RDMA_WRITE, SMALL), IBV_WC_REM_ACCESS_ERR);
	EQUAL(ibv_dereg_mr(other->mr), ENOENT);
	GIVES_NULL(ibv_import_mr(other->pd, region), ENOENT);
	ibv_unimport_mr(other->mr);

	OK(ibv_destroy_qp(destroyer->qp));
	EQUAL(ibv_dealloc_pd(destroyer->pd), EBUSY);
	OK(ibv_destroy_qp(other->qp));
	OK(ibv_dealloc_pd(destroyer->pd));
	GIVES_NULL(ibv_reg_mr(other->pd, other->memory, SMALL, 0), EINVAL);
	ibv_unimport_pd(other->pd);
	GIVES_NULL(ibv_import_pd(other->context, domain), ENOENT);

	struct ibv_dm *memory[2] = {new_memory(original->context)};
	memory[1] = MUST(ibv_import_dm(copy->context, memory[0]->handle));
	OK(ibv_free_dm(memory[variant]));
	EQUAL(ibv_memcpy_to_dm(memory[!variant], 0, &region, 4), EINVAL);
	ibv_unimport_dm(memory[!variant]);
}

SCENARIO(an_object_outlives_its_last_pointer)
{
	struct end *original = open_end(IBV_QPT_RC), *peer = open_end(IBV_QPT_RC);
	uint32_t handle = original->mr->handle;
	pair(original, peer);
	ibv_unimport_mr(MUST(ibv_import_mr(original->pd, handle)));
	ibv_unimport_mr(original->mr);
	OK(perform(peer, IBV_WR_RDMA_WRITE, SMALL));
	OK(ibv_dereg_mr(MUST(ibv_import_mr(original->pd, handle))));
	EQUAL(perform(peer, IBV_WR_RDMA_WRITE, SMALL), IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(what_is_not_there_cannot_be_imported)
{
	struct end *end = open_bare_end(), *stranger = open_bare_end();
	int other = open("/dev/null", O_RDONLY);
	GIVES_NULL(ibv_import_device(-1), EBADF);
	GIVES_NULL(ibv_import_device(end->context->cmd_fd), EINVAL);
	GIVES_NULL(ibv_import_device(other), EOPNOTSUPP);
	OK(close(other));
	GIVES_NULL(ibv_import_pd(stranger->context, end->pd->handle), ENOENT);
	GIVES_NULL(ibv_import_pd(end->context, end->mr->handle), ENOENT);
	GIVES_NULL(ibv_import_dm(end->context, end->pd->handle), ENOENT);
	GIVES_NULL(ibv_import_mr(MUST(ibv_alloc_pd(end->context)), end->mr->handle), EINVAL);
}
