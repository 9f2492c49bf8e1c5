/* Giving a mount that is made by hand a systemd scope of its own. */
#include "tools/mount/mount.h"

#define MOVE_PATIENCE (10 * SECOND)

/* The path of this process's cgroup in the unified hierarchy. It may be empty. */
static struct line_value own_cgroup(void)
{
    AUTO_FREE char *table = text_at("/proc/self/cgroup");
    return value_after(table, "0::", "");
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
    AUTO_FREE char *pid = format("%d", getpid());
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

int scope_leave(void)
{
    if (!is_worth_leaving(own_cgroup().text) || !is_directory("/run/systemd/system"))
        return 0;
    AUTO_FREE char *name = format("gpufs-%d.scope", getpid());
    TRY(ask_for_scope(name));
    /* systemd answers before it has moved the process, and a child that is started sooner would stay behind.
     */
    for (uint64_t start = clock_now(); !strstr(own_cgroup().text, name); usleep(2000))
        if (clock_now() - start > MOVE_PATIENCE)
            return fail(ETIMEDOUT, "systemd did not start %s", name);
    return 0;
}
