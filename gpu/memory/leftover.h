/* A *leftover* is the host memory of a large publish that has been replaced or removed. New pages take longer
 * to get than the bus takes to fill them, so it is kept a while for the next publish of that size. Its bytes
 * are not cleared. So it goes only to the same user in the same sandbox, and only if no one else has mapped
 * or written it. A new server has none. */
#pragma once

#include "gpu/memory/region.h"

/* Unlocked. */
int leftovers_start(void);

/* For a pack's region, once the publish that filled it has let go. */
void leftover_promise(struct region *region, uint64_t sandbox);
/* Takes the promise back, if there is one. The region may be NULL. */
void leftover_forget(struct region *region);
/* For a region that no block is in any more. Returns false if it is not wanted. */
bool leftover_keep(struct region *region);
/* Gives a region of just that size, or NULL. */
struct region *leftover_take(const struct account *account, uint64_t sandbox, uint64_t size);
/* Returns false if there were none. */
bool leftovers_drop(void);
