/* The ioctls by which the `gpufs` command reads a snapshot, resizes a mount and restarts its server. Those
 * that lead to the socket are in protocol.h, and this has the one that spares a small publish the socket. */
#pragma once

#include "common/base.h"
#include "common/protocol.h"

#include <sys/ioctl.h>

/* On a buffer that is open for reading alone: later reads give the content that it has now, even if that is
 * replaced. Gives its size. */
#define GPUFS_IOC_SNAPSHOT _IOR(0xC7, 32, uint64_t)

/* On any directory: sets these options, or none. */
struct gpufs_sizes {
    struct amount size, user_size, spill;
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

/* On `.ctl`, open for writing: the whole load of a small buffer, in one request. It fails with ELOOP where
 * the name is a symlink's, which the client must follow. */
struct gpufs_parcel {
    char name[264];
    struct gpufs_entry entry; /* with no texts */
    uint32_t size;
    char bytes[12 * KIB];
    int32_t error; /* an errno, explained in `text` */
    char text[512];
};
#define GPUFS_IOC_PARCEL _IOWR(0xC7, 40, struct gpufs_parcel)
