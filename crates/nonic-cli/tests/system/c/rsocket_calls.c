/* What each call on a stream rsocket gives, within one process. */
#include "rsockets.h"

#include <infiniband/ib.h>
#include <sys/resource.h>

SCENARIO(what_is_no_rsocket_is_refused)
{
	FAILS(rsocket(AF_UNIX, SOCK_STREAM, 0), EOPNOTSUPP);
	FAILS(rsocket(AF_INET, SOCK_RAW, 0), EOPNOTSUPP);
	FAILS(rsocket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EOPNOTSUPP);
	int socket = OPEN(AF_INET, SOCK_STREAM);
	FAILS(rread(socket, &(char){0}, 1), ENOTCONN);
	FAILS(rwrite(socket, "x", 1), ENOTCONN);
	FAILS(rshutdown(socket, SHUT_WR), ENOTCONN);
	FAILS(raccept(socket, NULL, NULL), EINVAL);
	FAILS(rbind(socket, AT("::1", 0)), EAFNOSUPPORT);
	FAILS(rbind(socket, address(host(), 0), 8), EINVAL);
	FAILS(rbind(socket, AT("192.0.2.1", 0)), EADDRNOTAVAIL);
	FAILS(rbind(OPEN(AF_INET, SOCK_STREAM), AT("0.0.0.0", port_of_socket(listening(socket)))), EADDRINUSE);
	FAILS(rbind(socket, AT(host(), 0)), EINVAL);
	OK(rclose(socket));
	for (int *bad = (int[]){socket, -1, STDERR_FILENO, INT32_MAX, 0}; *bad; bad++) {
		FAILS(rwrite(*bad, "x", 1), EBADF);
		FAILS(rclose(*bad), EBADF);
	}
}

SCENARIO(reads_peek_scatter_and_wait_for_all)
{
	struct pair pair = new_pair();
	char first[4] = "", second[8] = "", control[16];
	FAILS(rrecv(pair.far, first, 1, MSG_DONTWAIT), EAGAIN);
	EQUAL(rread(pair.far, first, 0), 0);
	FAILS(rsend(pair.near, "x", 1, MSG_OOB), EOPNOTSUPP);
	FAILS(rwrite(pair.near, NULL, 1), EFAULT);
	FAILS(rwritev(pair.near, (struct iovec[]){{"ab", 2}}, -1), EINVAL);
	EQUAL(rwritev(pair.near, (struct iovec[]){{"ab", 2}, {NULL, 0}, {"cdefgh", 6}}, 3), 8);
	EXPECT(rrecv(pair.far, first, 3, MSG_PEEK) == 3 && strcmp(first, "abc") == 0);
	EQUAL(rsendmsg(pair.near, &(struct msghdr){.msg_iov = &(struct iovec){"ij", 2}, .msg_iovlen = 1}, MSG_NOSIGNAL), 2);
	struct msghdr message = {NULL, 0, (struct iovec[]){{first, 3}, {second, 7}}, 2, control, sizeof control, -1};
	EQUAL(rrecvmsg(pair.far, &message, MSG_WAITALL), 10);
	EXPECT(strcmp(second, "defghij") == 0 && message.msg_controllen == 0 && message.msg_flags == 0);

	EQUAL(rwrite(pair.near, "end", 3), 3);
	OK(rshutdown(pair.near, SHUT_WR));
	FAILS(rwrite(pair.near, "x", 1), EPIPE);
	EQUAL(rrecv(pair.far, second, 8, MSG_WAITALL), 3);
	EQUAL(events_within(pair.far, POLLIN | POLLOUT | POLLRDHUP, 0), POLLIN | POLLOUT | POLLRDHUP);
	write_stream(pair.far, 0, 1000);
	read_stream(pair.near, 0, 1000);
	OK(rshutdown(pair.near, SHUT_RD));
	EXPECT(is_at_end(pair.near));
}

SCENARIO(a_full_stream_takes_more_once_it_is_read)
{
	struct pair pair = new_pair();
	size_t count = fill_buffers(pair.near);
	EXPECT(count <= option(pair.far, SOL_SOCKET, SO_RCVBUF));
	read_stream(pair.far, 0, count);
	EQUAL(events_within(pair.near, POLLOUT, PATIENCE_MS), POLLOUT);
}

SCENARIO(a_connect_that_does_not_block_reports_its_outcome_and_can_be_tried_again)
{
	int socket = OPEN(AF_INET, SOCK_STREAM | SOCK_NONBLOCK), listener = bound(OPEN(AF_INET, SOCK_STREAM));
	uint16_t port = port_of_socket(listener);
	FAILS(rconnect(socket, AT(host(), port)), EINPROGRESS);
	EXPECT(events_within(socket, POLLOUT, PATIENCE_MS) & POLLERR);
	EXPECT(option(socket, SOL_SOCKET, SO_ERROR) == ECONNREFUSED && option(socket, SOL_SOCKET, SO_ERROR) == 0);
	OK(rlisten(listener, 1));
	OK(rfcntl(listener, F_SETFL, O_NONBLOCK));
	FAILS(raccept(listener, NULL, NULL), EAGAIN);
	FAILS(rconnect(socket, AT(host(), port)), EINPROGRESS);
	EQUAL(events_within(socket, POLLOUT, PATIENCE_MS), POLLOUT);
	FAILS(rconnect(socket, AT(host(), port)), EISCONN);
	FAILS(rread(socket, &(char){0}, 1), EAGAIN);
	EQUAL(events_within(listener, POLLIN, PATIENCE_MS), POLLIN);
	EQUAL(rfcntl(accepted(listener), F_GETFL), O_RDWR);
}

SCENARIO(a_caller_that_is_no_rsocket_is_rejected)
{
	int listener = listening(OPEN(AF_INET, SOCK_STREAM));
	EVENT(call(resolve(new_id(RDMA_PS_TCP), address(host(), port_of_socket(listener))))->id, REJECTED);
	EQUAL(events_within(listener, POLLIN, 0), 0);
}

SCENARIO(callers_are_connected_before_they_are_accepted_and_end_with_the_listener)
{
	int listener = listening(OPEN(AF_INET, SOCK_STREAM)), callers[20];
	uint16_t port = port_of_socket(listener);
	for (int nth = 0; nth < COUNT(callers); nth++)
		write_stream(callers[nth] = connected(OPEN(AF_INET, SOCK_STREAM), port), 0, 100);
	for (int nth = 0; nth < COUNT(callers) / 2; nth++) {
		int socket = accepted(listener);
		read_stream(socket, 0, 100);
		OK(rclose(socket));
	}
	OK(rclose(listener));
	for (int nth = 0; nth < COUNT(callers); nth++)
		EXPECT(is_at_end(callers[nth]));
	listener = OPEN(AF_INET, SOCK_STREAM);
	SET(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	OK(rbind(listener, AT(host(), port)) || rlisten(listener, 1));
}

SCENARIO(an_ipv6_listener_takes_ipv4_callers_by_mapped_addresses)
{
	int listener = OPEN(AF_INET6, SOCK_STREAM), caller = OPEN(AF_INET, SOCK_STREAM);
	struct sockaddr_in6 name;
	socklen_t length = 0;
	EXPECT(rgetsockname(listener, NULL, &length) == 0 && length == sizeof name);
	SET(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	OK(rlisten(listener, 1));
	FAILS(rgetpeername(caller, (struct sockaddr *)&name, &length), ENOTCONN);
	connected(caller, port_of_socket(listener));
	MUST(raccept(listener, (struct sockaddr *)&name, &length) >= 0);
	EXPECT(memcmp(&name, address("::ffff:127.0.0.1", port_of_socket(caller)), sizeof name) == 0);
	OK(rconnect(OPEN(AF_INET6, SOCK_STREAM), AT("::ffff:127.0.0.1", port_of_socket(listener))));
}

SCENARIO(options_are_inherited_and_sizes_are_fixed_by_the_connection)
{
	int listener = OPEN(AF_INET, SOCK_STREAM | SOCK_CLOEXEC);
	EXPECT(option(listener, SOL_SOCKET, SO_TYPE) == SOCK_STREAM && rfcntl(listener, F_GETFD) == FD_CLOEXEC);
	SET(listener, SOL_SOCKET, SO_RCVBUF, 10000);
	SET(listener, SOL_SOCKET, SO_SNDBUF, -1);
	EQUAL(option(listener, SOL_SOCKET, SO_SNDBUF), 256 << 20);
	SET(listener, SOL_SOCKET, SO_SNDBUF, 0);
	SET(listener, SOL_RDMA, RDMA_IOMAPSIZE, 129);
	SET(listener, SOL_RDMA, RDMA_RQSIZE, 100);
	SET(listener, IPPROTO_TCP, TCP_NODELAY, 5);
	FAILS(rsetsockopt(listener, IPPROTO_TCP, TCP_KEEPIDLE, &(int){0}, 4), EINVAL);
	FAILS(rsetsockopt(listener, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, 2), EINVAL);
	FAILS(rsetsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &(int){1}, 4), EOPNOTSUPP);
	FAILS(rfcntl(listener, F_DUPFD, 0), EOPNOTSUPP);
	int socket = pair_of(OPEN(AF_INET, SOCK_STREAM), listener).far;
	SET(socket, SOL_SOCKET, SO_RCVBUF, 50000);
	FAILS(rsetsockopt(socket, SOL_RDMA, RDMA_RQSIZE, &(int){50}, 4), EINVAL);
	EXPECT(option(socket, SOL_SOCKET, SO_RCVBUF) == 20000 && option(socket, SOL_SOCKET, SO_SNDBUF) == 4096);
	EXPECT(option(socket, SOL_RDMA, RDMA_IOMAPSIZE) == 256 && option(socket, SOL_RDMA, RDMA_RQSIZE) == 100);
	EXPECT(option(socket, IPPROTO_TCP, TCP_NODELAY) == 1 && option(socket, IPPROTO_TCP, TCP_INFO) == TCP_ESTABLISHED);
	struct ibv_path_data route;
	OK(rgetsockopt(socket, SOL_RDMA, RDMA_ROUTE, &route, &(socklen_t){sizeof route}));
	EQUAL(128 << (route.path.mtu & 7), option(socket, IPPROTO_TCP, TCP_MAXSEG));
}

static int count_descriptors(void)
{
	int count = 0;
	for (int descriptor = 0; descriptor < 1024; descriptor++)
		count += fcntl(descriptor, F_GETFD) >= 0;
	return count;
}

SCENARIO(closed_sockets_leave_no_descriptor_and_an_accept_without_one_loses_nothing)
{
	struct pair kept = new_pair();
	int before = count_descriptors(), listener = listening(OPEN(AF_INET, SOCK_STREAM));
	int caller = connected(OPEN(AF_INET, SOCK_STREAM), port_of_socket(listener));
	EQUAL(events_within(listener, POLLIN, PATIENCE_MS), POLLIN);
	struct rlimit limit;
	OK(getrlimit(RLIMIT_NOFILE, &limit) || setrlimit(RLIMIT_NOFILE, &(struct rlimit){kept.near, limit.rlim_max}));
	FAILS(raccept(listener, NULL, NULL), EMFILE);
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	OK(rclose(accepted(listener)) || rclose(caller) || rclose(listener));
	EVENTUALLY(count_descriptors() <= before);
}

static struct pair inherited;

static void use_inherited_and_own(int line)
{
	FAILS(rwrite(inherited.near, "x", 1), EACCES);
	OK(rclose(inherited.near));
	FAILS(fcntl(inherited.near, F_GETFD), EBADF);
	write_stream(call_across(line, OPEN(AF_INET, SOCK_STREAM)), 0, 1000);
}

SCENARIO(a_forked_child_has_sockets_of_its_own_and_leaves_its_parents_alone)
{
	inherited = new_pair();
	write_stream(inherited.near, 0, 1000);
	struct peer child = spawn(use_inherited_and_own);
	read_stream(accept_across(child, OPEN(AF_INET, SOCK_STREAM)), 0, 1000);
	finish(child);
	write_stream(inherited.near, 1000, 2000);
	read_stream(inherited.far, 0, 2000);
}
