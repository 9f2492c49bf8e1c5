/* `gpufs ps`, and the same facts for `gpufs umount`. The server has escaped the processes' names. */
#include "tools/cli/ps.h"

#include "tools/cli/cli.h"
#include "tools/mount/config.h"
#include "tools/mount/mountpoint.h"

#include <pwd.h>

#define ROW "%-8s %-12s %-8s %-6s %-13s %s\n"

struct process {
    const char *pid, *user, *role, *device, *bytes, *command;
};

/* Takes the line apart in place. */
static bool parse_process(char *line, struct process *process)
{
    const char **fields[] = {&process->pid, &process->user, &process->role, &process->device,
                             &process->bytes};
    line[strcspn(line, "\n")] = '\0';
    for (size_t i = 0; i < COUNT(fields); i++)
        *fields[i] = strsep(&line, " ");
    process->command = line;
    const char *cursor = process->user;
    uint64_t uid;
    if (!line || !scan_count(&cursor, &uid))
        return false;
    const struct passwd *user = getpwuid((uid_t)uid);
    process->user = user ? user->pw_name : process->user;
    return true;
}

static int print_each(const char *directory, const char *heading,
                      void (*print)(const struct process *, FILE *), FILE *out)
{
    FILE *table;
    TRY(mountpoint_open(directory, ".processes", &table));
    fputs(heading, out);
    char line[256];
    struct process process;
    while (fgets(line, sizeof line, table))
        if (parse_process(line, &process))
            print(&process, out);
    int result = ferror(table) ? fail_errno("cannot read the processes of %s", directory) : 0;
    fclose(table);
    return result;
}

static void print_row(const struct process *process, FILE *out)
{
    fprintf(out, ROW, process->pid, process->user, process->role, process->device, process->bytes,
            process->command);
}

static void print_warning(const struct process *process, FILE *out)
{
    if (strcmp(process->role, "attach") != 0)
        return;
    bool unseen = strcmp(process->pid, "-") == 0;
    fprintf(out, "gpufs: %s%s (%s) of user %s is still attached, and keeps %s of device %s\n",
            unseen ? "a process" : "process ", unseen ? "" : process->pid, process->command, process->user,
            size_name(strtoull(process->bytes, NULL, 10)).text, process->device);
}

int ps_name_attached(const char *directory, FILE *out)
{
    return print_each(directory, "", print_warning, out);
}

int cli_ps(int count, char **words)
{
    if (count > 2)
        return EXIT_USAGE;
    const char *directory = words[1];
    TRY(config_default_directory(&directory));
    char heading[80];
    snprintf(heading, sizeof heading, ROW, "PID", "USER", "ROLE", "DEVICE", "BYTES", "COMMAND");
    return print_each(directory, heading, print_row, stdout);
}
