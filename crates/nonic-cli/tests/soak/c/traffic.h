/* Running a script, and checking each completion against it. */
#pragma once
#include "connection.h"

/* A request's ID is the index of its step, with this for a receive. */
enum { RECEIVE = 1 << 20, LAST_WORD = 1 << 19 };

/* Enough empty polls to earn a lease. */
enum { SPINS = 64 };
enum { LONGEST_NAP_US = 10000 };

static void post_receives(struct end *end)
{
	for (; end->provided_for < end->peer_script->count; end->provided_for++) {
		const struct step *step = &end->peer_script->steps[end->provided_for];
		if (!takes_receive(step))
			continue;
		if (end->receives == end->script->receive_depth)
			return;
		struct ibv_sge pieces[MOST_PIECES];
		struct ibv_recv_wr *bad, request = {.wr_id = RECEIVE | end->provided_for, .sg_list = pieces};
		request.num_sge = step->kind == IMMEDIATE_WRITE ? 0 : cut(&end->target, step, step->room, pieces);
		OK(errno = end->srq ? ibv_post_srq_recv(end->srq, &request, &bad) : ibv_post_recv(end->qp, &request, &bad));
		end->receives++;
	}
}

static void post_step(struct end *end)
{
	const struct step *step = &end->script->steps[end->posted];
	const struct card *peer = &end->peer->card;
	bool is_inline = step->is_inline && !is_sealed(&end->source);
	struct ibv_sge pieces[MOST_PIECES];
	struct ibv_send_wr *bad,
		request = {.wr_id = end->posted,
			.sg_list = pieces,
			.num_sge = cut(&end->source, step, step->length, pieces),
			.opcode = KIND[step->kind].opcode,
			.send_flags = (step->is_signalled ? IBV_SEND_SIGNALED : 0) | (is_inline ? IBV_SEND_INLINE : 0),
			.imm_data = end->posted};
	if (end->ah)
		request.wr.ud = (typeof(request.wr.ud)){end->ah, peer->qpn, end->plan->qkey};
	else if (is_atomic(step))
		request.wr.atomic = (typeof(request.wr.atomic)){
			peer->target, step->kind == ADD ? 1 : step->atomics_before, step->atomics_before + 1, peer->key};
	else
		request.wr.rdma = (typeof(request.wr.rdma)){peer->target + step->place, peer->key};
	if (!fetches(step))
		memcpy(end->source.view + step->place, step->bytes, step->length);
	OK(errno = ibv_post_send(end->qp, &request, &bad));
	if (is_inline)
		memset(end->source.view + step->place, 0, step->length);
	end->posted++;
}

/* Its memory is the program's again, so a device that still reads it sends zeroes. */
static void retire_step(struct end *end, bool has_succeeded)
{
	const struct step *step = &end->script->steps[end->completed++];
	uint8_t *bytes = end->source.view + step->place;
	if (step->kind == READ)
		take_message(bytes, step, has_succeeded, "a READ's response");
	if (is_atomic(step) && has_succeeded && *(uint64_t *)bytes != step->atomics_before)
		fail("wrong byte: atomic %u has fetched %#lx", step->atomics_before, *(uint64_t *)bytes);
	if (is_atomic(step) && has_succeeded)
		tally(KIND[step->kind].tally, 1);
	memset(bytes, 0, step->length);
	end->own->completed = end->completed;
	/* An iWARP SEND or WRITE completes once it is in the socket. */
	if (has_succeeded && is_reliable(end) && (!is_iwarp || fetches(step)))
		end->own->vouched_for = end->completed;
}

static void take_sent(struct end *end, const struct ibv_wc *wc)
{
	int last = wc->wr_id == LAST_WORD ? end->posted - 1 : wc->wr_id;
	bool has_succeeded = wc->status == IBV_WC_SUCCESS;
	MUST(wc->wr_id == LAST_WORD || (end->completed <= last && last < end->posted));
	MUST(!has_succeeded || end->script->steps[last].is_signalled);
	while (end->completed <= last) {
		bool is_its_own = end->completed == wc->wr_id;
		MUST(is_its_own || !end->script->steps[end->completed].is_signalled);
		retire_step(end, has_succeeded);
	}
}

static void take_unreliable(struct end *end, const struct step *slot, const struct ibv_wc *wc)
{
	MUST(wc->wc_flags & IBV_WC_WITH_IMM && wc->imm_data < end->peer_script->count);
	const struct step *step = &end->peer_script->steps[wc->imm_data];
	uint32_t header = end->plan->type == IBV_QPT_UD ? GRH : 0;
	MUST(wc->byte_len == header + step->length);
	take_message(end->target.view + slot->place + header, step, true, "an unreliable message");
	tally(header ? DATAGRAMS : UC_MESSAGES, 1);
}

/* It also vouches for the WRITEs before it. */
static void take_reliable(struct end *end, int index, const struct ibv_wc *wc)
{
	const struct step *steps = end->peer_script->steps;
	MUST(index >= end->checked && wc->byte_len == steps[index].length);
	MUST(wc->opcode == (steps[index].kind == IMMEDIATE_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
	MUST(steps[index].kind == SEND ? !(wc->wc_flags & IBV_WC_WITH_IMM) : wc->imm_data == index);
	for (; end->checked <= index; end->checked++) {
		const struct step *step = &steps[end->checked];
		MUST(end->checked == index || !takes_receive(step));
		if (!fetches(step))
			take_message(end->target.view + step->place, step, true, "a message that has been received");
	}
}

static void take_completion(struct end *end, const struct ibv_wc *wc)
{
	bool has_succeeded = wc->status == IBV_WC_SUCCESS;
	int index = wc->wr_id & ~RECEIVE;
	MUST(wc->qp_num == end->own->card.qpn);
	if (!has_succeeded && (!end->status || end->status == IBV_WC_WR_FLUSH_ERR))
		end->status = wc->status;
	if (!has_succeeded)
		give_up(end, "request %#lx: %s", wc->wr_id, ibv_wc_status_str(wc->status));
	if (!(wc->wr_id & RECEIVE))
		return take_sent(end, wc);
	MUST(end->receives-- > 0 && index < end->provided_for);
	if (has_succeeded && is_reliable(end))
		take_reliable(end, index, wc);
	else if (has_succeeded)
		take_unreliable(end, &end->peer_script->steps[index], wc);
}

static bool take_completions(struct end *end)
{
	struct ibv_wc completions[8];
	int count = ibv_poll_cq(end->cq, COUNT(completions), completions);
	MUST(count >= 0);
	for (int nth = 0; nth < count; nth++, beat())
		take_completion(end, &completions[nth]);
	return count > 0;
}

static void take_cq_event(struct end *end)
{
	struct ibv_cq *cq;
	OK(ibv_get_cq_event(end->channel, &cq, &(void *){NULL}));
	MUST(cq == end->cq);
	ibv_ack_cq_events(cq, 1);
	end->is_armed = false;
}

/* One-sided requests give their target no completions, and it waits with good reason while they go on. */
static void beat_with_peer(struct end *end)
{
	if (end->completed_by_peer != end->peer->completed)
		beat();
	end->completed_by_peer = end->peer->completed;
}

/* A failed QP flushes nothing from its SRQ, and an iWARP peer may have completed all its requests by then. */
static bool has_lost_stream(struct end *end)
{
	if (is_iwarp && end->srq && end->is_connected && !end->is_disconnected)
		take_cm_event(end->cm_channel, end, &(int){0});
	return is_iwarp && end->srq && end->is_disconnected;
}

/* Returns false if there is only news of the peer. */
static bool sleep_in_poll(struct end *end, bool is_owed)
{
	struct pollfd files[] = {{end->is_line_closed ? -1 : end->line, POLLIN}, {end->channel->fd, POLLIN}};
	while (poll(files, COUNT(files), TICK_MS) == 0 && (is_owed || !has_lost_stream(end)))
		beat_with_peer(end);
	return await_news(end, end->channel->fd, 0);
}

/* No time-out leads to a look at the CQ, so a lost wake-up is a hang. `is_owed` is whether a completion must come. */
static void make_progress(struct end *end, bool is_owed)
{
	for (int spin = 0; spin < (end->channel || end->nap_us ? 1 : SPINS); spin++)
		if (take_completions(end))
			return (void)(end->nap_us = 0);
	if (!end->channel) {
		await_news(end, -1, 0);
		beat_with_peer(end);
		/* Pollers far outnumber the cores, and would starve those whom they wait for. */
		end->nap_us += end->nap_us < LONGEST_NAP_US ? 100 + end->nap_us : 0;
		usleep(end->nap_us);
	} else if (!end->is_armed) {
		OK(ibv_req_notify_cq(end->cq, 0));
		end->is_armed = true;
	} else if ((is_owed && end->script->waiting == SLEEP_IN_VERBS) || sleep_in_poll(end, is_owed)) {
		take_cq_event(end);
	}
}

static void seal_both(struct end *end)
{
	seal(&end->source);
	seal(&end->target);
}

static void do_mischief(struct end *end)
{
	enum mischief mischief = end->script->mischief;
	end->has_done_mischief = end->sheet->has_mischief = true;
	if (mischief == DEREGISTER_TARGET || mischief == DEREGISTER_SOURCE) {
		deregister(mischief == DEREGISTER_TARGET ? &end->target : &end->source);
		return tally(DEREGISTRATIONS, 1);
	}
	if (mischief == DESTROY_QP)
		destroy_qp(end);
	else if (mischief != DISCONNECT)
		OK(move_to(end, mischief == FAIL_QP ? IBV_QPS_ERR : IBV_QPS_RESET));
	else if (!TRY(end, rdma_disconnect(end->id)))
		return;
	seal_both(end);
	give_up(end, "its own mischief");
	tally(TEARDOWNS, 1);
}

static void break_off(struct end *end)
{
	end->sheet->has_mischief = true;
	give_up(end, "the storm is over");
}

/* Every request of a failed QP comes back. */
static void drain(struct end *end)
{
	OK(move_to(end, IBV_QPS_ERR));
	seal_both(end);
	struct ibv_send_wr *bad, last = {.wr_id = LAST_WORD, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
	last.wr.ud.ah = end->ah;
	OK(errno = ibv_post_send(end->qp, &last, &bad));
	while (end->completed < end->posted || (end->receives && !end->srq))
		make_progress(end, true);
	while (take_completions(end))
		;
}

static bool expects_more(const struct end *end)
{
	bool has_all = is_reliable(end) ? end->checked == end->peer_script->count : end->peer->stage >= DONE;
	return !has_all && !is_peer_out(end);
}

static void run_script(struct end *end)
{
	const struct script *script = end->script;
	while (!end->own->has_given_up) {
		post_receives(end);
		bool is_sending = end->completed < script->count;
		bool can_post = end->posted < script->count && end->posted - end->completed < script->depth;
		if (script->mischief && !end->has_done_mischief && end->posted == script->mischief_at)
			do_mischief(end);
		else if (can_post && !end->plan->is_gentle && weather->mood != WILD)
			break_off(end);
		else if (can_post)
			post_step(end);
		else if (!is_sending && !is_reliable(end) && end->own->stage < DONE)
			reach(end, DONE);
		else if (!is_sending && expects_more(end) && has_lost_stream(end))
			give_up(end, "its connection has ended");
		else if (is_sending || expects_more(end))
			make_progress(end, is_sending);
		else
			break;
	}
}
