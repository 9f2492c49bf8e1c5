/* Each loop here is compiled once for each usual size of element, which turns its memcpy() into one move. */
#include "fs/formats/strided.h"

#define FOR_EACH_SIZE __attribute__((always_inline)) inline

static FOR_EACH_SIZE void copy_row(struct strided to, struct strided from, uint64_t count, size_t size)
{
    uint64_t to_stride = *to.stride, from_stride = *from.stride;
    for (uint64_t i = 0; i < count; i++)
        memcpy(to.start + i * to_stride, from.start + i * from_stride, size);
}

static struct strided inside(struct strided box, uint64_t index)
{
    return (struct strided){box.start + index * *box.stride, box.stride + 1};
}

void strided_copy(struct strided to, struct strided from, unsigned axes, const uint64_t *count, size_t size)
{
    while (axes > 0 &&
           (count[axes - 1] == 1 || (to.stride[axes - 1] == size && from.stride[axes - 1] == size)))
        size *= count[--axes];
    if (axes == 0)
        memcpy(to.start, from.start, size);
    else if (axes > 1)
        for (uint64_t i = 0; i < *count; i++)
            strided_copy(inside(to, i), inside(from, i), axes - 1, count + 1, size);
    else if (size == 1)
        copy_row(to, from, *count, 1);
    else if (size == 2)
        copy_row(to, from, *count, 2);
    else if (size == 4)
        copy_row(to, from, *count, 4);
    else if (size == 8)
        copy_row(to, from, *count, 8);
    else
        copy_row(to, from, *count, size);
}

uint64_t strides_of_dense(unsigned axes, const uint64_t *count, size_t size, uint64_t *stride)
{
    for (unsigned axis = axes; axis-- > 0; size = size_mul(size, count[axis]))
        stride[axis] = size;
    return size;
}

static FOR_EACH_SIZE void swap_each(unsigned char *bytes, uint64_t size, size_t width)
{
    for (uint64_t at = 0; at < size; at += width) {
        uint64_t value = 0;
        memcpy(&value, bytes + at, width);
        value = __builtin_bswap64(value) >> (64 - 8 * width);
        memcpy(bytes + at, &value, width);
    }
}

void swap_bytes(enum scalar scalar, unsigned char *bytes, uint64_t size)
{
    unsigned width = scalars[scalar].size / (scalars[scalar].family == COMPLEX ? 2 : 1);
    if (width == 2)
        swap_each(bytes, size, 2);
    else if (width == 4)
        swap_each(bytes, size, 4);
    else if (width == 8)
        swap_each(bytes, size, 8);
}
