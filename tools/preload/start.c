/* Reading what `gpufs exec` has left in the environment. */
#include "tools/preload/start.h"

#include "tools/client/driver.h"
#include "tools/client/program.h"
#include "tools/preload/contexts.h"
#include "tools/preload/settings.h"

#include <pthread.h>
#include <stdatomic.h>

uint64_t least_size;
bool keeps_files;
static bool has_settings;

static void read_settings(void)
{
    static struct program_options options = {.drain = contexts_drain};
    const char *text = getenv(SETTINGS_VARIABLE);
    uint64_t run[2];
    int keep, end = 0;
    if (text)
        sscanf(text, SETTINGS_FORMAT "%n", &run[0], &run[1], &keep, &options.idle, &least_size, &end);
    const char *mount = end ? strchr(text + end, '/') : NULL;
    if (!mount)
        return;
    options.name = format("%.*s", (int)(mount - text - end), text + end);
    options.mount = copy_text(mount);
    options.keep = keeps_files = keep;
    memcpy(&options.run, run, sizeof options.run);
    driver_lookup = libc_dlsym();
    program_start(&options);
    has_settings = true;
}

bool started(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return has_settings;
}

/* The program may change its environment. Another library's constructor may use CUDA even before this. */
__attribute__((constructor)) static void start(void)
{
    started();
}

void say_once(const char *what)
{
    static const char *_Atomic last;
    if (atomic_exchange(&last, what) != what)
        dprintf(STDERR_FILENO, "gpufs: %s: %s\n", what, error_text());
}
