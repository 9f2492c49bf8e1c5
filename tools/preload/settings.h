/* What `gpufs exec` tells the library that it preloads, in one variable that children inherit. */
#pragma once

#include <inttypes.h>

#define SETTINGS_VARIABLE "GPUFS_EXEC"
/* The two halves of the run's random number, --keep, --idle in nanoseconds and --least. NAME follows, and
 * then the mount, which starts at the first slash. */
#define SETTINGS_FORMAT "%" PRIx64 ":%" PRIx64 ":%d:%" PRIu64 ":%" PRIu64 ":"
