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

/* Counts the fabric's agents, and leaves the ID of one in `found`. */
static inline int count_agents(pid_t *found)
{
	glob_t processes;
	int count = 0;
	OK(glob("/proc/[0-9]*", 0, NULL, &processes));
	for (char **process = processes.gl_pathv; *process; process++) {
		const char *words = file_text("%s/cmdline", *process), *second = words + strnlen(words, 2048) + 1;
		if (memcmp(second, "agent\0--", 9) == 0 && strstr(second + 9, fabric())) {
			*found = atoi(basename(*process));
			count++;
		}
	}
	globfree(&processes);
	return count;
}
