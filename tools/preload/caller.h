/* Naming the code that has called the driver: the innermost function on this thread's stack that is not
 * CUDA's or this library's. */
#pragma once

#include <stdbool.h>

/* FILE+OFFSET if its symbols have been stripped. The text lasts. */
const char *caller_name(void);
/* Whether its program or library has one of these names, as matches() takes them. */
bool caller_is_in(const char *files);
