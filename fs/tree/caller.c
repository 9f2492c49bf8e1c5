/* What /proc says about the process behind a request. */
#include "fs/tree/caller.h"

#include <unistd.h>

/* Returns the text to free, which is empty if the process cannot be seen. */
static char *read_status(pid_t pid)
{
    char path[48], *text = NULL;
    size_t room = 0;
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    FILE *in = pid ? fopen(path, "re") : NULL;
    if (!in || getdelim(&text, &room, '\0', in) < 0) {
        free(text);
        text = COPY_TEXT("");
    }
    if (in)
        fclose(in);
    return text;
}

/* `key` starts with a newline, which /proc escapes in the one field that a process can choose. */
static const char *field(const char *status, const char *key, const char *otherwise)
{
    const char *line = strstr(status, key);
    return line ? line + strlen(key) : otherwise;
}

struct user *caller_user(const struct caller *caller)
{
    char *status = read_status(caller->pid), *end;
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
    free(status);
    return user;
}

bool same_process(pid_t a, pid_t b)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d", a, b);
    return a == b || access(path, F_OK) == 0;
}

uint64_t caller_signals(const struct caller *caller)
{
    char *status = read_status(caller->pid);
    uint64_t pending = strtoull(field(status, "\nSigPnd:", "ffffffffffffffff"), NULL, 16) |
                       strtoull(field(status, "\nShdPnd:", "0"), NULL, 16);
    pending &= ~strtoull(field(status, "\nSigBlk:", "0"), NULL, 16);
    free(status);
    return pending;
}
