/* PNG files. Nothing here needs the lock. */
#pragma once

#include "fs/formats/drawing.h"

#define PICTURE_PIXELS_MAX (UINT64_C(1) << 29)
#define PNG_SIGNATURE "\x89PNG\r\n\x1a\n"
#define PNG_HEADER_SIZE 33

/* For a client. Gives dense pixels, which the caller frees, also after a failure. Imports use decode_png().
 */
int png_decode_rgba8(const struct blob *file, struct raster *raster, unsigned char **pixels);

/* Makes a file with room for `size` bytes of IDAT chunks, at PNG_HEADER_SIZE. */
int png_frame(const struct drawing *drawing, uint64_t size, struct blob *png);

extern const struct codec png_codec;
