/* Packs: storages that arrived together, and share one region so that a process maps them all at once. A
 * place in it is never used again, since whoever mapped the region may still reach it. So a pack gets holes
 * as its members are freed or *step out* to be attached alone, until data/tidy.c gathers them in a new
 * region.
 *
 * A storage that steps out of a slab becomes a pack of one, and is gathered back into a slab. */
#pragma once

#include "gpu/device/device.h"
#include "gpu/records/lock.h"

struct content;

struct pack {
    uint32_t id;
    struct device *device;
    struct storage *members;
    bool from_slab;
    uint64_t surveyed;
    uint64_t last_used; /* of the member that was used last; 0 if that has left */
    uint64_t tidy_at;   /* when it will have been left alone for long enough; 0 if there is no need */
    struct pack *prev, *next;
};

extern struct pack *packs;
extern const struct record_kind pack_records;
/* Due whenever a pack has a `tidy_at`. */
extern struct chore tidying;

size_t pack_count(const struct pack *pack);

/* Waits. Gives zeroed memory to contents whose storages are empty, and of one account. */
int pack_fill(struct content *contents, size_t count);
/* Likewise, but the bytes of the contents themselves may be a leftover's: see leftover.h. */
int pack_fill_for_overwriting(struct content *contents, size_t count, uint64_t sandbox);
/* Follows whatever may have left it with memory to give back. */
void pack_disturb(struct pack *pack);
/* Makes the pack if that is NULL. */
void pack_join(struct pack **pack, struct storage *storage);
/* For good. Any storage may. */
void pack_leave(struct storage *storage);

/* These wait, and need a use that writes all of each storage. On failure nothing has changed. */

/* Moves a storage that has neighbours to a region of its own. */
int pack_step_out(struct storage *storage);
/* Moves members of one pack to a new region, with no gaps. */
int pack_gather(struct storage *const *members, size_t count);
