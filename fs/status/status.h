/* The parts of the tree that are not stored: the top of the mount, and each directory's reserved names. All
 * of it is under the server's lock. */
#pragma once

#include "fs/server.h"
#include "fs/tree/node.h"

extern const struct kind text_kind, log_kind, processes_kind;

/* `.options` shows them, and a remount changes them. */
extern struct mount_options *live_options;

/* Builds the top of the tree, for the devices that are open. */
void tree_build(const char *mountpoint, bool shared);
/* Waits. As a directory's `lookup`, and finds these names too. */
int tree_lookup(struct node *directory, const char *name, const struct caller *caller, struct node **found);

/* Waits. */
void metrics_print(FILE *out);
