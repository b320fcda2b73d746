/* uDAPL's EVDs and CNOs: order, thresholds, overflow, waiters, descriptors and proxy agents. */
#include "dat.h"

#define SOFTWARE(evd) NEXT(evd, DAT_SOFTWARE_EVENT).event_data.software_event_data.pointer

SCENARIO(overflow_is_told_to_the_poster_and_the_asynchronous_evd)
{
	open_adapter();
	DAT_EVD_HANDLE evd = new_evd(2, DAT_EVD_SOFTWARE_FLAG);
	OK(post_software(evd, 1));
	OK(post_software(evd, 2));
	GIVES(post_software(evd, 3), DAT_QUEUE_FULL, 0);
	DAT_ASYNCH_ERROR_EVENT_DATA alarm = ALARM(EVD_OVERFLOW);
	EQUAL(alarm.dat_handle, evd);
	EQUAL(alarm.reason, DAT_EVD_OVERFLOW_ERROR);
	BAD_STATE(dat_evd_resize(evd, 1), EVD_IN_USE);
	OK(dat_evd_resize(evd, 3));
	OK(post_software(evd, 3));
	for (int value = 1; value <= 3; value++)
		EQUAL(SOFTWARE(evd), value);
	EXPECT(is_empty(evd));
}

SCENARIO(a_request_that_overflows_is_rejected)
{
	open_adapter();
	struct end end = new_end();
	DAT_EVD_HANDLE evd = new_evd(1, DAT_EVD_SOFTWARE_FLAG | DAT_EVD_CR_FLAG);
	OK(dat_psp_create(ia, QUALIFIER, evd, 0, &(DAT_HANDLE){0}));
	OK(post_software(evd, 1));
	OK(call(end, QUALIFIER, ""));
	CHANGE(end.changes, NON_PEER_REJECTED);
	EQUAL(ALARM(EVD_OVERFLOW).dat_handle, evd);
}

SCENARIO(completions_never_overflow)
{
	open_adapter();
	struct end sender = new_end(), receiver = new_end();
	join_ends(sender, receiver);
	for (int number = 0; number < 40; number++) {
		OK(dat_ep_post_recv(receiver.ep, 0, NULL, COOKIE(number), 0));
		OK(dat_ep_post_send(sender.ep, 0, NULL, COOKIE(number), 0));
	}
	for (int number = 0; number < 40; number++)
		EQUAL(COMPLETION(sender.requests).user_cookie.as_64, number);
	for (int number = 0; number < 40; number++)
		EQUAL(COMPLETION(receiver.receives).user_cookie.as_64, number);
	EXPECT(is_empty(async_evd));
}

SCENARIO(a_wait_has_a_threshold_and_can_be_released)
{
	open_adapter();
	DAT_EVD_HANDLE evd = new_evd(4, DAT_EVD_SOFTWARE_FLAG);
	DAT_EVENT event;
	DAT_COUNT more;
	DAT_EVD_PARAM status;
	OK(post_software(evd, 1));
	GIVES(dat_evd_wait(evd, 1000, 2, &event, &more), DAT_TIMEOUT_EXPIRED, 0);
	EQUAL(more, 1);
	OK(post_software(evd, 2));
	OK(dat_evd_wait(evd, 0, 2, &event, &more));
	EQUAL(more, 1);
	EQUAL(event.evd_handle, evd);
	EQUAL(SOFTWARE(evd), 2);

	pthread_t waiter = start_thread(wait_on_evd, evd);
	EVENTUALLY(has_waiter(evd));
	BAD_STATE(dat_evd_wait(evd, 0, 1, &event, &more), EVD_WAITER);
	BAD_STATE(dat_evd_free(evd), EVD_IN_USE);
	OK(dat_evd_set_unwaitable(evd));
	BAD_STATE((uintptr_t)join(waiter), EVD_UNWAITABLE);
	OK(dat_evd_query(evd, DAT_EVD_FIELD_ALL, &status));
	EQUAL(status.evd_state, DAT_EVD_STATE_ENABLED | DAT_EVD_STATE_UNWAITABLE);
	OK(dat_evd_clear_unwaitable(evd));
	GIVES(dat_evd_wait(evd, 0, 1, &event, &more), DAT_TIMEOUT_EXPIRED, 0);
}

SCENARIO(a_cno_names_an_enabled_evd_that_has_no_waiter)
{
	open_adapter();
	struct end sender = new_end(), receiver = new_end();
	join_ends(sender, receiver);
	DAT_HANDLE cno, evd, fired;
	OK(dat_cno_create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	OK(dat_evd_create(ia, 4, cno, DAT_EVD_SOFTWARE_FLAG, &evd));
	OK(dat_evd_modify_cno(receiver.receives, cno));

	pthread_t waiter = start_thread(wait_on_evd, evd);
	EVENTUALLY(has_waiter(evd));
	OK(post_software(evd, 1));
	EQUAL(join(waiter), DAT_SUCCESS);
	OK(dat_evd_disable(evd));
	OK(post_software(evd, 2));
	EQUAL(dat_cno_wait(cno, 1000, &fired), DAT_QUEUE_EMPTY);
	EQUAL(fired, NULL);
	OK(dat_evd_enable(evd));
	OK(dat_cno_wait(cno, PATIENCE_US, &fired));
	EQUAL(fired, evd);

	OK(dat_ep_post_recv(receiver.ep, 0, NULL, COOKIE(0), 0));
	OK(dat_ep_post_send(sender.ep, 0, NULL, COOKIE(0), 0));
	OK(dat_cno_wait(cno, PATIENCE_US, &fired));
	EQUAL(fired, receiver.receives);
}

SCENARIO(a_cno_has_a_descriptor)
{
	open_adapter();
	DAT_HANDLE cno, evd, fired;
	DAT_CNO_PARAM status;
	DAT_FD descriptor;
	OK(DAT_CNO_FD_CREATE(providers_handle(), &descriptor, &cno));
	OK(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &status));
	EQUAL(status.proxy_type, DAT_PROXY_TYPE_FD);
	EQUAL(status.proxy.fd, descriptor);
	OK(dat_evd_create(ia, 4, cno, DAT_EVD_SOFTWARE_FLAG, &evd));
	EXPECT(!readable_within(descriptor, 0));
	OK(post_software(evd, 1));
	EXPECT(readable_within(descriptor, PATIENCE_MS));
	OK(DAT_CNO_TRIGGER(cno, &fired));
	EQUAL(fired, evd);
	EXPECT(!readable_within(descriptor, 0));
	EQUAL(DAT_CNO_TRIGGER(cno, &fired), DAT_QUEUE_EMPTY);
}

static void add_event(void *sum, DAT_EVD_HANDLE evd)
{
	*(atomic_int *)sum += (intptr_t)SOFTWARE(evd);
}

SCENARIO(a_proxy_agent_is_called_once_for_each_appointment)
{
	open_adapter();
	static atomic_int sum;
	DAT_OS_WAIT_PROXY_AGENT agent = {&sum, add_event};
	DAT_HANDLE cno, evd, fired;
	OK(dat_cno_create(ia, agent, &cno));
	OK(dat_evd_create(ia, 4, cno, DAT_EVD_SOFTWARE_FLAG, &evd));
	OK(post_software(evd, 1));
	EVENTUALLY(sum == 1);

	OK(post_software(evd, 10));
	OK(dat_cno_wait(cno, PATIENCE_US, &fired));
	EQUAL(SOFTWARE(fired), 10);
	OK(dat_cno_modify_agent(cno, agent));
	OK(post_software(evd, 100));
	EVENTUALLY(sum == 101);
	OK(dat_evd_free(evd));
	OK(dat_cno_free(cno));
}
