/* uDAPL handles: their types and contexts, what is refused while they are in use, and closing an adapter. */
#include "dat.h"
#include <dirent.h>

SCENARIO(each_handle_has_its_type_and_context)
{
	open_adapter();
	struct end end = new_end(), reserved = new_end();
	DAT_HANDLE cno, rmr, srq, psp, rsp, arrivals = new_evd(1, DAT_EVD_CR_FLAG);
	OK(dat_cno_create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	OK(dat_rmr_create(pz, &rmr));
	OK(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){4, 1, 0}, &srq));
	OK(dat_psp_create(ia, QUALIFIER, arrivals, DAT_PSP_CONSUMER_FLAG, &psp));
	OK(dat_rsp_create(ia, QUALIFIER + 1, reserved.ep, arrivals, &rsp));
	OK(call(end, QUALIFIER, ""));
	/* In the order of DAT_HANDLE_TYPE. */
	DAT_HANDLE all[] = {
		ARRIVAL(arrivals).cr_handle, end.ep, async_evd, ia, end.memory.lmr, psp, pz, rmr, rsp, cno, srq};
	for (int at = 0; at < COUNT(all); at++)
		OK(dat_set_consumer_context(all[at], COOKIE(100 + at)));
	for (int at = 0; at < COUNT(all); at++) {
		DAT_HANDLE_TYPE type;
		DAT_CONTEXT context;
		OK(dat_get_handle_type(all[at], &type));
		OK(dat_get_consumer_context(all[at], &context));
		EQUAL(type, at);
		EQUAL(context.as_64, 100 + at);
	}
	DAT_PZ_PARAM zone;
	OK(dat_pz_query(pz, DAT_PZ_FIELD_ALL, &zone));
	EQUAL(zone.ia_handle, ia);
}

SCENARIO(wrong_and_freed_handles_are_named)
{
	open_adapter();
	struct end end = new_end();
	DAT_HANDLE made, other, others_pz, others_evd = DAT_HANDLE_NULL;
	BAD_HANDLE(dat_ep_free(pz), _EP);
	BAD_HANDLE(dat_pz_free(end.ep), _PZ);
	BAD_HANDLE(dat_lmr_free(end.ep), _LMR);
	BAD_HANDLE(dat_rmr_free(end.ep), _RMR);
	BAD_HANDLE(dat_psp_free(end.ep), _PSP);
	BAD_HANDLE(dat_rsp_free(end.ep), _RSP);
	BAD_HANDLE(dat_cno_free(end.ep), _CNO);
	BAD_HANDLE(dat_srq_free(end.ep), _SRQ);
	BAD_HANDLE(dat_cr_reject(end.ep, 0, NULL), _CR);
	BAD_HANDLE(dat_evd_dequeue(end.ep, &(DAT_EVENT){0}), 1);
	BAD_HANDLE(dat_ep_post_send(pz, 0, NULL, COOKIE(0), 0), _EP);
	BAD_HANDLE(dat_ep_create(ia, (void *)0x1234, NULL, NULL, NULL, NULL, &made), _PZ);
	BAD_HANDLE(dat_ep_create(ia, pz, end.changes, NULL, NULL, NULL, &made), _EVD_RECV);
	BAD_HANDLE(dat_ep_create(ia, pz, NULL, pz, NULL, NULL, &made), _EVD_REQUEST);
	BAD_HANDLE(dat_ep_create(ia, pz, NULL, NULL, end.receives, NULL, &made), _EVD_CONN);
	BAD_HANDLE(dat_psp_create(ia, QUALIFIER, end.changes, 0, &made), _EVD_CR);

	OK(dat_ia_open("nonic0", 1, &others_evd, &other));
	OK(dat_pz_create(other, &others_pz));
	BAD_HANDLE(dat_ep_create(ia, others_pz, NULL, NULL, NULL, NULL, &made), _PZ);

	OK(dat_ep_free(end.ep));
	new_end();
	BAD_HANDLE(dat_ep_free(end.ep), _EP);
	BAD_HANDLE(dat_ep_post_recv(end.ep, 0, NULL, COOKIE(0), 0), _EP);
	BAD_HANDLE(dat_get_consumer_context(end.ep, &COOKIE(0)), 1);
}

SCENARIO(what_is_in_use_is_not_freed)
{
	open_adapter();
	DAT_HANDLE cno, srq;
	OK(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){4, 1, 0}, &srq));
	struct end end = new_end_on(srq);
	OK(dat_cno_create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	OK(dat_evd_modify_cno(end.receives, cno));

	BAD_STATE(dat_evd_free(async_evd), EVD_ASYNC);
	BAD_STATE(dat_evd_free(end.receives), EVD_IN_USE);
	BAD_STATE(dat_srq_free(srq), SRQ_IN_USE);
	OK(dat_ep_free(end.ep));
	OK(dat_srq_free(srq));
	BAD_STATE(dat_cno_free(cno), CNO_IN_USE);
	OK(dat_evd_free(end.receives));
	OK(dat_cno_free(cno));
	BAD_STATE(dat_pz_free(pz), PZ_IN_USE);
	OK(dat_lmr_free(end.memory.lmr));
	OK(dat_pz_free(pz));
	OK(dat_evd_free(end.requests));
	BAD_STATE(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG), IA_IN_USE);
	OK(dat_evd_free(end.changes));
	OK(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG));
}

static void *wait_on_cno(void *cno)
{
	return (void *)(uintptr_t)dat_cno_wait(cno, DAT_TIMEOUT_INFINITE, &(DAT_EVD_HANDLE){0});
}

static void *poll_until_refused(void *evd)
{
	while (is_empty(evd))
		sched_yield();
	return NULL;
}

SCENARIO(an_abrupt_close_wakes_waiters_and_frees_everything)
{
	open_adapter();
	struct end one = new_end(), other = new_end();
	join_ends(one, other);
	OK(dat_ep_post_recv(one.ep, 1, LOCAL(one.memory, 0, 8), COOKIE(1), 0));
	DAT_CNO_HANDLE cno;
	OK(dat_cno_create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	DAT_EVD_HANDLE evds[] = {one.receives, other.changes, async_evd};
	pthread_t waiters[COUNT(evds)], on_cno = start_thread(wait_on_cno, cno);
	pthread_t poller = start_thread(poll_until_refused, one.requests);
	for (int at = 0; at < COUNT(evds); at++) {
		waiters[at] = start_thread(wait_on_evd, evds[at]);
		EVENTUALLY(has_waiter(evds[at]));
	}
	EXPECT(keeps_waiting(on_cno));

	OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
	for (int at = 0; at < COUNT(evds); at++)
		GIVES((uintptr_t)join(waiters[at]), DAT_ABORT, 0);
	BAD_STATE((uintptr_t)join(on_cno), CNO_DEAD);
	join(poller);
	BAD_HANDLE(dat_ep_free(one.ep), _EP);
	BAD_HANDLE(dat_pz_free(pz), _PZ);
}

static int entries_in(const char *path)
{
	int count = 0;
	DIR *folder = MUST(opendir(path));
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void never_called(void *data, DAT_EVD_HANDLE evd)
{
	report(__FILE__, __LINE__, "the agent was called");
}

static void use_and_close(void)
{
	open_adapter();
	join_ends(new_end(), new_end());
	OK(dat_cno_create(ia, (DAT_OS_WAIT_PROXY_AGENT){NULL, never_called}, &(DAT_CNO_HANDLE){0}));
	OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
}

SCENARIO(a_closed_adapter_leaves_no_descriptor_or_thread)
{
	int descriptors = entries_in("/proc/self/fd"), threads = entries_in("/proc/self/task");
	for (int round = 0; round < 3; round++)
		use_and_close();
	EVENTUALLY(entries_in("/proc/self/fd") == descriptors);
	EVENTUALLY(entries_in("/proc/self/task") == threads);
}

SCENARIO(both_thread_safety_flags_open_at_once)
{
	DAT_IA_HANDLE adapters[2];
	for (int is_safe = 0; is_safe < 2; is_safe++)
		OK(dat_ia_openv("nonic0", 1, &(DAT_EVD_HANDLE){0}, &adapters[is_safe], 2, 0, is_safe));
	for (int is_safe = 0; is_safe < 2; is_safe++) {
		DAT_PROVIDER_ATTR provider;
		DAT_IA_ATTR adapter;
		OK(dat_ia_query(
			adapters[is_safe], NULL, DAT_IA_FIELD_ALL, &adapter, DAT_PROVIDER_FIELD_ALL, &provider));
		EQUAL(provider.is_thread_safe, is_safe);
		EQUAL(strcmp(adapter.adapter_name, "nonic0"), 0);
		EQUAL(adapter.ia_address_ptr->sa_family, AF_INET);
		OK(dat_ia_close(adapters[is_safe], DAT_CLOSE_GRACEFUL_FLAG));
	}
	GIVES(dat_ia_open("nonic1", 1, &(DAT_EVD_HANDLE){0}, &ia), DAT_INVALID_ADDRESS,
		DAT_INVALID_ADDRESS_UNREACHABLE);
}

SCENARIOS(a_second_open_shares_the_asynchronous_evd, 2)
{
	DAT_EVD_HANDLE shared = DAT_EVD_ASYNC_EXISTS, told;
	BAD_HANDLE(dat_ia_open("nonic0", 1, &shared, &ia), _EVD_ASYNC);
	open_adapter();
	shared = variant ? async_evd : DAT_EVD_ASYNC_EXISTS;
	OK(dat_ia_open("nonic0", 1, &shared, &ia));
	OK(dat_ia_query(ia, &told, 0, NULL, 0, NULL));
	EQUAL(told, variant ? async_evd : DAT_EVD_OUT_OF_SCOPE);
	DAT_EVD_HANDLE evd = new_evd(1, DAT_EVD_SOFTWARE_FLAG);
	OK(post_software(evd, 1));
	GIVES(post_software(evd, 2), DAT_QUEUE_FULL, 0);
	EQUAL(ALARM(EVD_OVERFLOW).dat_handle, evd);
}
