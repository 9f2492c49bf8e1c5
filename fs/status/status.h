/* The parts of the tree that are not stored: the top of the mount, and each directory's reserved names. */
#pragma once

#include "fs/tree/node.h"

/* Builds the top of the tree, for the devices that are open. */
void tree_build(const char *mountpoint, bool shared);

extern const struct kind text_kind;
