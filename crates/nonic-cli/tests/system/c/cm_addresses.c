/* Binding, options, and the three families of address. */
#include "cm.h"

#include <infiniband/ib.h>
#include <netdb.h>

static int set_switch(struct rdma_cm_id *id, int name, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

static bool is_at(struct sockaddr *actual, const char *text, uint16_t port)
{
	struct sockaddr *expected = address(text, port);
	return memcmp(actual, expected, expected->sa_family == AF_INET ? 8 : 24) == 0;
}

SCENARIO(a_port_has_one_owner_in_each_space)
{
	struct rdma_cm_id *first = new_id(RDMA_PS_TCP), *second = new_id(RDMA_PS_TCP);
	OK(rdma_bind_addr(first, address("0.0.0.0", 0)));
	uint16_t port = MUST(rdma_get_src_port(first));
	EXPECT(!first->verbs);
	/* Linux keeps EADDRINUSE for the very same address. */
	FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), address(host(), port)), EADDRNOTAVAIL);
	FAILS(rdma_bind_addr(second, &(struct sockaddr){AF_UNIX}), EINVAL);
	/* This address is kept for documentation, so no host has it. */
	FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), address("203.0.113.77", 0)), EADDRNOTAVAIL);
	OK(rdma_bind_addr(new_id(RDMA_PS_UDP), address(host(), port)));
	OK(rdma_destroy_id(first));
	OK(rdma_bind_addr(second, address(host(), port)));
	EXPECT(second->verbs && second->pd && second->port_num == PORT);
	FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), address(host(), port)), EADDRINUSE);
}

SCENARIO(options_are_checked)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	uint8_t byte = 14;
	OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &byte, 1));
	FAILS(set_switch(id, RDMA_OPTION_ID_TOS, 0), EINVAL);
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &byte, 1), EINVAL);
	FAILS(rdma_set_option(new_id(RDMA_PS_UDP), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &byte, 1), EINVAL);
	FAILS(set_switch(id, 99, 0), ENOSYS);
	FAILS(rdma_set_option(id, 99, 0, &byte, 1), ENOSYS);
	FAILS(set_switch(new_listener(RDMA_PS_TCP), RDMA_OPTION_ID_AFONLY, 1), EINVAL);
}

SCENARIO(a_reused_address_is_shared_but_cannot_be_listened_on)
{
	struct rdma_cm_id *first = new_id(RDMA_PS_TCP), *second = new_id(RDMA_PS_TCP);
	OK(set_switch(first, RDMA_OPTION_ID_REUSEADDR, 1) || set_switch(second, RDMA_OPTION_ID_REUSEADDR, 1));
	OK(rdma_bind_addr(first, address(host(), 0)));
	OK(rdma_bind_addr(second, rdma_get_local_addr(first)));
	FAILS(rdma_listen(first, 1), EADDRINUSE);
	OK(rdma_destroy_id(second));
	OK(rdma_listen(first, 1));
}

SCENARIOS(each_end_knows_both_addresses, 2)
{
	const char *own = variant ? getenv("TEST_ADDRESS6") ?: "::1" : host();
	struct rdma_cm_id *listener = listen_at(new_id(RDMA_PS_TCP), address(variant ? "::" : "0.0.0.0", 0));
	uint16_t port = rdma_get_src_port(listener);
	struct connection both = connect_ends(resolve(new_id(RDMA_PS_TCP), address(own, port)), listener);
	struct rdma_cm_id *active = both.active->id, *passive = both.passive->id;
	EXPECT(is_at(rdma_get_peer_addr(active), own, port) && is_at(rdma_get_local_addr(passive), own, port));
	EQUAL(rdma_get_dst_port(active), port);
	port = MUST(rdma_get_src_port(active));
	EXPECT(is_at(rdma_get_local_addr(active), own, port) && is_at(rdma_get_peer_addr(passive), own, port));
	EXPECT(active->route.num_paths == 1 && passive->route.num_paths == 1 && active->route.path_rec->pkey == 0xffff);
	deliver(both.active, both.passive);
}

SCENARIOS(an_ipv6_wildcard_takes_ipv4_unless_told_not_to, 2)
{
	struct rdma_cm_id *listener = new_id(RDMA_PS_TCP);
	OK(set_switch(listener, RDMA_OPTION_ID_AFONLY, variant));
	struct rdma_cm_id *caller = call(route_to(listen_at(listener, address("::", 0))))->id;
	if (variant)
		EQUAL(EVENT(caller, REJECTED).is.status, REJECT_NO_SERVICE);
	else
		EQUAL(rdma_get_peer_addr(EVENT(listener, CONNECT_REQUEST).is.id)->sa_family, AF_INET);
}

SCENARIO(a_gid_is_an_address_and_leaves_more_room_for_data)
{
	struct sockaddr_ib where = {.sib_family = AF_IB,
		.sib_pkey = 0xffff,
		.sib_sid = htobe64(RDMA_IB_PS_IB | 4321),
		.sib_sid_mask = UINT64_MAX};
	uint8_t data[92];
	OK(ibv_query_gid(open_device(), PORT, 0, (union ibv_gid *)&where.sib_addr));
	struct rdma_cm_id *listener = listen_at(new_id(RDMA_PS_IB), (struct sockaddr *)&where);
	struct end *active = end_of(resolve(new_id(RDMA_PS_IB), (struct sockaddr *)&where));
	fill(data, sizeof data, 1);
	OK(rdma_connect(active->id, TERMS(.private_data = data, sizeof data)));
	struct event event = EVENT(listener, CONNECT_REQUEST);
	EXPECT(event.is.param.conn.private_data_len == sizeof data && holds(event.data, sizeof data, 1));
	EXPECT(memcmp(rdma_get_local_addr(event.is.id), &where, offsetof(struct sockaddr_ib, sib_sid_mask)) == 0);
	struct end *passive = end_of(event.is.id);
	OK(rdma_accept(passive->id, TERMS()));
	EVENT(active->id, ESTABLISHED);
	deliver(active, passive);
}

SCENARIO(names_become_addresses)
{
	struct rdma_addrinfo *found;
	OK(rdma_getaddrinfo(host(), "7471", NULL, &found));
	EXPECT(found->ai_family == AF_INET && found->ai_qp_type == IBV_QPT_RC && found->ai_port_space == RDMA_PS_TCP);
	EXPECT(found->ai_dst_len == sizeof(struct sockaddr_in) && is_at(found->ai_dst_addr, host(), htons(7471)));
	rdma_freeaddrinfo(found);

	struct rdma_addrinfo hints = {.ai_flags = RAI_PASSIVE, .ai_family = AF_INET6, .ai_port_space = RDMA_PS_UDP};
	OK(rdma_getaddrinfo(NULL, "7471", &hints, &found));
	EXPECT(found->ai_flags == RAI_PASSIVE && found->ai_qp_type == IBV_QPT_UD && !found->ai_dst_addr);
	EXPECT(found->ai_src_len == sizeof(struct sockaddr_in6) && is_at(found->ai_src_addr, "::", htons(7471)));
	rdma_freeaddrinfo(found);

	hints = (struct rdma_addrinfo){
		.ai_flags = RAI_NUMERICHOST | RAI_FAMILY, .ai_family = AF_IB, .ai_port_space = RDMA_PS_IB};
	OK(rdma_getaddrinfo("fe80::1", "7471", &hints, &found));
	EXPECT(found->ai_family == AF_IB && found->ai_dst_len == sizeof(struct sockaddr_ib));
	EQUAL(be64toh(((struct sockaddr_ib *)found->ai_dst_addr)->sib_sid), RDMA_IB_PS_IB | 7471);
	rdma_freeaddrinfo(found);

	EQUAL(rdma_getaddrinfo("no number", "1", &(struct rdma_addrinfo){.ai_flags = RAI_NUMERICHOST}, &found),
		EAI_NONAME);
	FAILS(rdma_getaddrinfo(NULL, NULL, NULL, &found), EINVAL);
}
