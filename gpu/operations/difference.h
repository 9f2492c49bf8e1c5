/* Comparing two contents on their device. */
#pragma once

#include "gpu/operations/job.h"

/* As numpy.isclose's, both finite and not negative. */
struct tolerance {
    double relative, absolute;
};

int tolerance_parse(const char *what, const char *text, double *value);

/* Whether the values can be compared at all. If not, it prints why. */
bool difference_comparable(const struct form *a, const struct form *b, FILE *out);
/* Waits. Prints how comparable contents differ, if they do. `own` is a stream of the caller's alone, on their
 * device, and they may be lent to its user. */
int difference_print(struct requester requester, struct stream *own, const struct content both[2],
                     struct tolerance tolerance, FILE *out);
