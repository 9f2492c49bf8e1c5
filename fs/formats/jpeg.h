/* JPEG files, through libjpeg-turbo. Nothing here needs the lock. */
#pragma once

#include "fs/formats/png.h"

/* As png_encode(), for 8 bits. Alpha is left out. */
int jpeg_encode(struct raster raster, uint64_t most, strip_drawer *draw, void *context, struct blob *jpeg);

/* The orientation that the text of an APP1 marker states, or 0. */
unsigned exif_orientation(const unsigned char *marker, size_t size);
