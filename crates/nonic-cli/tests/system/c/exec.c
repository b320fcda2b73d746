/* After `exec` the same process ID names other memory, which no late request may touch. */
#include "breakpoint.h"

/* Far from where the loader and the kernel put things, so that both images can have it. */
#define SAME_ADDRESS ((void *)0x1000000000)

static const struct stream WRITES = {IBV_WR_RDMA_WRITE, LARGE};
static enum { WRITER_IS_IDLE, WRITER_IS_STREAMING, WRITER_IS_STOPPED, WRITERS } writer;

static void old_image(int line)
{
	struct end *end = meet(add_qp(prepare_end(open_device(), map_memory(SAME_ADDRESS)), IBV_QPT_RC), line);
	EVENTUALLY(*(volatile uint8_t *)&end->memory->exposed[LARGE - 1]);
	if (writer == WRITER_IS_STOPPED)
		EVENTUALLY(strstr(file_text("/proc/%d/stat", getppid()), ") T "));
	char number[16];
	sprintf(number, "%d", line);
	OK(setenv("LINE_OF_OLD_IMAGE", number, 1));
	OK(execv("/proc/self/exe", arguments));
}

static void new_image(int line)
{
	role = "new image";
	/* A device of its own gives it the same keys and threads again, if anything can. */
	struct end *end = add_qp(prepare_end(open_device(), map_memory(SAME_ADDRESS)), IBV_QPT_RC);
	OK(kill(getppid(), SIGCONT));
	keep_step(line);
	EXPECT(is_all((uint8_t *)end->memory, sizeof *end->memory, 0));
	trade_both_sizes(meet(end, line), line);
}

SCENARIOS(a_late_write_misses_the_new_image, WRITERS)
{
	if (getenv("LINE_OF_OLD_IMAGE"))
		return new_image(atoi(getenv("LINE_OF_OLD_IMAGE")));
	writer = variant;
	struct peer peer = spawn(old_image);
	struct end *end = meet(open_end(IBV_QPT_RC), peer.line);
	memset(end->memory->out, 0xee, LARGE);
	if (writer == WRITER_IS_IDLE) {
		post(end, WRITES.opcode, WRITES.length);
		MUST(readable_within(peer.line, PATIENCE_MS));
	}
	if (writer == WRITER_IS_STOPPED) {
		OK(perform(end, WRITES.opcode, WRITES.length));
		stop_before_next_copy();
	}
	EQUAL(pump_until_failure(end, WRITES), IBV_WC_RETRY_EXC_ERR);
	expect_flush(end);
	keep_step(peer.line);

	move_to(end, IBV_QPS_RESET);
	trade_both_sizes(meet(end, peer.line), peer.line);
	finish(peer);
}
