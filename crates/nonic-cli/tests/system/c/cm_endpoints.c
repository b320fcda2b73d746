/* Synchronous IDs, and the queues that librdmacm makes for them. */
#include "cm.h"

#include <rdma/rdma_verbs.h>

static struct rdma_cm_id *endpoint(uint16_t port, int flags)
{
	struct ibv_qp_init_attr request = {.cap = {2, 2, 1, 1, 16}, .sq_sig_all = 1};
	struct rdma_addrinfo *found, hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
	struct rdma_cm_id *id;
	char service[8];
	sprintf(service, "%u", ntohs(port));
	OK(rdma_getaddrinfo(host(), service, &hints, &found));
	OK(rdma_create_ep(&id, found, NULL, &request));
	rdma_freeaddrinfo(found);
	return id;
}

static struct rdma_cm_id *take_request(int line)
{
	struct rdma_cm_id *listener = endpoint(0, RAI_PASSIVE), *id;
	OK(rdma_listen(listener, 0));
	TELL(line, (uint16_t){rdma_get_src_port(listener)});
	OK(rdma_get_request(listener, &id));
	EXPECT(id->qp && id->channel != listener->channel);
	EXPECT(id->event->event == RDMA_CM_EVENT_CONNECT_REQUEST &&
		strcmp(id->event->param.conn.private_data, "hello") == 0);
	return id;
}

static int connect_across(int line, struct rdma_cm_id **id)
{
	uint16_t port;
	HEAR(line, port);
	*id = endpoint(port, 0);
	return rdma_connect(*id, TERMS(.private_data = "hello", 6));
}

static void receive_a_word(int line)
{
	struct rdma_cm_id *id = take_request(line);
	struct ibv_wc wc;
	char word[16];
	struct ibv_mr *mr = MUST(rdma_reg_msgs(id, word, sizeof word));
	OK(rdma_post_recv(id, word, word, sizeof word, mr));
	OK(rdma_accept(id, TERMS(.private_data = "welcome", 8)));
	EQUAL(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
	EQUAL(rdma_get_recv_comp(id, &wc), 1);
	EXPECT(wc.wr_id == (uintptr_t)word && strcmp(word, "word") == 0);
	await_cue(line);
	OK(rdma_disconnect(id));
	OK(rdma_dereg_mr(mr));
	rdma_destroy_ep(id);
}

SCENARIO(each_call_waits_and_keeps_its_event)
{
	struct peer peer = spawn(receive_a_word);
	struct rdma_cm_id *id;
	struct ibv_wc wc;
	OK(connect_across(peer.line, &id));
	EXPECT(id->event->event == RDMA_CM_EVENT_ESTABLISHED &&
		strcmp(id->event->param.conn.private_data, "welcome") == 0);
	EXPECT(id->send_cq != id->recv_cq && id->send_cq->cq_context == id &&
		id->send_cq->channel == id->send_cq_channel);
	OK(rdma_post_send(id, NULL, "word", 5, NULL, IBV_SEND_INLINE));
	EXPECT(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	cue(peer.line);
	OK(rdma_disconnect(id));
	EQUAL(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
	int descriptors[] = {id->channel->fd, id->send_cq_channel->fd, id->recv_cq_channel->fd};
	rdma_destroy_ep(id);
	for (int index = 0; index < COUNT(descriptors); index++)
		FAILS(fcntl(descriptors[index], F_GETFD), EBADF);
	finish(peer);
}

static void refuse(int line)
{
	OK(rdma_reject(take_request(line), "no", 3));
}

SCENARIO(a_rejection_is_econnrefused)
{
	struct peer peer = spawn(refuse);
	struct rdma_cm_id *id;
	FAILS(connect_across(peer.line, &id), ECONNREFUSED);
	EXPECT(id->event->event == RDMA_CM_EVENT_REJECTED && strcmp(id->event->param.conn.private_data, "no") == 0);
	finish(peer);
}

SCENARIO(an_id_becomes_synchronous_and_back)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_event_channel *channel = id->channel;
	FAILS(rdma_get_request(new_listener(RDMA_PS_TCP), &(struct rdma_cm_id *){0}), EINVAL);
	OK(rdma_migrate_id(id, NULL));
	FAILS(rdma_migrate_id(id, NULL), EINVAL);
	OK(rdma_resolve_addr(id, NULL, address(host(), 1), PATIENCE_MS));
	EQUAL(id->event->event, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_migrate_id(id, channel));
	OK(rdma_resolve_route(id, PATIENCE_MS));
	EXPECT(!id->event && next_event(channel).is.event == RDMA_CM_EVENT_ROUTE_RESOLVED);
}

SCENARIO(an_ids_qp_uses_its_srq_and_the_shared_context)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP), *id = route_to(listener);
	struct ibv_qp_init_attr request = {.cap = {2, 2, 1, 1}, .qp_type = IBV_QPT_RC};
	int count;
	struct ibv_context **contexts = MUST(rdma_get_devices(&count));
	EXPECT(count == 1 && contexts[0] == id->verbs && !contexts[1] && id->pd == listener->pd);
	rdma_free_devices(contexts);
	OK(rdma_create_srq(id, NULL, &(struct ibv_srq_init_attr){.attr = {2, 1, 0}}));
	OK(rdma_create_qp(id, NULL, &request));
	EXPECT(id->srq && id->qp->srq == id->srq && id->qp->pd == id->pd);
	OK(rdma_connect(id, NULL));
	EQUAL(EVENT(listener, CONNECT_REQUEST).is.param.conn.srq, 1);
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	EXPECT(!id->qp && !id->srq && !id->send_cq && !id->recv_cq);
}
