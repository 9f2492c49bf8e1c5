/* Planning `map` and `points` on cpu. */
#pragma once

#include "gpu/operations/evaluation.h"

/* Waits. Adds the step for an evaluation that has begun, as map_plan() does. */
int map_in_tiles(struct job *job, struct evaluation *evaluation, const struct content *out);
