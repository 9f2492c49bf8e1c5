/* Shrinking a picture on the device, so that only what is shown has to leave it. */
#pragma once

#include "gpu/operations/job.h"

/* What stands for a box of elements: their mean; one of them; or, one below the other, three pictures: of the
 * least and the greatest that are finite, and of the mean. */
enum shrinking { SHRINK_MEAN, SHRINK_SAMPLE, SHRINK_OUTLINE };

/* Waits. `plane` has real values and at most two axes, may be a slice, and may be lent to the user of `own`,
 * a stream of the caller's. `size` lies within its shape. Elements that equal `ignored` are left out, and a
 * box with no others gives NaN. The result is floats, which the caller clears, also after a failure. */
int shrink_run(struct stream *own, const struct content *plane, const struct shape *size, enum shrinking how,
               double ignored, struct content *shrunk);
