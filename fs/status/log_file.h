/* A directory's `.log`. */
#pragma once

#include "fs/tree/node.h"

extern const struct kind log_kind;
