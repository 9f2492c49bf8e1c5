/* Planning `fft`. `axes` has a bit for each axis to transform, as form_sizes() counts them. */
#pragma once

#include "gpu/operations/job.h"

/* The form of a missing result. It checks the input. */
int fft_form(const struct form *in, unsigned axes, struct form *out);
/* Waits. The result has the input's shape and channels, and is complex. Either may be a slice. */
int fft_plan(struct job *job, const struct content *out, const struct content *in, unsigned axes,
             bool inverse);
