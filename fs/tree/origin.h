/* Whether a node is still just as it arrived. A loaded directory has an origin, so that loading it again can
 * be skipped. What a file was imported as has a stamp, so that a file of another format does not destroy it.
 */
#pragma once

#include "fs/tree/node.h"

/* How deep a load may nest directories, and how deep anything looks for what a load made. */
#define LOADED_DEPTH_MAX 32

/* For a directory that has its `loaded` and its `origin`, and whose buffers no one else has had yet. */
void origin_record(struct node *directory);
/* False too if anything could have written to it, or if a user whom `uid` has no reason to trust loaded it.
 */
bool origin_holds(const struct node *directory, struct gpufs_origin origin, uid_t uid);
/* Whether no change to it is known, whoever loaded it. */
bool origin_is_unchanged(const struct node *directory);

/* For a buffer or a directory. The format is an enum import_kind, and 0 takes the stamp off. */
void stamp_record(struct node *node, uint32_t format);
bool stamp_holds(const struct node *node);
