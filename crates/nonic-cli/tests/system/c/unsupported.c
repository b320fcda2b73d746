/* Calls one name of each failure convention that has no function of its own. */
#include <assert.h>
#include <infiniband/verbs.h>

int ibv_cmd_dealloc_pd(struct ibv_pd *pd);
int ibv_cmd_poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions);
void verbs_init_cq(struct ibv_cq *cq, struct ibv_context *context, struct ibv_comp_channel *channel, void *own);

#define REFUSED(condition) (errno = 0, assert(condition), assert(errno == EOPNOTSUPP))

int main(void)
{
	REFUSED(ibv_reg_dmabuf_mr(NULL, 0, 0, 0, -1, 0) == NULL);
	REFUSED(ibv_cmd_dealloc_pd(NULL) == EOPNOTSUPP);
	REFUSED(ibv_cmd_poll_cq(NULL, 0, NULL) == -1);
	REFUSED(ibv_resolve_eth_l2_from_gid(NULL, NULL, NULL, NULL) == -EOPNOTSUPP);
	REFUSED((verbs_init_cq(NULL, NULL, NULL, NULL), 1));
}
