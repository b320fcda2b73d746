/* Registered pages move into shared memory and back, and the program cannot tell. */
#include "end.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum { PAGE = 4096, PAGES = 64, SPAN = PAGES * PAGE };

static bool is_shared(const void *address)
{
	FILE *maps = MUST(fopen("/proc/self/maps", "r"));
	char line[512], letters[5] = "";
	uintptr_t start = 0, end = 0;
	while (end <= (uintptr_t)address && fgets(line, sizeof line, maps))
		MUST(sscanf(line, "%lx-%lx %4s", &start, &end, letters) == 3);
	OK(fclose(maps));
	return start <= (uintptr_t)address && letters[3] == 's' && strstr(line, "memfd:nonic");
}

static uint8_t *new_pages(size_t length, int flags, int file)
{
	uint8_t *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, flags, file, 0);
	MUST(pages != MAP_FAILED);
	fill(pages, length, 7);
	return pages;
}

static uint8_t *plain_pages(size_t length)
{
	return new_pages(length, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static struct ibv_mr *expose(struct end *end, void *start, size_t length)
{
	return MUST(ibv_reg_mr(end->pd, start, length, ALL_ACCESS));
}

/* Two ends of this process. Requests go from the first to the second. */
static struct end *near, *far;

static void open_pair(void)
{
	pair(near = open_end(IBV_QPT_RC), far = open_end(IBV_QPT_RC));
}

static void aim_at(struct ibv_mr *mr, void *start)
{
	near->peer.key = mr->rkey;
	near->peer.out = near->peer.exposed = (uintptr_t)start;
}

static void expect_traffic(struct ibv_mr *mr, uint8_t *start, uint32_t length)
{
	uint32_t seed = random();
	aim_at(mr, start);
	fill(near->memory->out, length, seed);
	EQUAL(perform(near, IBV_WR_RDMA_WRITE, length), IBV_WC_SUCCESS);
	EXPECT(holds(start, length, seed));
	fill(start, length, seed + 1);
	EQUAL(perform(near, IBV_WR_RDMA_READ, length), IBV_WC_SUCCESS);
	EXPECT(holds(near->memory->in, length, seed + 1));
}

SCENARIO(only_whole_pages_move_and_a_transfer_may_cross_their_edges)
{
	open_pair();
	uint8_t *pages = plain_pages(SPAN), *start = pages + 16;
	struct ibv_mr *mr = expose(far, start, SPAN - 32);
	EXPECT(holds(pages, SPAN, 7));
	EXPECT(!is_shared(pages) && is_shared(pages + PAGE));
	EXPECT(is_shared(pages + SPAN - PAGE - 1) && !is_shared(pages + SPAN - PAGE));
	expect_traffic(mr, start, SPAN - 32);
	expect_traffic(mr, pages + PAGE - 3, 8);
	expect_traffic(mr, pages + PAGE - 3, SPAN - 2 * PAGE + 5);
	for (int length = 1; length < 70; length++)
		expect_traffic(mr, pages + PAGE + length, length);
	EXPECT(holds(pages, 16, 7) && holds(pages + SPAN - 16, 16, 7 + SPAN - 16));
}

SCENARIO(overlapping_regions_keep_their_pages_until_the_last_goes)
{
	open_pair();
	uint8_t *pages = plain_pages(SPAN);
	struct ibv_mr *low = expose(far, pages, 40 * PAGE), *high = expose(far, pages + 20 * PAGE, 44 * PAGE);
	EXPECT(holds(pages, SPAN, 7));
	expect_traffic(low, pages, 40 * PAGE);
	OK(ibv_dereg_mr(low));
	EXPECT(!is_shared(pages + 19 * PAGE) && is_shared(pages + 20 * PAGE));
	expect_traffic(high, pages + 20 * PAGE, 44 * PAGE);
	fill(pages, SPAN, 9);
	OK(ibv_dereg_mr(high));
	EXPECT(!is_shared(pages + 20 * PAGE) && holds(pages, SPAN, 9));
	/* They are ordinary memory again, which allocators count on. */
	OK(madvise(pages, SPAN, MADV_DONTNEED));
	EXPECT(is_all(pages, SPAN, 0));
}

static void *expose_own_stack(void *unused)
{
	_Alignas(PAGE) uint8_t on_stack[4 * PAGE];
	struct ibv_mr *mr = expose(far, on_stack, sizeof on_stack);
	EXPECT(!is_shared(on_stack));
	expect_traffic(mr, on_stack, sizeof on_stack);
	OK(ibv_dereg_mr(mr));
	return unused;
}

SCENARIO(stacks_files_and_read_only_pages_take_the_ordinary_path)
{
	open_pair();
	expose_own_stack(NULL);
	join(start_thread(expose_own_stack, NULL));
	int file = memfd_create("own", 0);
	OK(ftruncate(file, SPAN));
	uint8_t *kinds[] = {new_pages(SPAN, MAP_SHARED, file), new_pages(SPAN, MAP_PRIVATE, file),
		new_pages(SPAN, MAP_SHARED | MAP_ANONYMOUS, -1)};
	for (int kind = 0; kind < COUNT(kinds); kind++) {
		expect_traffic(expose(far, kinds[kind], SPAN), kinds[kind], SPAN);
		EXPECT(!is_shared(kinds[kind]));
	}
	uint8_t *fixed = plain_pages(SPAN);
	OK(mprotect(fixed + PAGE, PAGE, PROT_READ));
	aim_at(MUST(ibv_reg_mr(far->pd, fixed, SPAN, IBV_ACCESS_REMOTE_READ)), fixed);
	EQUAL(perform(near, IBV_WR_RDMA_READ, SPAN), IBV_WC_SUCCESS);
	EXPECT(holds(near->memory->in, SPAN, 7) && !is_shared(fixed));
}

static uint8_t *inherited;

static void scribble(int line)
{
	await_cue(line);
	EXPECT(holds(inherited, SPAN, 7) && !is_shared(inherited));
	memset(inherited, 1, SPAN);
}

SCENARIO(a_forked_child_has_its_own_copy_from_the_moment_of_the_fork)
{
	open_pair();
	struct ibv_mr *mr = expose(far, inherited = plain_pages(SPAN), SPAN);
	struct peer child = spawn(scribble);
	fill(inherited, SPAN, 8);
	cue(child.line);
	finish(child);
	EXPECT(holds(inherited, SPAN, 8) && is_shared(inherited));
	expect_traffic(mr, inherited, SPAN);
}

SCENARIO(a_child_gets_its_own_copy_even_when_no_descriptor_is_free)
{
	expose(open_bare_end(), inherited = plain_pages(SPAN), SPAN);
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
	while (dup(STDERR_FILENO) >= 0)
		;
	pid_t child = fork();
	if (child == 0)
		_exit(!memset(inherited, 1, SPAN));
	EQUAL(await_change((struct peer){child, -1}, 0), 0);
	EXPECT(holds(inherited, SPAN, 7));
}

SCENARIO(heap_pages_stay_shared_until_they_can_leave_under_a_guard)
{
	struct end *end = open_bare_end();
	uint8_t *heap = aligned_alloc(PAGE, 2 * PAGE);
	fill(heap, 2 * PAGE, 7);
	struct ibv_mr *mr = expose(end, heap, 2 * PAGE);
	bool has_moved = is_shared(heap);
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
	while (dup(STDERR_FILENO) >= 0)
		;
	OK(ibv_dereg_mr(mr));
	OK(close(63) | close(62));
	EQUAL(is_shared(heap), has_moved);
	OK(ibv_dereg_mr(end->mr));
	EXPECT(!is_shared(heap) && holds(heap, 2 * PAGE, 7));
}

SCENARIO(a_lone_page_can_still_grow)
{
	uint8_t *page = plain_pages(PAGE);
	expose(open_bare_end(), page, PAGE);
	MUST((page = mremap(page, PAGE, SPAN, MREMAP_MAYMOVE)) != MAP_FAILED);
	EXPECT(!is_shared(page) && holds(page, PAGE, 7));
}

static void *write_while_cancelled(void *unused)
{
	OK(pthread_cancel(pthread_self()));
	post(near, IBV_WR_RDMA_WRITE, SMALL);
	pthread_testcancel();
	return unused;
}

SCENARIO(mapping_a_peers_pages_is_no_cancellation_point)
{
	open_pair();
	EXPECT(join(start_thread(write_while_cancelled, NULL)) == PTHREAD_CANCELED);
	EQUAL(sent(near).status, IBV_WC_SUCCESS);
}

/* Registration caches let memory go first, and its region only later. */
SCENARIOS(memory_may_be_unmapped_or_moved_before_its_region_goes, 2)
{
	open_pair();
	uint8_t *pages = plain_pages(SPAN), *moved = plain_pages(SPAN);
	struct ibv_mr *stale = expose(far, pages, SPAN);
	EXPECT(mremap(pages, SPAN, 2 * SPAN, MREMAP_MAYMOVE) == MAP_FAILED);
	MUST(mremap(pages + PAGE, SPAN - PAGE, SPAN - PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved);
	MUST(mmap(pages, SPAN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
	if (variant)
		OK(ibv_dereg_mr(stale));
	struct ibv_mr *fresh = expose(far, pages, SPAN);
	EXPECT(is_all(pages, SPAN, 0));
	if (!variant)
		OK(ibv_dereg_mr(stale));
	expect_traffic(fresh, pages, SPAN);
	EXPECT(is_shared(pages) && !is_shared(moved) && holds(moved, SPAN - PAGE, 7 + PAGE));
}

SCENARIO(pages_that_were_unmapped_stay_reachable_as_on_an_adapter)
{
	open_pair();
	uint8_t *pages = plain_pages(SPAN);
	aim_at(expose(far, pages, SPAN), pages);
	OK(munmap(pages, SPAN));
	EQUAL(perform(near, IBV_WR_RDMA_READ, SPAN), IBV_WC_SUCCESS);
	EXPECT(holds(near->memory->in, SPAN, 7));
}

static long resident_kib(void)
{
	const char *status = file_text("/proc/self/status");
	return atol(strstr(status, "RssAnon:") + 8) + atol(strstr(status, "RssShmem:") + 9);
}

SCENARIO(untouched_pages_take_no_memory_and_freed_ones_go_back)
{
	struct end *end = open_bare_end();
	size_t length = 256 << 20;
	uint8_t *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	long before = resident_kib();
	struct ibv_mr *mr = expose(end, pages, length);
	memset(pages + length / 2, 1, 32 << 20);
	OK(ibv_dereg_mr(mr));
	EXPECT(resident_kib() - before < 40 << 10 && is_all(pages + length / 2, 32 << 20, 1));
	mr = expose(end, pages, length);
	OK(munmap(pages, length));
	OK(ibv_dereg_mr(mr));
	struct stat file = {0};
	char path[32], target[32];
	for (int descriptor = 0; descriptor < 64 && !file.st_size; descriptor++) {
		sprintf(path, "/proc/self/fd/%d", descriptor);
		if (readlink(path, target, sizeof target) > 12 && memcmp(target, "/memfd:nonic", 12) == 0)
			OK(fstat(descriptor, &file));
	}
	EXPECT(file.st_size > 0 && file.st_blocks * 512 < 8 << 20);
}

static atomic_bool is_over;

static void *count_up(void *counter)
{
	uintptr_t count = 0;
	for (; !is_over; count++)
		++*(volatile uintptr_t *)counter;
	return (void *)count;
}

static void *write_and_read_back(void *mr)
{
	while (!is_over)
		expect_traffic(mr, ((struct ibv_mr *)mr)->addr, 1024);
	return NULL;
}

SCENARIO(no_store_is_lost_while_its_page_moves)
{
	open_pair();
	uint8_t *pages = plain_pages(SPAN);
	*(uintptr_t *)pages = 0;
	/* Without userfaultfd only the device's own writes wait. */
	int faults = syscall(SYS_userfaultfd, 1);
	pthread_t counter = start_thread(count_up, faults >= 0 ? (void *)pages : calloc(1, 8));
	pthread_t writer = start_thread(write_and_read_back, expose(far, pages + PAGE + 8, 1024));
	for (int round = 0; round < 200; round++)
		OK(ibv_dereg_mr(expose(far, pages, SPAN)));
	is_over = true;
	join(writer);
	uintptr_t count = (uintptr_t)join(counter);
	EQUAL(*(uintptr_t *)pages, faults >= 0 ? count : 0);
}

static void sleep_as_target(int line)
{
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	await_cue(line);
	EQUAL(*(uint64_t *)end->memory->exposed, 100);
}

/* This takes the place of the C library's function, for nonic too. */
static atomic_int kernel_writes;
ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long locals, const struct iovec *remote,
	unsigned long remotes, unsigned long flags)
{
	kernel_writes++;
	return syscall(SYS_process_vm_writev, pid, local, locals, remote, remotes, flags);
}

SCENARIO(a_stopped_target_is_written_and_added_to_without_the_kernel)
{
	struct peer peer = spawn(sleep_as_target);
	struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
	stop(peer);
	EQUAL(perform(end, IBV_WR_RDMA_WRITE, LARGE), IBV_WC_SUCCESS);
	for (uint64_t count = 0; count < 100; count++) {
		EQUAL(perform(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_SUCCESS);
		EQUAL(*(uint64_t *)end->memory->in, count);
	}
	EQUAL(kernel_writes, 0);
	resume(peer);
	cue(peer.line);
	finish(peer);
}

static struct stream stream;

static void stream_until_refused(int line)
{
	struct end *end = meet(open_end(IBV_QPT_RC), line);
	memset(end->memory->out, 0xee, LARGE);
	OK(pump(end, stream));
	cue(line);
	EQUAL(pump_until_failure(end, stream), IBV_WC_REM_ACCESS_ERR);
	EXPECT(!memchr(end->memory->in, 0x55, AREA));
}

/* The peer spends nearly all its time inside a copy, and another region keeps the pages where they are. */
SCENARIOS(a_peer_that_was_stopped_in_a_copy_does_not_finish_it, 8)
{
	stream = (struct stream){variant % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, LARGE};
	struct peer peer = spawn(stream_until_refused);
	struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
	expose(end, end->memory, sizeof *end->memory);
	await_cue(peer.line);
	rest_ms(5);
	stop(peer);
	OK(ibv_dereg_mr(end->mr));
	memset(end->memory, 0x55, sizeof *end->memory);
	resume(peer);
	finish(peer);
	EXPECT(is_all((uint8_t *)end->memory, sizeof *end->memory, 0x55));
}
