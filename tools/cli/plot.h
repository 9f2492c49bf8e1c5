/* Plotting a buffer of one axis on standard output, in Braille dots. */
#pragma once

#include "common/look.h"
#include "fs/formats/picture_options.h"

/* How many columns of an outline the terminal can show. */
unsigned plot_columns(void);

/* The outline stands for `count` elements, from where the options' crop starts. With `erases` it draws over
 * an earlier plot. */
void plot_draw(const struct gpufs_values *outline, const struct picture_options *options, uint64_t count,
               bool erases);
