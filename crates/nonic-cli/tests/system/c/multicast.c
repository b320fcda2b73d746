/* Multicast groups, through verbs and through librdmacm. */
#include "agents.h"
#include "subnet.h"

enum { GROUP_LID = 0xc001, GROUP_QPN = 0xffffff };

static const union ibv_gid GROUP = {{0xff, 0x12, [15] = 7}};

static struct end *attached_end(void)
{
	struct end *end = open_end(IBV_QPT_UD);
	connect_to(end, (struct card){.qpn = GROUP_QPN, .lid = GROUP_LID, .gid = GROUP});
	OK(ibv_attach_mcast(end->qp, &GROUP, GROUP_LID));
	return end;
}

SCENARIO(an_attached_qp_hears_the_group_and_cannot_be_destroyed)
{
	struct end *sender = attached_end(), *hearer = attached_end();
	struct ibv_device_attr device;
	OK(ibv_query_device(sender->context, &device));
	EXPECT(device.max_mcast_grp > 0 && device.max_mcast_qp_attach > 0 && device.max_total_mcast_qp_attach > 0);
	deliver(sender, hearer);
	EXPECT(memcmp(&((struct ibv_grh *)hearer->memory->in)->dgid, &GROUP, sizeof GROUP) == 0);
	EQUAL(ibv_destroy_qp(hearer->qp), EBUSY);
	deliver(sender, hearer);
	OK(ibv_detach_mcast(hearer->qp, &GROUP, GROUP_LID));
	EQUAL(ibv_detach_mcast(hearer->qp, &GROUP, GROUP_LID), EINVAL);
	post_receive(hearer);
	EQUAL(perform(sender, IBV_WR_SEND, SMALL), IBV_WC_SUCCESS);
	EXPECT(stays_empty(hearer->receives));
	close_end(hearer);
}

SCENARIO(a_group_outlives_the_agent)
{
	struct end *hearer = attached_end();
	kill_agents();
	struct end *sender = attached_end();
	deliver(sender, hearer);
	OK(ibv_detach_mcast(hearer->qp, &GROUP, GROUP_LID));
	post_receive(hearer);
	EQUAL(perform(sender, IBV_WR_SEND, SMALL), IBV_WC_SUCCESS);
	EXPECT(stays_empty(hearer->receives));
}

SCENARIOS(a_sender_hears_itself_unless_it_blocks_that, 2)
{
	struct end *sender = open_bare_end(), *hearer = attached_end();
	struct ibv_qp_init_attr_ex request = {.send_cq = sender->sends,
		.recv_cq = sender->receives,
		.cap = {DEPTH, DEPTH, 1, 1},
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = sender->pd,
		.create_flags = variant ? IBV_QP_CREATE_BLOCK_SELF_MCAST_LB : 0};
	sender->qp = MUST(ibv_create_qp_ex(sender->context, &request));
	connect_to(sender, hearer->peer);
	OK(ibv_attach_mcast(sender->qp, &GROUP, GROUP_LID));
	post_receive(sender);
	deliver(sender, hearer);
	if (variant)
		EXPECT(stays_empty(sender->receives));
	else
		EQUAL(received(sender).src_qp, sender->qp->qp_num);
	deliver(hearer, sender);
}

SCENARIO(a_bad_attachment_is_refused)
{
	struct end *end = open_end(IBV_QPT_UD);
	union ibv_gid unicast = card_of(end).gid;
	EQUAL(ibv_attach_mcast(end->qp, &unicast, GROUP_LID), EINVAL);
	EQUAL(ibv_attach_mcast(end->qp, NULL, GROUP_LID), EINVAL);
	EQUAL(ibv_attach_mcast(open_end(IBV_QPT_RC)->qp, &GROUP, GROUP_LID), EINVAL);
	close_end(end);
}

static void attach_and_wait(int line)
{
	attached_end();
	keep_step(line);
}

SCENARIOS(a_member_that_is_stopped_or_killed_costs_the_others_nothing, 2)
{
	struct peer peer = spawn(attach_and_wait);
	struct end *sender = attached_end(), *hearer = attached_end();
	await_cue(peer.line);
	deliver(sender, hearer);
	(variant ? stop : kill_peer)(peer);
	for (int round = 0; round < 2000; round++)
		deliver(sender, hearer);
}

static struct end *bound_end(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
	OK(rdma_bind_addr(id, address(host(), 0)));
	return end_of(id);
}

SCENARIO(a_join_gives_back_its_context_and_says_how_to_send)
{
	struct end *sender = bound_end(), *hearer = bound_end();
	struct rdma_cm_join_mc_attr_ex request = {RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, address("239.1.2.3", 0)};
	OK(rdma_join_multicast_ex(sender->id, &request, sender));
	OK(rdma_join_multicast(hearer->id, request.addr, hearer));
	EXPECT(EVENT(hearer->id, MULTICAST_JOIN).is.param.ud.private_data == hearer);
	struct rdma_ud_param group = EVENT(sender->id, MULTICAST_JOIN).is.param.ud;
	EXPECT(group.private_data == sender && group.qp_num == GROUP_QPN && group.qkey == RDMA_UDP_QKEY);

	struct ibv_send_wr send = {
		.opcode = IBV_WR_SEND, .wr.ud = {MUST(ibv_create_ah(sender->pd, &group.ah_attr)), group.qp_num, group.qkey}};
	post_receive(sender);
	post_receive(hearer);
	OK(ibv_post_send(sender->qp, &send, &(struct ibv_send_wr *){0}));
	EQUAL(received(hearer).src_qp, sender->qp->qp_num);
	EXPECT(stays_empty(sender->receives));
	OK(rdma_leave_multicast(hearer->id, request.addr));
	FAILS(rdma_leave_multicast(hearer->id, request.addr), EADDRNOTAVAIL);
	OK(ibv_destroy_qp(hearer->qp));
}

SCENARIO(a_bad_join_is_refused_and_one_with_no_port_fails)
{
	struct end *end = bound_end();
	FAILS(rdma_join_multicast(new_id(RDMA_PS_UDP), address("239.1.2.3", 0), NULL), EINVAL);
	FAILS(rdma_join_multicast(end->id, address(host(), 0), NULL), EINVAL);
	FAILS(rdma_join_multicast(end->id, NULL, NULL), EINVAL);
	NONIC("port down");
	OK(rdma_join_multicast(end->id, address("239.1.2.3", 0), end));
	struct rdma_cm_event event = EVENT(end->id, MULTICAST_ERROR).is;
	EXPECT(event.status == -ENETDOWN && event.param.ud.private_data == end);
	OK(rdma_leave_multicast(end->id, address("239.1.2.3", 0)));
}

SCENARIO(a_synchronous_id_has_joined_when_the_call_returns)
{
	struct rdma_cm_id *id;
	OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP));
	OK(rdma_bind_addr(id, address(host(), 0)));
	struct end *end = end_of(id);
	OK(rdma_join_multicast(id, address("239.1.2.3", 0), NULL));
	EQUAL(id->event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
	EQUAL(ibv_destroy_qp(end->qp), EBUSY);
}
