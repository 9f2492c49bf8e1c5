/* The filters: deflate, shuffle, Fletcher's checksum, LZF, LZ4, and bitshuffle with or without LZ4. */
#include "fs/formats/hdf5/filters.h"

#include "gpu/base/reserve.h"

#include <libdeflate.h>
#include <lz4.h>

#define ELEMENT_SIZE_MAX 16
#define PLUGIN_UNDOES 0x100 /* H5Z_FLAG_REVERSE */

/* Bitshuffle's parameters, after two for its version. */
enum { BITSHUFFLE_ELEMENT = 2, BITSHUFFLE_BLOCK, BITSHUFFLE_CODEC };
enum { WITH_NO_CODEC = 0, WITH_LZ4 = 2 };
#define USUAL_BLOCK_BYTES 8192

struct bytes {
    unsigned char *start;
    size_t size;
};

typedef unsigned char byte_lanes __attribute__((vector_size(16)));
typedef uint64_t word_lanes __attribute__((vector_size(16)));

static int cut_short(void)
{
    return fail(EINVAL, "it is cut short");
}

static int wrong_size(void)
{
    return fail(EINVAL, "it does not unpack to the size of a chunk");
}

static int take(struct bytes *from, size_t size, struct bytes *taken)
{
    if (size > from->size)
        return cut_short();
    *taken = (struct bytes){from->start, size};
    *from = (struct bytes){from->start + size, from->size - size};
    return 0;
}

static int take_big_endian(struct bytes *from, size_t size, uint64_t *number)
{
    struct bytes digits;
    TRY(take(from, size, &digits));
    *number = 0;
    for (size_t i = 0; i < size; i++)
        *number = *number << 8 | digits.start[i];
    return 0;
}

/* Interleaves the two halves, as one shuffles cards. */
static void riffle(const unsigned char *from, unsigned char *to, size_t half)
{
    size_t at = 0;
    for (byte_lanes a, b; at + sizeof a <= half; at += sizeof a) {
        memcpy(&a, from + at, sizeof a);
        memcpy(&b, from + half + at, sizeof b);
        byte_lanes low =
            __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        byte_lanes high =
            __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        memcpy(to + 2 * at, &low, sizeof low);
        memcpy(to + 2 * at + sizeof low, &high, sizeof high);
    }
    for (; at < half; at++) {
        to[2 * at] = from[at];
        to[2 * at + 1] = from[half + at];
    }
}

/* So many riffles transpose a matrix of 2^n rows. They go back and forth between `from` and `spare`. */
static void transpose_bytes(unsigned char *from, unsigned char *spare, unsigned char *to, size_t rows,
                            size_t size)
{
    for (; rows > 2; rows /= 2) {
        unsigned char *riffled = spare;
        riffle(from, riffled, size / 2);
        spare = from;
        from = riffled;
    }
    if (rows == 2)
        riffle(from, to, size / 2);
    else
        memcpy(to, from, size);
}

/* Each column of eight bytes is a square of bits, which is transposed by swapping ever smaller corners. */
static __attribute__((always_inline)) inline void transpose_bits(const unsigned char *from, size_t from_pitch,
                                                                 unsigned char *to, size_t to_pitch,
                                                                 size_t columns)
{
    static const uint64_t masks[] = {
        [1] = 0x5555555555555555, [2] = 0x3333333333333333, [4] = 0x0f0f0f0f0f0f0f0f};
    word_lanes rows[8] = {0};
#pragma GCC unroll 8
    for (size_t row = 0; row < 8; row++)
        memcpy(&rows[row], from + row * from_pitch, columns);
#pragma GCC unroll 3
    for (unsigned side = 4; side > 0; side /= 2)
#pragma GCC unroll 8
        for (unsigned row = 0; row < 8; row++)
            if (!(row & side)) {
                word_lanes differing = ((rows[row] >> side) ^ rows[row + side]) & masks[side];
                rows[row] ^= differing << side;
                rows[row + side] ^= differing;
            }
#pragma GCC unroll 8
    for (size_t row = 0; row < 8; row++)
        memcpy(to + row * to_pitch, &rows[row], columns);
}

/* A block has a row for each bit of an element, and a column for every eight elements. It is overwritten. */
static void unshuffle_bits(unsigned char *block, unsigned char *spare, struct bytes to, size_t element)
{
    size_t columns = to.size / (8 * element), lanes = sizeof(word_lanes);
    for (size_t byte = 0; byte < element; byte++) {
        const unsigned char *rows = block + 8 * byte * columns;
        unsigned char *turned = spare + byte * columns;
        size_t at = 0;
        for (; at + lanes <= columns; at += lanes)
            transpose_bits(rows + at, columns, turned + at, element * columns, lanes);
        if (at < columns)
            transpose_bits(rows + at, columns, turned + at, element * columns, columns - at);
    }
    transpose_bytes(spare, block, to.start, 8 * element, to.size);
}

/* Both filters that use LZ4 start a chunk with its size and that of its blocks. */
static int take_sizes(struct bytes *from, size_t chunk_size, uint64_t *block_size)
{
    uint64_t stated;
    TRY(take_big_endian(from, 8, &stated));
    TRY(take_big_endian(from, 4, block_size));
    return stated == chunk_size ? 0 : wrong_size();
}

static int take_block(struct bytes *from, struct bytes *block)
{
    uint64_t size;
    TRY(take_big_endian(from, 4, &size));
    return take(from, size, block);
}

static int expand_block(struct bytes block, unsigned char *to, size_t size)
{
    if (MAX(block.size, size) > LZ4_MAX_INPUT_SIZE ||
        LZ4_decompress_safe((char *)block.start, (char *)to, (int)block.size, (int)size) != (int)size)
        return fail(EINVAL, "LZ4 cannot unpack it");
    return 0;
}

static int undo_lz4(struct bytes from, struct bytes to)
{
    uint64_t block_size;
    TRY(take_sizes(&from, to.size, &block_size));
    for (struct bytes block, place; to.size > 0;) {
        TRY(take_block(&from, &block));
        TRY(take(&to, MIN(block_size, to.size), &place));
        if (block.size == place.size)
            memcpy(place.start, block.start, place.size);
        else
            TRY(expand_block(block, place.start, place.size));
    }
    return 0;
}

/* The last few elements, which do not make eight, are stored as they are. */
static int undo_bitshuffle(const struct filter *filter, struct bytes from, struct bytes to)
{
    uint64_t element = filter->values[BITSHUFFLE_ELEMENT], column = 8 * element;
    uint64_t block_size = filter->values[BITSHUFFLE_BLOCK] * element;
    bool compressed = filter->values[BITSHUFFLE_CODEC] == WITH_LZ4;
    if (compressed)
        TRY(take_sizes(&from, to.size, &block_size));
    if (block_size % column != 0)
        return fail(EINVAL, "its blocks are not of whole groups of eight elements");
    block_size = MIN(block_size ?: USUAL_BLOCK_BYTES, to.size);
    AUTO_FREE unsigned char *spare = NULL;
    TRY(host_allocate(2 * block_size, &spare));
    struct bytes block, place;
    while (to.size >= column) {
        TRY(take(&to, MIN(block_size, to.size) / column * column, &place));
        if (compressed) {
            TRY(take_block(&from, &block));
            TRY(expand_block(block, spare + block_size, place.size));
            block.start = spare + block_size;
        } else {
            TRY(take(&from, place.size, &block));
        }
        unshuffle_bits(block.start, spare, place, element);
    }
    TRY(take(&from, to.size, &block));
    memcpy(to.start, block.start, to.size);
    return 0;
}

static int undo_shuffle(const struct filter *filter, struct bytes from, struct bytes to)
{
    size_t element = filter->values[0];
    if (from.size != to.size || to.size % element != 0)
        return wrong_size();
    AUTO_FREE unsigned char *spare = NULL;
    if (element > 2)
        TRY(host_allocate(to.size, &spare));
    transpose_bytes(from.start, spare, to.start, element, to.size);
    return 0;
}

static int undo_deflate(struct bytes from, struct bytes to)
{
    struct libdeflate_decompressor *inflater = must(libdeflate_alloc_decompressor());
    enum libdeflate_result result =
        libdeflate_zlib_decompress(inflater, from.start, from.size, to.start, to.size, NULL);
    libdeflate_free_decompressor(inflater);
    return result == LIBDEFLATE_SUCCESS ? 0 : fail(EINVAL, "it cannot be inflated");
}

/* The top three bits of a run's first byte give its length as a repeat, or are 0 for bytes that follow. */
static int undo_lzf(struct bytes from, struct bytes to)
{
    const unsigned char *start = to.start;
    for (struct bytes run, place; to.size > 0;) {
        uint64_t first, longer = 0, low;
        TRY(take_big_endian(&from, 1, &first));
        if (first >> 5 == 0) {
            TRY(take(&from, first + 1, &run));
            TRY(take(&to, run.size, &place));
            memcpy(place.start, run.start, run.size);
            continue;
        }
        if (first >> 5 == 7)
            TRY(take_big_endian(&from, 1, &longer));
        TRY(take_big_endian(&from, 1, &low));
        TRY(take(&to, (first >> 5) + longer + 2, &place));
        size_t back = ((first & 31) << 8) + low + 1;
        if (back > (size_t)(place.start - start))
            return fail(EINVAL, "LZF cannot unpack it");
        for (unsigned char *at = place.start; at < to.start; at++)
            *at = *(at - back);
    }
    return from.size == 0 ? 0 : wrong_size();
}

/* Takes the checksum off the end. It has two sums of big-endian words, and 65535 is a way to write 0. */
static int undo_fletcher(struct bytes *from)
{
    uint16_t stated[2];
    if (from->size < sizeof stated)
        return cut_short();
    from->size -= sizeof stated;
    memcpy(stated, from->start + from->size, sizeof stated);
    uint64_t sum = 0, sum_of_sums = 0;
    for (size_t at = 0; at < from->size;) {
        for (size_t end = MIN(at + MIB, from->size); at < end; at += 2) {
            sum += (unsigned)from->start[at] << 8 | (at + 1 < end ? from->start[at + 1] : 0);
            sum_of_sums += sum;
        }
        sum %= UINT16_MAX;
        sum_of_sums %= UINT16_MAX;
    }
    if (sum != stated[0] % UINT16_MAX || sum_of_sums != stated[1] % UINT16_MAX)
        return fail(EINVAL, "it does not match its checksum");
    return 0;
}

static int undo_by_plugin(const struct filter *filter, struct bytes from, struct bytes to)
{
    size_t room = from.size;
    AUTO_FREE void *bytes = malloc(room);
    if (!bytes)
        return fail(ENOMEM, "no host memory for a chunk");
    memcpy(bytes, from.start, from.size);
    size_t size =
        filter->plugin(PLUGIN_UNDOES, filter->value_count, filter->values, from.size, &room, &bytes);
    if (size == 0)
        return fail(EINVAL, "the plugin of the filter %u cannot unpack it", filter->id);
    if (size != to.size)
        return wrong_size();
    memcpy(to.start, bytes, size);
    return 0;
}

static bool is_element_size(unsigned size)
{
    return size > 0 && size <= ELEMENT_SIZE_MAX && powerof2(size);
}

static bool keeps_size(const struct filter *filter)
{
    return filter->id == SHUFFLE ||
           (filter->id == BITSHUFFLE && filter->values[BITSHUFFLE_CODEC] == WITH_NO_CODEC);
}

bool filter_is_known(const struct filter *filter)
{
    unsigned codec = filter->values[BITSHUFFLE_CODEC];
    if (filter->id == SHUFFLE)
        return is_element_size(filter->values[0]);
    if (filter->id == BITSHUFFLE)
        return is_element_size(filter->values[BITSHUFFLE_ELEMENT]) &&
               (keeps_size(filter) || codec == WITH_LZ4);
    return filter->id == DEFLATE || filter->id == LZF || filter->id == LZ4 || filter->id == FLETCHER32;
}

/* Each step must give a whole chunk, so only a checksum may follow a filter that changes the size. */
bool pipeline_is_known(const struct pipeline *pipeline)
{
    bool whole = true;
    for (unsigned i = 0; i < pipeline->count; i++) {
        const struct filter *filter = &pipeline->filters[i];
        if (filter->id != FLETCHER32 && !(whole && (filter->plugin || filter_is_known(filter))))
            return false;
        whole = keeps_size(filter);
    }
    return true;
}

static int undo(const struct filter *filter, struct bytes from, struct bytes to)
{
    if (filter->plugin)
        return undo_by_plugin(filter, from, to);
    switch (filter->id) {
    case DEFLATE:
        return undo_deflate(from, to);
    case SHUFFLE:
        return undo_shuffle(filter, from, to);
    case LZF:
        return undo_lzf(from, to);
    case LZ4:
        return undo_lz4(from, to);
    default:
        return undo_bitshuffle(filter, from, to);
    }
}

int pipeline_undo(const struct pipeline *pipeline, uint32_t skipped, unsigned char *stored,
                  size_t stored_size, unsigned char *chunk, size_t chunk_size)
{
    struct bytes from = {stored, stored_size};
    const struct filter *steps[FILTERS_MAX];
    unsigned count = 0;
    for (unsigned i = pipeline->count; i-- > 0;) {
        if (skipped >> i & 1)
            continue;
        if (pipeline->filters[i].id == FLETCHER32)
            TRY(undo_fletcher(&from));
        else
            steps[count++] = &pipeline->filters[i];
    }
    if (count == 0 && from.size != chunk_size)
        return wrong_size();
    if (count == 0)
        memcpy(chunk, from.start, chunk_size);
    AUTO_FREE unsigned char *spare = NULL;
    if (count > 1)
        TRY(host_allocate(chunk_size, &spare));
    for (unsigned i = 0; i < count; i++) {
        struct bytes to = {(count - i) % 2 ? chunk : spare, chunk_size};
        TRY(undo(steps[i], from, to));
        from = to;
    }
    return 0;
}
