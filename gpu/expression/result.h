/* The types of results: which one a missing OUT gets, and whether one that exists will do. */
#pragma once

#include "gpu/expression/expression.h"

/* NumPy's promotion: the narrowest type that holds them all. */
enum scalar scalar_promote(enum scalar a, enum scalar b);
enum scalar inputs_promote(const struct form *const *inputs, size_t count);

/* What a missing OUT of `map` gets. The expression is fitted. */
enum scalar result_of_map(const struct expression *expression, const struct form *const *inputs);

/* Fails if `out` would lose a fraction, a sign or whole digits that the type `wanted` keeps. */
int result_check(struct type out, const char *name, enum scalar wanted, struct bounds bounds);
