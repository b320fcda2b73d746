/* What the device says of itself, its port and its QPs. */
#include "end.h"

static bool is_roce(void)
{
	return strcmp(getenv("NONIC_LINK") ?: "", "roce") == 0;
}

SCENARIO(the_device)
{
	struct ibv_context *context = open_device();
	struct ibv_device_attr plain;
	struct ibv_device_attr_ex extended;
	OK(ibv_query_device(context, &plain));
	OK(ibv_query_device_ex(context, NULL, &extended));
	EXPECT(memcmp(&plain, &extended.orig_attr, offsetof(struct ibv_device_attr, phys_port_cnt)) == 0);
	EQUAL(ibv_query_device_ex(context, &(struct ibv_query_device_ex_input){1}, &extended), EINVAL);
	EXPECT(plain.node_guid != 0 && plain.node_guid == ibv_get_device_guid(context->device));
	EXPECT(context->device->node_type == IBV_NODE_CA && context->device->transport_type == IBV_TRANSPORT_IB);
	EXPECT(context->num_comp_vectors > 0 && plain.phys_port_cnt == 1 && plain.atomic_cap != IBV_ATOMIC_NONE);

	EXPECT(plain.max_qp >= 65536 && plain.max_cq >= 65536 && plain.max_pd >= 65536 && plain.max_srq >= 32768);
	EXPECT(plain.max_mr >= 1000000 && plain.max_cqe >= 4000000 && plain.max_mr_size >= 1ull << 40);
	EXPECT(plain.max_qp_wr >= 32767 && plain.max_sge >= 32 && plain.max_qp_rd_atom >= 16);
}

SCENARIO(the_port)
{
	struct ibv_context *context = open_device();
	struct ibv_port_attr port, older;
	uint16_t key;
	OK(ibv_query_port(context, PORT, &port));
	EQUAL(port.state, IBV_PORT_ACTIVE);
	EQUAL(port.link_layer, is_roce() ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND);
	EQUAL(port.lid == 0, is_roce());
	EQUAL(port.active_mtu, IBV_MTU_4096);
	EQUAL(port.max_msg_sz, 1u << 31);
	EQUAL(ibv_query_port(context, 0, &older), EINVAL);
	EQUAL(ibv_query_port(context, 2, &older), EINVAL);

	/* The exported function serves programs whose struct ends before this field. */
	older.port_cap_flags2 = 0xeeee;
	OK((ibv_query_port)(context, PORT, (void *)&older));
	EXPECT(older.link_layer == port.link_layer && older.port_cap_flags2 == 0xeeee);

	OK(ibv_query_pkey(context, PORT, 0, &key));
	EQUAL(key, 0xffff);
	EQUAL(ibv_get_pkey_index(context, PORT, key), 0);
	EQUAL(ibv_query_pkey(context, PORT, port.pkey_tbl_len, &key), -1);
}

SCENARIO(the_gids)
{
	struct ibv_context *context = open_device();
	struct ibv_port_attr port;
	struct ibv_gid_entry table[256], entry;
	union ibv_gid gid;
	OK(ibv_query_port(context, PORT, &port));
	int used = ibv_query_gid_table(context, table, COUNT(table), 0);
	MUST(used >= 2);
	EXPECT(memcmp(table[0].gid.raw, "\xfe\x80\0\0\0\0\0\0", 8) == 0);
	EXPECT(memcmp(table[IPV4_GID].gid.raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0);
	for (int index = 0; index < port.gid_tbl_len; index++) {
		OK(ibv_query_gid(context, PORT, index, &gid));
		EQUAL(ibv_query_gid_ex(context, PORT, index, &entry, 0), index < used ? 0 : ENODATA);
		if (index >= used) {
			EXPECT(is_all(gid.raw, sizeof gid, 0));
			continue;
		}
		EXPECT(memcmp(&entry, &table[index], sizeof entry) == 0 && memcmp(&entry.gid, &gid, sizeof gid) == 0);
		EXPECT(entry.gid_index == index && entry.port_num == PORT);
		EQUAL(entry.gid_type, is_roce() ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB);
		EQUAL(entry.ndev_ifindex != 0, is_roce());
	}
	EQUAL(ibv_query_gid(context, PORT, port.gid_tbl_len, &gid), -1);
	EQUAL(ibv_query_gid_ex(context, PORT, port.gid_tbl_len, &entry, 0), EINVAL);
	EQUAL(ibv_query_gid_ex(context, 2, 0, &entry, 0), EINVAL);
	EQUAL(ibv_query_gid_ex(context, PORT, 0, &entry, 1), EINVAL);
	EQUAL(ibv_query_gid_table(context, table, used - 1, 0), -EINVAL);
}

SCENARIO(only_infiniband_is_addressed_by_lid_alone)
{
	struct end *end = open_end(IBV_QPT_UD);
	struct ibv_ah_attr path = {.dlid = card_of(end).lid, .port_num = PORT};
	if (is_roce())
		return GIVES_NULL(ibv_create_ah(end->pd, &path), EINVAL);
	pair(end, open_end(IBV_QPT_UD));
	end->peer = card_of(end);
	end->ah = MUST(ibv_create_ah(end->pd, &path));
	deliver(end, end);
}

SCENARIO(a_qp_gives_back_what_it_was_given)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct ibv_qp_attr values;
	struct ibv_qp_init_attr creation;
	pair(end, open_end(IBV_QPT_RC));
	EQUAL(end->qp->state, IBV_QPS_RTS);
	OK(ibv_query_qp(end->qp, &values, (IBV_QP_DEST_QPN << 1) - 1, &creation));
	EXPECT(values.qp_state == IBV_QPS_RTS && values.path_mtu == IBV_MTU_4096 && values.port_num == PORT);
	EXPECT(values.dest_qp_num == end->peer.qpn && values.timeout == end->timeout &&
		values.retry_cnt == end->retries);
	EXPECT(values.rnr_retry == 7 && values.min_rnr_timer == 1 && values.max_rd_atomic == 16 &&
		values.max_dest_rd_atomic == 16);
	EXPECT(values.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC);
	EXPECT(values.ah_attr.is_global && values.ah_attr.grh.sgid_index == IPV4_GID);
	EXPECT(memcmp(&values.ah_attr.grh.dgid, &end->peer.gid, sizeof end->peer.gid) == 0);
	EXPECT(creation.qp_context == end && creation.send_cq == end->sends && creation.recv_cq == end->receives &&
		!creation.srq);
	EXPECT(creation.qp_type == IBV_QPT_RC && creation.cap.max_send_wr >= DEPTH &&
		creation.cap.max_inline_data >= SMALL);
}
