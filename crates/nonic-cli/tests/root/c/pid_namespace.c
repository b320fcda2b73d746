/* In another PID namespace a peer's thread ID names nobody, or somebody else. */
#include "cm.h"

static void (*inner_part)(int line);

/* Plays the part as the first process of a new namespace, which ends when this process does. */
static void play_inside(int line)
{
	OK(unshare(CLONE_NEWPID));
	pid_t first = fork();
	MUST(first >= 0);
	if (first > 0)
		return finish((struct peer){first, line});
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	EQUAL(getpid(), 1);
	inner_part(line);
}

static struct peer spawn_inside(void (*part)(int line))
{
	inner_part = part;
	return spawn(play_inside);
}

static void trade_then_wait(int line)
{
	trade_both_sizes(meet_by_cm(line, false), line);
	keep_step(line);
}

SCENARIO(a_peer_inside_trades_and_its_death_is_seen)
{
	/* An agent that was started inside would end with the namespace. */
	open_device();
	struct peer peer = spawn_inside(trade_then_wait);
	struct end *end = meet_by_cm(peer.line, true);
	trade_both_sizes(end, peer.line);
	await_cue(peer.line);
	kill_peer(peer);
	EVENT(end->id, DISCONNECTED);
	EQUAL(perform(end, IBV_WR_RDMA_WRITE, LARGE), IBV_WC_RETRY_EXC_ERR);
}

static int between[2], side;

static void trade_with_twin(int line)
{
	trade_both_sizes(meet(open_end(IBV_QPT_RC), between[side]), between[side]);
}

/* Forked alike, they have the same addresses too, so a copy by thread ID would land in the copier itself. */
SCENARIO(twins_with_the_same_ids_do_not_mistake_each_other)
{
	struct peer twins[2];
	open_device();
	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, between));
	for (side = 0; side < 2; side++)
		twins[side] = spawn_inside(trade_with_twin);
	finish(twins[0]);
	finish(twins[1]);
}
