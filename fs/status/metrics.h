/* `metrics`, at the top of the mount. */
#pragma once

#include "common/base.h"

/* Waits. */
void metrics_print(FILE *out);
