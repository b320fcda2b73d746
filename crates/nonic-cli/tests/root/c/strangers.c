/* Another user on the same host, who knows every name. Each scenario has a network namespace of its own. */
#include "agents.h"
#include "complaints.h"
#include "routes.h"

#include <grp.h>
#include <stddef.h>
#include <sys/un.h>

enum { STRANGER = 60001 };

static struct name {
	struct sockaddr_un address;
	socklen_t length;
} target;

static struct name abstract(const char *text)
{
	struct name name = {{AF_UNIX}, offsetof(struct sockaddr_un, sun_path) + 1 + strlen(text)};
	strcpy(name.address.sun_path + 1, text);
	return name;
}

/* What follows "nonic" tells the fabric's names apart. */
static const char AGENT = '/', TITLE = '+', TURN = '?';

static struct name fabrics_name(char kind)
{
	char text[100];
	snprintf(text, sizeof text, "nonic%c%d/ib/%s", kind, geteuid(), fabric());
	return abstract(text);
}

/* The name of an iWARP listener at `port`, which shares its start with that of `listener`. */
static struct name listeners_name(struct rdma_cm_id *listener, uint16_t port)
{
	char text[100], ending[32];
	snprintf(ending, sizeof ending, "/127.0.0.1/%d\n", ntohs(rdma_get_src_port(listener)));
	const char *end = MUST(strstr(file_text("/proc/net/unix"), ending)), *start = end;
	while (start[-1] != '@')
		start--;
	snprintf(text, sizeof text, "%.*s/127.0.0.1/%d", (int)(end - start), start, ntohs(port));
	return abstract(text);
}

static int bound_to(struct name name, int type)
{
	int own = socket(AF_UNIX, type, 0);
	OK(bind(own, (struct sockaddr *)&name.address, name.length));
	return own;
}

static int connect_to_target(int own)
{
	return connect(own, (struct sockaddr *)&target.address, target.length);
}

static void become_a_stranger(void)
{
	OK(setgroups(0, NULL) || setgid(STRANGER) || setuid(STRANGER));
	/* Changing user cleared it. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void expect_hang_up_and_no_word(int own)
{
	MUST(readable_within(own, PATIENCE_MS));
	EXPECT(read(own, &(char){0}, 1) <= 0);
}

static void call_the_agent(int line)
{
	become_a_stranger();
	int own = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	OK(connect_to_target(own));
	expect_hang_up_and_no_word(own);
}

/* The user's own call comes first and is as silent, so it is not for silence that the stranger's is dropped. */
SCENARIO(cannot_join)
{
	OK(unshare(CLONE_NEWNET));
	struct peer peer = spawn(visit);
	struct end *end = meet_by_cm(peer.line, true);
	target = fabrics_name(AGENT);
	int own = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	OK(connect_to_target(own));
	finish(spawn(call_the_agent));
	EXPECT(!readable_within(own, 0));
	exchange(end, peer.line);
	hang_up(end);
	finish(peer);
}

static enum { TAKES_CALLS, HAS_A_FULL_QUEUE, DOES_NOT_LISTEN, MANNERS } manner;
static int type;

static void squat(int line)
{
	become_a_stranger();
	int own = bound_to(target, type | SOCK_NONBLOCK);
	if (manner != DOES_NOT_LISTEN)
		OK(listen(own, manner == TAKES_CALLS ? 8 : 0));
	if (manner == HAS_A_FULL_QUEUE)
		OK(connect_to_target(socket(AF_UNIX, type, 0)));
	cue(line);
	await_cue(line);
	int callers = 0;
	for (int caller; manner == TAKES_CALLS && (caller = accept(own, NULL, NULL)) >= 0; callers++)
		expect_hang_up_and_no_word(caller);
	EXPECT(manner != TAKES_CALLS || callers > 0);
}

static struct peer spawn_squatter(struct name name, int its_type)
{
	target = name;
	type = its_type;
	struct peer squatter = spawn(squat);
	await_cue(squatter.line);
	return squatter;
}

static void dismiss(struct peer squatter)
{
	cue(squatter.line);
	finish(squatter);
}

static void expect_refusal(const char *words)
{
	catch_complaints();
	struct ibv_device **devices = ibv_get_device_list(NULL);
	bool has_opened = devices && devices[0] && ibv_open_device(devices[0]);
	expect_complaint(words);
	EXPECT(!has_opened);
}

SCENARIOS(cannot_pose_as_the_agent_or_hold_its_name_unseen, MANNERS)
{
	OK(unshare(CLONE_NEWNET));
	manner = variant;
	struct peer squatter = spawn_squatter(fabrics_name(AGENT), SOCK_SEQPACKET);
	expect_refusal(manner == TAKES_CALLS ? "another user holds the fabric's socket" : "takes no calls");
	OK(system("\"$NONIC_AGENT\" doctor 2>&1 | grep -A1 '^BAD.*cannot be joined' | grep -q -e --fabric"));
	dismiss(squatter);
}

SCENARIO(cannot_hold_the_title_unseen)
{
	OK(unshare(CLONE_NEWNET));
	manner = DOES_NOT_LISTEN;
	struct peer squatter = spawn_squatter(fabrics_name(TITLE), SOCK_DGRAM);
	expect_refusal("something else holds its name");
	dismiss(squatter);
	open_device();
}

SCENARIO(cannot_keep_the_turn_to_start_an_agent)
{
	OK(unshare(CLONE_NEWNET));
	manner = DOES_NOT_LISTEN;
	struct peer squatter = spawn_squatter(fabrics_name(TURN), SOCK_DGRAM);
	open_device();
	dismiss(squatter);
}

static void try_the_title(int line)
{
	become_a_stranger();
	int own = socket(AF_UNIX, SOCK_DGRAM, 0);
	FAILS(bind(own, (struct sockaddr *)&target.address, target.length), EADDRINUSE);
	OK(connect_to_target(own));
	FAILS(send(own, "", 1, MSG_NOSIGNAL), EPIPE);
}

static void listen_until_the_agent_is_back(int line)
{
	catch_complaints();
	struct rdma_cm_id *listener = listen_for(line);
	expect_complaint("another user holds the fabric's socket");
	cue(line);
	trade(establish(answer(listener), line), line, SMALL);
}

/* The only program is stopped, so the stranger has all the time it needs. */
SCENARIO(cannot_succeed_an_agent_that_was_killed)
{
	OK(unshare(CLONE_NEWNET));
	struct peer program = spawn(listen_until_the_agent_is_back);
	uint16_t port;
	HEAR(program.line, port);
	stop(program);
	kill_agents();
	target = fabrics_name(TITLE);
	finish(spawn(try_the_title));

	/* A new agent waits to be handed the fabric, and not by the stranger. */
	target = fabrics_name(AGENT);
	OK(system("\"$NONIC_AGENT\" agent -- ib/$NONIC_FABRIC &"));
	EVENTUALLY(connect_to_target(socket(AF_UNIX, SOCK_SEQPACKET, 0)) == 0 || (rest_ms(10), false));
	finish(spawn(call_the_agent));
	kill_agents();

	struct peer squatter = spawn_squatter(target, SOCK_SEQPACKET);
	resume(program);
	await_cue(program.line);
	dismiss(squatter);
	trade(establish(call(resolve(new_id(RDMA_PS_TCP), address(host(), port))), program.line), program.line, SMALL);
	finish(program);
}

/* A caller's name is the fabric's prefix, two addresses and a serial number. */
static int send_a_request(void)
{
	struct name name = target;
	char *rest = strstr(name.address.sun_path + 1, "127.0.0.1/");
	uint16_t port = htons(atoi(rest + strlen("127.0.0.1/")));
	for (int end = 0; end < 2; end++, rest += 18) {
		MUST(inet_pton(AF_INET6, "::ffff:127.0.0.1", rest) == 1);
		memcpy(rest + 16, &(uint16_t){end ? port : htons(4000)}, 2);
	}
	memcpy(rest, &(uint64_t){getpid()}, 8);
	name.length = rest + 8 - (char *)&name.address;
	int own = bound_to(name, SOCK_STREAM);
	OK(connect_to_target(own));
	send(own, "MPA ID Req Frame\x40\x01\0\0", 20, MSG_NOSIGNAL);
	return own;
}

static void call_the_listener(int line)
{
	become_a_stranger();
	expect_hang_up_and_no_word(send_a_request());
}

SCENARIO(cannot_reach_an_iwarp_listener_of_one_host)
{
	OK(unshare(CLONE_NEWNET) || setenv("NONIC_LINK", "iwarp", true));
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	EXPECT(!strstr(file_text("/proc/net/tcp"), " 0: ") && !strstr(file_text("/proc/net/tcp6"), " 0: "));
	target = listeners_name(listener, rdma_get_src_port(listener));
	finish(spawn(call_the_listener));
	EXPECT(stays_quiet(listener));
	/* The same bytes do get through from the user. */
	send_a_request();
	EVENT(listener, CONNECT_REQUEST);
}

SCENARIO(cannot_pose_as_an_iwarp_listener)
{
	OK(unshare(CLONE_NEWNET) || setenv("NONIC_LINK", "iwarp", true) || setenv("NONIC_QUIET", "0", true));
	uint16_t port = htons(7471);
	struct peer squatter = spawn_squatter(listeners_name(new_listener(RDMA_PS_TCP), port), SOCK_STREAM);
	struct end *end = end_of(resolve(new_id(RDMA_PS_TCP), address(host(), port)));
	catch_complaints();
	OK(rdma_connect(end->id, TERMS(.private_data = "secret", .private_data_len = 6)));
	EVENT(end->id, UNREACHABLE);
	expect_complaint("Permission denied");
	struct rdma_cm_id *listener = new_id(RDMA_PS_TCP);
	OK(rdma_bind_addr(listener, address(host(), port)));
	catch_complaints();
	FAILS(rdma_listen(listener, 8), EADDRINUSE);
	expect_complaint("in use");
	dismiss(squatter);
}
