/* A preload that makes the file `is-listening` once a server can be called, so that no test sleeps or retries. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

static int announce(int result)
{
	if (result == 0)
		close(creat("is-listening", 0600));
	return result;
}

int listen(int socket, int backlog)
{
	return announce(((typeof(listen) *)dlsym(RTLD_NEXT, "listen"))(socket, backlog));
}

/* uDAPL loads librdmacm where RTLD_NEXT does not look. */
int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	return announce(((typeof(rdma_listen) *)dlsym(dlopen("librdmacm.so.1", RTLD_NOW), "rdma_listen"))(id, backlog));
}
