/* A device that is removed from under a program. */
#include "subnet.h"

SCENARIO(its_objects_are_flushed_and_can_all_be_destroyed)
{
	struct end *end = open_end(IBV_QPT_RC);
	connect_to(end, card_of(end));
	post_receive(end);
	NONIC("device remove");
	EQUAL(next_async_event(end->context).event_type, IBV_EVENT_DEVICE_FATAL);
	EQUAL(received(end).status, IBV_WC_WR_FLUSH_ERR);
	EQUAL(ibv_query_port(end->context, PORT, &(struct ibv_port_attr){0}), EIO);
	EQUAL(ibv_query_device(end->context, &(struct ibv_device_attr){0}), EIO);
	GIVES_NULL(ibv_alloc_pd(end->context), EIO);
	close_end(end);
}

SCENARIO(it_leaves_the_lists_and_the_others_keep_their_names)
{
	shape("2", "1");
	struct ibv_device *gone = open_nth(0)->device;
	NONIC("device remove nonic0");
	int count;
	struct ibv_device **devices = MUST(ibv_get_device_list(&count));
	EXPECT(count == 1 && strcmp(ibv_get_device_name(devices[0]), "nonic1") == 0);
	EXPECT(MUST(rdma_get_devices(&count))[0]->device == devices[0] && count == 1);
	GIVES_NULL(ibv_open_device(gone), ENODEV);
	NONIC("device remove");
	EXPECT(!MUST(ibv_get_device_list(&count))[0] && count == 0);
	FAILS(rdma_create_id(NULL, &(struct rdma_cm_id *){0}, NULL, RDMA_PS_TCP), ENODEV);
}

SCENARIO(librdmacm_tells_its_ids_and_disconnects_their_peers)
{
	shape("2", "1");
	struct rdma_cm_id *listener = listen_at(new_id(RDMA_PS_TCP), address("127.250.1.1", 0)), *caller = new_id(RDMA_PS_TCP);
	OK(rdma_bind_addr(caller, address(host(), 0)));
	struct connection made = connect_ends(resolve(caller, address("127.250.1.1", rdma_get_src_port(listener))), listener);
	NONIC("device remove nonic1");
	EVENT(caller, DISCONNECTED);
	/* The passive end shares its listener's channel. */
	struct rdma_cm_id *first = EVENT(listener, DEVICE_REMOVAL).is.id, *second = EVENT(listener, DEVICE_REMOVAL).is.id;
	EXPECT(first != second && (first == listener || second == listener) && stays_quiet(listener));
	EQUAL(state_of(made.passive->qp), IBV_QPS_ERR);
	rdma_destroy_qp(made.passive->id);
	OK(rdma_destroy_id(made.passive->id));
	OK(rdma_destroy_id(listener));
	listener = new_listener(RDMA_PS_TCP);
	made = connect_ends(route_to(listener), listener);
	deliver(made.active, made.passive);
}
