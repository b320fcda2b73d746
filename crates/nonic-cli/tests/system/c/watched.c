/* A program to look at. It prints the numbers of its QPs, and then goes on as its argument says. */
#include "end.h"

SCENARIO(fails_and_streams)
{
	struct end *writer = open_end(IBV_QPT_RC), *target = open_end(IBV_QPT_RC);
	struct end *sender = open_end(IBV_QPT_RC), *receiver = open_end(IBV_QPT_RC);
	struct end *lonely = open_end(IBV_QPT_RC), *deaf = open_end(IBV_QPT_UD), *gone = open_end(IBV_QPT_UC);
	close_end(gone);
	pair(writer, target);
	pair(sender, receiver);
	lonely->timeout = 8;
	connect_to(lonely, card_of(deaf));
	EQUAL(perform(lonely, IBV_WR_SEND, SMALL), IBV_WC_RETRY_EXC_ERR);

	post(sender, IBV_WR_SEND, SMALL);
	EXPECT(stays_empty(receiver->receives));
	post_receive(receiver);
	EQUAL(sent(sender).status, IBV_WC_SUCCESS);

	struct end *ends[] = {writer, target, sender, receiver, lonely, deaf};
	for (int nth = 0; nth < COUNT(ends); nth++)
		dprintf(STDOUT_FILENO, "%d%c", ends[nth]->qp->qp_num, nth + 1 < COUNT(ends) ? ' ' : '\n');
	for (int64_t began = now_ms(); now_ms() - began < 2 * PATIENCE_MS; rest_ms(1))
		EQUAL(perform(writer, IBV_WR_RDMA_WRITE, 4096), IBV_WC_SUCCESS);
}

SCENARIO(makes_calls)
{
	struct end *one = open_end(IBV_QPT_RC), *other = open_end(IBV_QPT_RC);
	dprintf(STDOUT_FILENO, "%#08x %#08x %#x\n", one->qp->qp_num, other->qp->qp_num, other->mr->rkey);
	OK(chdir("/"));
	pair(one, other);
	EXPECT(stays_empty(one->sends));
	deliver(one, other);
	EQUAL(perform(one, IBV_WR_RDMA_WRITE, 100), IBV_WC_SUCCESS);
	GIVES_NULL(ibv_create_cq(one->context, -1, NULL, NULL, 0), EINVAL);
	EQUAL(ibv_destroy_qp(&(struct ibv_qp){0}), ENOENT);

	struct ibv_sge sge = piece(one, one->memory->in, 1);
	struct ibv_recv_wr *bad, circle = {.wr_id = 5, .next = &circle, .sg_list = &sge, .num_sge = 1};
	EQUAL(ibv_post_recv(one->qp, &circle, &bad), ENOMEM);
	close_end(one);
}
