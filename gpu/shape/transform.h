/* One pass of a Fourier transform, as a back end takes it. C++ includes this too. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TRANSFORM_AXES 3

/* Over the middle axes of dense complex values, whose NumPy shape is `outer`, the sizes and `inner`. The
 * source is either the result's own memory, or apart from it. */
struct transform {
    uint64_t outer, inner;
    uint64_t size[TRANSFORM_AXES]; /* the fastest first. Those of the axes are over 1, and the rest are 1. */
    uint8_t axes;
    bool doubles, inverse;
    /* The source is real, and aligned as if it were complex. A GPU then stores only the first
     * size[0] / 2 + 1 values of each row. It does not go with `inverse`. An `inner` over 1 needs a GPU, and
     * an `outer` of 1. */
    bool real;
    bool scaled;      /* by one over its points, which only the host can do */
    uint8_t spare[3]; /* in place of padding, since transforms are compared as bytes */
};

static inline uint64_t transform_points(const struct transform *transform)
{
    return transform->size[0] * transform->size[1] * transform->size[2];
}
