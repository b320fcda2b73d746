/* Finding the agents of the scenario's fabric. */
#pragma once
#include "scenario.h"

#include <glob.h>

/* The name is this scenario's alone, so no other agent can match. */
static inline const char *fabric(void)
{
	const char *name = MUST(getenv("NONIC_FABRIC"));
	MUST(strncmp(name, "test-", 5) == 0);
	return name;
}

/* Counts the fabric's agents, and leaves the IDs of the first `room` in `found`. */
static inline int list_agents(pid_t *found, int room)
{
	glob_t processes;
	int count = 0;
	OK(glob("/proc/[0-9]*", 0, NULL, &processes));
	for (char **process = processes.gl_pathv; *process; process++) {
		const char *words = file_text("%s/cmdline", *process), *second = words + strnlen(words, 2048) + 1;
		if (memcmp(second, "agent\0--", 9) == 0 && strstr(second + 9, fabric()) && count++ < room)
			found[count - 1] = atoi(basename(*process));
	}
	globfree(&processes);
	return count;
}

static inline int count_agents(pid_t *found)
{
	return list_agents(found, 1);
}

static inline pid_t the_agent(void)
{
	pid_t agent;
	/* Those that lost the race for the socket are on their way out. */
	EVENTUALLY(count_agents(&agent) == 1);
	return agent;
}

/* A dying process loses its command line first, and keeps its sockets until its last thread ends. */
static inline bool has_ended(pid_t process)
{
	const char *status = file_text("/proc/%d/status", process);
	return !*status || (strstr(status, "State:\tZ") && strstr(status, "Threads:\t1\n"));
}

/* Waits for one, since traffic goes on before a successor has begun. Returns how many there were, once they
 * have gone. */
static inline int kill_agents(void)
{
	pid_t agents[16];
	int count;
	EVENTUALLY((count = list_agents(agents, COUNT(agents))) > 0);
	for (int index = 0; index < count && index < COUNT(agents); index++) {
		kill(agents[index], SIGKILL);
		EVENTUALLY(has_ended(agents[index]));
	}
	return count;
}
