/* What the commands that take an expression share. Those that find operands wait. */
#pragma once

#include "fs/control/call.h"
#include "gpu/expression/expression.h"

/* Takes `OUT[:TYPE] =` off the call's text. `out` is to be freed even on failure. */
int call_take_assignment(const struct call *call, char **out, const char **rest);

/* Parses an expression, and finds its inputs and their forms. The caller clears it even on failure. */
int call_expression(struct call *call, const char *text, struct expression *expression,
                    struct operand **inputs, const struct form **forms);
/* Logs the warning of a fitted expression, if it has one. */
void call_log_warning(struct call *call, const struct expression *expression);

/* As call_result_slice(), for `OUT[:TYPE]`, which it cuts at the colon. A missing one takes after `model`.
 * `typed` is whether TYPE is there. */
int call_typed_result(struct call *call, char *name, const struct form *model, struct operand **out,
                      bool *typed);

/* The contents hold no references: the operands do. */
int call_lend_all(struct call *call, struct operand **operands, size_t count, struct content *contents);
