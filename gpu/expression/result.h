/* The forms of results: which one a missing OUT gets, and whether one that exists will do. */
#pragma once

#include "gpu/expression/expression.h"

/* NumPy's promotion: the narrowest type that holds them all. */
enum scalar scalar_promote(enum scalar a, enum scalar b);
enum scalar inputs_promote(const struct expression *expression);
/* The shape of the inputs that are read in step, and the most channels that they have. There is an input. */
int inputs_broadcast(const struct expression *expression, struct shape *shape, uint8_t *channels);

/* What a missing OUT of `map` gets. The expression is fitted. */
enum scalar result_of_map(const struct expression *expression);

/* For a result whose type nobody named: fails if it takes a sign and all the digits of a u64 input. */
int result_check_sign(const struct expression *expression, struct bounds bounds, const char *name);
/* Fails if `out` would lose a fraction, a sign or whole digits that the type `wanted` keeps. */
int result_check(struct type out, const char *name, enum scalar wanted, struct bounds bounds);
