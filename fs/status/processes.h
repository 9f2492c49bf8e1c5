/* `.processes`, at the top of the mount, which `gpufs ps` reads. */
#pragma once

#include "fs/tree/node.h"

extern const struct kind processes_kind;
