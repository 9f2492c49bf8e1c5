/* Capture: a tree's manifest as it is at one moment, with a reference to each node and content. It is how
 * every tree leaves: for an attach, a save or an export. All of it is under the server's lock, and nothing
 * waits. */
#pragma once

#include "fs/formats/manifest.h"
#include "fs/tree/node.h"

enum capture_verdict {
    LEAVE_OUT,
    NAME_ONLY, /* as a GPUFS_APART, which tells no more than stat() does */
    TAKE,      /* and for a directory, go on to what is in it */
};

/* Is asked about each node that has not been taken, the top included, and gives a verdict or an error. It
 * must limit the depth. `cost` is the host memory that has been taken so far. */
typedef int capture_rule(void *context, struct node *node, unsigned depth, uint64_t cost);

/* The top is a directory, or a buffer, which needs no rule. An error's message starts with the node's path.
 * The caller clears the manifest even after a failure. */
int capture_tree(struct manifest *manifest, struct node *top, capture_rule *rule, void *context);
/* Takes a node's mode, owner and times. */
void capture_attributes(struct part *part, const struct node *node);
/* Lets go of a part's node. */
void capture_let_go(struct part *part);
void capture_clear(struct manifest *manifest);
