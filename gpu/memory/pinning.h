/* Page-locking a region of a spill, so that its device copies to and from it with no help from the processor.
 * That takes longer than one copy, and holds up the driver's other calls. So it is done a *window* at a time,
 * as each is first needed, and lasts as long as the region. All of this is called unlocked. */
#pragma once

#include "gpu/memory/region.h"

#define WINDOW (64 * MIB)

/* For the thread that moves. It comes before the next, whenever the region may have grown. */
int pinning_begin(struct region *region);
/* For any thread. Gives the address by which to copy the bytes from `offset` to the end of their window. */
uint64_t pinning_reach(const struct region *region, uint64_t offset);
void pinning_end(struct region *region);
