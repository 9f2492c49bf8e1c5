/* Choosing what to evict. A survey passes once along a device's storages, from the least recently used, and
 * stops when it has found enough. */
#pragma once

#include "gpu/residence/sleeper.h"

/* Of a unit. One is HELD by an attached process, a move, or the work that is looking for room. */
enum availability { IDLE, IN_USE, HELD };

/* Whoever finds it in use hears when that ends. */
enum availability unit_availability(struct storage *storage);
/* Likewise, for making room. */
enum availability victim_availability(struct storage *storage);

/* Notes that its owner's spill had no room for it, so that surveys pass over its like until the mover forgets
 * that. */
void survey_note_refusal(const struct storage *storage);
void survey_forget_refusals(const struct device *device);

/* What evicting would give, at best. */
struct survey {
    uint64_t idle_bytes, busy_bytes;
    struct storage **idle; /* one of each unit, oldest first, with a reference */
    struct storage **busy; /* likewise, with none: they are good until the lock is dropped */
    size_t idle_count, busy_count;

    /* What sleepers would let go of, like `busy`. The `ready` bytes are those of sleepers that are idle. */
    uint64_t lent_bytes, ready_bytes;
    struct lent {
        struct storage *storage;
        enum release release;
    } * lent;
    size_t lent_count;
    char obstacle[256]; /* why one would not; or empty */
};

/* What evicting must give. */
uint64_t shortage_bytes(struct shortage shortage);
struct survey survey_make(const struct account *account, struct shortage shortage);
void survey_clear(struct survey *survey);
