/* What a user's worker may be given of a buffer. */
#pragma once

#include "fs/tree/node.h"

/* Waits. Readies `content`, which is the node's, for the worker. If the worker may not have it, makes `copy`
 * instead, for the caller to fill. */
int node_lend(const struct node *node, const struct user *user, const struct content *content,
              struct content *copy);
