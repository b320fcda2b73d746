/* Where a filter denies copies between processes, as in many containers, the data goes by the ring. */
#include "end.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <sys/uio.h>

static int denial;
static enum { NEVER, FROM_THE_START, IN_MID_TRAFFIC, IN_MID_TRAFFIC_ON_ONE_THREAD, MOMENTS } moments[2];

static void deny_copies(unsigned flags)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | denial),
	};
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){COUNT(rules), rules}));
	FAILS(process_vm_readv(getpid(), NULL, 0, NULL, 0, 0), denial);
}

static void play(int line, int side)
{
	if (moments[side] == FROM_THE_START)
		deny_copies(0);
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	trade_both_sizes(end, line);

	/* The SENDs find no receive, so they and what follows them are under way when the filter comes. */
	fill(end->memory->out, LARGE, side);
	keep_step(line);
	post(end, IBV_WR_SEND, LARGE);
	post(end, IBV_WR_RDMA_WRITE, LARGE);
	keep_step(line);
	if (moments[side] >= IN_MID_TRAFFIC)
		deny_copies(moments[side] == IN_MID_TRAFFIC ? SECCOMP_FILTER_FLAG_TSYNC : 0);
	post_receive(end);
	EQUAL(received(end).byte_len, LARGE);
	while (end->sending)
		EQUAL(sent(end).status, IBV_WC_SUCCESS);
	keep_step(line);
	EXPECT(holds(end->memory->in, LARGE, !side) && holds(end->memory->exposed, LARGE, !side));
	trade_both_sizes(end, line);
}

static void play_second(int line)
{
	play(line, 1);
}

SCENARIOS(large_transfers_stay_correct, MOMENTS * (MOMENTS - 1))
{
	denial = variant % 2 ? EPERM : ENOSYS;
	moments[0] = FROM_THE_START + choose(&variant, MOMENTS - 1);
	moments[1] = variant;
	struct peer peer = spawn(play_second);
	play(peer.line, 0);
	finish(peer);
}

static void be_a_target(int line)
{
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	fill(end->memory->out, LARGE, 1);
	keep_step(line);
	EXPECT(holds(end->memory->exposed, LARGE, 2));
}

SCENARIOS(a_one_sided_request_is_the_first_to_be_denied, 2)
{
	enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
	struct peer peer = spawn(be_a_target);
	struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
	OK(perform(end, IBV_WR_RDMA_WRITE, LARGE));
	fill(end->memory->out, LARGE, 2);
	await_cue(peer.line);
	denial = EPERM;
	deny_copies(SECCOMP_FILTER_FLAG_TSYNC);
	EQUAL(perform(end, opcodes[variant], LARGE), IBV_WC_SUCCESS);
	EQUAL(perform(end, opcodes[!variant], LARGE), IBV_WC_SUCCESS);
	EXPECT(holds(end->memory->in, LARGE, 1));
	cue(peer.line);
	finish(peer);
}

SCENARIOS(two_ends_in_one_process_need_no_such_copy, 2)
{
	denial = EPERM;
	if (variant == 0)
		deny_copies(0);
	struct end *one = open_end(IBV_QPT_RC), *other = open_end(IBV_QPT_RC);
	pair(one, other);
	if (variant == 1)
		deny_copies(SECCOMP_FILTER_FLAG_TSYNC);
	fill(one->memory->out, LARGE, 1);
	post_receive(other);
	EQUAL(perform(one, IBV_WR_SEND, LARGE), IBV_WC_SUCCESS);
	EQUAL(perform(one, IBV_WR_RDMA_WRITE, LARGE), IBV_WC_SUCCESS);
	EXPECT(holds(other->memory->in, LARGE, 1) && holds(other->memory->exposed, LARGE, 1));
}
