/* Moving storages between a device and its spill. What shares a pack's region moves together, as one *unit*;
 * any other storage is a unit by itself. When to move, and whom, is in survey.h and order/residence.h. */
#pragma once

#include "gpu/memory/storage.h"

/* Units come back in batches of about this much. One is on the bus while the next finds room, so what is
 * evicted for that goes the other way meanwhile. */
uint64_t batch_bytes(const struct device *device);

/* Whole units, one after another, with a reference to each storage. Starts as zeros. */
struct movers {
    struct storage **list;
    size_t count;
};

/* To go through the members of a storage's unit. */
struct storage *unit_first(const struct storage *storage);
struct storage *unit_next(const struct storage *member);
/* What it takes elsewhere, where a pack has no holes. */
uint64_t unit_bytes(const struct storage *storage);

/* Adds a unit in which no use is active, and marks it as `moving`, so that none begins. */
void movers_add(struct movers *movers, struct storage *storage);
/* Waits. Moves them all from their devices to the host or back, or on failure none. `displaced` says that
 * they make room for another user than their owner. */
int movers_move(const struct movers *movers, bool displaced);
/* Returns whether anyone has found one of them moving, and is to hear that it is over. */
bool movers_clear(struct movers *movers);
