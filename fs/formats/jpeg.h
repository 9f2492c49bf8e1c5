/* JPEG files, through libjpeg-turbo. Nothing here needs the lock. */
#pragma once

#include "fs/formats/drawing.h"

/* More than noise would take, which is more than its pixels. */
uint64_t jpeg_size_bound(struct raster raster);

/* For 8 bits. Any alpha is left out. */
int jpeg_encode(const struct drawing *drawing, struct blob *file);

/* The orientation that the text of an APP1 marker states, or 0. */
unsigned exif_orientation(const unsigned char *marker, size_t size);
