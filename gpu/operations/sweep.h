/* A sweep: the launches of gpufs_reduce.cuh's kernels over an expression's values. */
#pragma once

#include "gpu/operations/evaluation.h"

#define ALL_AXES (~0U)

struct sweep {
    struct evaluation evaluation;
    /* The caller's, for the macros of these names. A reducer's bytes are at most 128. */
    const char *reducer, *result;
    unsigned reducer_bytes;

    unsigned reduced; /* a bit for each of the nest's loops */
    struct launch launch;
};

/* The values of a dense buffer as one row, so that one kernel serves whatever its axes and channels. */
bool sweep_can_flatten(const struct form *form);
struct form sweep_flatten(const struct form *form);

/* Lays the work out, once the evaluation has begun. `axes` has a bit for each that is reduced, as
 * form_sizes() counts them. Along the others lie the values of `out`, which is NULL if there are no others.
 */
void sweep_arrange(struct sweep *sweep, const struct device *device, unsigned axes, const struct form *out);

/* The rest wait. */

/* Adds a launch of the kernel in gpufs_KERNEL.cuh, with the arguments for its nest. */
int sweep_launch(const struct sweep *sweep, struct job *job, const char *kernel, struct launch launch);
/* Adds the launches that reduce. The caller adds the last argument, which is where the results go. */
int sweep_reduce(const struct sweep *sweep, struct job *job);
