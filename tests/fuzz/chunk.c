/* The filters of an HDF5 chunk. Eight bytes choose them and the chunk's size, and the rest is the chunk. */
#include "fs/formats/hdf5/filters.h"
#include "tests/fuzz/fuzz.h"

#define CHOICES 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const unsigned ids[] = {DEFLATE, SHUFFLE, FLETCHER32, LZ4, BITSHUFFLE, LZF};
    if (size < CHOICES)
        return 0;
    unsigned element = data[3];
    struct pipeline pipeline = {0};
    for (const uint8_t *id = data; id < data + 3; id++)
        if (*id < COUNT(ids))
            pipeline.filters[pipeline.count++] =
                (struct filter){.id = ids[*id], .values = {element, 0, element, data[4], data[5] & 3}};
    if (!pipeline_is_known(&pipeline))
        return 0;
    size_t chunk_size = 1 + data[6] + 16 * (size_t)data[7];
    size -= CHOICES;
    AUTO_FREE unsigned char *stored = must(malloc(size + 1)), *chunk = must(malloc(chunk_size));
    memcpy(stored + 1, data + CHOICES, size);
    ACCEPTED(pipeline_undo(&pipeline, data[5] >> 2, stored + 1, size, chunk, chunk_size));
    return 0;
}
