/* Mistakes that one process can make by itself, and things that only look like mistakes. */
#include "facts.h"

static struct end *looped_end(void)
{
	struct end *end = named_end(IBV_QPT_RC);
	connect_to(end, card_of(end));
	return end;
}

/* In INIT, with the values for its next step. */
static struct end *half_ready_end(struct ibv_qp_attr *values)
{
	struct end *end = named_end(IBV_QPT_RC);
	end->peer = card_of(end);
	move_to(end, IBV_QPS_INIT);
	*values = values_for(end, IBV_QPS_RTR);
	return end;
}

SCENARIO(missing_attributes)
{
	struct ibv_qp_attr values;
	struct end *end = half_ready_end(&values);
	int mask = mask_for(end, IBV_QPS_RTR) & ~(IBV_QP_RQ_PSN | IBV_QP_MIN_RNR_TIMER);
	FAILS_AS(ibv_modify_qp(end->qp, &values, mask), EINVAL, EINVAL);
}

SCENARIO(illegal_attribute)
{
	struct ibv_qp_attr values;
	struct end *end = half_ready_end(&values);
	EQUAL(ibv_modify_qp(end->qp, &values, mask_for(end, IBV_QPS_RTR) | IBV_QP_QKEY), EINVAL);
}

SCENARIO(illegal_values)
{
	struct ibv_qp_attr values;
	struct end *end = half_ready_end(&values);
	values.path_mtu = 1024;
	EQUAL(ibv_modify_qp(end->qp, &values, mask_for(end, IBV_QPS_RTR)), EINVAL);
	values.path_mtu = IBV_MTU_1024;
	values.max_dest_rd_atomic = 255;
	EQUAL(ibv_modify_qp(end->qp, &values, mask_for(end, IBV_QPS_RTR)), EINVAL);
}

SCENARIO(skipped_state)
{
	struct ibv_qp_attr values;
	struct end *end = half_ready_end(&values);
	values.qp_state = IBV_QPS_RTS;
	EQUAL(ibv_modify_qp(end->qp, &values, mask_for(end, IBV_QPS_RTS)), EINVAL);
	EQUAL(try_post(end, IBV_WR_SEND, SMALL), EINVAL);
}

SCENARIO(empty_gid_entry)
{
	struct ibv_qp_attr values;
	struct end *end = half_ready_end(&values);
	values.ah_attr.grh.sgid_index = 15;
	EQUAL(ibv_modify_qp(end->qp, &values, mask_for(end, IBV_QPS_RTR)), EINVAL);
}

SCENARIO(gid_of_another_family)
{
	struct ibv_qp_attr values;
	struct end *end = half_ready_end(&values);
	values.ah_attr.grh.sgid_index = 0;
	GIVES_NULL(ibv_create_ah(end->pd, &values.ah_attr), EINVAL);
}

SCENARIO(no_gid)
{
	GIVES_NULL(ibv_create_ah(open_bare_end()->pd, &(struct ibv_ah_attr){.port_num = PORT}), EINVAL);
}

SCENARIOS(full_send_queue, 2)
{
	struct end *end = looped_end();
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = variant ? IBV_SEND_SIGNALED : 0};
	for (int count = 0; count < DEPTH + 1000; count++)
		EQUAL(ibv_post_send(end->qp, &wr, &bad), count < DEPTH ? 0 : ENOMEM);
}

SCENARIO(full_receive_queue)
{
	struct end *end = looped_end();
	struct ibv_recv_wr *bad, wr = {0};
	for (int count = 0; count <= DEPTH; count++)
		EQUAL(ibv_post_recv(end->qp, &wr, &bad), count < DEPTH ? 0 : ENOMEM);
}

SCENARIO(too_much_inline_data)
{
	struct end *end = looped_end();
	struct ibv_sge sge = piece(end, end->memory->out, SMALL + 1);
	struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
	EQUAL(ibv_post_send(end->qp, &wr, &bad), EINVAL);
}

SCENARIO(cq_overrun)
{
	struct end *end = looped_end();
	FACT("cq", "CQ %p", end->sends);
	OK(ibv_resize_cq(end->sends, 2));
	for (int count = 0; count < 3; count++)
		post(end, IBV_WR_RDMA_WRITE, SMALL);
	EVENTUALLY(state_of(end->qp) == IBV_QPS_ERR);
}

SCENARIO(objects_in_use)
{
	struct end *end = named_end(IBV_QPT_RC);
	FACT("key", "%#x", end->mr->lkey);
	FACT("sends", "CQ %p", end->sends);
	FACT("receives", "CQ %p", end->receives);
	EQUAL(ibv_dealloc_pd(end->pd), EBUSY);
	EQUAL(ibv_destroy_cq(end->sends), EBUSY);
	EQUAL(ibv_destroy_comp_channel(end->channel), EBUSY);
}

SCENARIO(region_under_a_window)
{
	struct end *end = looped_end();
	struct ibv_mr *mr = new_page(end->pd, ALL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = MUST(ibv_alloc_mw(end->pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = {1, IBV_SEND_SIGNALED, {mr, (uintptr_t)mr->addr, PAGE, IBV_ACCESS_REMOTE_READ}};
	OK(ibv_bind_mw(end->qp, window, &bind));
	EQUAL(sent(end).status, IBV_WC_SUCCESS);
	FACT("window", "%#x", window->rkey);
	EQUAL(ibv_dereg_mr(mr), EBUSY);
}

SCENARIO(region_lacks_bind_access)
{
	struct end *end = looped_end();
	struct ibv_mr *mr = new_page(end->pd, ALL_ACCESS);
	struct ibv_mw_bind bind = {1, IBV_SEND_SIGNALED, {mr, (uintptr_t)mr->addr, PAGE, IBV_ACCESS_REMOTE_READ}};
	OK(ibv_bind_mw(end->qp, MUST(ibv_alloc_mw(end->pd, IBV_MW_TYPE_1)), &bind));
	EQUAL(sent(end).status, IBV_WC_MW_BIND_ERR);
}

SCENARIO(destroyed_twice)
{
	struct end *end = open_bare_end();
	FACT("pointer", "%p", end->sends);
	OK(ibv_destroy_cq(end->sends));
	EXPECT(ibv_destroy_cq(end->sends));
}

SCENARIO(bad_registrations)
{
	struct end *end = open_bare_end();
	GIVES_NULL(ibv_reg_mr(end->pd, end->memory, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	GIVES_NULL(ibv_reg_mr(end->pd, (void *)PAGE, PAGE, 0), EFAULT);
}

static void *acknowledge_when_told(void *cq)
{
	await_words("waiting");
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

SCENARIO(unacknowledged_event)
{
	struct end *end = looped_end();
	FACT("cq", "CQ %p", end->sends);
	OK(ibv_req_notify_cq(end->sends, 0));
	post(end, IBV_WR_RDMA_WRITE, SMALL);
	OK(ibv_get_cq_event(end->channel, &(struct ibv_cq *){0}, &(void *){0}));
	OK(ibv_destroy_qp(end->qp));
	pthread_t helper = start_thread(acknowledge_when_told, end->sends);
	OK(ibv_destroy_cq(end->sends));
	join(helper);
}

static void *acknowledge_cm_event_when_told(void *event)
{
	await_words("waiting");
	OK(rdma_ack_cm_event(event));
	return NULL;
}

SCENARIO(unacknowledged_cm_event)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_cm_event *event;
	FACT("id", "CM ID %p", id);
	OK(rdma_resolve_addr(id, NULL, address(host(), htons(7471)), PATIENCE_MS));
	OK(rdma_get_cm_event(id->channel, &event));
	pthread_t helper = start_thread(acknowledge_cm_event_when_told, event);
	OK(rdma_destroy_id(id));
	join(helper);
}

SCENARIO(nobody_listens)
{
	struct end *end = call(resolve(new_id(RDMA_PS_TCP), address(host(), htons(7471))));
	QP_FACT("qp", end->qp);
	EVENT(end->id, REJECTED);
}

/* With private data, a rejection is part of the programs' own protocol. */
SCENARIOS(rejected, 2)
{
	struct rdma_cm_id *listener = listen_at(new_id(RDMA_PS_TCP), address(host(), htons(7471)));
	struct end *end = call(route_to(listener));
	QP_FACT("qp", end->qp);
	OK(rdma_reject(EVENT(listener, CONNECT_REQUEST).is.id, "later", variant ? 5 : 0));
	EVENT(end->id, REJECTED);
}

SCENARIO(port_is_taken)
{
	listen_at(new_id(RDMA_PS_TCP), address(host(), htons(7471)));
	FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), address(host(), htons(7471))), EADDRINUSE);
}

SCENARIO(no_port_has_the_address)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	OK(rdma_resolve_addr(id, NULL, address("203.0.113.9", htons(7471)), PATIENCE_MS));
	EVENT(id, ADDR_ERROR);
}

SCENARIO(connect_before_the_route)
{
	FAILS(rdma_connect(new_id(RDMA_PS_TCP), TERMS()), EINVAL);
}

SCENARIO(device_is_removed)
{
	struct end *end = looped_end();
	post_receive(end);
	NONIC("device remove");
	EQUAL(received(end).status, IBV_WC_WR_FLUSH_ERR);
}

SCENARIO(ordinary_teardown)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct connection connection = connect_ends(route_to(listener), listener);
	struct end *ends[] = {connection.active, connection.passive};
	deliver(ends[0], ends[1]);
	for (int side = 0; side < 2; side++) {
		post_receive(ends[side]);
		OK(rdma_disconnect(ends[side]->id));
		EQUAL(received(ends[side]).status, IBV_WC_WR_FLUSH_ERR);
	}
	for (int side = 0; side < 2; side++) {
		EVENT(ends[side]->id, DISCONNECTED);
		rdma_destroy_qp(ends[side]->id);
		OK(rdma_destroy_id(ends[side]->id));
	}
}

/* Variant 1 gives up at its last refusal, which was therefore no probe. */
SCENARIOS(probing, 2)
{
	struct end *end = open_bare_end();
	union ibv_gid gid;
	for (int index = 0; ibv_query_gid(end->context, PORT, index, &gid) == 0; index++)
		MUST(index < 1000);
	EXPECT(ibv_query_port(end->context, 2, &(struct ibv_port_attr){0}));
	FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), address("203.0.113.9", 0)), EADDRNOTAVAIL);
	struct ibv_qp_init_attr request = qp_request(end, IBV_QPT_RAW_PACKET);
	GIVES_NULL(ibv_create_qp(end->pd, &request), EOPNOTSUPP);
	request = qp_request(end, IBV_QPT_RC);
	request.cap.max_inline_data = 65536;
	GIVES_NULL(ibv_create_qp(end->pd, &request), EINVAL);
	OK(ibv_dereg_mr(end->mr));
	exit(failures ? 1 : 3 * variant);
}

SCENARIO(flood)
{
	struct end *end = open_bare_end();
	for (int count = 1; count <= 2000; count++)
		GIVES_NULL(ibv_create_cq(end->context, 1, NULL, NULL, 1000 + count), EINVAL);
	GIVES_NULL(ibv_create_cq(end->context, 0, NULL, NULL, 0), EINVAL);
}

/* Variant 0 has a pipe that nobody reads, and variant 1 one that is full. */
SCENARIOS(standard_error_takes_nothing, 2)
{
	struct end *end = open_bare_end();
	int ends[2];
	OK(pipe2(ends, O_NONBLOCK));
	while (variant && write(ends[1], end->memory, PAGE) > 0)
		;
	OK(variant ? fcntl(ends[1], F_SETFL, 0) : close(ends[0]));
	MUST(dup2(ends[1], STDERR_FILENO) >= 0);
	exit(ibv_create_cq(end->context, 0, NULL, NULL, 0) || errno != EINVAL);
}

SCENARIOS(name_with_control_codes, 2)
{
	if (variant == 0)
		OK(execl(arguments[0], "\033[2J\nnonic: x", arguments[1], "1", NULL));
	struct end *end = named_end(IBV_QPT_UD);
	pair(end, open_end(IBV_QPT_UD));
	end->peer.qpn = open_end(IBV_QPT_UD)->qp->qp_num;
	EQUAL(perform(end, IBV_WR_SEND, SMALL), IBV_WC_SUCCESS);
}
