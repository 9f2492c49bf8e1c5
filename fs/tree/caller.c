/* What /proc says about the process behind a request. */
#include "fs/tree/caller.h"

#include "fs/tree/sandbox.h"
#include "gpu/base/text.h"
#include "gpu/records/lock.h"

#include <dirent.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* There is no /proc/0, so this is empty for a process that cannot be seen. */
static char *read_about(pid_t pid, const char *file)
{
    AUTO_FREE char *path = format("/proc/%d/%s", pid, file);
    return text_at(path);
}

/* A key of `status` starts with a newline, which /proc escapes in the one field that a process can choose. */
static const char *field(const char *status, const char *key, const char *otherwise)
{
    const char *line = strstr(status, key);
    return line ? line + strlen(key) : otherwise;
}

struct user *user_unseen(const struct caller *caller)
{
    struct user *user = NEW(struct user);
    *user = (struct user){.refs = 1, .uid = caller->uid, .gid = caller->gid, .sandbox = 1, .has_part = true};
    return user;
}

struct user *user_of(const struct caller *caller)
{
    lock_drop();
    AUTO_FREE char *status = read_about(caller->pid, "status");
    char *end;
    struct user *user = NEW(struct user);
    *user = (struct user){.refs = 1,
                          .uid = caller->uid,
                          .gid = caller->gid,
                          .umask = (mode_t)strtoul(field(status, "\nUmask:", "022"), NULL, 8)};
    for (const char *at = field(status, "\nGroups:", "");; at = end) {
        unsigned long group = strtoul(at, &end, 10);
        if (end == at)
            break;
        *APPEND(user->groups, user->group_count) = (gid_t)group;
    }
    sandbox_learn(user, caller->pid);
    lock_take();
    return user;
}

/* A line has a mount's number, which no other namespace uses, and its place as seen from the process's root.
 * Unlike the links in ns/, this file can be read by a server that is not root. */
bool caller_shares_root(const struct caller *caller)
{
    AUTO_FREE char *own = read_about(getpid(), "mountinfo"), *callers = read_about(caller->pid, "mountinfo");
    return *own && strncmp(own, callers, strcspn(own, "\n") + 1) == 0;
}

/* Version 2 of cgroups, by itself and beside version 1, and then version 1. Each file covers ancestors too.
 */
static const struct freezer {
    const char *key, *mountpoint, *file, *frozen;
} freezers[] = {
    {"0::", "/sys/fs/cgroup", "cgroup.events", "frozen 1"},
    {"0::", "/sys/fs/cgroup/unified", "cgroup.events", "frozen 1"},
    {":freezer:", "/sys/fs/cgroup/freezer", "freezer.state", "FROZEN"},
};

/* Its own state says only that it sleeps. */
static bool is_frozen(pid_t pid)
{
    AUTO_FREE char *groups = read_about(pid, "cgroup");
    for (const struct freezer *freezer = freezers; freezer < freezers + COUNT(freezers); freezer++) {
        const char *group = field(groups, freezer->key, NULL);
        /* One outside the server's cgroup namespace has a path that would lead out of /sys. */
        if (!group || after_prefix(group, "/.."))
            continue;
        AUTO_FREE char *path =
            format("%s%.*s/%s", freezer->mountpoint, (int)strcspn(group, "\n"), group, freezer->file);
        AUTO_FREE char *state = text_at(path);
        if (strstr(state, freezer->frozen))
            return true;
    }
    return false;
}

bool process_is_stopped(pid_t pid)
{
    AUTO_FREE char *status = read_about(pid, "status");
    char state = *field(status, "\nState:\t", "");
    return state == 'T' || state == 't' || is_frozen(pid);
}

uint64_t process_pending(pid_t pid)
{
    AUTO_FREE char *status = read_about(pid, "status");
    return strtoull(field(status, "\nShdPnd:", "0"), NULL, 16);
}

bool same_process(pid_t a, pid_t b)
{
    AUTO_FREE char *path = format("/proc/%d/task/%d", a, b);
    return a == b || access(path, F_OK) == 0;
}

/* fdinfo has the inode only from Linux 5.14. This asks no filesystem's server, since it might be this one. */
static bool is_inode(pid_t pid, const char *descriptor, uint64_t inode)
{
    AUTO_FREE char *path = format("/proc/%d/fd/%s", pid, descriptor);
    struct statx facts;
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO, &facts) == 0 && facts.stx_ino == inode &&
           makedev(facts.stx_dev_major, facts.stx_dev_minor) == tree_filesystem;
}

enum holding process_holds(pid_t pid, uint64_t inode, uint64_t position)
{
    AUTO_FREE char *path = format("/proc/%d/fdinfo", pid);
    DIR *listing = opendir(path);
    if (!listing)
        return NOT_HELD;
    /* dash closes its output before it marks the copy. */
    bool no_output = faccessat(dirfd(listing), "1", F_OK, 0) < 0;
    enum holding holds = NOT_HELD;
    for (const struct dirent *entry; holds != AS_OUTPUT && (entry = readdir(listing));) {
        AUTO_FREE char *file = format("fdinfo/%s", entry->d_name), *facts = read_about(pid, file);
        long fd = strtol(entry->d_name, NULL, 10);
        long flags = strtol(field(facts, "\nflags:", "0"), NULL, 8);
        bool output = fd == STDOUT_FILENO || (fd >= 10 && (no_output || flags & O_CLOEXEC));
        bool is_there = position == ANY_POSITION || strtoull(field(facts, "pos:", "0"), NULL, 10) == position;
        if (is_there && (flags & O_ACCMODE) != O_RDONLY && is_inode(pid, entry->d_name, inode))
            holds = output ? AS_OUTPUT : HELD;
    }
    closedir(listing);
    return holds;
}

/* What a process calls itself, or 0 if that is the server's own number for it. */
static pid_t inner_pid(const char *status)
{
    const char *line = field(status, "\nNSpid:\t", "");
    const char *last = memrchr(line, '\t', strcspn(line, "\n"));
    return last ? (pid_t)strtol(last, NULL, 10) : 0;
}

static ino_t namespace_of(pid_t pid)
{
    AUTO_FREE char *path = format("/proc/%d/ns/pid", pid);
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

static pid_t pid_for(const struct caller *caller, pid_t pid, const char *status)
{
    AUTO_FREE char *own_status = read_about(caller->pid, "status");
    if (*own_status && !inner_pid(own_status))
        return pid;
    ino_t namespace = namespace_of(caller->pid);
    return namespace && namespace == namespace_of(pid) ? inner_pid(status) : 0;
}

struct sighting caller_sees(const struct caller *caller, pid_t pid)
{
    struct sighting seen = {0};
    AUTO_FREE char *status = read_about(pid, "status"), *name = read_about(pid, "comm");
    char *rest;
    uid_t real = (uid_t)strtoul(field(status, "\nUid:", ""), &rest, 10),
          effective = (uid_t)strtoul(rest, NULL, 10);
    if (*status && *name && (caller->uid == 0 || caller->uid == real || caller->uid == effective)) {
        seen.pid = pid_for(caller, pid, status);
        snprintf(seen.name, sizeof seen.name, "%.*s", (int)strlen(name) - 1, name);
    }
    return seen;
}

uint64_t caller_signals(const struct caller *caller)
{
    AUTO_FREE char *status = read_about(caller->pid, "status");
    uint64_t pending = strtoull(field(status, "\nSigPnd:", "ffffffffffffffff"), NULL, 16) |
                       strtoull(field(status, "\nShdPnd:", "0"), NULL, 16);
    return pending & ~strtoull(field(status, "\nSigBlk:", "0"), NULL, 16);
}
