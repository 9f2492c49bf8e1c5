/* PNG files, and what the encoders of pictures share. Nothing here needs the lock. */
#pragma once

#include "gpu/base/text.h"

#define PICTURE_PIXELS_MAX (UINT64_C(1) << 29)
#define PNG_SIGNATURE "\x89PNG\r\n\x1a\n"
#define PNG_HEADER_SIZE 33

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

/* ENOMEM if a file of that size is too large for the drawing. */
int drawing_check_size(const struct drawing *drawing, uint64_t size);

/* For a client. Gives dense pixels, which the caller frees, also after a failure. Imports use decode_png().
 */
int png_decode_rgba8(const struct blob *file, struct raster *raster, unsigned char **pixels);

/* Makes a file with room for `size` bytes of IDAT chunks, at PNG_HEADER_SIZE. */
int png_frame(const struct drawing *drawing, uint64_t size, struct blob *png);

/* Encodes strips of rows on many threads. */
int png_encode(const struct drawing *drawing, struct blob *png);
