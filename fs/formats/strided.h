/* Moving elements about in host memory. */
#pragma once

#include "gpu/shape/type.h"

/* Strides are in bytes. */
struct strided {
    unsigned char *start;
    const uint64_t *stride;
};

/* Copies a box of elements that take `size` bytes each. Its axes are listed slowest first. */
void strided_copy(struct strided to, struct strided from, unsigned axes, const uint64_t *count, size_t size);
/* Whether that is quick for two last axes of these lengths, which are each dense on one side. */
bool strided_turns_by_squares(uint64_t rows, uint64_t columns, size_t size);
/* Gives the strides of a box with no gaps, and returns its bytes. */
uint64_t strides_of_dense(unsigned axes, const uint64_t *count, size_t size, uint64_t *stride);

/* From one byte order to the other. */
void swap_bytes(enum scalar scalar, unsigned char *bytes, uint64_t size);
