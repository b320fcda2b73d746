/* The events of a connection, their order, and what they carry. */
#include "cm.h"

enum { REQUEST_DATA = 56, REPLY_DATA = 196, REJECT_DATA = 148 };

static uint8_t data[255];

static void expect_data(struct event *event, int given, int capacity)
{
	EQUAL(event->is.param.conn.private_data_len, capacity);
	EXPECT(holds(event->data, given, 1) && is_all(event->data + given, sizeof event->data - given, 0));
}

SCENARIOS(private_data_is_padded_and_terms_are_crossed, 2)
{
	int asked = variant ? REQUEST_DATA : 5, answered = variant ? REPLY_DATA : 7;
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	listener->context = data;
	fill(data, sizeof data, 1);
	FAILS(rdma_connect(end_of(route_to(listener))->id, TERMS(.private_data = data, REQUEST_DATA + 1)), EINVAL);
	struct end *active = end_of(route_to(listener));
	EQUAL(active->qp->state, IBV_QPS_INIT);
	OK(rdma_connect(active->id, &(struct rdma_conn_param){data, asked, 3, 5, 1, 6, 4}));

	struct event event = EVENT(listener, CONNECT_REQUEST);
	struct rdma_conn_param *terms = &event.is.param.conn;
	EXPECT(event.is.listen_id == listener && event.is.id->context == data &&
		event.is.id->channel == listener->channel);
	EXPECT(terms->responder_resources == 5 && terms->initiator_depth == 3 && terms->flow_control == 1);
	EXPECT(terms->retry_count == 6 && terms->rnr_retry_count == 4 && terms->qp_num == active->qp->qp_num &&
		!terms->srq);
	expect_data(&event, asked, REQUEST_DATA);
	struct end *passive = end_of(event.is.id);
	OK(rdma_accept(passive->id, &(struct rdma_conn_param){data, answered, 2, 1, 0, 0, 3}));
	EQUAL(passive->qp->state, IBV_QPS_RTS);

	event = EVENT(active->id, ESTABLISHED);
	EXPECT(terms->responder_resources == 1 && terms->initiator_depth == 2 && terms->rnr_retry_count == 3);
	EQUAL(terms->qp_num, passive->qp->qp_num);
	expect_data(&event, answered, REPLY_DATA);
	EXPECT(EVENT(listener, ESTABLISHED).is.id == passive->id);

	struct ibv_qp_attr values;
	OK(ibv_query_qp(
		active->qp, &values, IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC, &(struct ibv_qp_init_attr){0}));
	EXPECT(values.retry_cnt == 6 && values.rnr_retry == 3 && values.max_rd_atomic == 2 &&
		values.max_dest_rd_atomic == 1);
	EQUAL(values.timeout, active->timeout);
	deliver(active, passive);
}

SCENARIO(a_rejection_carries_data_and_flushes)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct end *active = call(route_to(listener));
	struct rdma_cm_id *request = EVENT(listener, CONNECT_REQUEST).is.id;
	post_receive(active);
	fill(data, sizeof data, 1);
	FAILS(rdma_reject(request, data, REJECT_DATA + 1), EINVAL);
	OK(rdma_reject(request, data, 9));
	struct event event = EVENT(active->id, REJECTED);
	EQUAL(event.is.status, REJECT_CONSUMER);
	expect_data(&event, 9, REJECT_DATA);
	EQUAL(received(active).status, IBV_WC_WR_FLUSH_ERR);
	EXPECT(stays_quiet(listener) && stays_quiet(active->id));
}

SCENARIO(too_long_an_answer_rejects)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP), *caller = call(route_to(listener))->id;
	struct rdma_cm_id *request = end_of(EVENT(listener, CONNECT_REQUEST).is.id)->id;
	FAILS(rdma_accept(request, TERMS(.private_data = data, REPLY_DATA + 1)), EINVAL);
	EQUAL(EVENT(caller, REJECTED).is.status, REJECT_CONSUMER);
}

SCENARIO(a_port_that_is_only_bound_rejects)
{
	struct rdma_cm_id *bound = new_id(RDMA_PS_TCP);
	OK(rdma_bind_addr(bound, address(host(), 0)));
	EQUAL(EVENT(call(route_to(bound))->id, REJECTED).is.status, REJECT_NO_SERVICE);
}

SCENARIOS(disconnecting_flushes_only_the_callers_qp, 2)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct connection both = connect_ends(route_to(listener), listener);
	struct end *first = variant ? both.active : both.passive, *second = variant ? both.passive : both.active;
	post_receive(first);
	post_receive(second);
	OK(rdma_disconnect(first->id));
	EQUAL(received(first).status, IBV_WC_WR_FLUSH_ERR);
	EVENT(second->id, DISCONNECTED);
	EXPECT(stays_empty(second->receives));
	OK(rdma_disconnect(second->id));
	EQUAL(received(second).status, IBV_WC_WR_FLUSH_ERR);
	EVENT(first->id, DISCONNECTED);
	EQUAL(rdma_disconnect(first->id), 0);
	EVENT(first->id, TIMEWAIT_EXIT);
	EVENT(second->id, TIMEWAIT_EXIT);
}

SCENARIO(calls_out_of_turn_are_refused)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP), *listener = new_listener(RDMA_PS_TCP);
	struct ibv_qp_init_attr request = {.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
	FAILS(rdma_create_id(id->channel, &(struct rdma_cm_id *){0}, NULL, 0x999), EINVAL);
	FAILS(rdma_resolve_route(id, PATIENCE_MS), EINVAL);
	FAILS(rdma_bind_addr(listener, address(host(), 0)), EINVAL);
	FAILS(rdma_connect(listener, TERMS()), EINVAL);
	FAILS(rdma_accept(listener, TERMS()), EINVAL);
	FAILS(rdma_reject(listener, NULL, 0), EINVAL);
	/* Programs that tidy up disconnect every ID, and Linux lets a listener go on. */
	EQUAL(rdma_disconnect(listener), 0);
	FAILS(rdma_listen(listener, 16), EINVAL);

	id = end_of(route_to(listener))->id;
	FAILS(rdma_create_qp(id, NULL, &request), EINVAL);
	FAILS(rdma_listen(id, 1), EINVAL);
	FAILS(rdma_disconnect(id), EINVAL);
	FAILS(rdma_connect(id, &(struct rdma_conn_param){.initiator_depth = 200}), EINVAL);
	OK(rdma_connect(id, NULL));
	FAILS(rdma_connect(id, NULL), EINVAL);
}

static void follow_the_cm(struct end *end, enum ibv_qp_state last)
{
	for (int mask, state = IBV_QPS_INIT; state <= last; state++) {
		struct ibv_qp_attr values = {.qp_state = state};
		OK(rdma_init_qp_attr(end->id, &values, &mask));
		OK(ibv_modify_qp(end->qp, &values, mask));
	}
}

static struct end *own_qp(struct rdma_cm_id *id, uint32_t ece_options)
{
	struct end *end = add_qp(prepare_end(id->verbs, map_memory(NULL)), IBV_QPT_RC);
	end->id = id;
	FAILS(rdma_set_local_ece(id, &(struct ibv_ece){0}), EINVAL);
	OK(rdma_set_local_ece(id, &(struct ibv_ece){.vendor_id = 0xabcdef, .options = ece_options}));
	return end;
}

static uint32_t remote_ece_options(struct rdma_cm_id *id)
{
	struct ibv_ece ece;
	OK(rdma_get_remote_ece(id, &ece));
	EQUAL(ece.vendor_id, 0xabcdef);
	return ece.options;
}

SCENARIO(users_move_their_own_qps_and_trade_ece_data)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct end *active = own_qp(route_to(listener), 11);
	follow_the_cm(active, IBV_QPS_INIT);
	OK(rdma_connect(active->id, TERMS(.qp_num = active->qp->qp_num)));
	struct end *passive = own_qp(EVENT(listener, CONNECT_REQUEST).is.id, 22);
	EQUAL(remote_ece_options(passive->id), 11);
	follow_the_cm(passive, IBV_QPS_RTS);
	OK(rdma_accept(passive->id, TERMS(.qp_num = passive->qp->qp_num)));

	EQUAL(EVENT(active->id, CONNECT_RESPONSE).is.param.conn.qp_num, passive->qp->qp_num);
	EQUAL(remote_ece_options(active->id), 22);
	follow_the_cm(active, IBV_QPS_RTS);
	EXPECT(stays_quiet(listener));
	OK(rdma_establish(active->id));
	EVENT(listener, ESTABLISHED);
	EXPECT(stays_quiet(active->id));
	deliver(active, passive);
	FAILS(rdma_notify(passive->id, IBV_EVENT_COMM_EST), EISCONN);
}

SCENARIO(a_rejection_for_ece_has_its_own_reason)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP), *caller = call(route_to(listener))->id;
	OK(rdma_reject_ece(EVENT(listener, CONNECT_REQUEST).is.id, NULL, 0));
	EQUAL(EVENT(caller, REJECTED).is.status, 35);
}

SCENARIO(unread_events_move_with_their_id)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct rdma_event_channel *old = listener->channel, *new = MUST(rdma_create_event_channel());
	struct end *active = call(route_to(listener));
	MUST(readable_within(old->fd, PATIENCE_MS));
	OK(rdma_migrate_id(listener, new));
	EXPECT(listener->channel == new && !readable_within(old->fd, 0));
	struct end *passive = answer(listener);
	EXPECT(passive->id->channel == new);
	OK(rdma_migrate_id(passive->id, old));
	EVENT(active->id, ESTABLISHED);
	EVENT(passive->id, ESTABLISHED);
	EXPECT(stays_quiet(listener));
}

SCENARIO(destroying_a_channel_ends_the_connections_on_it)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct connection ends = connect_ends(route_to(listener), listener);
	rdma_destroy_event_channel(ends.active->id->channel);
	EVENT(ends.passive->id, DISCONNECTED);
}
