/* Copies and fills as steps of a job. They take slices. */
#pragma once

#include "gpu/operations/job.h"

/* Whether a copy between these forms, or a fill of one, would be slower without a kernel. */
bool copy_wants_kernel(const struct stream *stream, const struct form *to, const struct form *from);

/* With a type that a kernel moves without changing a bit, and with no reference. */
struct content content_as_bits(const struct content *content);

/* False only if no byte is in both. */
bool contents_overlap(const struct content *a, const struct content *b);

/* These wait, and add whole steps. */

/* The contents have the same type and sizes, and may overlap. */
int job_copy(struct job *job, const struct content *to, const struct content *from);
/* Likewise, but of any types, by a kernel that stores as `map` does. */
int job_convert(struct job *job, const struct content *to, const struct content *from);
/* Makes a copy with no slice, for a later step that would overwrite the original, or that takes no slice. */
int job_copy_aside(struct job *job, const struct content *content, struct content *copy);
int fill_plan(struct job *job, const struct content *out, const void *element);

/* Gives where steps are to write a result: `out`, or with `aside`, scratch memory. */
int job_begin_result(struct job *job, const struct content *out, bool aside, struct content *target);
/* Copies what was written aside to `out`. */
int job_end_result(struct job *job, const struct content *out, const struct content *target);
