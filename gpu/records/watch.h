/* Sleeping until certain objects change. Unlike lock_wait(), it costs the rest of the server nothing, and so
 * suits a wait of hours. Objects are named by their records, since every lasting change is committed there.
 *
 * All of it is under the server's lock, unless it says otherwise. */
#pragma once

#include "common/base.h"

#include <semaphore.h>
#include <stdatomic.h>

/* In place of an id: any name and any storage in the mount. */
#define ANY_NAME_OR_STORAGE UINT32_MAX

struct watch {
    uint32_t *ids;
    size_t count;
    sem_t woken;
    atomic_bool interrupted;
    struct watch *prev, *next;
};

void watch_begin(struct watch *watch);
void watch_end(struct watch *watch);
void watch_add(struct watch *watch, uint32_t id);
/* Waits until an object that was added changes, or until `deadline`, or for no reason, and then forgets those
 * objects. The lock must have been kept since they were looked at. Fails as lock_wait() does. */
int watch_sleep(struct watch *watch, uint64_t deadline);
/* Needs no lock. Makes that fail with EINTR, now or later. */
void watch_interrupt(struct watch *watch);

/* Commits call this. So does a change that no record shows. */
void watches_wake(uint32_t id);
void watches_wake_all(void);
/* How often they have been woken for ANY_NAME_OR_STORAGE, as a number that never repeats. */
uint64_t watches_count_changes(void);
