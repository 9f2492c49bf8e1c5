/* Looks at a buffer, through its `.as/NAME.info`. */
#pragma once

#include "common/look.h"
#include "tools/base/files.h"

/* `info` is open on a `.info`, which reads as the answer afterwards. The caller clears `answer`. */
int look_fetch(int info, enum gpufs_look_kind kind, const char *options, struct blob *answer);
