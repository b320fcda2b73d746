/* Stops this process at the worst moment: a copy to or from a peer has passed its checks, and has not begun. */
#pragma once
#include "end.h"

#include <sys/syscall.h>
#include <sys/uio.h>

static atomic_bool is_breakpoint_set;

/* These take the place of the C library's functions, for nonic too. */
#define WITH_BREAKPOINT(name)                                                                                \
	ssize_t name(pid_t pid, const struct iovec *local, unsigned long locals, const struct iovec *remote, \
		unsigned long remotes, unsigned long flags)                                                  \
	{                                                                                                    \
		if (atomic_exchange(&is_breakpoint_set, false))                                              \
			raise(SIGSTOP);                                                                      \
		return syscall(SYS_##name, pid, local, locals, remote, remotes, flags);                      \
	}
WITH_BREAKPOINT(process_vm_readv)
WITH_BREAKPOINT(process_vm_writev)

/* The two-copy path has no such moment, so there it stops at once. */
static inline void stop_before_next_copy(void)
{
	if (is_two_copy())
		raise(SIGSTOP);
	else
		is_breakpoint_set = true;
}
