/* `metrics`, at the top of the mount. */
#pragma once

#include "common/base.h"

void metrics_start(void);
/* Waits. */
void metrics_print(FILE *out);
