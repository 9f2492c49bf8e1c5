/* What the `gpufs` command calls to serve a mount. */
#pragma once

#include "gpu/device.h"

struct mount_options {
    char *mountpoint; /* absolute, with no symlinks */
    bool allow_other;
    char *kernel_options; /* for the kernel, such as "ro,noexec"; or NULL */
    struct device_options device;
};

/* Opens the devices and mounts. CUDA does not survive a fork, so a daemon forks before this. The options
 * must last as long as the process. */
int server_start(const struct mount_options *options);

/* Serves until an unmount, SIGTERM, SIGINT or SIGHUP. Then unmounts, ends the workers, and exits. Errors go
 * to syslog. */
_Noreturn void server_run(void);
