/* Changing the options of a live mount. */
#pragma once

#include <stdbool.h>

/* Applies `list`, which is what -o takes, to the mount at a resolved path. All of it takes effect, or none.
 * A list `from_mount`(8) states every flag of the kernel's that is to stay on, and leaves out the rest. */
int remount(const char *path, const char *list, bool from_mount);
