/* A buffer's node: reading it, and replacing its content.
 *
 * `put`, imports and commands replace a content under the same inode. A descriptor that is part-way through
 * the old one keeps it as a *snapshot* for as long as it reads on in sequence, so that `cat` never gives half
 * of each. */
#pragma once

#include "fs/tree/node.h"
#include "gpu/data/write.h"

/* Takes over `content`. */
void node_replace_content(struct node *node, struct content *content);
/* Copies the names of a table's columns, or takes NULL. They outlast the content. */
void node_set_columns(struct node *node, const char *columns);
/* Makes the present content the handle's snapshot until it is closed, in whatever order it reads. Gives its
 * size. */
int handle_keep_snapshot(struct handle *handle, uint64_t *size);

/* Waits. As buffer_copy_range(), from what a read of the handle would give. */
int64_t handle_copy_range(struct handle *from, struct node *to, struct range_copy copy);
