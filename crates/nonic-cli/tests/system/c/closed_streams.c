/* A program that has closed its standard streams, and still prints to them. */
#include "agents.h"
#include "routes.h"

int ibv_read_sysfs_file(const char *folder, const char *file, char *text, size_t room);

static atomic_bool is_done;

static void *print_to_closed_streams(void *unused)
{
	while (!is_done) {
		for (int stream = 0; stream < 3; stream++) {
			if (write(stream, "stray output", 12) != -1 || errno != EBADF)
				return (void *)true;
		}
		sched_yield();
	}
	return NULL;
}

static void kill_the_agent(int line)
{
	await_cue(line);
	kill_agents();
}

/* It opens no file itself meanwhile. That would get a stream's number, which no library can prevent. */
static void play_with_closed_streams(int line, bool is_passive)
{
	struct peer killer = is_passive ? spawn(kill_the_agent) : (struct peer){0};
	/* Failed checks are reported there. */
	int error = dup(STDERR_FILENO);
	stderr = MUST(fdopen(error, "w"));
	OK(close(0) || close(1) || close(2));
	pthread_t printer = start_thread(print_to_closed_streams, NULL);
	struct end *end = meet_by_cm(line, is_passive);
	exchange(end, line);
	/* Its successor is met over new sockets. */
	if (is_passive) {
		cue(killer.line);
		finish(killer);
	}
	keep_step(line);
	listen_at(new_id(RDMA_PS_TCP), address("0.0.0.0", 0));
	keep_step(line);
	char state[32];
	EXPECT(ibv_read_sysfs_file("/sys/class/infiniband/nonic0", "ports/1/state", state, sizeof state) > 0);
	is_done = true;
	EXPECT(!join(printer));
	/* A daemon gives those numbers to files of its own when it pleases. */
	for (int stream = 0; stream < 3; stream++) {
		EVENTUALLY(fcntl(stream, F_GETFD) < 0);
		EQUAL(dup2(error, stream), stream);
	}
	exchange(end, line);
}

static void visit_with_closed_streams(int line)
{
	play_with_closed_streams(line, false);
}

SCENARIOS(they_stay_closed, COUNT(ROUTES))
{
	/* The capture is one more descriptor. */
	OK(variant == 1 && setenv("NONIC_PCAP", "closed-%p.pcapng", true));
	struct peer peer = spawn_across(variant, visit_with_closed_streams);
	play_with_closed_streams(peer.line, true);
	finish(peer);
}
