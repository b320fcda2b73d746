/* Datagram rsockets, and what else needs InfiniBand's transport. */
#include "rsockets.h"
#include "subnet.h"

#include <infiniband/ib.h>

enum { LARGEST = 2032 };

static void send_bytes(int socket, size_t size, struct sockaddr *to)
{
	uint8_t bytes[LARGEST];
	for (size_t at = 0; at < size; at++)
		bytes[at] = byte_at(size + at);
	EQUAL(rsendto(socket, bytes, size, 0, to, to ? sizeof(struct sockaddr_in6) : 0), size);
}

static size_t receive_bytes(int socket, struct sockaddr_in6 *from)
{
	uint8_t bytes[LARGEST];
	MUST(events_within(socket, POLLIN, PATIENCE_MS) == POLLIN);
	ssize_t size = rrecvfrom(socket, bytes, sizeof bytes, 0, (struct sockaddr *)from, &(socklen_t){sizeof *from});
	MUST(size >= 0);
	for (ssize_t at = 0; at < size; at++)
		MUST(bytes[at] == byte_at(size + at));
	return size;
}

static void ask_with_each_size(int line)
{
	int socket = call_across(line, OPEN(AF_INET, SOCK_DGRAM));
	for (size_t size = 0; size <= LARGEST; size += 8) {
		send_bytes(socket, size, NULL);
		EQUAL(receive_bytes(socket, NULL), size);
	}
	OK(rclose(socket));
}

SCENARIOS(datagrams_of_every_size_come_back_by_the_qps, 4)
{
	bool is_ipv6 = choose(&variant, 2);
	struct peer peer = spawn_caller(variant, ask_with_each_size);
	int socket = OPEN(is_ipv6 ? AF_INET6 : AF_INET, SOCK_DGRAM);
	SET(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	char mapped[64];
	snprintf(mapped, sizeof mapped, "::ffff:%s", host());
	OK(rbind(socket, AT(is_ipv6 ? mapped : host(), 0)));
	TELL(peer.line, (uint16_t){port_of_socket(socket)});
	struct sockaddr_in6 from;
	for (size_t size = 0; size <= LARGEST; size += 8) {
		EQUAL(receive_bytes(socket, &from), size);
		EQUAL(from.sin6_family, is_ipv6 ? AF_INET6 : AF_INET);
		send_bytes(socket, size, (struct sockaddr *)&from);
	}
	finish(peer);
	/* The first go by UDP, which the port does not count. */
	EXPECT(packets_received() > 0);
}

SCENARIO(a_datagram_is_cut_or_refused_as_by_udp)
{
	int sender = OPEN(AF_INET, SOCK_DGRAM), receiver = bound(OPEN(AF_INET, SOCK_DGRAM));
	char bytes[LARGEST + 1] = "";
	FAILS(rsend(sender, "x", 1, 0), EDESTADDRREQ);
	FAILS(rlisten(receiver, 1), EOPNOTSUPP);
	FAILS(rrecv(receiver, bytes, 1, MSG_DONTWAIT), EAGAIN);
	FAILS(rbind(OPEN(AF_INET, SOCK_DGRAM), AT(host(), port_of_socket(receiver))), EADDRINUSE);
	FAILS(rsend(connected(sender, port_of_socket(receiver)), bytes, LARGEST + 1, 0), EMSGSIZE);
	EQUAL(rwritev(sender, (struct iovec[]){{"abc", 3}, {"def", 3}}, 2), 6);
	EQUAL(rrecv(receiver, bytes, 2, MSG_PEEK | MSG_TRUNC), 6);
	struct msghdr message = {.msg_iov = &(struct iovec){bytes, 4}, .msg_iovlen = 1};
	EXPECT(rrecvmsg(receiver, &message, 0) == 4 && strcmp(bytes, "abcd") == 0 && message.msg_flags == MSG_TRUNC);
	FAILS(rrecv(receiver, bytes, 1, MSG_DONTWAIT), EAGAIN);
}

SCENARIO(a_connected_socket_takes_nothing_from_a_stranger)
{
	int friend = bound(OPEN(AF_INET, SOCK_DGRAM)), own = connected(OPEN(AF_INET, SOCK_DGRAM), port_of_socket(friend));
	int plain = socket(AF_INET, SOCK_DGRAM, 0);
	EQUAL(sendto(plain, "UUUU\4\0\377\0 and no rsocket", 23, 0, AT(host(), port_of_socket(own))), 23);
	send_bytes(OPEN(AF_INET, SOCK_DGRAM), 1, address(host(), port_of_socket(own)));
	send_bytes(friend, 2, address(host(), port_of_socket(own)));
	EQUAL(receive_bytes(own, NULL), 2);
}

SCENARIO(a_peer_that_starts_again_on_its_port_is_found_again)
{
	int receiver = bound(OPEN(AF_INET, SOCK_DGRAM));
	uint16_t port = port_of_socket(receiver);
	int sender = connected(OPEN(AF_INET, SOCK_DGRAM), port);
	send_bytes(receiver, 1, address(host(), port_of_socket(sender)));
	receive_bytes(sender, NULL);
	OK(rclose(receiver));
	OK(rbind(receiver = OPEN(AF_INET, SOCK_DGRAM), AT(host(), port)));
	EVENTUALLY((send_bytes(sender, 2, NULL), events_within(receiver, POLLIN, 50)));
}

SCENARIO(a_stream_is_addressed_by_gid)
{
	struct sockaddr_ib name = {AF_IB, .sib_sid = htobe64((uint64_t)RDMA_PS_TCP << 16 | 7000), .sib_sid_mask = ~0ull};
	OK(ibv_query_gid(open_device(), PORT, 0, (union ibv_gid *)&name.sib_addr));
	int listener = OPEN(AF_IB, SOCK_STREAM), caller = OPEN(AF_IB, SOCK_STREAM);
	OK(rbind(listener, (struct sockaddr *)&name, sizeof name) || rlisten(listener, 1));
	OK(rconnect(caller, (struct sockaddr *)&name, sizeof name));
	write_stream(caller, 0, 1000);
	read_stream(accepted(listener), 0, 1000);
}

SCENARIO(keepalive_finds_a_port_that_went_down)
{
	struct pair pair = new_pair();
	SET(pair.near, IPPROTO_TCP, TCP_KEEPIDLE, 1);
	SET(pair.near, SOL_SOCKET, SO_KEEPALIVE, 1);
	write_stream(pair.far, 0, 100);
	EQUAL(events_within(pair.near, POLLIN, PATIENCE_MS), POLLIN);
	NONIC("port down");
	EQUAL(events_within(pair.near, 0, PATIENCE_MS), POLLERR);
	read_stream(pair.near, 0, 100);
	FAILS(rread(pair.near, &(char){0}, 1), ETIMEDOUT);
	OK(rclose(pair.near));
}
