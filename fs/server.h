/* What the `gpufs` command calls to serve a mount. */
#pragma once

#include "gpu/device/device.h"

#include <sys/ioctl.h>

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

/* On a buffer that is open for reading alone: later reads give the content that it has now, even if that is
 * replaced. Gives its size. */
#define GPUFS_IOC_SNAPSHOT _IOR(0xC7, 32, uint64_t)

/* On any directory: sets these two options, or neither. */
struct gpufs_sizes {
    struct amount size, user_size;
    int32_t error; /* an errno, explained in `text` */
    char text[252];
};
#define GPUFS_IOC_RESIZE _IOWR(0xC7, 33, struct gpufs_sizes)

/* On any directory: names the keeper and, if that is wanted, first replaces the server. */
struct gpufs_restart {
    int32_t wanted;
    int32_t keeper; /* 0 if it has gone */
    int32_t error;  /* an errno, explained in `text` */
    char text[756];
};
#define GPUFS_IOC_RESTART _IOWR(0xC7, 34, struct gpufs_restart)

/* In a child of the keeper: opens the devices, and mounts, or else takes over from the last server. The
 * options must last as long as the process, and a remount changes them. */
int server_start(struct mount_options *options);

/* Serves until an unmount, SIGTERM, SIGINT or SIGHUP. Then unmounts, ends the workers, and exits. Errors go
 * to syslog. */
_Noreturn void server_run(void);
