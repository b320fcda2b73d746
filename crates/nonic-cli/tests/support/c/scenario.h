/* The frame of a test program: its scenarios, their checks, and their other processes.
 *
 * With no argument the program lists its scenarios. `PROGRAM NAME VARIANT` runs one, and prints
 * nothing if it passes. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* How long anything may take, on a machine that is badly overloaded. */
#define PATIENCE_MS 60000
/* How long to watch for something that must not happen. */
#define WATCH_MS 150

static struct scenario {
	const char *name;
	int variants;
	void (*run)(int variant);
} scenarios[64];
static int scenario_count;

/* Runs once for each `variant` below `count`, each time in a new process on a new fabric. */
#define SCENARIOS(name, count)                                                       \
	static void name(int variant);                                               \
	__attribute__((constructor)) static void list_##name(void)                   \
	{                                                                            \
		scenarios[scenario_count++] = (struct scenario){#name, count, name}; \
	}                                                                            \
	static void name(__attribute__((unused)) int variant)
#define SCENARIO(name) SCENARIOS(name, 1)

/* Takes the next independent choice out of a variant's number. */
static inline int choose(int *variant, int choices)
{
	int choice = *variant % choices;
	*variant /= choices;
	return choice;
}

static char **arguments;
static const char *role = "main";
static atomic_int failures;

__attribute__((format(printf, 3, 4))) static inline void report(const char *file, int line, const char *format, ...)
{
	char text[512];
	va_list values;
	va_start(values, format);
	vsnprintf(text, sizeof text, format, values);
	va_end(values);
	dprintf(fileno(stderr), "%s:%d (%s): %s\n", basename(file), line, role, text);
	if (++failures == 20)
		_exit(1);
}

/* Ends the process, because what follows rests on this. Gives the value. */
#define MUST(value)                                                            \
	({                                                                     \
		__auto_type value_ = (value);                                  \
		if (!value_) {                                                 \
			report(__FILE__, __LINE__, "not so: %s (%m)", #value); \
			_exit(1);                                              \
		}                                                              \
		value_;                                                        \
	})
#define OK(call)                                                                       \
	({                                                                             \
		int result_ = (call);                                                  \
		if (result_) {                                                         \
			report(__FILE__, __LINE__, "%s gave %d (%m)", #call, result_); \
			_exit(1);                                                      \
		}                                                                      \
	})

/* The other checks go on after a failure, so that one run shows every difference. */
#define EQUAL(actual, expected)                                                                              \
	({                                                                                                   \
		long long actual_ = (long long)(actual), expected_ = (long long)(expected);                  \
		if (actual_ != expected_)                                                                    \
			report(__FILE__, __LINE__, "%s is %lld, not %s (%lld)", #actual, actual_, #expected, \
				expected_);                                                                  \
	})
#define EXPECT(condition) EQUAL(!!(condition), true)

#define FAILS_AS(call, result, code)                                                            \
	({                                                                                      \
		errno = 0;                                                                      \
		long long result_ = (long long)(call);                                          \
		if (result_ != (result) || errno != (code))                                     \
			report(__FILE__, __LINE__, "%s gave %lld (%m), not %s", #call, result_, \
				strerrorname_np(code));                                         \
	})
#define FAILS(call, code) FAILS_AS(call, -1, code)
#define GIVES_NULL(call, code) FAILS_AS(call, 0, code)

static inline int64_t now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline void rest_ms(int ms)
{
	usleep(ms * 1000);
}

#define EVENTUALLY(condition)                                                   \
	for (int64_t began_ = now_ms(); !(condition); usleep(100))              \
		if (now_ms() - began_ > PATIENCE_MS) {                          \
			report(__FILE__, __LINE__, "never so: %s", #condition); \
			_exit(1);                                               \
		}

static inline bool readable_within(int descriptor, int ms)
{
	return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, ms) == 1;
}

/* The start of a small file, or "" if it is gone. The text lasts until the thread's next call. */
__attribute__((format(printf, 1, 2))) static inline const char *file_text(const char *format, ...)
{
	static __thread char text[4096];
	va_list values;
	va_start(values, format);
	vsnprintf(text, sizeof text, format, values);
	va_end(values);
	int file = open(text, O_RDONLY | O_CLOEXEC);
	memset(text, 0, sizeof text);
	if (file >= 0) {
		if (read(file, text, sizeof text - 1) < 0)
			text[0] = 0;
		close(file);
	}
	return text;
}

/* Another process, and a socket to it that the device knows nothing of. */
struct peer {
	pid_t pid;
	int line;
};

static inline struct peer spawn(void (*play)(int line))
{
	int lines[2];
	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, lines));
	pid_t pid = fork();
	MUST(pid >= 0);
	if (pid == 0) {
		role = "peer";
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(lines[0]);
		play(lines[1]);
		exit(failures != 0);
	}
	close(lines[1]);
	return (struct peer){pid, lines[0]};
}

#define TELL(line, value) MUST(send(line, &(value), sizeof(value), MSG_NOSIGNAL) == sizeof(value))
#define HEAR(line, value) \
	MUST(readable_within(line, PATIENCE_MS) && read(line, &(value), sizeof(value)) == sizeof(value))

static inline void cue(int line)
{
	TELL(line, (char){0});
}

static inline void await_cue(int line)
{
	char byte;
	HEAR(line, byte);
}

static inline void keep_step(int line)
{
	cue(line);
	await_cue(line);
}

static inline int await_change(struct peer peer, int flags)
{
	int status;
	EVENTUALLY(waitpid(peer.pid, &status, flags | WNOHANG) == peer.pid);
	return status;
}

static inline void finish(struct peer peer)
{
	EQUAL(await_change(peer, 0), 0);
	close(peer.line);
}

static inline void kill_peer(struct peer peer)
{
	OK(kill(peer.pid, SIGKILL));
	EQUAL(await_change(peer, 0), SIGKILL);
}

/* Returns once all its threads have stopped. */
static inline void stop(struct peer peer)
{
	OK(kill(peer.pid, SIGSTOP));
	MUST(WIFSTOPPED(await_change(peer, WUNTRACED)));
}

static inline void resume(struct peer peer)
{
	OK(kill(peer.pid, SIGCONT));
}

static inline pthread_t start_thread(void *(*work)(void *), void *argument)
{
	pthread_t thread;
	OK(pthread_create(&thread, NULL, work, argument));
	return thread;
}

static inline void *join(pthread_t thread)
{
	void *result;
	EVENTUALLY(pthread_tryjoin_np(thread, &result) == 0);
	return result;
}

static inline bool keeps_waiting(pthread_t thread)
{
	rest_ms(WATCH_MS);
	return pthread_tryjoin_np(thread, NULL) == EBUSY;
}

int main(int count, char **words)
{
	arguments = words;
	for (struct scenario *scenario = scenarios; scenario->name; scenario++) {
		for (int variant = 0; count == 1 && variant < scenario->variants; variant++)
			printf("%s %d\n", scenario->name, variant);
		if (count == 3 && strcmp(words[1], scenario->name) == 0) {
			scenario->run(atoi(words[2]));
			return failures != 0;
		}
	}
	return count == 1 ? 0 : 2;
}
