/* The computations along one axis, and `label`, which is built on one of them. Their contents are on the
 * job's device, may be lent to its user, may be slices, and may overlap. An axis is as form_sizes() counts
 * them. */
#pragma once

#include "gpu/operations/job.h"

/* Each checks its input, and gives the form that a plan's `out` must match. */
int cumsum_form(const struct form *in, struct form *out);
int sort_form(const struct form *in, unsigned axis, bool indices, struct form *out);
int label_form(const struct form *mask, struct form *out);

/* These wait, and add steps. */

/* `out` may also be u32, if `in` is. */
int cumsum_plan(struct job *job, const struct content *out, const struct content *in, unsigned axis);
int sort_plan(struct job *job, const struct content *out, const struct content *in, unsigned axis,
              bool descending, bool indices);
/* The job prints how many regions there are. */
int label_plan(struct job *job, const struct content *out, const struct content *mask, bool diagonal);
