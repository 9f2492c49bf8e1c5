/* Naming the code that has asked for memory. */
#pragma once

#include <stdbool.h>

struct caller {
    const void *address;
    char *file;     /* of its program or library, with no folder */
    char *function; /* or FILE+OFFSET if the symbols have been stripped */
    bool in_cuda;
};

/* The innermost function on this thread's stack that is not CUDA's or this library's. The result lasts. */
const struct caller *caller_find(void);
