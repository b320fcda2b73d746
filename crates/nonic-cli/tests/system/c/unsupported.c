/* Calls one name of each failure convention that has no function of its own. */
#include <assert.h>
#include <infiniband/verbs.h>
#include <rdma/rsocket.h>

int ibv_cmd_dealloc_pd(struct ibv_pd *pd);

#define REFUSED(condition) (errno = 0, assert(condition), assert(errno == EOPNOTSUPP))

int main(void)
{
	REFUSED(ibv_import_device(-1) == NULL);
	REFUSED(ibv_cmd_dealloc_pd(NULL) == EOPNOTSUPP);
	REFUSED(rsocket(AF_INET, SOCK_STREAM, 0) == -1);
	REFUSED(rrecv(-1, NULL, 0, 0) == (ssize_t)-1);
	REFUSED(ibv_resolve_eth_l2_from_gid(NULL, NULL, NULL, NULL) == -EOPNOTSUPP);
	REFUSED((ibv_unimport_dm(NULL), 1));
}
