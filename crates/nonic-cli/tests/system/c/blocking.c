/* The calls that wait for an event behave as a `read` of a device file does. */
#include "cm.h"

#include <linux/futex.h>
#include <sys/syscall.h>

static struct end *near, *far;
static struct rdma_cm_id *id, *listener;

static int prepare_cq_event(void)
{
	pair(near = open_end(IBV_QPT_RC), far = open_end(IBV_QPT_RC));
	OK(ibv_req_notify_cq(near->receives, 0));
	return near->channel->fd;
}

static int get_cq_event(void)
{
	struct ibv_cq *cq;
	void *context;
	if (ibv_get_cq_event(near->channel, &cq, &context))
		return -1;
	EXPECT(cq == near->receives && context == near);
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static void send_one(void)
{
	deliver(far, near);
}

static void close_near(void)
{
	close_end(near);
}

static int prepare_async_event(void)
{
	pair(near = open_end_with_srq(), far = open_end(IBV_QPT_RC));
	post_receive(near);
	post_receive(near);
	OK(ibv_modify_srq(near->srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
	return near->context->async_fd;
}

static void drain_srq(void)
{
	OK(perform(far, IBV_WR_SEND, SMALL));
}

static int get_async_event(void)
{
	struct ibv_async_event event;
	if (ibv_get_async_event(near->context, &event))
		return -1;
	EXPECT(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == near->srq);
	ibv_ack_async_event(&event);
	return 0;
}

static int prepare_cm_event(void)
{
	return (id = new_id(RDMA_PS_TCP))->channel->fd;
}

static int get_cm_event(void)
{
	struct rdma_cm_event *event;
	if (rdma_get_cm_event(id->channel, &event))
		return -1;
	EXPECT(event->event == RDMA_CM_EVENT_ADDR_RESOLVED && event->id == id);
	return rdma_ack_cm_event(event);
}

static void resolve_host(void)
{
	OK(rdma_resolve_addr(id, NULL, address(host(), 1), PATIENCE_MS));
}

static void destroy_id(void)
{
	rdma_destroy_ep(id);
}

static int prepare_request(void)
{
	OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	return listen_at(id, address(host(), 0))->channel->fd;
}

static int get_request(void)
{
	struct rdma_cm_id *request;
	return rdma_get_request(id, &request) ?: rdma_destroy_id(request);
}

static void call_id(void)
{
	call(route_to(id));
}

static int prepare_connect(void)
{
	id = end_of(route_to(listener = new_listener(RDMA_PS_TCP)))->id;
	OK(rdma_migrate_id(id, NULL));
	return id->channel->fd;
}

static int connect_id(void)
{
	return rdma_connect(id, TERMS());
}

static void accept_id(void)
{
	answer(listener);
}

static const struct wait {
	/* Gives the descriptor that the call reads. */
	int (*prepare)(void);
	int (*call)(void);
	void (*provoke)(void);
	void (*destroy)(void);
	bool can_repeat;
} WAITS[] = {
	{prepare_cq_event, get_cq_event, send_one, close_near, true},
	{prepare_async_event, get_async_event, drain_srq, close_near, true},
	{prepare_cm_event, get_cm_event, resolve_host, destroy_id, true},
	{prepare_request, get_request, call_id, destroy_id, true},
	{prepare_connect, connect_id, accept_id, destroy_id, false},
};

static atomic_int waiter, cleanups, signals;

static void count_cleanup(void *unused)
{
	cleanups++;
}

/* Its result is the call's errno, or 0. */
static void *wait_in_thread(void *wait)
{
	intptr_t error;
	waiter = gettid();
	pthread_cleanup_push(count_cleanup, NULL);
	error = ((const struct wait *)wait)->call() ? errno : 0;
	pthread_cleanup_pop(false);
	return (void *)error;
}

static bool is_waiting_on(int descriptor)
{
	unsigned number, argument, operation;
	const char *text = file_text("/proc/self/task/%d/syscall", waiter);
	bool is_in_call = sscanf(text, "%u %x %x", &number, &argument, &operation) == 3;
	/* A thread that waits for a completion event stands in for the service thread, on a shared futex. */
	return is_in_call && (argument == descriptor || (number == SYS_futex && operation == FUTEX_WAIT_BITSET));
}

static pthread_t block_in(const struct wait *wait)
{
	int descriptor = wait->prepare();
	pthread_t thread = start_thread(wait_in_thread, (void *)wait);
	EVENTUALLY(is_waiting_on(descriptor));
	return thread;
}

/* A wait that was cut short has taken no event and left no lock held. */
static void expect_no_harm(const struct wait *wait)
{
	wait->provoke();
	if (wait->can_repeat)
		EQUAL(join(start_thread(wait_in_thread, (void *)wait)), 0);
	wait->destroy();
}

SCENARIOS(a_blocked_thread_can_be_cancelled, COUNT(WAITS))
{
	pthread_t thread = block_in(&WAITS[variant]);
	OK(pthread_cancel(thread));
	EXPECT(join(thread) == PTHREAD_CANCELED);
	EQUAL(cleanups, 1);
	expect_no_harm(&WAITS[variant]);
}

static void count_signal(int number)
{
	signals++;
}

static void interrupt(pthread_t thread, int flags)
{
	OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal, .sa_flags = flags}, NULL));
	OK(pthread_kill(thread, SIGUSR1));
	EVENTUALLY(signals == 1);
}

SCENARIOS(a_signal_gives_eintr, COUNT(WAITS))
{
	pthread_t thread = block_in(&WAITS[variant]);
	interrupt(thread, 0);
	EQUAL(join(thread), EINTR);
	expect_no_harm(&WAITS[variant]);
}

SCENARIOS(with_sa_restart_the_wait_goes_on, COUNT(WAITS))
{
	pthread_t thread = block_in(&WAITS[variant]);
	interrupt(thread, SA_RESTART);
	MUST(keeps_waiting(thread));
	WAITS[variant].provoke();
	EQUAL(join(thread), 0);
}

SCENARIOS(a_non_blocking_descriptor_gives_eagain, COUNT(WAITS))
{
	const struct wait *wait = &WAITS[variant];
	int descriptor = wait->prepare();
	EQUAL(fcntl(descriptor, F_GETFD), FD_CLOEXEC);
	OK(fcntl(descriptor, F_SETFL, O_NONBLOCK));
	FAILS(wait->call(), EAGAIN);
	EXPECT(!readable_within(descriptor, 0));
	wait->provoke();
	MUST(readable_within(descriptor, PATIENCE_MS));
	if (wait->can_repeat) {
		EQUAL(wait->call(), 0);
		FAILS(wait->call(), EAGAIN);
	}
}

/* As rping does. Its thread would end the program if its call failed. */
SCENARIO(a_channel_can_be_destroyed_under_a_blocked_thread)
{
	pthread_t thread = block_in(&WAITS[2]);
	struct rdma_event_channel *channel = id->channel;
	OK(rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
	/* The next channel gets the same descriptor number, and the thread must not take its events. */
	route_to(new_listener(RDMA_PS_TCP));
	MUST(keeps_waiting(thread));
	OK(pthread_cancel(thread));
	EXPECT(join(thread) == PTHREAD_CANCELED);
}

SCENARIO(a_completion_channel_can_be_destroyed_under_a_blocked_thread)
{
	pthread_t thread = block_in(&WAITS[0]);
	struct end *from = open_end(IBV_QPT_RC), *to = open_end(IBV_QPT_RC);
	close_near();
	pair(from, to);
	deliver(from, to);
	MUST(keeps_waiting(thread));
	OK(pthread_cancel(thread));
	EXPECT(join(thread) == PTHREAD_CANCELED);
}

static void *sleep_for_each_receive(void *argument)
{
	struct end *end = argument;
	for (int count = 0; count < 2000; count++) {
		struct ibv_cq *cq;
		void *owner;
		OK(ibv_req_notify_cq(end->receives, 0));
		post_receive(end);
		OK(ibv_get_cq_event(end->channel, &cq, &owner));
		EXPECT(cq == end->receives);
		ibv_ack_cq_events(cq, 1);
		OK(received(end).status);
	}
	return NULL;
}

SCENARIO(threads_that_sleep_side_by_side_each_get_their_own_events)
{
	struct end *from[3], *to[3];
	pthread_t threads[3];
	for (int nth = 0; nth < 3; nth++) {
		pair(from[nth] = open_end(IBV_QPT_RC), to[nth] = open_end(IBV_QPT_RC));
		threads[nth] = start_thread(sleep_for_each_receive, to[nth]);
	}
	for (int count = 0; count < 3 * 2000; count++)
		OK(perform(from[count % 3], IBV_WR_SEND, 8));
	for (int nth = 0; nth < 3; nth++)
		join(threads[nth]);
}

enum { STREAK = 600, STREAKS = 30 };

static void send_in_step(int line)
{
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	struct ibv_wc wc;
	for (int count = 0; count < STREAKS * (STREAK + 1); count++) {
		post(end, IBV_WR_SEND, 8);
		while (ibv_poll_cq(end->sends, 1, &wc) == 0)
			;
		OK(wc.status);
	}
}

/* After so long a streak the sender no longer fences, so the receiver must as it goes to sleep. */
SCENARIO(a_message_that_races_the_end_of_a_long_streak_of_polls_still_wakes)
{
	struct peer peer = spawn(send_in_step);
	struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
	struct ibv_wc wc;
	for (int count = 1; count <= STREAKS * (STREAK + 1); count++) {
		bool sleeps = count % (STREAK + 1) == 0;
		post_receive(end);
		OK(sleeps ? ibv_req_notify_cq(end->receives, 0) : 0);
		while (ibv_poll_cq(end->receives, 1, &wc) == 0) {
			struct ibv_cq *cq;
			void *owner;
			MUST(!sleeps || readable_within(end->channel->fd, PATIENCE_MS));
			OK(sleeps ? ibv_get_cq_event(end->channel, &cq, &owner) : 0);
		}
		OK(wc.status);
	}
	finish(peer);
}

static void be_a_target(int line)
{
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	for (int count = 0; count < 8; count++) {
		post_receive(end);
		OK(received(end).status);
	}
	trade_both_sizes(end, line);
}

static atomic_bool has_finished_its_calls;

/* The request is pending all along, so the first cancellation point in the library would act on it. */
static void *work_while_cancelled(void *unused)
{
	OK(pthread_cancel(pthread_self()));
	for (int count = 0; count < 8; count++) {
		struct ibv_wc wc;
		post(near, IBV_WR_RDMA_WRITE, LARGE);
		post(near, IBV_WR_SEND, count % 2 ? SMALL : LARGE);
		OK(ibv_req_notify_cq(near->sends, 0));
		for (; near->sending; sched_yield())
			if (ibv_poll_cq(near->sends, 1, &wc) == 1 && MUST(wc.status == IBV_WC_SUCCESS))
				near->sending--;
	}
	close_end(open_end(IBV_QPT_RC));
	has_finished_its_calls = true;
	for (;; pthread_testcancel())
		OK(ibv_poll_cq(near->sends, 1, &(struct ibv_wc){0}));
}

SCENARIO(a_polling_thread_is_cancelled_only_at_its_own_point)
{
	struct peer peer = spawn(be_a_target);
	near = meet(open_end(IBV_QPT_RC), peer.line);
	EXPECT(join(start_thread(work_while_cancelled, NULL)) == PTHREAD_CANCELED);
	EXPECT(has_finished_its_calls);
	trade_both_sizes(near, peer.line);
	finish(peer);
}
