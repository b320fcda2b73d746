/* An object outlasts its events that were read, and takes the unread ones with it. */
#include "cm.h"

static struct end *end;

static void *destroy_cq(void *cq)
{
	return (void *)(intptr_t)ibv_destroy_cq(cq);
}

static void *destroy_srq(void *srq)
{
	return (void *)(intptr_t)ibv_destroy_srq(srq);
}

static void *destroy_id(void *id)
{
	return (void *)(intptr_t)rdma_destroy_id(id);
}

static void *migrate_id(void *id)
{
	return (void *)(intptr_t)rdma_migrate_id(id, rdma_create_event_channel());
}

static void raise_cq_event(void)
{
	pair(end = open_end(IBV_QPT_RC), open_end(IBV_QPT_RC));
	OK(ibv_req_notify_cq(end->sends, 0));
	OK(perform(end, IBV_WR_RDMA_WRITE, SMALL));
	MUST(readable_within(end->channel->fd, PATIENCE_MS));
}

SCENARIO(destroying_a_cq_waits)
{
	raise_cq_event();
	OK(ibv_get_cq_event(end->channel, &(struct ibv_cq *){0}, &(void *){0}));
	/* Being in use comes first, and does not wait. */
	EQUAL(ibv_destroy_cq(end->sends), EBUSY);
	OK(ibv_destroy_qp(end->qp));
	pthread_t thread = start_thread(destroy_cq, end->sends);
	MUST(keeps_waiting(thread));
	/* The thread that read the event has not finished with the CQ. */
	EXPECT(end->sends->cq_context == end);
	OK(ibv_req_notify_cq(end->sends, 0));
	EQUAL(ibv_poll_cq(end->sends, 1, &(struct ibv_wc){0}), 0);
	ibv_ack_cq_events(end->sends, 1);
	EQUAL(join(thread), 0);
}

SCENARIO(an_unread_cq_event_goes_with_its_cq)
{
	raise_cq_event();
	OK(ibv_destroy_qp(end->qp));
	OK(ibv_destroy_cq(end->sends));
	EXPECT(!readable_within(end->channel->fd, 0));
}

SCENARIO(destroying_an_srq_waits)
{
	struct end *sender = open_end(IBV_QPT_RC);
	struct ibv_async_event event;
	pair(end = open_end_with_srq(), sender);
	post_receive(end);
	OK(ibv_modify_srq(end->srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT));
	OK(perform(sender, IBV_WR_SEND, SMALL));
	OK(ibv_get_async_event(end->context, &event));
	EXPECT(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq->srq_context == end);
	OK(ibv_destroy_qp(end->qp));
	pthread_t thread = start_thread(destroy_srq, end->srq);
	MUST(keeps_waiting(thread));
	ibv_ack_async_event(&event);
	EQUAL(join(thread), 0);
}

SCENARIOS(destroying_or_migrating_an_id_waits, 2)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_cm_event *event;
	OK(rdma_resolve_addr(id, NULL, address(host(), 1), PATIENCE_MS));
	OK(rdma_get_cm_event(id->channel, &event));
	pthread_t thread = start_thread(variant ? migrate_id : destroy_id, id);
	MUST(keeps_waiting(thread));
	OK(rdma_ack_cm_event(event));
	EQUAL(join(thread), 0);
}

SCENARIO(a_request_is_counted_on_its_listener)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct rdma_cm_event *event;
	call(route_to(listener));
	OK(rdma_get_cm_event(listener->channel, &event));
	OK(rdma_destroy_id(event->id));
	pthread_t thread = start_thread(destroy_id, listener);
	MUST(keeps_waiting(thread));
	OK(rdma_ack_cm_event(event));
	EQUAL(join(thread), 0);
}

SCENARIO(an_unread_request_goes_with_its_listener)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP), *caller = call(route_to(listener))->id;
	int descriptor = listener->channel->fd;
	MUST(readable_within(descriptor, PATIENCE_MS));
	OK(rdma_destroy_id(listener));
	EXPECT(!readable_within(descriptor, 0));
	EQUAL(EVENT(caller, REJECTED).is.status, REJECT_CONSUMER);
}
