/* Listing and querying a fabric of several devices and ports. */
#include "subnet.h"

SCENARIO(each_device_has_its_own_name_index_and_guid)
{
	shape("16", "1");
	int count;
	struct ibv_device **devices = MUST(ibv_get_device_list(&count));
	struct ibv_context **contexts = MUST(rdma_get_devices(NULL));
	EXPECT(count == 16 && !devices[16] && !contexts[16]);
	for (int nth = 0; nth < count; nth++) {
		char name[32];
		snprintf(name, sizeof name, "nonic%d", nth);
		EXPECT(strcmp(ibv_get_device_name(devices[nth]), name) == 0);
		EQUAL(ibv_get_device_index(devices[nth]), nth);
		EXPECT(contexts[nth]->device == devices[nth]);
		struct ibv_device_attr device;
		OK(ibv_query_device(contexts[nth], &device));
		EQUAL(device.node_guid, ibv_get_device_guid(devices[nth]));
		for (int other = 0; other < nth; other++)
			EXPECT(ibv_get_device_guid(devices[other]) != device.node_guid);
	}
}

SCENARIO(every_query_knows_each_port_and_no_more)
{
	shape("2", "3");
	struct ibv_context *context = open_nth(1);
	struct ibv_device_attr device;
	OK(ibv_query_device(context, &device));
	EQUAL(device.phys_port_cnt, 3);
	struct ibv_gid_entry entries[6];
	EQUAL(ibv_query_gid_table(context, entries, 5, 0), -EINVAL);
	EQUAL(ibv_query_gid_table(context, entries, 6, 0), 6);
	union ibv_gid gid;
	__be16 pkey;
	for (int number = 1; number <= 3; number++) {
		struct ibv_port_attr port = port_of(context, number);
		EQUAL(port.state, IBV_PORT_ACTIVE);
		EQUAL(port.lid, is_infiniband(context) ? 3 + number : 0);
		EQUAL(port.pkey_tbl_len, device.max_pkeys);
		OK(ibv_query_gid(context, number, IPV4_GID, &gid));
		EXPECT(memcmp(gid.raw + 12, (uint8_t[]){127, 250, 1, number}, 4) == 0);
		EQUAL(entries[2 * number - 1].port_num, number);
		EXPECT(memcmp(&entries[2 * number - 1].gid, &gid, sizeof gid) == 0);
	}
	for (int number = 0; number <= 4; number += 4) {
		EQUAL(ibv_query_port(context, number, &(struct ibv_port_attr){0}), EINVAL);
		FAILS(ibv_query_gid(context, number, 0, &gid), EINVAL);
		FAILS(ibv_query_pkey(context, number, 0, &pkey), EINVAL);
	}
}

SCENARIO(two_devices_of_one_process_exchange_data)
{
	shape("2", "1");
	struct end *one = add_qp(prepare_end(open_nth(0), map_memory(NULL)), IBV_QPT_RC);
	struct end *other = add_qp(prepare_end(open_nth(1), map_memory(NULL)), IBV_QPT_RC);
	pair(one, other);
	deliver(one, other);
	deliver(other, one);
}

SCENARIO(an_id_is_on_the_device_and_port_that_have_its_address)
{
	shape("2", "2");
	struct rdma_cm_id *listener = listen_at(new_id(RDMA_PS_TCP), address("0.0.0.0", 0)), *caller = new_id(RDMA_PS_TCP);
	OK(rdma_bind_addr(caller, address("127.250.0.2", 0)));
	struct connection made = connect_ends(resolve(caller, address("127.250.1.1", rdma_get_src_port(listener))), listener);
	struct rdma_cm_id *answerer = made.passive->id;
	EXPECT(ibv_get_device_index(caller->verbs->device) == 0 && caller->port_num == 2);
	EXPECT(ibv_get_device_index(answerer->verbs->device) == 1 && answerer->port_num == 1);
	deliver(made.active, made.passive);
}

static void ask_for_three_devices(int line)
{
	await_cue(line);
	shape("3", "1");
	OK(dup2(line, STDERR_FILENO) < 0);
	GIVES_NULL(ibv_get_device_list(NULL), EINVAL);
}

SCENARIO(a_program_with_a_conflicting_topology_is_refused_and_told_why)
{
	struct peer peer = spawn(ask_for_three_devices);
	shape("2", "1");
	open_nth(1);
	cue(peer.line);
	char complaint[256] = "";
	MUST(readable_within(peer.line, PATIENCE_MS) && read(peer.line, complaint, sizeof complaint - 1) > 0);
	EXPECT(strstr(complaint, "the fabric is running with --devices 2"));
	finish(peer);
}
