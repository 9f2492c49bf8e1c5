/* The values that a picture's colours span. */
#pragma once

#include "fs/formats/picture_options.h"
#include "gpu/data/transfer.h"
#include "gpu/kernels/gpufs_paint.h"
#include "gpu/operations/stats.h"

/* Unlocked, under a use of the plane. Reads its values, on many threads, as often as the options need. Only
 * the finite ones count, and on a logarithmic scale only those above 0. With none, `low` is above `high`.
 * `known` may be NULL, and otherwise spares it the first reading. */
int range_find(const struct content *plane, const struct picture_options *options,
               const struct extremes *known, struct range *range, bool *has_nan);
/* Whether extremes that are known would spare it that. */
bool range_takes_extremes(enum scalar scalar, const struct picture_options *options);
