/* Colouring a picture on the host. */
#pragma once

#include "gpu/operations/png.h"

/* Unlocked. Gives each of `count` elements the pixel that paint_pixel() would. */
void paint_pixels(const struct picture *picture, const char *elements, size_t count, unsigned char *pixels);
