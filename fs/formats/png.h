/* PNG files, through lodepng. Nothing here needs the lock. */
#pragma once

#include "gpu/base/text.h"

#define PICTURE_PIXELS_MAX (UINT64_C(1) << 29)
#define PNG_SIGNATURE "\x89PNG\r\n\x1a\n"
#define PNG_HEADER_SIZE 33

struct raster {
    unsigned width, height, channels, depth;
};

/* Fills in the pixels of some rows, 16-bit ones big-endian. */
typedef int strip_drawer(void *context, unsigned first, unsigned rows, unsigned char *pixels);

static inline int picture_check_size(uint64_t size, uint64_t most)
{
    if (size > most)
        return fail(ENOMEM,
                    "the picture passes the %" PRIu64 " bytes that the option user_memory leaves for it",
                    most);
    return 0;
}

/* For a client. Gives dense pixels, for the caller to free. Imports use decode_png(). */
int png_decode_rgba8(const void *bytes, size_t size, unsigned char **pixels, unsigned *width,
                     unsigned *height);

/* Makes a file with room for `size` bytes of IDAT chunks, at PNG_HEADER_SIZE. ENOMEM if those pass `most`. */
int png_frame(struct raster raster, uint64_t size, uint64_t most, struct blob *png);

/* Encodes strips of rows on many threads. ENOMEM once the file passes `most` bytes. */
int png_encode(struct raster raster, uint64_t most, strip_drawer *draw, void *context, struct blob *png);
