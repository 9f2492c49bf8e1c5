/* The watches that are asleep, by the objects that they wait for. */
#include "gpu/records/watch.h"

#include "gpu/base/list.h"
#include "gpu/base/threads.h"
#include "gpu/records/lock.h"
#include "gpu/records/record.h"

/* Most changes concern no watch. So that they need not search for one, ids are counted by their remainder. */
static unsigned watched[4096];
static struct watch *sleepers;
static uint64_t changes;

void watch_begin(struct watch *watch)
{
    *watch = (struct watch){0};
    sem_init(&watch->woken, 0, 0);
}

void watch_end(struct watch *watch)
{
    sem_destroy(&watch->woken);
    free(watch->ids);
}

void watch_add(struct watch *watch, uint32_t id)
{
    *APPEND(watch->ids, watch->count) = id;
}

static void wake(struct watch *watch)
{
    for (size_t i = 0; i < watch->count; i++)
        watched[watch->ids[i] % COUNT(watched)]--;
    watch->count = 0;
    DL_DELETE(sleepers, watch);
    watch->prev = NULL;
    sem_post(&watch->woken);
}

int watch_sleep(struct watch *watch, uint64_t deadline)
{
    /* The thread's own changes are no news to it. */
    records_commit();
    for (size_t i = 0; i < watch->count; i++)
        watched[watch->ids[i] % COUNT(watched)]++;
    DL_APPEND(sleepers, watch);
    lock_drop_for_long();
    int result = lock_context()->check();
    struct timespec until = timespec_of(deadline);
    if (result == 0 && !watch->interrupted)
        sem_clockwait(&watch->woken, CLOCK_MONOTONIC, &until);
    lock_take();
    if (watch->prev)
        wake(watch);
    while (sem_trywait(&watch->woken) == 0)
        continue;
    return watch->interrupted ? fail(EINTR, "interrupted") : result;
}

void watch_interrupt(struct watch *watch)
{
    watch->interrupted = true;
    sem_post(&watch->woken);
}

static bool waits_for(const struct watch *watch, uint32_t id)
{
    for (size_t i = 0; i < watch->count; i++)
        if (watch->ids[i] == id)
            return true;
    return false;
}

void watches_wake(uint32_t id)
{
    lock_assert_held();
    if (id == ANY_NAME_OR_STORAGE)
        changes++;
    for (struct watch *watch = sleepers, *next; watch && watched[id % COUNT(watched)] > 0; watch = next) {
        next = watch->next;
        if (waits_for(watch, id))
            wake(watch);
    }
}

void watches_wake_all(void)
{
    lock_assert_held();
    while (sleepers)
        wake(sleepers);
}

uint64_t watches_count_changes(void)
{
    return next_in_mount(&(uint64_t){changes});
}
