/* The mount's own record. The keeper gives every server the options that the mount began with, and this the
 * changes that a remount has made. */
#include "fs/restart/restart.h"

#include "fs/tree/sandbox.h"
#include "gpu/device/spill_limit.h"
#include "gpu/records/lock.h"

uint32_t mount_record;
struct blob init_request;

/* An ioctl works on any file, even one of a read-only bind, and these act on the whole mount. */
int mount_check_manager(const struct caller *caller, const char *verb)
{
    if (caller->uid != 0 && caller->uid != geteuid())
        return fail(EPERM, "only root and the user who mounted it may %s it", verb);
    lock_drop();
    bool is_beside_server = caller_shares_root(caller);
    lock_take();
    if (!is_beside_server)
        return fail(EPERM, "a container or a chroot may not %s it: do that where the server runs", verb);
    return 0;
}

static void set_spill(struct amount spill)
{
    live_options->device.spill = spill;
    for (size_t i = 0; i < device_count; i++)
        spill_set_limit(devices[i]);
}

int mount_resize(const struct caller *caller, const struct gpufs_sizes *sizes)
{
    TRY(mount_check_manager(caller, "remount"));
    struct device_options *options = &live_options->device;
    TRY(devices_resize(sizes->size, sizes->user_size));
    options->size = sizes->size;
    options->user_size = sizes->user_size;
    set_spill(sizes->spill);
    record_touch(mount_record);
    return 0;
}

static void code_amount(struct coder *coder, struct amount *amount)
{
    CODE(coder, amount->bytes);
    code_bytes(coder, &amount->percent, sizeof amount->percent);
}

static int code_mount(struct coder *coder, void *unused)
{
    (void)unused;
    struct device_options *options = &live_options->device;
    CODE(coder, restart_count);
    code_blob(coder, &init_request);
    CODE(coder, tree_filesystem);
    if (coder->reading) {
        restart_count++;
        mount_record = record_adopt(coder, &init_request);
    }
    TRY(code_device_list(coder, options));
    code_amount(coder, &options->size);
    code_amount(coder, &options->user_size);
    if (coder->reading)
        TRY(devices_resize(options->size, options->user_size));
    code_device_trouble(coder);
    /* An earlier release's record has none, and leaves the keeper's. */
    struct amount spill = options->spill;
    code_amount(coder, &spill);
    if (coder->reading && amount_is_set(spill))
        set_spill(spill);
    return 0;
}

const struct record_kind mount_records = {MOUNT_RECORD, 0, false, code_mount, NULL};
