/* A compiler's complaint about an expression, in the user's terms. */
#pragma once

#include "gpu/expression/expression.h"

/* Fails with EINVAL, and one line. `complaint` is the compiler's first error, and may be error_text(). */
int expression_explain(const struct expression *expression, const char *complaint);
