/* Showing and changing the options of the live mount. */
#include "fs/status/options.h"

#include <unistd.h>

struct mount_options *live_options;
uint32_t options_record;

void options_print(FILE *out)
{
    struct mount_options shown = *live_options;
    shown.kernel_options = NULL;
    shown.print(&shown, out);
}

static int resize(uid_t caller, const struct gpufs_sizes *sizes)
{
    if (caller != 0 && caller != geteuid())
        return fail(EPERM, "only root and the user who mounted it may remount it");
    TRY(devices_resize(sizes->size, sizes->user_size));
    live_options->device.size = sizes->size;
    live_options->device.user_size = sizes->user_size;
    record_touch(options_record);
    return 0;
}

void options_resize(uid_t caller, struct gpufs_sizes *sizes)
{
    sizes->error = -resize(caller, sizes);
    error_copy(sizes->text, sizeof sizes->text, sizes->error ? error_text() : "");
}

static void code_amount(struct coder *coder, struct amount *amount)
{
    CODE(coder, amount->bytes);
    code_bytes(coder, &amount->percent, sizeof amount->percent);
}

int code_options(struct coder *coder)
{
    struct device_options *options = &live_options->device;
    code_amount(coder, &options->size);
    code_amount(coder, &options->user_size);
    return coder->reading ? devices_resize(options->size, options->user_size) : 0;
}
