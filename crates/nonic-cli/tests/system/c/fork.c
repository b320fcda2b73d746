/* A forked child can have a device of its own, and can do no harm with its parent's. */
#include "cm.h"

static struct end *inherited;
static bool by_cm;

static struct end *connect_across(int line, bool is_passive)
{
	return by_cm ? meet_by_cm(line, is_passive) : meet(open_end(IBV_QPT_RC), line);
}

static void trade_with_parent(int line)
{
	trade_both_sizes(connect_across(line, false), line);
}

SCENARIOS(the_child_opens_its_own_device, 2)
{
	by_cm = variant;
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct connection own = connect_ends(route_to(listener), listener);
	struct peer child = spawn(trade_with_parent);
	trade_both_sizes(connect_across(child.line, true), child.line);
	finish(child);
	deliver(own.active, own.passive);
	EXPECT(stays_quiet(own.active->id) && stays_quiet(own.passive->id));
}

static void misuse(int line)
{
	struct end *end = inherited;
	struct ibv_recv_wr *bad;
	struct rdma_cm_event *event;
	EQUAL(try_post(end, IBV_WR_RDMA_WRITE, SMALL), EACCES);
	EQUAL(ibv_post_recv(end->qp, &(struct ibv_recv_wr){0}, &bad), EACCES);
	EQUAL(ibv_poll_cq(end->receives, 1, &(struct ibv_wc){0}), -EACCES);
	EQUAL(ibv_req_notify_cq(end->receives, 0), EACCES);
	FAILS(ibv_get_cq_event(end->channel, &(struct ibv_cq *){0}, &(void *){0}), EINVAL);
	FAILS(ibv_get_async_event(end->context, &(struct ibv_async_event){0}), EINVAL);
	FAILS(rdma_get_cm_event(end->id->channel, &event), EINVAL);
	GIVES_NULL(ibv_alloc_pd(end->context), EINVAL);
	GIVES_NULL(ibv_reg_mr(end->pd, end->memory, SMALL, 0), EINVAL);
	EQUAL(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), EINVAL);
	FAILS(rdma_disconnect(end->id), EINVAL);

	EQUAL(ibv_destroy_qp(end->qp), ENOENT);
	EQUAL(ibv_dereg_mr(end->mr), ENOENT);
	EQUAL(ibv_destroy_cq(end->receives), ENOENT);
	EQUAL(ibv_destroy_comp_channel(end->channel), ENOENT);
	EQUAL(ibv_dealloc_pd(end->pd), ENOENT);
	FAILS(rdma_destroy_id(end->id), EINVAL);
	rdma_destroy_event_channel(end->id->channel);
	FAILS(ibv_close_device(end->context), EINVAL);
}

SCENARIO(inherited_objects_are_refused_and_the_parent_is_unharmed)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	struct connection own = connect_ends(route_to(listener), listener);
	inherited = own.active;
	inherited->peer = card_of(own.passive);
	memset(inherited->memory->out, 0xee, SMALL);
	/* A completion and its event are waiting, for the child to steal if it could. */
	post_receive(inherited);
	OK(ibv_req_notify_cq(inherited->receives, 0));
	OK(perform(own.passive, IBV_WR_SEND, SMALL));
	finish(spawn(misuse));

	EXPECT(readable_within(inherited->channel->fd, PATIENCE_MS));
	EQUAL(received(inherited).byte_len, SMALL);
	EXPECT(is_all(own.passive->memory->exposed, SMALL, 0));
	deliver(own.active, own.passive);
	deliver(own.passive, own.active);
	EXPECT(stays_quiet(own.active->id) && stays_quiet(own.passive->id));
}

static struct ibv_dm *parents_memory;

static void use_device_memory(int line)
{
	struct ibv_context *context = inherited->context;
	struct ibv_device_attr_ex device;
	uint64_t word = 7;
	OK(ibv_query_device_ex(context, NULL, &device));
	struct ibv_dm *own = MUST(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = device.max_dm_size}));
	OK(ibv_memcpy_to_dm(own, 8, &(uint64_t){42}, 8));
	OK(ibv_memcpy_from_dm(&word, own, 8, 8));
	EQUAL(word, 42);
	GIVES_NULL(ibv_reg_dm_mr(inherited->pd, own, 0, 8, IBV_ACCESS_ZERO_BASED), EINVAL);
	GIVES_NULL(ibv_reg_dm_mr(open_bare_end()->pd, own, 0, 8, IBV_ACCESS_ZERO_BASED), EINVAL);
	OK(ibv_free_dm(own));

	struct ibv_xrcd_init_attr private = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
	EQUAL(ibv_memcpy_to_dm(parents_memory, 0, &word, 8), EINVAL);
	EQUAL(ibv_memcpy_from_dm(&word, parents_memory, 0, 8), EINVAL);
	EQUAL(ibv_free_dm(parents_memory), ENOENT);
	EQUAL(ibv_query_device(context, &device.orig_attr), EINVAL);
	EQUAL(ibv_query_rt_values_ex(context, &(struct ibv_values_ex){0}), EINVAL);
	EQUAL(ibv_modify_cq(inherited->sends, &(struct ibv_modify_cq_attr){IBV_CQ_ATTR_MODERATE}), EINVAL);
	GIVES_NULL(ibv_open_xrcd(context, &private), EINVAL);
	GIVES_NULL(ibv_alloc_td(context, &(struct ibv_td_init_attr){0}), EINVAL);
	GIVES_NULL(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){inherited->pd}), EINVAL);
	GIVES_NULL(ibv_alloc_null_mr(inherited->pd), EINVAL);
	GIVES_NULL(ibv_import_pd(context, inherited->pd->handle), EINVAL);
	GIVES_NULL(ibv_import_device(dup(context->cmd_fd)), EOPNOTSUPP);
}

SCENARIO(the_child_has_device_memory_of_its_own_on_an_inherited_context)
{
	uint64_t word = 1;
	inherited = open_bare_end();
	parents_memory = MUST(ibv_alloc_dm(inherited->context, &(struct ibv_alloc_dm_attr){.length = SMALL}));
	finish(spawn(use_device_memory));
	OK(ibv_memcpy_from_dm(&word, parents_memory, 0, 8));
	EQUAL(word, 0);
	OK(ibv_free_dm(parents_memory));
}

static atomic_bool is_done;

static void trade_until_done(struct end *end, int line)
{
	for (bool is_last = false; !is_last;) {
		bool own = is_done, theirs;
		trade_both_sizes(end, line);
		TELL(line, own);
		HEAR(line, theirs);
		is_last = own || theirs;
	}
}

static void keep_trading(int line)
{
	trade_until_done(connect_across(line, false), line);
}

static void use_a_device(int line)
{
	struct end *one = open_end(IBV_QPT_RC), *other = open_end(IBV_QPT_RC);
	pair(one, other);
	deliver(one, other);
}

static void *start_children(void *unused)
{
	for (int count = 0; count < 10; count++) {
		EQUAL(system("exit 3"), 3 << 8);
		/* It may be born while another thread holds any of the library's locks. */
		finish(spawn(use_a_device));
	}
	is_done = true;
	return NULL;
}

SCENARIO(children_come_and_go_during_traffic)
{
	struct peer peer = spawn(keep_trading);
	struct end *end = connect_across(peer.line, true);
	pthread_t thread = start_thread(start_children, NULL);
	trade_until_done(end, peer.line);
	join(thread);
	finish(peer);
}

/* Those that hold a name, a port or a connection. */
static int count_live_sockets(void)
{
	int count = 0;
	for (int number = 0; number < 256; number++) {
		struct sockaddr_storage name;
		socklen_t length = sizeof name;
		if (getsockname(number, (struct sockaddr *)&name, &length) == 0 && name.ss_family != AF_NETLINK)
			count += length > sizeof name.ss_family || getpeername(number, (struct sockaddr *)&name, &length) == 0;
	}
	return count;
}

static atomic_int calls_made;

static void *keep_calling(void *unused)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP);
	for (; !is_done; calls_made++) {
		struct rdma_cm_id *caller = route_to(listener);
		OK(rdma_create_qp(caller, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC}));
		OK(rdma_connect(caller, NULL));
		struct rdma_cm_id *called = EVENT(listener, CONNECT_REQUEST).is.id;
		OK(rdma_reject(called, NULL, 0) || rdma_destroy_id(called));
		EVENT(caller, REJECTED);
		struct rdma_event_channel *channel = caller->channel;
		rdma_destroy_qp(caller);
		OK(rdma_destroy_id(caller));
		rdma_destroy_event_channel(channel);
	}
	return NULL;
}

/* One that did would hide its parent's death, or keep its port. */
SCENARIOS(no_child_gets_a_socket_that_another_thread_is_opening_or_closing, 3)
{
	OK(setenv("NONIC_LINK", variant ? "iwarp" : "roce", true));
	if (variant != 1)
		use_own_address(221);
	int programs_own = count_live_sockets(), status;
	pthread_t thread = start_thread(keep_calling, NULL);
	for (int forks = 0; forks < 200 || calls_made < 100; forks++) {
		pid_t child = fork();
		if (child == 0)
			_exit(count_live_sockets() - programs_own);
		MUST(waitpid(child, &status, 0) == child);
		MUST(status == 0);
	}
	is_done = true;
	join(thread);
}

static void keep_a_snapshot(int line)
{
	await_cue(line);
	EXPECT(is_all(inherited->memory->exposed, LARGE, 0));
}

SCENARIO(a_write_after_the_fork_reaches_only_the_parent)
{
	struct end *writer = open_end(IBV_QPT_RC);
	pair(writer, inherited = open_end(IBV_QPT_RC));
	OK(ibv_fork_init());
	OK(perform(writer, IBV_WR_RDMA_WRITE, LARGE));
	struct peer child = spawn(keep_a_snapshot);
	fill(writer->memory->out, LARGE, 1);
	OK(perform(writer, IBV_WR_RDMA_WRITE, LARGE));
	EXPECT(holds(inherited->memory->exposed, LARGE, 1));
	cue(child.line);
	finish(child);
}
