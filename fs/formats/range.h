/* The values that a picture's colours span. Only the finite ones count, and on a logarithmic scale only those
 * above 0. */
#pragma once

#include "fs/formats/picture_options.h"
#include "gpu/data/transfer.h"
#include "gpu/kernels/gpufs_paint.h"
#include "gpu/operations/stats.h"

/* What a device has found of those values. */
struct range_survey {
    struct extremes extremes;
    double percentiles[2]; /* for each end that is a percentage */
};

bool range_has_percentiles(const struct picture_options *options);
/* Waits. For such options, on a stream of the caller's own, to whose user the plane may be lent. */
int range_survey(struct stream *own, const struct content *plane, const struct picture_options *options,
                 struct range_survey *survey);

/* Unlocked, under a use of the plane. With no values that count, `low` is above `high`. Unless there are
 * percentiles, `known` may be NULL, and then many threads read the values if they are needed. */
int range_find(const struct content *plane, const struct picture_options *options,
               const struct range_survey *known, struct range *range, bool *has_nan);
/* Whether the extremes of a plain summary would spare it that. */
bool range_takes_extremes(enum scalar scalar, const struct picture_options *options);
