/* What becomes of a buffer that has lost its last name. The kernel may have looked it up just before, and be
 * about to open it, so its bytes stay until the kernel forgets it and no one has it open. */
#pragma once

#include "fs/tree/node.h"

/* How long the kernel is given to forget a node, once someone wants its memory. An O_PATH descriptor would
 * keep it for ever. */
#define REMOVAL_GRACE (250 * MILLISECOND)

/* Follows the loss of its last name. */
void node_removed(struct node *node);
/* Follows each close and each forgetting, and frees a removed buffer's memory if it is time. */
void node_reap(struct node *node);
/* Waits. Frees the buffers that were removed so far, and that no one has open; and the idle spares. */
void tree_collect(void);
