/* The library lives in someone else's process, and leaves no mark on it. */
#include "cm.h"

#include <glob.h>

static atomic_int signals;

static void count_signal(int number)
{
	signals++;
}

static void use_the_device(void)
{
	struct end *one = open_end(IBV_QPT_RC), *other = open_end(IBV_QPT_RC);
	pair(one, other);
	deliver(one, other);
	OK(perform(one, IBV_WR_RDMA_WRITE, LARGE));
	close_end(one);
	close_end(other);
}

SCENARIOS(starting_the_agent_leaves_no_child, 2)
{
	OK(sigaction(SIGCHLD, &(struct sigaction){.sa_handler = variant ? SIG_IGN : count_signal}, NULL));
	use_the_device();
	FAILS(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
	EQUAL(signals, 0);
}

SCENARIO(the_agent_holds_none_of_the_programs_pipes)
{
	int ends[2], output = dup(STDOUT_FILENO);
	OK(pipe(ends));
	MUST(dup2(ends[1], STDOUT_FILENO) >= 0 && dup2(ends[1], 900) >= 0);
	open_device();
	MUST(dup2(output, STDOUT_FILENO) >= 0);
	OK(close(ends[1]) || close(900));
	MUST(readable_within(ends[0], PATIENCE_MS));
	EQUAL(read(ends[0], &(char){0}, 1), 0);
}

static uint64_t signal_set(const char *task, const char *name)
{
	return strtoull(MUST(strstr(file_text("%s/status", task), name)) + strlen(name), NULL, 16);
}

static void *do_nothing(void *unused)
{
	return NULL;
}

SCENARIO(signals_are_left_to_the_program)
{
	const char *sets[] = {"SigBlk:", "SigIgn:", "SigCgt:"};
	uint64_t before[COUNT(sets)];
	/* The C library sets up its own signals when the first thread starts. */
	join(start_thread(do_nothing, NULL));
	for (int set = 0; set < COUNT(sets); set++)
		before[set] = signal_set("/proc/self", sets[set]);
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct connection own = connect_ends(route_to(listener), listener);
	deliver(own.active, own.passive);
	for (int set = 0; set < COUNT(sets); set++)
		EQUAL(signal_set("/proc/self", sets[set]), before[set]);

	/* Any of these would be fatal if one of the library's threads took it. */
	int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGALRM, SIGTERM, SIGUSR1, SIGPROF, SIGRTMIN, SIGRTMAX};
	sigset_t all;
	sigfillset(&all);
	OK(sigprocmask(SIG_BLOCK, &all, NULL));
	for (int index = 0; index < COUNT(numbers); index++)
		OK(kill(getpid(), numbers[index]));
	deliver(own.active, own.passive);
	rest_ms(WATCH_MS);
	for (int index = 0; index < COUNT(numbers); index++)
		EXPECT(sigtimedwait(&all, NULL, &(struct timespec){0}) > 0);
}

static int count_paths(const char *wildcard)
{
	glob_t found;
	OK(glob(wildcard, 0, NULL, &found));
	int count = found.gl_pathc;
	globfree(&found);
	return count;
}

static int count_mappings(const char *word)
{
	FILE *maps = MUST(fopen("/proc/self/maps", "re"));
	int count = 0;
	for (char line[4096]; fgets(line, sizeof line, maps);)
		count += strstr(line, word) != NULL;
	fclose(maps);
	return count;
}

enum { VISITS = 6 };

static void trade_each_time(int line)
{
	for (int visit = 0; visit < VISITS; visit++)
		trade_both_sizes(meet(open_end(IBV_QPT_RC), line), line);
}

/* Closing the device also frees what the program forgot. */
SCENARIOS(closing_the_device_gives_everything_back, 2)
{
	struct peer peer = spawn(trade_each_time);
	int descriptors = count_paths("/proc/self/fd/*"), mappings = 0;
	for (int visit = 0; visit < VISITS; visit++) {
		struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
		trade_both_sizes(end, peer.line);
		EXPECT(count_paths("/proc/self/task/*") > 1 && count_mappings("memfd:") > 0);
		if (variant)
			OK(ibv_close_device(end->context) || munmap(end->memory, sizeof *end->memory));
		else
			close_end(end);
		EQUAL(count_paths("/proc/self/fd/*"), descriptors);
		EQUAL(count_mappings("memfd:"), 0);
		EVENTUALLY(count_paths("/proc/self/task/*") == 1);
		/* The C library keeps the first threads' stacks and heaps for the next. */
		mappings = mappings ?: count_mappings("");
	}
	EXPECT(count_mappings("") < mappings + VISITS - 1);
	finish(peer);
}

SCENARIO(a_program_that_it_runs_inherits_no_descriptor)
{
	char command[64];
	sprintf(command, "ls /proc/self/fd > before.%d", getpid());
	OK(system(command));
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct connection own = connect_ends(route_to(listener), listener);
	deliver(own.active, own.passive);
	sprintf(command, "ls /proc/self/fd | diff before.%d -", getpid());
	EQUAL(system(command), 0);
}

static void *outlive_the_main_thread(void *unused)
{
	rest_ms(WATCH_MS);
	use_the_device();
	return NULL;
}

static void leave_by_pthread_exit(int line)
{
	open_end(IBV_QPT_RC);
	start_thread(outlive_the_main_thread, NULL);
	pthread_exit(NULL);
}

SCENARIO(the_process_ends_with_the_programs_last_thread)
{
	finish(spawn(leave_by_pthread_exit));
}
