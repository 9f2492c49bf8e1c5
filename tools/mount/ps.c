/* `gpufs ps`, and the same facts for `gpufs umount`. The server has escaped the processes' names. */
#include "tools/mount/mount.h"

#include <pwd.h>

#define ROW "%-8s %-12s %-8s %-6s %-13s %s\n"

struct process {
    char pid[16], user[LOGIN_NAME_MAX], role[16], device[16], bytes[24];
    const char *command;
};

/* Takes a line of `.processes`. False at the end. */
static bool next_process(char **table, struct process *process)
{
    for (const char *line; (line = strsep(table, "\n"));) {
        int end;
        if (sscanf(line, "%15s %15[0-9] %15s %15s %23s%n", process->pid, process->user, process->role,
                   process->device, process->bytes, &end) < 5 ||
            !line[end])
            continue;
        process->command = line + end + 1;
        const struct passwd *user = getpwuid((uid_t)strtoul(process->user, NULL, 10));
        if (user)
            snprintf(process->user, sizeof process->user, "%s", user->pw_name);
        return true;
    }
    return false;
}

int ps_name_attached(const char *directory, FILE *out)
{
    AUTO_FREE char *table = NULL;
    TRY(mountpoint_read(directory, ".processes", &table));
    struct process each;
    for (char *rest = table; next_process(&rest, &each);) {
        bool unseen = strcmp(each.pid, "-") == 0;
        if (strcmp(each.role, "asleep") == 0)
            fprintf(out, "gpufs: process %s (%s) of user %s is asleep, and needs the mount to wake\n",
                    each.pid, each.command, each.user);
        if (strcmp(each.role, "attach") == 0 || strcmp(each.role, "exec") == 0)
            fprintf(out, "gpufs: %s%s (%s) of user %s is still attached, and keeps %s of device %s\n",
                    unseen ? "a process" : "process ", unseen ? "" : each.pid, each.command, each.user,
                    size_name(strtoull(each.bytes, NULL, 10)).text, each.device);
    }
    return 0;
}

int cli_ps(int count, char **words)
{
    if (count > 2)
        return EXIT_USAGE;
    const char *directory = words[1];
    AUTO_FREE char *table = NULL;
    TRY(config_default_directory(&directory));
    TRY(mountpoint_read(directory, ".processes", &table));
    printf(ROW, "PID", "USER", "ROLE", "DEVICE", "BYTES", "COMMAND");
    struct process each;
    for (char *rest = table; next_process(&rest, &each);)
        printf(ROW, each.pid, each.user, each.role, each.device, each.bytes, each.command);
    return 0;
}
