/* The computations that gpufs has its own kernels for. All of these wait. Their contents are on the job's
 * device, may be lent to its user, and may be slices. */
#pragma once

#include "gpu/expression/expression.h"
#include "gpu/operations/copy.h"

#define POINTS_MAX (UINT64_C(1) << 24)

/* Each adds steps to a job. `inputs` go with the expression's. With `search`, the kernel only reads `out`,
 * and lists the matches: the caller adds the list and its room as arguments. */
int map_plan(struct job *job, const struct content *out, const struct expression *expression,
             const struct content *inputs, bool search);
int transpose_plan(struct job *job, const struct content *out, const struct content *in);
int matmul_plan(struct job *job, const struct content *out, const struct content *a, const struct content *b);
/* `axes` has a bit for each axis to transform, as form_sizes() counts them. `out` has the input's shape and
 * channels, and is complex. */
int fft_plan(struct job *job, const struct content *out, const struct content *in, unsigned axes,
             bool inverse);

/* The forms of results, which a plan's `out` must match. They check the inputs. */
int transpose_form(const struct form *in, struct form *out);
int fft_form(const struct form *in, unsigned axes, struct form *out);
int matmul_form(const struct form *a, const struct form *b, struct form *out);

/* It runs on a stream that is its alone, and prints what it finds. */
int points_print(struct requester requester, struct stream *own, const struct content *of,
                 const struct expression *expression, const struct content *inputs, FILE *out);
