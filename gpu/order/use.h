/* Ordering. Whatever touches a storage first joins its queue of uses, and goes ahead when no earlier use
 * conflicts with it. Work joins all of its queues at once, so every wait is for something older, and there
 * can be no cycle. */
#pragma once

#include "gpu/memory/fault.h"

/* WRITE alone replaces all that it covers; with READ, it needs the old bytes to be good. EXCLUSIVE is
 * ordered as UPDATE is, but leaves the bytes as they are, as when it moves them. */
enum access { ORDER_ONLY = 0, READ = 1, WRITE = 2, UPDATE = READ | WRITE, EXCLUSIVE = UPDATE | 4 };

struct use {
    struct storage *storage;
    enum access access;
    uint64_t begin, end; /* offsets in the file */
    struct op *op;       /* NULL for a thread that does the work itself */
    uint64_t span;       /* the memory that an op's plan counts on */

    /* Set when it joins. */
    struct claim claim;
    uint64_t number;
    bool active;    /* see residence.h */
    bool looks;     /* see looks.h */
    bool for_owner; /* while it waits, so does the buffer's owner, whoever's it is */
    struct use *prev, *next, *prev_writer, *next_writer;
};

/* A storage's part, which it has only while it has uses. */
struct use_queue {
    struct use *uses, *writers;

    /* See guests.h. */
    uint64_t guests_delay; /* how long the buffer's owner has waited for other users' ops */
    struct use_queue *prev_watched, *next_watched;
};

/* The oldest use of a storage, and the oldest that writes. NULL if there is none. */
static inline struct use *storage_uses(const struct storage *storage)
{
    return storage->queue ? storage->queue->uses : NULL;
}

static inline struct use *storage_writers(const struct storage *storage)
{
    return storage->queue ? storage->queue->writers : NULL;
}

/* Joins the queue, which claims the storage until use_end(). */
void use_join(struct use *use);
/* Moves a read ahead of another read, whose bytes it then sees, or of a writer that has stopped. */
void use_overtake(struct use *use, struct use *other);
bool use_may_go(const struct use *use);
/* Waits. Called once the use may go, and is active: waits for transfers that are in its way. */
void use_start(struct use *use);
/* Does nothing to one that has ended, or is zeros, so it suits AUTO(). */
void use_end(struct use *use);
void uses_end(struct use *uses, size_t count);

/* Waits. Joins with each use, waits for their turn, and starts them. On failure they have ended. */
int uses_begin(struct use *uses, size_t count);
/* Likewise, and first brings back any that are evicted. */
int uses_begin_on_device(struct use *uses, size_t count);
int use_begin(struct use *use, struct storage *storage, enum access access, uint64_t begin, uint64_t end);
/* Uses that have begun keep their turns, and let their storages be evicted. Resuming waits. */
void uses_pause(struct use *uses, size_t count);
int uses_resume(struct use *uses, size_t count);

/* Waits. Moves a storage out of its slab or its pack, for good, so that it can be lent without its
 * neighbours. */
int storage_isolate(struct storage *storage);
