/* Bad flags, lengths and states in uDAPL calls, each with the code that names it. */
#include "dat.h"

SCENARIO(adapters_and_evds)
{
	BAD_ARGUMENT(dat_ia_open("nonic0", -1, &async_evd, &ia), 2);
	BAD_ARGUMENT(dat_ia_open("nonic0", 1, NULL, &ia), 3);
	open_adapter();
	DAT_IA_ATTR limits;
	DAT_EVENT event = {0};
	DAT_HANDLE made, evd = new_evd(2, DAT_EVD_SOFTWARE_FLAG);
	OK(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &limits, 0, NULL));
	BAD_ARGUMENT(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, NULL, 0, NULL), 4);
	BAD_ARGUMENT(dat_ia_close(ia, 7), 2);
	BAD_ARGUMENT(dat_pz_create(ia, NULL), 2);
	BAD_ARGUMENT(dat_evd_create(ia, 0, NULL, DAT_EVD_DTO_FLAG, &made), 2);
	BAD_ARGUMENT(dat_evd_create(ia, limits.max_evd_qlen + 1, NULL, DAT_EVD_DTO_FLAG, &made), 2);
	BAD_HANDLE(dat_evd_create(ia, 1, pz, DAT_EVD_DTO_FLAG, &made), _CNO);
	BAD_ARGUMENT(dat_evd_create(ia, 1, NULL, 0, &made), 4);
	BAD_ARGUMENT(dat_evd_create(ia, 1, NULL, 0x8000, &made), 4);
	BAD_ARGUMENT(dat_evd_query(evd, 0x100, &(DAT_EVD_PARAM){0}), 2);
	BAD_ARGUMENT(dat_evd_query(evd, DAT_EVD_FIELD_ALL, NULL), 3);
	BAD_ARGUMENT(dat_evd_resize(evd, -1), 2);
	BAD_ARGUMENT(dat_evd_post_se(evd, &event), 2);
	BAD_ARGUMENT(dat_evd_dequeue(evd, NULL), 2);
	BAD_ARGUMENT(dat_evd_wait(evd, 0, 0, &event, NULL), 3);
	BAD_ARGUMENT(dat_evd_wait(evd, 0, 3, &event, NULL), 3);
	BAD_HANDLE(post_software(async_evd, 0), 1);
}

static DAT_RETURN register_as(DAT_MEM_TYPE type, void *address, DAT_VLEN length, int rights, DAT_VA_TYPE addressing)
{
	return dat_lmr_create(ia, type, (DAT_REGION_DESCRIPTION){.for_va = address}, length, pz, rights, addressing,
		&(DAT_LMR_HANDLE){0}, NULL, NULL, NULL, NULL);
}

SCENARIO(memory)
{
	open_adapter();
	static char bytes[8];
	BAD_ARGUMENT(register_as(9, bytes, 8, 0, 0), 2);
	BAD_ARGUMENT(register_as(0, NULL, 8, 0, 0), 3);
	BAD_ARGUMENT(register_as(0, (void *)4096, 8, 0, 0), 3);
	BAD_ARGUMENT(register_as(0, bytes, 0, 0, 0), 4);
	BAD_ARGUMENT(register_as(0, bytes, 8, 0x1000, 0), 6);
	BAD_ARGUMENT(register_as(0, bytes, 8, 0, 5), 7);
	GIVES(register_as(0, bytes, 8, 0, DAT_VA_TYPE_ZB), DAT_MODEL_NOT_SUPPORTED, 0);
	BAD_HANDLE(register_as(DAT_MEM_TYPE_LMR, pz, 0, 0, 0), _LMR);
	BAD_ARGUMENT(dat_lmr_sync_rdma_read(ia, NULL, 1), 2);
	BAD_ARGUMENT(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){0, 1, 0}, &(DAT_HANDLE){0}), 3);
	BAD_ARGUMENT(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){4, 1, 5}, &(DAT_HANDLE){0}), 3);
}

SCENARIO(endpoints)
{
	open_adapter();
	struct end end = new_end(), peer = new_end();
	DAT_HANDLE bare, made, arrivals = new_evd(1, DAT_EVD_CR_FLAG);
	static char long_data[57];
	BAD_ARGUMENT(dat_ep_create(ia, pz, NULL, NULL, NULL, &(DAT_EP_ATTR){.max_recv_dtos = 1 << 20}, &made), 6);
	BAD_ARGUMENT(dat_ep_create(ia, pz, NULL, NULL, NULL, &(DAT_EP_ATTR){.max_request_iov = -1}, &made), 6);
	DAT_EP_ATTR datagrams = {.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD};
	GIVES(dat_ep_create(ia, pz, NULL, NULL, NULL, &datagrams, &made), DAT_NOT_IMPLEMENTED, 0);
	GIVES(dat_extension_op(end.ep, DAT_IB_COLLECTIVE_BARRIER_OP), DAT_NOT_IMPLEMENTED, 0);
	GIVES(DAT_RMR_CREATE_FOR_EP(pz, &made), DAT_NOT_IMPLEMENTED, 0);

	OK(dat_ep_create(ia, pz, NULL, NULL, NULL, NULL, &bare));
	BAD_STATE(dat_ep_post_recv(bare, 0, NULL, COOKIE(0), 0), EP_EVD_RECV);
	BAD_STATE(call((struct end){bare}, QUALIFIER, ""), EP_EVD_CONNECT);
	BAD_STATE(dat_ep_post_send(end.ep, 0, NULL, COOKIE(0), 0), EP_UNCONNECTED);
	BAD_STATE(dat_ep_disconnect(end.ep, DAT_CLOSE_ABRUPT_FLAG), EP_UNCONNECTED);
	GIVES(dat_ep_connect(end.ep, &(struct sockaddr){AF_UNIX}, 1, 1, 0, NULL, 0, 0), DAT_INVALID_ADDRESS,
		DAT_INVALID_ADDRESS_UNSUPPORTED);
	BAD_ARGUMENT(dat_ep_connect(end.ep, LOOPBACK(0), 1, 1, sizeof long_data, long_data, 0, 0), 5);
	BAD_ARGUMENT(dat_ep_connect(end.ep, LOOPBACK(0), 1, 1, 1, NULL, 0, 0), 6);
	BAD_ARGUMENT(dat_ep_connect(end.ep, LOOPBACK(0), 1, 1, 0, NULL, 0, 0x10), 8);
	BAD_ARGUMENT(dat_psp_create(ia, QUALIFIER, arrivals, 9, &made), 4);
	GIVES(dat_psp_create(ia, QUALIFIER, arrivals, DAT_PSP_PROVIDER_FLAG, &made), DAT_MODEL_NOT_SUPPORTED, 0);
	OK(dat_psp_create(ia, QUALIFIER, arrivals, 0, &made));
	GIVES(dat_psp_create(ia, QUALIFIER, arrivals, 0, &made), DAT_CONN_QUAL_IN_USE, 0);

	join_ends(end, peer);
	BAD_STATE(call(end, QUALIFIER, ""), EP_CONNECTED);
	BAD_STATE(dat_ep_reset(end.ep), EP_CONNECTED);
	BAD_STATE(dat_ep_modify(end.ep, DAT_EP_FIELD_EP_ATTR_QOS, &(DAT_EP_PARAM){0}), EP_CONNECTED);
	BAD_ARGUMENT(dat_ep_modify(end.ep, DAT_EP_FIELD_EP_STATE, &(DAT_EP_PARAM){0}), 2);
	BAD_ARGUMENT(dat_ep_disconnect(end.ep, 5), 2);
	BAD_ARGUMENT(dat_ep_post_send(end.ep, -1, LOCAL(end.memory, 0, 1), COOKIE(0), 0), 2);
	BAD_ARGUMENT(dat_ep_post_send(end.ep, 9, LOCAL(end.memory, 0, 1), COOKIE(0), 0), 2);
	BAD_ARGUMENT(dat_ep_post_send(end.ep, 1, NULL, COOKIE(0), 0), 3);
	BAD_ARGUMENT(dat_ep_post_send(end.ep, 0, NULL, COOKIE(0), 0x100), 5);
	BAD_ARGUMENT(dat_ep_post_rdma_read(end.ep, 0, NULL, COOKIE(0), NULL, 0), 5);
	GIVES(dat_ep_post_rdma_write(end.ep, 1, LOCAL(end.memory, 0, 9), COOKIE(0), REMOTE(peer.memory, 0, 8), 0),
		DAT_LENGTH_ERROR, 0);
	for (int posted = 0; posted < 64; posted++)
		OK(dat_ep_post_recv(end.ep, 0, NULL, COOKIE(0), 0));
	GIVES(dat_ep_post_recv(end.ep, 0, NULL, COOKIE(0), 0), DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEP);
	EQUAL(state_of(end), DAT_EP_STATE_CONNECTED);
}
