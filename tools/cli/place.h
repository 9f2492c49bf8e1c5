/* Where a file of a mount is: its directory, and whether it is a view. */
#pragma once

#include "tools/base/files.h"

struct place {
    char directory[PATH_MAX]; /* absolute; for a view, the one above `.as` */
    char name[NAME_MAX + 1];
    bool view;
};

/* The file need not exist, but its directory must, and be in a mount. */
int place_of(const char *path, struct place *place);

/* Opens a buffer with O_DIRECT, for which the kernel splits a large call into parallel requests, and a view
 * plainly. Returns a descriptor. */
int place_open(const struct place *place, int flags);

/* For a call on the file that failed with errno: fails with that, and with what the log says of it. */
int place_fail(const struct place *place);
