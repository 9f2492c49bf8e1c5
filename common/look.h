/* Asking for what is to be shown of a buffer, with no file made for it. `gpufs show` and `gpufs view` do. */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>

/* Inode numbers go up by this much, which leaves numbers for each node's reserved files and views. */
#define INODE_STEP 64

enum gpufs_look_kind {
    GPUFS_LOOK_PNG,
    /* A line for each pixel, with its channels as in `.txt`. */
    GPUFS_LOOK_TEXT,
    /* These two give a struct gpufs_values. Where `fit` shrinks the picture, a sample has one of each pixel's
     * elements. An outline then has three rows for each: the least and the greatest of the finite elements,
     * and the mean of all. */
    GPUFS_LOOK_SAMPLE,
    GPUFS_LOOK_OUTLINE,
    /* The lines of `.stats`: of the whole buffer, or with `crop`, of that part of a plane. A value to ignore
     * counts as NaN. */
    GPUFS_LOOK_STATS,
};

#define LOOK_PIXELS_MAX 65536 /* for text and values */

struct gpufs_values {
    double low, high; /* the range that the options choose */
    double width, height, channels;
    double values[];
};

/* On an open `.as/NAME.info`, which then reads as the `size` bytes of the answer. It is a look in the sense
 * of gpu/order/looks.h. */
struct gpufs_look {
    uint32_t kind;
    char options[508]; /* those of `png` */

    uint64_t size;
    int32_t error; /* an errno, explained in `text`. Only EINTR fails the ioctl itself. */
    char text[508];
};
#define GPUFS_IOC_LOOK _IOWR(0xC7, 48, struct gpufs_look)
