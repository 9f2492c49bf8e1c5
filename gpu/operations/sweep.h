/* A sweep: the launches of the kernels built on gpufs_sweep.cuh over an expression's values. */
#pragma once

#include "gpu/operations/evaluation.h"

#define ALL_AXES (~0U)
/* What a thread may hold of values in registers, and of reducers in shared memory. */
#define THREAD_BYTES 128

struct sweep {
    struct evaluation evaluation;
    /* The caller's, for the macros of these names. A reducer's bytes are at most THREAD_BYTES, and with that
     * many, a thread works for one result. */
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

/* How many results it has, and how many values each. */
struct sweep_size {
    uint64_t results, values;
};
struct sweep_size sweep_size(const struct sweep *sweep);
/* A launch of one block down the grid, in which `lanes` threads work for each of `results`. */
struct launch sweep_grid(const struct sweep *sweep, uint32_t threads, uint32_t lanes, uint64_t results);
/* On cpu, whether strips run across neighbouring results, and not along the values of one. */
bool sweep_goes_by_columns(const struct sweep *sweep);
/* Adds the arguments that say where its results lie. */
void sweep_pass_results(const struct sweep *sweep, struct job *job);

/* The rest wait. */

/* Adds a launch of the kernel in gpufs_KERNEL.cuh, with the arguments for its nest. `macros` are the lines
 * that define its own. */
int sweep_launch(const struct sweep *sweep, struct job *job, const char *kernel, const char *macros,
                 struct launch launch);
/* Adds the launches that reduce. The caller adds the last argument, which is where the results go. */
int sweep_reduce(const struct sweep *sweep, struct job *job);
/* Adds the launches that find the value below which a `share` of them lie, as numpy.quantile does. With no
 * `out`, the one result is sent back. */
int sweep_select(const struct sweep *sweep, struct job *job, double share, bool skips_nan,
                 const struct content *out);
