/* The choices that make a picture of a buffer, as `png` spells them. */
#pragma once

#include "fs/formats/colours.h"
#include "gpu/shape/form.h"

#define FIT_MAX 65536

enum channel_axis { CHANNELS_USUAL, CHANNELS_FIRST, CHANNELS_LAST };

/* All zeros are the defaults. */
struct picture_options {
    bool automatic, ranged, log, invert, sliced, jpeg, ignoring;
    double ignored; /* counts as NaN, but is left out of the means of `fit` */
    struct range_end {
        double value;
        bool percent;
    } ends[2];
    const struct colour_map *colours; /* NULL for gray */
    enum channel_axis channels;
    unsigned depth;
    uint64_t crop_size[2], crop_offset[2], slice, fit[2];
};

/* Takes KEY=VALUE words, or `invert`, between blanks. The last of a kind counts. */
int picture_options_parse(const char *words, struct picture_options *options);
/* Takes one. `value` is NULL for a word with no "=". */
int picture_option_parse(const char *key, const char *value, struct picture_options *options);

/* The *plane*: the elements that the options pick from a form, as rows of pixels with their channels. */
int plane_choose(const struct form *form, const struct picture_options *options, struct form *plane);
/* The size that `fit` leaves it. */
struct shape plane_fitted(const struct form *plane, const struct picture_options *options);
