/* JPEG files, through libjpeg-turbo. Nothing here needs the lock. */
#pragma once

#include "fs/formats/png.h"

/* For 8 bits. Alpha is left out. */
int jpeg_encode(const struct drawing *drawing, struct blob *file);

/* The orientation that the text of an APP1 marker states, or 0. */
unsigned exif_orientation(const unsigned char *marker, size_t size);
