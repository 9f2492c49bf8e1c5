/* The order in which `stack` takes the names that a pattern matches. */
#pragma once

#include "common/base.h"

/* Sorts names by the values of their numbers, which may have signs, fractions and exponents. EINVAL if the
 * names leave that order in doubt. */
int sequence_sort(char **names, size_t count);
