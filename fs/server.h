/* What the `gpufs` command calls to serve a mount. */
#pragma once

#include "common/ioctls.h"
#include "gpu/device/device.h"

struct mount_options {
    char *mountpoint; /* absolute, with no symlinks */
    char *socket;     /* absolute; NULL for the default */
    bool allow_other;
    char *kernel_options; /* for the kernel, such as "ro,noexec"; or NULL */
    uint64_t user_files;  /* 0 for the default */
    struct amount user_memory;
    struct device_options device;
    void (*print)(const struct mount_options *, FILE *); /* as a mount.conf */
    int (*unmount)(const char *path, bool lazily);
};

/* In a child of the keeper: opens the devices, and mounts, or else takes over from the last server. The
 * options must last as long as the process, and a remount changes them. */
int server_start(struct mount_options *options);

/* Serves until an unmount, SIGTERM, SIGINT or SIGHUP. Then unmounts, ends the workers, and exits. Errors go
 * to syslog. */
_Noreturn void server_run(void);
