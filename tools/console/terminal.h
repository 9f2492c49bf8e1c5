/* Drawing on standard output: a picture in coloured characters, or a buffer of one axis in Braille dots. */
#pragma once

#include "common/look.h"
#include "fs/formats/picture_options.h"

struct cells {
    unsigned columns, rows;
};

/* The room for a drawing, which leaves some for a prompt. */
struct cells terminal_size(void);
bool terminal_has_unicode(void);

/* Scales 8-bit RGBA pixels to fit, and uses the colours that TERM and COLORTERM promise. */
void terminal_draw(const unsigned char *pixels, unsigned width, unsigned height);

/* How many columns of an outline the terminal can show. */
unsigned plot_columns(void);
/* The outline stands for `count` elements, from where the options' crop starts. With `erases` it draws over
 * an earlier plot. */
void plot_draw(const struct gpufs_values *outline, const struct picture_options *options, uint64_t count,
               bool erases);
