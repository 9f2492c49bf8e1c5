/* What the encoders of pictures share: strips of rows, drawn and packed on many threads. Nothing here needs
 * the lock. */
#pragma once

#include "gpu/base/text.h"

struct raster {
    unsigned width, height, channels, depth;
};

static inline uint64_t raster_row_size(struct raster raster)
{
    return (uint64_t)raster.width * raster.channels * raster.depth / 8;
}

/* A picture that is to be encoded, in a file of at most `most` bytes. */
struct drawing {
    struct raster raster;
    uint64_t most;
    /* Fills in the pixels of some rows, 16-bit ones big-endian. */
    int (*draw)(const void *context, unsigned first, unsigned rows, unsigned char *pixels);
    const void *context;
};

/* Makes a file of that size for the caller to fill. ENOMEM if it is too large for the drawing. */
int drawing_make_file(const struct drawing *drawing, uint64_t size, struct blob *file);

struct strip {
    struct raster raster;
    bool first;
    struct blob packed;
    uint32_t checksum;
};

struct codec {
    unsigned block_rows; /* each strip but the last has a multiple of this many */
    /* Sets `packed`, and may spoil the pixels. */
    int (*pack)(struct strip *strip, unsigned char *pixels);
    /* `size` is that of all that was packed. */
    int (*join)(const struct drawing *, const struct strip *strips, size_t count, uint64_t size,
                struct blob *file);
};

int drawing_encode(const struct drawing *drawing, const struct codec *codec, struct blob *file);
