/* What a file said of a tensor, where the buffer and its name cannot. */
#pragma once

#include "gpu/shape/form.h"

/* It is one allocation. */
struct original {
    struct shape shape; /* in values, where rows of sub-byte ones are not whole elements; otherwise no axes */
    size_t name_size;
    char name[]; /* UTF-8, which may hold NULs, and has one after it */
};

static inline size_t original_size(const struct original *original)
{
    return original ? sizeof *original + original->name_size + 1 : 0;
}
