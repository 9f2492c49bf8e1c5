/* Giving back the memory that packs waste: soon after it falls idle, and at once when a device is full. */
#pragma once

#include "gpu/memory/storage.h"

/* Unlocked. From then on, a full device also evicts. */
int tidy_start(void);

/* Set by the tree: removes one cache that would give some of that room, if there is enough to be had. */
extern bool (*tidy_remove_cache)(const struct account *account, struct shortage shortage);

/* Waits. Closes every hole in a storage's pack, unless that is attached or busy. */
void tidy_holes(struct storage *storage);
