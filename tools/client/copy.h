/* Copying many spans of this process's memory at the speed of the hardware. Host memory need not be pinned:
 * threads pass it through pinned stages, which the process keeps. */
#pragma once

#include "common/base.h"

struct span {
    char *to;
    const char *from;
    uint64_t size;
};

enum copy_flag {
    COPY_FROM_GPU = 1,
    COPY_TO_GPU = 2,
    COPY_TO_LOAD = 4, /* to a load's host memory, which may have no pages yet */
    COPY_TO_NEW = 8,  /* to host memory that this process has just allocated */
};

/* Returns once the bytes are there. It works in the primary context of `device`, if either side is a GPU, and
 * does not wait for the program's own work there. */
int copy_spans(int device, unsigned flags, const struct span *spans, size_t count);
