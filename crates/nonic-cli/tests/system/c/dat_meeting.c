/* A preload that lets uDAPL's test programs meet with no sleep or retry, and beside other runs of them. */
#define _GNU_SOURCE
#include <dat2/udat.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#define REAL(name) ((typeof(name) *)dlsym(RTLD_NEXT, #name))

static void announce(const char *file)
{
	close(creat(file, 0600));
}

/* dtest and dtestx first swap addresses over TCP, on a port that they have built in. */
int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **found)
{
	if (service && atoi(service))
		return REAL(getaddrinfo)("127.0.0.1", getenv("MEETING_PORT"), hints, found);
	return REAL(getaddrinfo)(host, service, hints, found);
}

int listen(int socket, int backlog)
{
	int result = REAL(listen)(socket, backlog);
	announce("is-listening");
	return result;
}

DAT_RETURN dat_psp_create(
	DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd, DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *made)
{
	DAT_RETURN result = REAL(dat_psp_create)(ia, qualifier, evd, flags, made);
	announce("has-service-point");
	announce("is-listening");
	return result;
}

/* Their servers make the service point only after that swap. */
DAT_RETURN dat_ep_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR peer, DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout,
	DAT_COUNT size, const DAT_PVOID data, DAT_QOS quality, DAT_CONNECT_FLAGS flags)
{
	while (access("has-service-point", F_OK))
		usleep(1000);
	return REAL(dat_ep_connect)(ep, peer, qualifier, timeout, size, data, quality, flags);
}
