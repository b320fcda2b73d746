/* Finds the library as NCCL and brpc do, and loads the vendor libraries named as arguments on top. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>

int main(int count, char **vendors)
{
	void *verbs = dlopen("libibverbs.so", RTLD_NOW);
	assert(verbs);
	assert(dlopen("libibverbs.so.1", RTLD_NOW) == verbs);
	assert(dlopen("librdmacm.so", RTLD_NOW) == verbs);
	assert(dlopen("librdmacm.so.1", RTLD_NOW) == verbs);

	assert(dlvsym(verbs, "ibv_fork_init", "IBVERBS_1.1") == ibv_fork_init);
	assert(dlsym(verbs, "ibv_fork_init") == ibv_fork_init);
	assert(dlvsym(verbs, "ibv_create_comp_channel", "IBVERBS_1.0"));
	assert(dlvsym(verbs, "ibv_reg_mr_iova2", "IBVERBS_1.8"));
	assert(dlvsym(verbs, "ibv_query_port_speed", "IBVERBS_1.16"));
	assert(dlvsym(verbs, "rdma_establish", "RDMACM_1.2"));
	assert(!dlvsym(verbs, "ibv_create_qp", "IBVERBS_1.0"));

	for (int i = 1; i < count; i++)
		assert(dlopen(vendors[i], RTLD_NOW));

	assert(ibv_fork_init() == 0);
	assert(ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
}
