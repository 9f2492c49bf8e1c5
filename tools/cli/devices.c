/* `gpufs devices`: the table of devices, with no mount. */
#include "gpu/records/lock.h"
#include "tools/cli/cli.h"
#include "tools/mount/config.h"

int cli_devices(int count, char **words)
{
    static struct mount_options options;
    (void)words;
    if (count > 1)
        return EXIT_USAGE;
    TRY(config_load(&options, "devices=all"));
    TRY(devices_open(&options.device));
    lock_take();
    devices_print(stdout);
    lock_drop();
    return 0;
}
