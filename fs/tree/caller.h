/* The process behind a request. Its pid is 0 if it lives in a namespace that the server cannot see. All of
 * this reads /proc, and is called unlocked. */
#pragma once

#include "gpu/base/user.h"

#include <fcntl.h>

struct caller {
    uid_t uid;
    gid_t gid;
    pid_t pid; /* of the thread */
};

/* Waits, and so is called under the lock. With the groups, the umask and the sandbox that it has now. */
struct user *user_of(const struct caller *caller);
/* With no look at /proc: as for a process that cannot be seen, which has no groups and is in a sandbox. */
struct user *user_unseen(const struct caller *caller);

/* Whether it has the server's mount namespace and root directory, and so is in no container or chroot. */
bool caller_shares_root(const struct caller *caller);

/* By a signal, a debugger or a cgroup's freezer. This one may be called under the lock. */
bool process_is_stopped(pid_t pid);
/* The signals that were sent to it, and have not been taken, as when they are blocked. */
uint64_t process_pending(pid_t pid);
#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))
bool same_process(pid_t a, pid_t b);
/* How it holds that inode for writing, at that position. A shell that redirects one command sets its standard
 * output aside, from descriptor 10 up and closed on exec, and that counts as AS_OUTPUT too. */
#define ANY_POSITION UINT64_MAX
enum holding { NOT_HELD, HELD, AS_OUTPUT };
enum holding process_holds(pid_t pid, uint64_t inode, uint64_t position);

/* A process of the server's namespace, as a caller knows it. The pid is 0 if the caller's namespace has
 * another number for it that the server cannot tell. Both are empty once it has gone, or is another user's.
 */
struct sighting {
    pid_t pid;
    char name[16];
};
struct sighting caller_sees(const struct caller *caller, pid_t pid);

/* The signals that wait to be delivered to it. All of them if unknown. */
uint64_t caller_signals(const struct caller *caller);
