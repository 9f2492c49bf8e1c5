/* Giving a mount that is made by hand a systemd scope of its own. */
#include "tools/mount/scope.h"

#include "gpu/base/text.h"
#include "tools/mount/mountpoint.h"

#include <unistd.h>

#define MOVE_PATIENCE (10 * SECOND)

/* The path of this process's cgroup in the unified hierarchy, to free. It may be empty. */
static char *own_cgroup(void)
{
    char line[PATH_MAX], path[PATH_MAX] = "";
    FILE *table = fopen("/proc/self/cgroup", "re");
    while (table && !*path && fgets(line, sizeof line, table))
        sscanf(line, "0::%4095s", path);
    if (table)
        fclose(table);
    return copy_text(path);
}

/* A user's own manager ends at their last logout, so it is no refuge from a session that it does not run. */
static bool is_worth_leaving(const char *cgroup)
{
    const char *name = strrchr(cgroup, '/'), *suffix = strrchr(cgroup, '.');
    if (!name || !suffix || strcmp(suffix, ".scope") != 0 || after_prefix(name, "/run-"))
        return false;
    return geteuid() == 0 || strstr(cgroup, "/user@");
}

/* Delegation is how every version of systemd is told that one worker's OOM kill does not stop the scope. */
static int ask_for_scope(const char *name)
{
    char pid[16];
    snprintf(pid, sizeof pid, "%d", getpid());
    /* clang-format off */
    return run_program((const char *[]){
        "busctl", geteuid() == 0 ? "--system" : "--user", "--quiet", "call",
        "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
        "StartTransientUnit", "ssa(sv)a(sa(sv))", name, "fail",
        "4",
        "PIDs", "au", "1", pid,
        "Description", "s", "GPU memory as a filesystem",
        "Delegate", "b", "true",
        "CollectMode", "s", "inactive-or-failed",
        "0", NULL});
    /* clang-format on */
}

/* systemd answers before it has moved the process, and a child that is started sooner would stay behind. */
static int await_move(const char *name)
{
    for (uint64_t start = clock_now(); clock_now() - start < MOVE_PATIENCE; usleep(2000)) {
        char *cgroup = own_cgroup();
        bool moved = strstr(cgroup, name);
        free(cgroup);
        if (moved)
            return 0;
    }
    return fail(ETIMEDOUT, "systemd did not start %s", name);
}

int scope_leave(void)
{
    char name[32], *cgroup = own_cgroup();
    bool leaving = is_worth_leaving(cgroup) && is_directory("/run/systemd/system");
    free(cgroup);
    if (!leaving)
        return 0;
    snprintf(name, sizeof name, "gpufs-%d.scope", getpid());
    return ask_for_scope(name) ?: await_move(name);
}
