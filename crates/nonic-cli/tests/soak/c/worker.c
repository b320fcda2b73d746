/* A program that trades checked traffic with others like it, and takes the driver's orders on its input.
 *
 * `worker SEAT SEATS SEED` runs in its realm's folder. With no argument it names the words of its file. */
#include "desk.h"

#include <execinfo.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* The driver cannot see a forked child's progress, so this is all the time that one has. */
enum { CHILD_PATIENCE_S = 100 };
/* For one that only waits for the calm, in case the driver has been killed. */
enum { LONGEST_CHILDHOOD_S = 300 };

static char **arguments;

static void report_signal(int number)
{
	void *frames[64];
	backtrace_symbols_fd(frames, backtrace(frames, COUNT(frames)), STDERR_FILENO);
	fail("%s", number == SIGALRM ? "a forked child has hung" : strsignal(number));
}

static void open_device(void)
{
	/* The list is never freed, since that would close the context. */
	shared_context = MUST(MUST(rdma_get_devices(NULL))[0]);
	is_iwarp = shared_context->device->transport_type == IBV_TRANSPORT_IWARP;
}

static pthread_t start_thread(void *(*work)(void *), void *argument)
{
	pthread_t thread;
	OK(pthread_create(&thread, NULL, work, argument));
	return thread;
}

static void *exec_self(void *unused)
{
	execv(arguments[0], arguments);
	fail("exec: %m");
}

/* It holds all that the library had open, perhaps past its parent's death. Its stores are its own. */
static void live_as_child(uint64_t dice)
{
	own_beat = WORDS;
	alarm(CHILD_PATIENCE_S);
	close(door);
	for (struct desk *desk = desks; desk < desks + COUNT(desks); desk++) {
		if (desk->end.line)
			close(desk->end.line);
		memset(desk->end.source.start, 0xc4, desk->end.source.size);
		memset(desk->end.target.start, 0xc4, desk->end.target.size);
	}
	tally(CHILDREN, 1);
	if (one_in(&dice, 2)) {
		open_device();
		call(&desks[CALLER], &dice);
	} else if (one_in(&dice, 2)) {
		usleep(below(&dice, 500000));
	} else {
		alarm(0);
		for (int second = 0; second < LONGEST_CHILDHOOD_S && weather->mood != RESTING; second++)
			sleep(1);
	}
	exit(0);
}

static void fork_child(uint64_t dice)
{
	pthread_mutex_lock(&desks_lock);
	pid_t child = fork();
	pthread_mutex_unlock(&desks_lock);
	MUST(child >= 0);
	if (child == 0)
		live_as_child(dice);
}

#define ROOM(most, make, destroy)                             \
	({                                                    \
		typeof(make) objects[most];                   \
		int made = 0;                                 \
		while (made < most && (objects[made] = make)) \
			made++;                               \
		for (int nth = 0; nth < made; nth++)          \
			OK(destroy(objects[nth]));            \
		made;                                         \
	})

/* The driver has lowered the limits, so this shows whether a single ID more is taken than at first. */
static bool are_ids_free(void)
{
	struct ibv_device_attr most;
	struct ibv_context *context = shared_context;
	OK(ibv_query_device(context, &most));
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_cq *cq = MUST(ibv_create_cq(context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr qp = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
	struct ibv_srq_init_attr srq = {.attr = {1, 1}};
	int room = ROOM(most.max_cq, ibv_create_cq(context, 1, NULL, NULL, 0), ibv_destroy_cq) +
		ROOM(most.max_pd, ibv_alloc_pd(context), ibv_dealloc_pd) +
		ROOM(most.max_qp, ibv_create_qp(pd, &qp), ibv_destroy_qp) +
		ROOM(most.max_srq, ibv_create_srq(pd, &srq), ibv_destroy_srq) +
		/* The first on-demand region makes a file that the device keeps. */
		ROOM(most.max_mr, ibv_reg_mr(pd, corpus, 8, IBV_ACCESS_ON_DEMAND), ibv_dereg_mr);
	OK(ibv_destroy_cq(cq) || ibv_dealloc_pd(pd));
	static int first_room;
	return room == (first_room = first_room ?: room);
}

static void obey(char order, uint64_t *dice)
{
	switch (order) {
	case 'x':
		/* From another thread, the new image takes over the leader's ID. */
		if (one_in(dice, 2))
			pthread_join(start_thread(exec_self, NULL), NULL);
		exec_self(NULL);
	case 'e':
		exit(0);
	case 'f':
		return fork_child(roll(dice));
	case 'c':
		for (; !are_ids_free(); beat())
			usleep(100000);
		return tally(CENSUSES, 1);
	case 'd':
		for (struct desk *desk = desks; desk < desks + COUNT(desks); desk++)
			if (desk->end.sheet)
				describe_end(&desk->end, STDERR_FILENO);
	}
}

static void take_async_event(void)
{
	struct ibv_async_event event;
	if (ibv_get_async_event(shared_context, &event) != 0)
		return (void)MUST(errno == EAGAIN);
	ibv_ack_async_event(&event);
	if (event.event_type == IBV_EVENT_CQ_ERR || event.event_type == IBV_EVENT_DEVICE_FATAL)
		fail("%s", ibv_event_type_str(event.event_type));
}

static void take_orders(uint64_t *dice)
{
	OK(fcntl(shared_context->async_fd, F_SETFL, O_NONBLOCK));
	for (own_beat = ORDERS;; beat()) {
		struct pollfd files[] = {{STDIN_FILENO, POLLIN}, {shared_context->async_fd, POLLIN}};
		char order;
		poll(files, 2, TICK_MS);
		if (files[0].revents)
			obey(read(STDIN_FILENO, &order, 1) == 1 ? order : 'e', dice);
		if (files[1].revents)
			take_async_event();
		waitpid(-1, NULL, WNOHANG);
	}
}

int main(int count, char **given)
{
	if (count == 1) {
		for (int word = 0; word < WORDS; word++)
			puts(WORD_NAMES[word]);
		return 0;
	}
	arguments = given;
	seat = atoi(given[1]);
	seats = atoi(given[2]);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (const int *number = (int[]){SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGPIPE, SIGALRM, 0}; *number; number++)
		signal(*number, report_signal);
	take_seat();
	write_corpus();
	static uint64_t dice, caller_dice;
	dice = strtoull(given[3], NULL, 10) + (words[STARTS] << 8) + seat;
	caller_dice = roll(&dice);

	open_device();
	open_door();
	desks[CALLER].address = worker_address();
	for (struct desk *desk = &desks[ANSWERER]; desk <= &desks[LAST_ANSWERER]; desk++) {
		desk->address = worker_address();
		start_listening(desk);
		start_thread(keep_answering, desk);
	}
	start_thread(keep_calling, &caller_dice);
	tally(STARTS, 1);
	take_orders(&dice);
}
