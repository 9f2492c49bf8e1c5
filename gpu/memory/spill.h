/* What a storage's place means for the counts and the lists. An *evicted* storage has its block in its
 * device's spill. When it comes back it keeps that block as a *host copy*, so that the next eviction has
 * to move only what has changed. Host copies are dropped when a spill needs their room. */
#pragma once

#include "gpu/memory/block.h"

struct storage;

/* A storage's part. */
struct whereabouts {
    /* What keeps it where it is: uses that have begun, work that is being brought its other storages, and
     * threads that are taking memory for it. */
    unsigned active, needed, growing;
    bool moving;
    bool wanted; /* someone is to hear when it is no longer active or moving */

    /* Of the bytes that the host has, evicted or as a copy: their generation, and their digests or NULL. */
    uint64_t host_generation;
    struct digest *digests; /* one for each GRANULE */
    size_t digest_count;
    /* A process ended while it could write to it, and its kernels may outlast its connection. */
    bool abandoned;

    /* While it is on its device. */
    uint64_t last_used;
    struct storage *prev_evictable, *next_evictable;
    struct block host_copy;
    struct storage *prev_copied, *next_copied;

    /* While it is evicted. */
    bool displaced; /* for the sake of another user than its owner */
    struct account *spilled_by;
    uint64_t spilled, spilled_displaced; /* the bytes that were counted */
};

struct account *spill_account(const struct account *account);
/* Where new memory goes: a managed storage that could never fit on its device starts on the host. */
struct account *spill_first_holder(const struct storage *storage, uint64_t bytes);

/* Follows each change to a storage's block, or to `managed`. */
void storage_recount(struct storage *storage);
void storage_note_use(struct storage *storage);
/* Whether it is on its device's list. */
bool storage_is_evictable(const struct storage *storage);

/* Takes over the block, which has the storage's present bytes. */
void host_copy_keep(struct storage *storage, struct block block);
bool host_copy_is_current(const struct storage *storage);
/* For a storage that has just been evicted. Takes over the digests of its bytes, which may be NULL. */
void host_digests_keep(struct storage *storage, struct digest *digests);
/* Hands it over, or an empty block. The digests stay, until the next function drops them too. */
struct block host_copy_take(struct storage *storage);
void host_copy_drop(struct storage *storage);
/* Drops the oldest that hold so many bytes: of that account, or with NULL of any. False if there is none. */
bool host_copies_drop(const struct account *holder, uint64_t bytes);
