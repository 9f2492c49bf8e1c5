/* Waiting for a change, by an ioctl on any directory of a mount. */
#pragma once

#include <linux/limits.h>
#include <stdint.h>
#include <sys/ioctl.h>

enum gpufs_wait_kind {
    /* Until the path leads to a buffer or a directory whose version is not `version`. */
    GPUFS_WAIT_VERSION,
    /* Until it may look different, which for a directory goes for all below it too. `version` is then a
     * number that stands for how it looks, or for why it cannot be seen. While a program can write a buffer
     * with no word to the server, that number changes ten times a second. */
    GPUFS_WAIT_LOOK,
};

#define GPUFS_NO_VERSION 0
#define GPUFS_FOR_EVER UINT64_MAX

/* It may also be answered early, with the same `version`, as by a new server. */
struct gpufs_wait {
    uint32_t kind;
    int32_t error;       /* an errno, explained in `text`. Only EINTR fails the ioctl itself. */
    uint64_t version;    /* the one that was seen, and in the answer the one to go on from */
    uint64_t timeout;    /* nanoseconds */
    uint64_t inode;      /* in the answer: of what has the new version, or 0 */
    char text[PATH_MAX]; /* the path, from that directory */
};
#define GPUFS_IOC_WAIT _IOWR(0xC7, 49, struct gpufs_wait)
