/* The computations that reduce many values to few. Their contents are on the job's device, may be lent to its
 * user, and may be slices. */
#pragma once

#include "gpu/expression/expression.h"
#include "gpu/operations/job.h"

#define BINS_MAX (UINT64_C(1) << 24)

struct reduction {
    const struct reducer *reducer;
    const struct expression *expression; /* fitted to `over` */
    struct form over;                    /* the shape and the channels of its values */
    unsigned axes;                       /* a bit for each that is reduced, as form_sizes() counts them */
    bool keepdims;
    double q; /* for a reducer that takes one */
};

/* The first gives NULL where the second fails. */
const struct reducer *reducer_named(const char *name, size_t length);
int reducer_find(const char *name, size_t length, const struct reducer **reducer);
bool reducer_takes_q(const struct reducer *reducer);
/* The type that NumPy gives a sum. */
enum scalar scalar_of_sum(enum scalar of);
/* Checks the reduction, and gives the form of a missing result.  */
int reduce_form(const struct reduction *reduction, struct form *out);
/* Whether a buffer has room for just a result of the form `made`. */
int reduce_check_shape(const struct form *made, const struct form *out, const char *name);
/* Of each element of the result. */
struct bounds reduce_bounds(const struct reduction *reduction);

/* The rest wait, and add steps. */

int reduce_plan(struct job *job, const struct content *out, const struct reduction *reduction,
                const struct content *inputs);
/* Counts the finite values into all of `out`, which is u64 with one axis. With no `range`, the bins run from
 * the least to the greatest. With `weights`, which broadcast with the values, `out` is f64 and gets their
 * sums. */
int hist_plan(struct job *job, const struct content *out, const struct content *in,
              const struct content *weights, const double range[2]);
/* Sends back a struct summary of `values`, which is an expression of `a`. */
int summary_plan(struct job *job, const struct content *of, const char *values);
/* Sends back a double: the quantile of such values, leaving out NaN. */
int quantile_plan(struct job *job, const struct content *of, const char *values, double q);
