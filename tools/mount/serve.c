/* The processes of a mount: `gpufs mount` becomes the keeper, and runs `gpufs serve` as each server. */
#include "gpu/worker/main.h"
#include "gpu/worker/self.h"
#include "keeper/line.h"
#include "tools/mount/mount.h"
#include "tools/preload/settings.h"

#include <sys/auxv.h>
#include <syslog.h>

#define FOREGROUND "foreground"

static void open_log(bool foreground)
{
    openlog("gpufs", LOG_PID | (foreground ? LOG_PERROR : 0), LOG_DAEMON);
}

/* As it was started, with no symlink followed: an upgrade may point one elsewhere. */
static char *own_path(void)
{
    const char *given = pointer_to(getauxval(AT_EXECFN));
    char here[PATH_MAX];
    return *given != '/' && getcwd(here, sizeof here) ? join_path(here, given) : copy_text(given);
}

int keep_mount(const struct mount_options *options, int ready)
{
    /* They last as long as the process. */
    static char *program, **words;
    size_t count = 0;
    program = own_path();
    *APPEND(words, count) = "gpufs";
    *APPEND(words, count) = "serve";
    *APPEND(words, count) = ready < 0 ? FOREGROUND : "background";
    config_add_words(options, &words, &count);
    *APPEND(words, count) = NULL;
    open_log(ready < 0);
    /* The server is no part of a program that mounts it under `gpufs exec`. */
    unsetenv(SETTINGS_VARIABLE);
    if (chdir("/") < 0)
        return fail_errno("/");
    int result = keeper_run(program, words, ready);
    /* A server unmounts as it ends, but there may have been none. */
    if (mountpoint_state(options->mountpoint) == STALE)
        mountpoint_unmount(options->mountpoint, true);
    return result;
}

int cli_serve(int count, char **words)
{
    static struct mount_options options;
    if (keeper_connect() < 0)
        return complain();
    bool foreground = count > 1 && strcmp(words[1], FOREGROUND) == 0;
    open_log(foreground);
    worker_programs = carried_workers;
    config_defaults(&options);
    options.print = config_print;
    options.unmount = mountpoint_unmount;
    if (config_take_words(&options, words + MIN(count, 2)) < 0 || server_start(&options) < 0) {
        keeper_give_up();
        _exit(EXIT_FAILURE);
    }
    if (!foreground)
        give_up_streams();
    server_run();
}

int cli_worker(void)
{
    return worker_main(RUNNER, serve_jobs);
}
