/* Caches: loaded directories whose loader can make them again, as gpufs.share does. They are managed, so one
 * that is idle is evicted when its room is needed. Where that cannot be done, it is removed. */
#pragma once

#include "fs/tree/node.h"

/* Unlocked. */
int caches_start(void);
/* For a directory that has `cache` set, once it has a name or is read from its record. */
void cache_enlist(struct node *directory);
/* For any directory, at its end. */
void cache_unlist(struct node *directory);
/* Removes a user's oldest idle caches, for as long as they leave no room for one more of so many files. */
void caches_make_way(uid_t uid, size_t files);

/* Whether a new cache may take the directory's place without a loss. */
bool cache_may_replace(const struct node *directory);
