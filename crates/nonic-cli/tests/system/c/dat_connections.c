/* uDAPL's service points, connection requests and endpoint states. */
#include "dat.h"
#include <sched.h>

static DAT_EVD_HANDLE arrivals;

static DAT_PSP_HANDLE listen_on(DAT_CONN_QUAL qualifier)
{
	DAT_PSP_HANDLE psp;
	arrivals = new_evd(4, DAT_EVD_CR_FLAG);
	OK(dat_psp_create(ia, qualifier, arrivals, DAT_PSP_CONSUMER_FLAG, &psp));
	return psp;
}

SCENARIO(an_endpoint_is_rejected_reset_and_accepted)
{
	const DAT_CONN_QUAL wide = 0x123456789a;
	open_adapter();
	struct end active = new_end(), passive = new_end();
	OK(call(active, wide, ""));
	CHANGE(active.changes, NON_PEER_REJECTED);
	OK(dat_ep_reset(active.ep));

	DAT_PSP_HANDLE psp = listen_on(wide);
	OK(call(active, wide, "first"));
	DAT_CR_ARRIVAL_EVENT_DATA arrival = ARRIVAL(arrivals);
	DAT_CR_PARAM request;
	EQUAL(arrival.conn_qual, wide);
	EQUAL(arrival.sp_handle.psp_handle, psp);
	EQUAL(state_of(active), DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
	OK(dat_cr_query(arrival.cr_handle, DAT_CR_FIELD_ALL, &request));
	EQUAL(strcmp(request.private_data, "first"), 0);
	BAD_ARGUMENT(dat_cr_reject(arrival.cr_handle, 145, passive.memory.bytes), 2);
	OK(dat_cr_reject(arrival.cr_handle, 2, "no"));
	BAD_HANDLE(dat_cr_reject(arrival.cr_handle, 0, NULL), _CR);
	EQUAL(strcmp(CHANGE(active.changes, PEER_REJECTED).private_data, "no"), 0);
	BAD_STATE(call(active, wide, ""), EP_DISCONNECTED);
	OK(dat_ep_reset(active.ep));

	OK(call(active, wide, "second"));
	OK(dat_cr_accept(ARRIVAL(arrivals).cr_handle, passive.ep, 3, "yes"));
	EQUAL(strcmp(CHANGE(active.changes, ESTABLISHED).private_data, "yes"), 0);
	EQUAL(CHANGE(passive.changes, ESTABLISHED).ep_handle, passive.ep);
	DAT_EP_PARAM near, far;
	OK(dat_ep_query(active.ep, DAT_EP_FIELD_ALL, &near));
	OK(dat_ep_query(passive.ep, DAT_EP_FIELD_ALL, &far));
	EQUAL(near.local_port_qual, far.remote_port_qual);
	EQUAL(memcmp(near.remote_ia_address_ptr, LOOPBACK(0), 8), 0);

	OK(dat_ep_post_recv(passive.ep, 0, NULL, COOKIE(5), 0));
	OK(dat_ep_disconnect(active.ep, DAT_CLOSE_GRACEFUL_FLAG));
	CHANGE(active.changes, DISCONNECTED);
	CHANGE(passive.changes, DISCONNECTED);
	EQUAL(COMPLETION(passive.receives).status, DAT_DTO_ERR_FLUSHED);
}

SCENARIO(an_unanswered_call_times_out)
{
	open_adapter();
	struct end end = new_end();
	listen_on(QUALIFIER);
	OK(dat_ep_connect(end.ep, LOOPBACK(0), QUALIFIER, 20000, 0, NULL, 0, 0));
	CHANGE(end.changes, TIMED_OUT);
	EQUAL(state_of(end), DAT_EP_STATE_DISCONNECTED);
}

SCENARIO(a_reserved_service_point_keeps_its_endpoint_for_one_request)
{
	open_adapter();
	struct end active = new_end(), passive = new_end(), late = new_end();
	DAT_RSP_HANDLE rsp;
	DAT_RSP_PARAM point;
	DAT_CR_PARAM request;
	arrivals = new_evd(4, DAT_EVD_CR_FLAG);
	OK(dat_rsp_create(ia, QUALIFIER + 1, passive.ep, arrivals, &rsp));
	OK(dat_rsp_free(rsp));
	EQUAL(state_of(passive), DAT_EP_STATE_UNCONNECTED);

	OK(dat_rsp_create(ia, QUALIFIER, passive.ep, arrivals, &rsp));
	OK(dat_rsp_query(rsp, DAT_RSP_FIELD_ALL, &point));
	EQUAL(point.ep_handle, passive.ep);
	BAD_STATE(dat_ep_free(passive.ep), EP_RESERVED);
	BAD_STATE(call(passive, QUALIFIER, ""), EP_RESERVED);
	OK(call(active, QUALIFIER, ""));
	DAT_CR_HANDLE cr = ARRIVAL(arrivals).cr_handle;
	EQUAL(state_of(passive), DAT_EP_STATE_PASSIVE_CONNECTION_PENDING);
	OK(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));
	EQUAL(request.local_ep_handle, passive.ep);
	BAD_HANDLE(dat_cr_accept(cr, late.ep, 0, NULL), _EP);
	OK(dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL));
	CHANGE(passive.changes, ESTABLISHED);
	OK(call(late, QUALIFIER, ""));
	CHANGE(late.changes, NON_PEER_REJECTED);
	OK(dat_ep_free(passive.ep));
}

SCENARIO(a_request_is_handed_off_and_its_connection_duplicated)
{
	open_adapter();
	struct end active = new_end(), passive = new_end(), copy = new_end();
	listen_on(QUALIFIER);
	DAT_EVD_HANDLE front = arrivals;
	DAT_PSP_HANDLE back = listen_on(QUALIFIER + 1);
	OK(DAT_EP_COMMON_CONNECT(active.ep, LOOPBACK(QUALIFIER), PATIENCE_US, 0, NULL));
	DAT_CR_HANDLE cr = ARRIVAL(front).cr_handle;
	BAD_ARGUMENT(dat_cr_handoff(cr, QUALIFIER + 2), 2);
	OK(dat_cr_handoff(cr, QUALIFIER + 1));
	DAT_CR_ARRIVAL_EVENT_DATA arrival = ARRIVAL(arrivals);
	EQUAL(arrival.sp_handle.psp_handle, back);
	BAD_STATE(dat_ep_dup_connect(copy.ep, active.ep, PATIENCE_US, 0, NULL, 0), EP_ACTCONNPENDING);
	OK(dat_cr_accept(arrival.cr_handle, passive.ep, 0, NULL));
	CHANGE(active.changes, ESTABLISHED);
	OK(dat_ep_dup_connect(copy.ep, active.ep, PATIENCE_US, 0, NULL, 0));
	EQUAL(ARRIVAL(front).conn_qual, QUALIFIER);
}

static _Atomic int modifications;

/* Each change of depth makes a new QP. */
static void *modify_until_refused(void *ep)
{
	DAT_EP_PARAM wanted = {0};
	do
		wanted.ep_attr.max_recv_dtos = 8 + modifications++ % 2;
	while (dat_ep_modify(ep, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &wanted) == DAT_SUCCESS && modifications < 500);
	return NULL;
}

SCENARIO(a_modify_loses_no_receive_or_connection_of_another_thread)
{
	open_adapter();
	for (int round = 0; round < 40; round++) {
		struct end end = new_end();
		modifications = 0;
		pthread_t modifier = start_thread(modify_until_refused, end.ep);
		while (modifications < 2)
			sched_yield();
		if (round % 2) {
			OK(dat_ep_post_recv(end.ep, 0, NULL, COOKIE(7), 0));
			OK(pthread_join(modifier, NULL));
			DAT_COUNT held, span;
			OK(dat_ep_recv_query(end.ep, &held, &span));
			EQUAL(held, 1);
		} else {
			OK(call(end, QUALIFIER, ""));
			OK(pthread_join(modifier, NULL));
			CHANGE(end.changes, NON_PEER_REJECTED);
			EQUAL(state_of(end), DAT_EP_STATE_DISCONNECTED);
		}
		OK(dat_ep_free(end.ep));
	}
}

SCENARIO(a_modified_endpoint_uses_its_new_evd)
{
	open_adapter();
	struct end sender = new_end(), receiver = new_end();
	DAT_EP_PARAM wanted = {.recv_evd_handle = new_evd(1, DAT_EVD_DTO_FLAG), .ep_attr.max_rdma_read_in = 2}, found;
	OK(dat_ep_modify(receiver.ep, DAT_EP_FIELD_RECV_EVD_HANDLE, &wanted));
	OK(dat_evd_free(receiver.receives));
	OK(dat_ep_post_recv(receiver.ep, 0, NULL, COOKIE(7), 0));
	BAD_STATE(dat_ep_modify(receiver.ep, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &wanted), EP_NOTREADY);
	OK(dat_ep_modify(receiver.ep, DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN, &wanted));
	OK(dat_ep_query(receiver.ep, DAT_EP_FIELD_ALL, &found));
	EQUAL(found.ep_attr.max_rdma_read_in, 2);
	DAT_COUNT held, span;
	OK(dat_ep_recv_query(receiver.ep, &held, &span));
	EQUAL(held, 1);

	join_ends(sender, receiver);
	OK(dat_ep_post_send(sender.ep, 0, NULL, COOKIE(0), DAT_COMPLETION_SUPPRESS_FLAG));
	EQUAL(COMPLETION(wanted.recv_evd_handle).user_cookie.as_64, 7);
	DAT_BOOLEAN is_idle;
	EVENTUALLY(dat_ep_get_status(sender.ep, NULL, NULL, &is_idle) == DAT_SUCCESS && is_idle);
	EXPECT(is_empty(sender.requests));
}
