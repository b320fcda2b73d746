/* A program closes every descriptor that it does not know, as a daemon does. */
#include "cm.h"
#include "complaints.h"

#include <sys/ioctl.h>

enum { LINE = 800 };

static void choose_link(int nth)
{
	OK(setenv("NONIC_LINK", (const char *[]){"ib", "roce", "iwarp"}[nth], true));
	OK(setenv("NONIC_MPA", "p2p", true));
	if (nth > 0)
		use_own_address(209);
}

static void close_all_but(int line)
{
	MUST(dup2(line, LINE) == LINE);
	OK(close_range(3, LINE - 1, 0));
}

static void close_then_work(int line)
{
	ibv_free_device_list(MUST(ibv_get_device_list(NULL)));
	close_all_but(line);
	OK(ibv_close_device(open_device()));
	close_all_but(LINE);
	trade_both_sizes(meet_by_cm(LINE, false), LINE);
}

SCENARIOS(it_may_before_it_opens_the_device_and_after_it_has_closed_it, 3)
{
	choose_link(variant);
	struct peer peer = spawn(close_then_work);
	trade_both_sizes(meet_by_cm(peer.line, true), peer.line);
	finish(peer);
}

static void work_then_close(int line)
{
	struct end *end = meet_by_cm(line, false);
	trade(end, line, SMALL);
	catch_complaints();
	close_all_but(line);
	/* Its own sockets take the numbers, each with one byte to read. */
	int own[32][2];
	for (int index = 0; index < COUNT(own); index++) {
		OK(socketpair(AF_UNIX, SOCK_STREAM, 0, own[index]));
		cue(own[index][0]);
		cue(own[index][1]);
	}
	expect_complaint("close descriptors before opening the device");
	EQUAL(try_post(end, IBV_WR_SEND, SMALL), EBADF);
	GIVES_NULL(ibv_alloc_pd(end->context), EBADF);
	rdma_disconnect(end->id);
	ibv_dereg_mr(end->mr);
	rdma_destroy_qp(end->id);
	rdma_destroy_id(end->id);
	await_cue(LINE);
	for (int index = 0; index < 2 * COUNT(own); index++) {
		int unread;
		OK(ioctl(own[index / 2][index % 2], FIONREAD, &unread));
		EQUAL(unread, 1);
	}
}

SCENARIOS(with_the_device_open_it_is_told_and_its_peer_is_disconnected, 3)
{
	choose_link(variant);
	struct peer peer = spawn(work_then_close);
	struct end *end = meet_by_cm(peer.line, true);
	trade(end, peer.line, SMALL);
	EVENT(end->id, DISCONNECTED);
	cue(peer.line);
	finish(peer);
}
