/* The computations that gpufs has its own kernels for. All of these wait. Their contents are on the job's
 * device, may be lent to its user, and may be slices. */
#pragma once

#include "gpu/expression/expression.h"
#include "gpu/operations/copy.h"

#define POINTS_MAX (UINT64_C(1) << 24)

/* Each adds steps to a job. `inputs` go with the expression's. */
int map_plan(struct job *job, const struct content *out, const struct expression *expression,
             const struct content *inputs);
int transpose_plan(struct job *job, const struct content *out, const struct content *in);
int matmul_plan(struct job *job, const struct content *out, const struct content *a, const struct content *b);

/* The forms of missing results. They check the inputs. */
int transpose_form(const struct form *in, struct form *out);
int matmul_form(const struct form *a, const struct form *b, struct form *out);

/* It runs on a stream that is its alone, and prints what it finds. */
int points_print(struct requester requester, struct stream *own, const struct content *of,
                 const struct expression *expression, const struct content *inputs, FILE *out);

/* For points.c: a launch that lists matches in `list`, up to `room` of them. */
int map_plan_search(struct job *job, const struct content *of, const struct expression *expression,
                    const struct content *inputs, const struct content *list, uint64_t room);
