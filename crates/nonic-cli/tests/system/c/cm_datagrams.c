/* Looking up a datagram service. */
#include "cm.h"

enum { REQUEST_DATA = 180, REPLY_DATA = 136 };
/* The statuses in a SIDR_REP message. */
enum { UNSUPPORTED = 1, REJECTED = 2 };

SCENARIO(the_answer_says_how_to_reach_it)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_UDP);
	uint8_t data[255];
	fill(data, sizeof data, 1);
	FAILS(rdma_connect(route_to(listener), TERMS(.private_data = data, REQUEST_DATA + 1)), EINVAL);
	struct end *client = end_of(route_to(listener));
	EQUAL(client->qp->state, IBV_QPS_RTS);
	OK(rdma_connect(client->id, TERMS(.private_data = data, REQUEST_DATA)));
	struct event event = EVENT(listener, CONNECT_REQUEST);
	struct rdma_ud_param *service = &event.is.param.ud;
	EXPECT(service->private_data_len == REQUEST_DATA && holds(event.data, REQUEST_DATA, 1));
	struct end *server = end_of(event.is.id);
	OK(rdma_accept(server->id, TERMS(.private_data = data, REPLY_DATA)));

	event = EVENT(client->id, ESTABLISHED);
	EXPECT(service->private_data_len == REPLY_DATA && holds(event.data, REPLY_DATA, 1));
	EXPECT(service->qp_num == server->qp->qp_num && service->qkey == RDMA_UDP_QKEY);
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND,
		.wr.ud = {MUST(ibv_create_ah(client->pd, &service->ah_attr)), service->qp_num, service->qkey}};
	post_receive(server);
	OK(ibv_post_send(client->qp, &send, &(struct ibv_send_wr *){0}));
	EQUAL(received(server).src_qp, client->qp->qp_num);
	EXPECT(stays_quiet(listener));
}

SCENARIO(a_refusal_is_unreachable)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_UDP), *client = call(route_to(listener))->id;
	OK(rdma_reject(EVENT(listener, CONNECT_REQUEST).is.id, "no", 3));
	struct event event = EVENT(client, UNREACHABLE);
	EQUAL(event.is.status, REJECTED);
	EXPECT(event.is.param.ud.private_data_len == REPLY_DATA && strcmp((char *)event.data, "no") == 0);
}

SCENARIO(so_is_a_port_with_no_service)
{
	struct rdma_cm_id *bound = new_id(RDMA_PS_UDP);
	OK(rdma_bind_addr(bound, address(host(), 0)));
	EQUAL(EVENT(call(route_to(bound))->id, UNREACHABLE).is.status, UNSUPPORTED);
}
