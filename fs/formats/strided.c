/* Each loop here is compiled once for each usual size of element, which turns its memcpy() into one move. */
#include "fs/formats/strided.h"

#define VECTOR_BYTES 16
#define FOR_EACH_SIZE __attribute__((always_inline)) inline

typedef uint8_t lanes8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t lanes16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t lanes32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t lanes64 __attribute__((vector_size(VECTOR_BYTES)));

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

#define SHUFFLED(type, a, b, ...) ((lanes8)__builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__))

/* Takes an element from each in turn. */
static FOR_EACH_SIZE void interleave(lanes8 a, lanes8 b, lanes8 out[2], size_t size)
{
    if (size == 1) {
        out[0] = SHUFFLED(lanes8, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        out[1] = SHUFFLED(lanes8, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (size == 2) {
        out[0] = SHUFFLED(lanes16, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        out[1] = SHUFFLED(lanes16, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else if (size == 4) {
        out[0] = SHUFFLED(lanes32, a, b, 0, 4, 1, 5);
        out[1] = SHUFFLED(lanes32, a, b, 2, 6, 3, 7);
    } else {
        out[0] = SHUFFLED(lanes64, a, b, 0, 2);
        out[1] = SHUFFLED(lanes64, a, b, 1, 3);
    }
}

/* Of a square whose rows are one vector each. Interleaving its halves log2(side) times transposes it. */
static FOR_EACH_SIZE void turn_square(unsigned char *to, uint64_t to_pitch, const unsigned char *from,
                                      uint64_t from_pitch, size_t size)
{
    const size_t side = VECTOR_BYTES / size;
    lanes8 rows[VECTOR_BYTES], next[VECTOR_BYTES];
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        memcpy(&rows[i], from + i * from_pitch, VECTOR_BYTES);
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctzl(side); round++) {
#pragma GCC unroll 8
        for (size_t i = 0; i < side / 2; i++)
            interleave(rows[i], rows[side / 2 + i], &next[2 * i], size);
#pragma GCC unroll 16
        for (size_t i = 0; i < side; i++)
            rows[i] = next[i];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        memcpy(to + i * to_pitch, &rows[i], VECTOR_BYTES);
}

/* The last square of a row or a column overlaps the one before. */
static FOR_EACH_SIZE void turn_plane(struct strided to, struct strided from, const uint64_t *count,
                                     size_t size)
{
    const uint64_t side = VECTOR_BYTES / size, rows = count[0], columns = count[1];
    const uint64_t to_pitch = to.stride[0], from_pitch = from.stride[1];
    for (uint64_t row = 0; row < rows; row += side)
        for (uint64_t column = 0; column < columns; column += side) {
            uint64_t y = MIN(row, rows - side), x = MIN(column, columns - side);
            turn_square(to.start + y * to_pitch + x * size, to_pitch, from.start + x * from_pitch + y * size,
                        from_pitch, size);
        }
}

/* Of one axis, or of two that can be turned by squares. */
static FOR_EACH_SIZE void copy_innermost(struct strided to, struct strided from, unsigned axes,
                                         const uint64_t *count, size_t size)
{
    if (axes == 1)
        copy_row(to, from, *count, size);
    else
        turn_plane(to, from, count, size);
}

bool strided_turns_by_squares(uint64_t rows, uint64_t columns, size_t size)
{
    return size < VECTOR_BYTES && VECTOR_BYTES % size == 0 && MIN(rows, columns) >= VECTOR_BYTES / size;
}

void strided_copy(struct strided to, struct strided from, unsigned axes, const uint64_t *count, size_t size)
{
    while (axes > 0 &&
           (count[axes - 1] == 1 || (to.stride[axes - 1] == size && from.stride[axes - 1] == size)))
        size *= count[--axes];
    bool turns = axes == 2 && to.stride[1] == size && from.stride[0] == size &&
                 strided_turns_by_squares(count[0], count[1], size);
    if (axes == 0)
        memcpy(to.start, from.start, size);
    else if (axes > 1 && !turns)
        for (uint64_t i = 0; i < *count; i++)
            strided_copy(inside(to, i), inside(from, i), axes - 1, count + 1, size);
    else if (size == 1)
        copy_innermost(to, from, axes, count, 1);
    else if (size == 2)
        copy_innermost(to, from, axes, count, 2);
    else if (size == 4)
        copy_innermost(to, from, axes, count, 4);
    else if (size == 8)
        copy_innermost(to, from, axes, count, 8);
    else
        copy_row(to, from, *count, size);
}

uint64_t strides_of_dense(unsigned axes, const uint64_t *count, size_t size, uint64_t *stride)
{
    for (unsigned axis = axes; axis-- > 0; size = size_mul(size, count[axis]))
        stride[axis] = size;
    return size;
}

static FOR_EACH_SIZE void swap_vector(unsigned char *bytes, size_t size, size_t width)
{
    lanes16 pairs = {0};
    memcpy(&pairs, bytes, size);
    pairs = pairs << 8 | pairs >> 8;
    if (width == 4)
        pairs = __builtin_shufflevector(pairs, pairs, 1, 0, 3, 2, 5, 4, 7, 6);
    if (width == 8)
        pairs = __builtin_shufflevector(pairs, pairs, 3, 2, 1, 0, 7, 6, 5, 4);
    memcpy(bytes, &pairs, size);
}

static FOR_EACH_SIZE void swap_each(unsigned char *bytes, uint64_t size, size_t width)
{
    for (; size >= VECTOR_BYTES; bytes += VECTOR_BYTES, size -= VECTOR_BYTES)
        swap_vector(bytes, VECTOR_BYTES, width);
    swap_vector(bytes, size, width);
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
