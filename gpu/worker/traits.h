/* What a compiled kernel does that bears on whether a launch of it is right. */
#pragma once

#include "gpu/base/text.h"

/* The first two are for x, and the next two bits for y and z. */
enum trait {
    IGNORES_THREAD_INDEX = 1 << 0,
    IGNORES_BLOCK_INDEX = 1 << 3,
    HAS_ATOMICS = 1 << 6,
};

#define HOST_FUNCTION_ADVICE                                                                                 \
    "%s() compiles only on cpu, since a GPU has no C library: for random numbers, hash an index"

/* From PTX, or assembly that names the indices as PTX does. Gives no traits for NULL. */
unsigned traits_of(const char *assembly, const char *entry);
/* A function that the cpu device's image takes from the C library, and that no GPU has; or "". */
const char *host_function_in(const struct blob *image);
/* The same, from NVRTC's complaints. */
const char *host_function_missed(const char *words);

/* Finds an axis along which the launch has threads that the kernel cannot tell apart. Returns "xyz"[axis] or
 * 0, and names what the kernel would have to read. */
char traits_unread_axis(unsigned traits, const uint32_t grid[3], const uint32_t block[3], const char **index);
