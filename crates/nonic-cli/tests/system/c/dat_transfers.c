/* uDAPL's data transfers: the extensions, RMRs, SRQs, and what a failure does. */
#include "dat.h"

static struct end near, far;

static void connect_both(void)
{
	open_adapter();
	near = new_end();
	far = new_end();
	join_ends(near, far);
}

static DAT_IB_EXTENSION_EVENT_DATA extended(DAT_EVD_HANDLE evd, DAT_IB_EXT_TYPE type, int cookie)
{
	DAT_EVENT event = NEXT(evd, DAT_IB_DTO_EVENT);
	DAT_IB_EXTENSION_EVENT_DATA data;
	memcpy(&data, event.event_extension_data, sizeof data);
	EQUAL(data.type, type);
	EQUAL(data.status, DAT_OP_SUCCESS);
	EQUAL(event.event_data.dto_completion_event_data.user_cookie.as_64, cookie);
	return data;
}

SCENARIO(immediate_data_and_atomics)
{
	connect_both();
	uint64_t *fetched = (uint64_t *)near.memory.bytes, *word = (uint64_t *)far.memory.bytes;
	*fetched = 40;
	OK(dat_ep_post_recv(far.ep, 0, NULL, COOKIE(1), 0));
	OK(dat_ib_post_rdma_write_immed(
		near.ep, 1, LOCAL(near.memory, 0, 8), COOKIE(2), REMOTE(far.memory, 0, 8), 0xfeed1234, 0));
	EQUAL(extended(far.receives, DAT_IB_RDMA_WRITE_IMMED_DATA, 1).val.immed.data, 0xfeed1234);
	extended(near.requests, DAT_IB_RDMA_WRITE_IMMED, 2);
	OK(dat_ib_post_fetch_and_add(near.ep, 2, LOCAL(near.memory, 0, 8), COOKIE(3), REMOTE(far.memory, 0, 8), 0));
	extended(near.requests, DAT_IB_FETCH_AND_ADD, 3);
	OK(dat_ib_post_cmp_and_swap(
		near.ep, 42, 1ULL << 40, LOCAL(near.memory, 0, 8), COOKIE(4), REMOTE(far.memory, 0, 8), 0));
	extended(near.requests, DAT_IB_CMP_AND_SWAP, 4);
	EQUAL(*fetched, 42);
	EQUAL(*word, 1ULL << 40);
}

SCENARIO(a_read_takes_no_more_than_the_remote_segment)
{
	connect_both();
	strcpy(far.memory.bytes, "abcdefgh");
	DAT_LMR_TRIPLET pieces[] = {
		*LOCAL(near.memory, 0, 2), *LOCAL(near.memory, 2, 100), *LOCAL(near.memory, 200, 8)};
	OK(dat_ep_post_rdma_read(near.ep, 3, pieces, COOKIE(0), REMOTE(far.memory, 0, 5), 0));
	DAT_DTO_COMPLETION_EVENT_DATA done = COMPLETION(near.requests);
	EQUAL(done.operation, DAT_DTO_RDMA_READ);
	EQUAL(done.transfered_length, 5);
	OK(dat_lmr_sync_rdma_read(ia, pieces, 3));
	EQUAL(strcmp(near.memory.bytes, "abcde"), 0);
}

static DAT_RETURN bind_to(DAT_RMR_HANDLE rmr, struct memory *memory, int length)
{
	return dat_rmr_bind(rmr, memory->lmr, LOCAL(*memory, 64, length), DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
		DAT_VA_TYPE_VA, far.ep, COOKIE(9), 0, &memory->remote);
}

SCENARIO(an_rmr_opens_memory_until_it_is_unbound)
{
	connect_both();
	struct memory closed = new_memory(DAT_MEM_PRIV_LOCAL_WRITE_FLAG),
		      fixed = new_memory(DAT_MEM_PRIV_LOCAL_READ_FLAG);
	DAT_RMR_HANDLE rmr;
	DAT_RMR_PARAM status;
	OK(dat_rmr_create(pz, &rmr));
	GIVES(bind_to(rmr, &fixed, 8), DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
	BAD_ARGUMENT(bind_to(rmr, &closed, 4096), 3);
	OK(bind_to(rmr, &closed, 8));
	DAT_RMR_BIND_COMPLETION_EVENT_DATA bound =
		NEXT(far.requests, DAT_RMR_BIND_COMPLETION_EVENT).event_data.rmr_completion_event_data;
	EXPECT(bound.rmr_handle == rmr && bound.user_cookie.as_64 == 9 && bound.status == DAT_RMR_BIND_SUCCESS);
	OK(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &status));
	EQUAL(status.rmr_context, closed.remote);
	BAD_STATE(dat_lmr_free(closed.lmr), LMR_IN_USE);

	DAT_RMR_TRIPLET window = *REMOTE(closed, 64, 8);
	strcpy(near.memory.bytes, "through");
	OK(dat_ep_post_rdma_write(near.ep, 1, LOCAL(near.memory, 0, 8), COOKIE(0), &window, 0));
	EQUAL(COMPLETION(near.requests).status, DAT_DTO_SUCCESS);
	EQUAL(strcmp(closed.bytes + 64, "through"), 0);

	OK(bind_to(rmr, &closed, 0));
	NEXT(far.requests, DAT_RMR_BIND_COMPLETION_EVENT);
	OK(dat_lmr_free(closed.lmr));
	OK(dat_ep_post_rdma_write(
		near.ep, 1, LOCAL(near.memory, 0, 8), COOKIE(0), &window, DAT_COMPLETION_SUPPRESS_FLAG));
	EQUAL(COMPLETION(near.requests).status, DAT_DTO_ERR_REMOTE_ACCESS);
	EQUAL(ALARM(EP_BROKEN).dat_handle, far.ep);
	EVENTUALLY(state_of(near) == DAT_EP_STATE_DISCONNECTED);
}

SCENARIO(an_lmr_is_made_from_another)
{
	open_adapter();
	struct memory model = new_memory(ALL_RIGHTS);
	DAT_LMR_HANDLE copy;
	DAT_LMR_PARAM status;
	OK(dat_lmr_create(ia, DAT_MEM_TYPE_LMR, (DAT_REGION_DESCRIPTION){.for_lmr_handle = model.lmr}, 0, pz,
		DAT_MEM_PRIV_LOCAL_READ_FLAG, DAT_VA_TYPE_VA, &copy, NULL, NULL, NULL, NULL));
	OK(dat_lmr_query(copy, DAT_LMR_FIELD_ALL, &status));
	EQUAL(status.registered_address, model.bytes);
	EQUAL(status.registered_size, 4096);
	EXPECT(status.lmr_context != model.local);
}

SCENARIO(an_srq_feeds_its_endpoint_and_reports_its_low_watermark)
{
	open_adapter();
	DAT_SRQ_HANDLE srq;
	DAT_SRQ_PARAM status;
	OK(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){2, 1, 0}, &srq));
	near = new_end();
	far = new_end_on(srq);
	join_ends(near, far);
	OK(dat_ep_set_watermark(far.ep, 1, DAT_WATERMARK_INFINITE));
	GIVES(dat_ep_set_watermark(near.ep, 1, 1), DAT_MODEL_NOT_SUPPORTED, 0);
	BAD_STATE(dat_ep_post_recv(far.ep, 0, NULL, COOKIE(0), 0), SRQ_IN_USE);
	for (int number = 0; number < 2; number++)
		OK(dat_srq_post_recv(srq, 1, LOCAL(far.memory, 0, 8), COOKIE(number)));
	GIVES(dat_srq_post_recv(srq, 0, NULL, COOKIE(2)), DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_SRQ);
	BAD_STATE(dat_srq_resize(srq, 1), SRQ_IN_USE);
	OK(dat_srq_resize(srq, 3));
	BAD_ARGUMENT(dat_srq_set_lw(srq, 4), 2);
	OK(dat_srq_set_lw(srq, 2));

	OK(dat_ep_post_send(near.ep, 1, LOCAL(near.memory, 0, 5), COOKIE(0), 0));
	DAT_DTO_COMPLETION_EVENT_DATA done = COMPLETION(far.receives);
	EXPECT(done.ep_handle == far.ep && done.transfered_length == 5 && done.operation == DAT_DTO_RECEIVE);
	DAT_ASYNCH_ERROR_EVENT_DATA alarm = ALARM(PROVIDER_INTERNAL_ERROR);
	EXPECT(alarm.dat_handle == srq && alarm.reason == DAT_SRQ_LOW_WATERMARK_EVENT);
	OK(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &status));
	EXPECT(status.max_recv_dtos == 3 && status.outstanding_dto_count == 1);
	OK(dat_ep_disconnect(near.ep, DAT_CLOSE_ABRUPT_FLAG));
	EQUAL(ALARM(EP_BROKEN).dat_handle, far.ep);
}

SCENARIO(a_wrong_context_fails_its_send_and_breaks_the_connection)
{
	connect_both();
	near.memory.local ^= 1;
	OK(dat_ep_post_recv(far.ep, 1, LOCAL(far.memory, 0, 8), COOKIE(0), 0));
	OK(dat_ep_post_send(near.ep, 1, LOCAL(near.memory, 0, 8), COOKIE(0), 0));
	EQUAL(COMPLETION(near.requests).status, DAT_DTO_ERR_LOCAL_PROTECTION);
	CHANGE(near.changes, BROKEN);
}
