/* XRC between real processes, which share a domain by a file and a target by its number. */
#include "agents.h"
#include "end.h"

enum { BY_FILE = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS };

static int file;

static struct ibv_xrcd *open_domain(struct end *end, int descriptor, int flags)
{
	return ibv_open_xrcd(end->context, &(struct ibv_xrcd_init_attr){BY_FILE, descriptor, flags});
}

/* An end with an XRC SRQ, whose QP is a target: a new one, or the one with that number. */
static struct end *open_site(uint32_t qpn, struct ibv_xrcd **domain)
{
	struct end *end = open_bare_end();
	struct ibv_xrcd *xrcd = *domain = MUST(open_domain(end, file, qpn ? 0 : O_CREAT));
	struct ibv_srq_init_attr_ex srq = {.attr = {DEPTH, 1},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = end->pd,
		.xrcd = xrcd,
		.cq = end->receives};
	struct ibv_qp_init_attr_ex made = {
		.qp_context = end, .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
	struct ibv_qp_open_attr opened = {IBV_QP_OPEN_ATTR_RESERVED - 1, qpn, xrcd, end, IBV_QPT_XRC_RECV};
	end->srq = MUST(ibv_create_srq_ex(end->context, &srq));
	end->qp = MUST(qpn ? ibv_open_qp(end->context, &opened) : ibv_create_qp_ex(end->context, &made));
	return end;
}

static struct card card_of_site(struct end *site)
{
	struct card card = card_of(site);
	OK(ibv_get_srq_num(site->srq, &card.srqn));
	return card;
}

static struct end *open_sender(void)
{
	struct end *end = open_bare_end();
	struct ibv_qp_init_attr_ex request = {.send_cq = end->sends,
		.cap = {DEPTH, 0, 1, 0, SMALL},
		.qp_type = IBV_QPT_XRC_SEND,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_ATOMIC_WRITE};
	end->qp = MUST(ibv_create_qp_ex(end->context, &request));
	return end;
}

/* Makes the target and connects it, then takes one message. */
static void be_the_maker(int line)
{
	struct end *site = open_site(0, &(struct ibv_xrcd *){0});
	struct card card = card_of_site(site);
	TELL(line, card);
	HEAR(line, card);
	connect_to(site, card);
	post_receive(site);
	cue(line);
	EQUAL(received(site).byte_len, LARGE);
	EXPECT(holds(site->memory->in, LARGE, 1));
	keep_step(line);
}

static struct peer meet_maker(struct end **sender)
{
	file = fileno(MUST(tmpfile()));
	struct peer maker = spawn(be_the_maker);
	struct card card, own = card_of(*sender = open_sender());
	HEAR(maker.line, card);
	TELL(maker.line, own);
	connect_to(*sender, card);
	await_cue(maker.line);
	fill((*sender)->memory->out, LARGE, 1);
	OK(perform(*sender, IBV_WR_SEND, LARGE));
	await_cue(maker.line);
	return maker;
}

SCENARIOS(a_target_outlives_its_maker_and_the_agent, 4)
{
	struct end *sender;
	struct peer maker = meet_maker(&sender);
	if (choose(&variant, 2))
		kill_agents();
	struct card makers = sender->peer;
	struct end *site = open_site(makers.qpn, &(struct ibv_xrcd *){0});
	EXPECT(site->qp->qp_num == makers.qpn && site->qp->state == IBV_QPS_RTS);
	if (variant) {
		kill_peer(maker);
	} else {
		cue(maker.line);
		finish(maker);
	}
	sender->peer = card_of_site(site);
	deliver(sender, site);

	/* Its maker's SRQ has gone with it. */
	struct ibv_async_event event;
	sender->peer = makers;
	EQUAL(perform(sender, IBV_WR_SEND, SMALL), IBV_WC_REM_INV_REQ_ERR);
	OK(ibv_get_async_event(site->context, &event));
	EXPECT(event.event_type == IBV_EVENT_QP_REQ_ERR && event.element.qp == site->qp);
	ibv_ack_async_event(&event);
	EQUAL(state_of(site->qp), IBV_QPS_ERR);
}

SCENARIO(a_target_and_its_domain_die_with_their_last_holder)
{
	struct end *sender;
	struct peer maker = meet_maker(&sender);
	post(sender, IBV_WR_SEND, SMALL);
	kill_peer(maker);
	EVENTUALLY(open_domain(sender, file, O_CREAT | O_EXCL));
	/* The sender may learn of the death before the agent does, and find the target without its SRQ. */
	enum ibv_wc_status status = sent(sender).status;
	EXPECT(status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_REM_INV_REQ_ERR);
}

SCENARIO(a_stopped_holder_delays_no_other_srq)
{
	struct end *sender;
	struct peer maker = meet_maker(&sender);
	stop(maker);
	struct end *site = open_site(sender->peer.qpn, &(struct ibv_xrcd *){0});
	sender->peer = card_of_site(site);
	deliver(sender, site);
	move_to(site, IBV_QPS_ERR);
	EQUAL(perform(sender, IBV_WR_SEND, SMALL), IBV_WC_RETRY_EXC_ERR);
	kill_peer(maker);
}

SCENARIO(each_built_request_names_its_srq)
{
	file = fileno(MUST(tmpfile()));
	struct end *sender = open_sender(), *first = open_site(0, &(struct ibv_xrcd *){0});
	struct end *sites[] = {first, open_site(first->qp->qp_num, &(struct ibv_xrcd *){0})};
	struct ibv_qp_ex *qp = MUST(ibv_qp_to_qp_ex(sender->qp));
	pair(sender, first);
	ibv_wr_start(qp);
	for (uint64_t nth = 0; nth < 2; nth++) {
		struct card card = card_of_site(sites[nth]);
		post_receive(sites[nth]);
		ibv_wr_atomic_write(qp, card.key, card.exposed, &(uint64_t){nth + 1});
		ibv_wr_set_xrc_srqn(qp, card.srqn);
		ibv_wr_send(qp);
		ibv_wr_set_xrc_srqn(qp, card.srqn);
		ibv_wr_set_inline_data(qp, "ab", nth + 1);
	}
	OK(ibv_wr_complete(qp));
	for (int nth = 0; nth < 2; nth++) {
		EQUAL(received(sites[nth]).byte_len, nth + 1);
		EQUAL(*(uint64_t *)sites[nth]->memory->exposed, nth + 1);
	}
}

SCENARIO(a_target_takes_no_work)
{
	file = fileno(MUST(tmpfile()));
	struct end *sender = open_sender(), *site = open_site(0, &(struct ibv_xrcd *){0});
	struct ibv_recv_wr receive = {0}, *bad = NULL;
	struct ibv_mw *window = MUST(ibv_alloc_mw(site->pd, IBV_MW_TYPE_1));
	pair(sender, site);
	EQUAL(try_post(site, IBV_WR_SEND, SMALL), EINVAL);
	EQUAL(ibv_post_recv(site->qp, &receive, &bad), EINVAL);
	EXPECT(bad == &receive);
	EQUAL(ibv_post_recv(sender->qp, &receive, &bad), EINVAL);
	EQUAL(ibv_bind_mw(site->qp, window, &(struct ibv_mw_bind){.bind_info = {site->mr}}), EINVAL);
	EQUAL(ibv_attach_mcast(site->qp, &(union ibv_gid){{0xff}}, 0xc001), EINVAL);
	GIVES_NULL(ibv_qp_to_qp_ex(site->qp), EOPNOTSUPP);
	GIVES_NULL(ibv_create_qp(site->pd, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_XRC_RECV}), EINVAL);
	EQUAL(state_of(site->qp), IBV_QPS_RTS);
}

SCENARIOS(a_domain_closes_after_what_is_in_it, 2)
{
	struct ibv_xrcd *domain;
	file = fileno(MUST(tmpfile()));
	struct end *site = open_site(0, &domain), *other = open_end_with_srq();
	GIVES_NULL(open_domain(other, file, O_CREAT | O_EXCL), EINVAL);
	GIVES_NULL(open_domain(other, 999, O_CREAT), EBADF);
	EQUAL(ibv_get_srq_num(other->srq, &(uint32_t){0}), EOPNOTSUPP);
	EQUAL(ibv_destroy_cq(site->receives), EBUSY);
	if (variant) {
		OK(ibv_close_device(site->context));
	} else {
		OK(ibv_destroy_srq(site->srq));
		EQUAL(ibv_close_xrcd(domain), EBUSY);
		OK(ibv_destroy_qp(site->qp));
		OK(ibv_close_xrcd(domain));
	}
	GIVES_NULL(open_domain(other, file, 0), EAGAIN);
}
