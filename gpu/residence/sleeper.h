/* Sleepers: processes that have storages attached, and agree to unmap them when asked. Each such storage is
 * a *loan*. It is managed, and counts as `attached` only while its sleeper is awake, so that it is evicted
 * as any other is once the process sleeps.
 *
 * A busy sleeper is given the rest of its *turn* first, which is several times as long as a switch takes.
 * Whoever has waited longest for sleepers has *precedence* on the device. None that has been put to sleep
 * since that wait began may wake, so it cannot take its room straight back, and turns go round in order. */
#pragma once

#include "gpu/memory/storage.h"

struct sleeper {
    /* Set by its owner. None waits. Times are nanoseconds, as in struct gpufs_order. */
    void (*send_to_sleep)(struct sleeper *, uint64_t turn_left, uint64_t pause, uint64_t timeout);
    void (*rouse)(struct sleeper *);
    bool (*is_stopped)(const struct sleeper *);
    pid_t pid;

    bool asleep;
    struct loan *loans;
    uint64_t last_used;
    uint64_t turn_began, switch_time; /* how long it took to get its memory for this turn */
    uint64_t due;                     /* when its turn ends, if it has been asked to sleep; or 0 */
    uint64_t made_way_at;             /* when it last slept because it was asked */
    bool was_overdue;                 /* then */
    uint64_t roused_by, gave_up_at;
    char why[160]; /* it gave up */
    uint64_t looked_at;
    bool was_stopped; /* then */
};

struct loan {
    struct sleeper *sleeper;
    struct claim claim;
    struct loan *prev, *next;               /* of the sleeper */
    struct loan *prev_sharer, *next_sharer; /* of the storage, which has several if it is shared */
};

/* Whether a sleeper may have it mapped. */
static inline bool storage_is_lent_out(const struct storage *storage)
{
    return storage->loans && storage->attached;
}

/* The storage must be on its device and not moving, unless the sleeper is asleep. */
void loan_begin(struct loan *loan, struct sleeper *sleeper, struct storage *storage);
void loan_end(struct loan *loan);

/* What its owner hears from the process. To wake, all of its storages must be as for a loan's beginning. */
void sleeper_wake(struct sleeper *sleeper, uint64_t switch_time);
void sleeper_note_sleep(struct sleeper *sleeper);
void sleeper_note_use(struct sleeper *sleeper);
void sleeper_note_refusal(struct sleeper *sleeper, const char *why);

/* Says whose request the calling thread serves, or NULL. None of its loans is evicted for that. */
void sleeper_act_for(const struct sleeper *sleeper);
bool thread_acts_for_sleeper(void);
/* Whether a storage is lent to that one. */
bool storage_is_own_loan(const struct storage *storage);

/* Whether that one must let another have the device first. */
bool precedence_is_others(const struct device *device);
/* Takes it if no one has waited longer, or renews it. It lapses soon by itself. `since` is when the wait
 * began, unless it is a sleeper's. */
void precedence_claim(struct device *device, uint64_t since);
void precedence_give_up(struct device *device);

/* How the processes that have a storage attached may come to let go, from the first choice to the last. */
enum release { WHEN_ASKED, AS_AGREED, AFTER_TURN, OVERDUE, NEVER };
/* With NEVER it leaves the reason as an error. */
enum release storage_release(const struct storage *storage);
/* Asks them all, for one that is not NEVER released. */
void storage_recall(const struct storage *storage, bool at_once);
/* Asks those that sleep to wake, with a `mark` that is the same for the storages of one request. */
void storage_rouse(const struct storage *storage, uint64_t mark);
/* Whether one that was asked at that time has not woken since, and is still worth waiting for. */
bool storage_may_wake(const struct storage *storage, uint64_t since);
/* Lets them be asked again, though they gave up a moment ago. */
void storage_forget_refusals(const struct storage *storage);
