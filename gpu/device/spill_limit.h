/* The one limit of all the spills. What they hold is page-locked, and the kernel could get it back only by
 * killing programs. So unless the option `spill` is set, the limit follows what the host has to spare. */
#pragma once

#include "gpu/device/device.h"

uint64_t spills_used(void);
/* Follows a change to the options, or to the device's own limits. */
void spill_set_limit(struct device *device);
/* Looks at the host again, unless it has just done so. */
void spills_review(void);
/* A move takes all of its room before it makes any page, so the host would seem to have that to spare still.
 * The limit is reviewed as a move begins, and stays until it ends. */
void spills_note_moving(bool moving);

/* What more could be evicted, were the host copies dropped. */
uint64_t spills_room(void);
/* So much of their host copies should go, for the limit's sake or the host's. */
uint64_t spills_surplus(void);
/* ENOSPC, and what to do about it. */
int spill_refuse(const struct device *spill, uint64_t bytes);
