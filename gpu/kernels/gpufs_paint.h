/* What colour a pixel's values get. The server and the kernels share this. */
#pragma once

#ifndef __CUDACC_RTC__
#include <math.h>
#include <stdbool.h>
#endif
#ifndef GPUFS_SHARED
#define GPUFS_SHARED static inline
#endif

struct range {
    double low, high;
    bool log;
};

struct paint {
    struct range range;
    bool invert;
    unsigned char values, channels, depth; /* of a pixel: in the buffer, and then in the picture */
    bool has_gaps;                         /* which NaN stands for, and which should not catch the eye */
};

/* From 0 to 1. Halving first keeps the widest ranges finite. */
GPUFS_SHARED double range_level(const struct range *range, double value)
{
    if (!(range->high > range->low))
        return value > 0 && value - value != 0;
    double level = range->log ? (log(value) - log(range->low)) / (log(range->high) - log(range->low))
                              : (value / 2 - range->low / 2) / (range->high / 2 - range->low / 2);
    return level > 1 ? 1 : level > 0 ? level : 0;
}

/* `map` has 0xRRGGBB for each of 256 levels, or is null. NaN is magenta, a gap is dark blue, and 16
 * bits are big-endian. */
GPUFS_SHARED void paint_pixel(const struct paint *paint, const unsigned *map, const double *values,
                              unsigned char *pixel)
{
    int colours = paint->values < 3 ? 1 : 3, shown = paint->channels < 3 ? 1 : 3;
    unsigned mark = paint->has_gaps ? 0x24385C : 0xFF00FF;
    bool nan = false;
    for (int i = 0; i < paint->values; i++)
        nan |= values[i] != values[i];
    for (int channel = 0; channel < paint->channels; channel++) {
        bool alpha = channel == shown;
        double level = range_level(&paint->range, values[alpha ? colours : channel % colours]);
        level = paint->invert && !alpha ? 1 - level : level;
        if (nan)
            level = alpha ? 1 : (mark >> (16 - 8 * channel) & 255) / 255.0;
        else if (map)
            level = (map[(int)rint(level * 255)] >> (16 - 8 * channel) & 255) / 255.0;
        int sample = (int)rint(level * (paint->depth == 16 ? 65535 : 255));
        if (paint->depth == 16)
            *pixel++ = (unsigned char)(sample >> 8);
        *pixel++ = (unsigned char)sample;
    }
}
