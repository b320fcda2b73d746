/* A preload that makes the file `is-listening` once a server of rsockets can be called. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rsocket.h>
#include <unistd.h>

/* A datagram socket needs no more than this. */
int rbind(int socket, const struct sockaddr *address, socklen_t length)
{
	int result = ((typeof(rbind) *)dlsym(RTLD_NEXT, "rbind"))(socket, address, length), kind;
	if (result == 0 && rgetsockopt(socket, SOL_SOCKET, SO_TYPE, &kind, &(socklen_t){sizeof kind}) == 0 && kind == SOCK_DGRAM)
		close(creat("is-listening", 0600));
	return result;
}

/* The programs set their options between `rlisten` and this. */
int raccept(int socket, struct sockaddr *address, socklen_t *length)
{
	close(creat("is-listening", 0600));
	return ((typeof(raccept) *)dlsym(RTLD_NEXT, "raccept"))(socket, address, length);
}
