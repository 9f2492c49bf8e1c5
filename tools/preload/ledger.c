/* The ledger, as a tree that is ordered by address. */
#include "tools/preload/ledger.h"

#include <pthread.h>
#include <search.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;

void ledger_lock(void)
{
    pthread_mutex_lock(&lock);
}

void ledger_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

/* The memory stays the parent's. */
static void forget_in_child(void)
{
    tree = NULL;
    ledger_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(ledger_lock, ledger_unlock, forget_in_child);
}

/* Lots that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const struct lot *a = left, *b = right;
    if (a->address < b->address)
        return b->address - a->address < a->size ? 0 : -1;
    return a->address - b->address < b->size ? 0 : 1;
}

static struct lot *overlapping(uint64_t address, uint64_t size)
{
    struct lot **found = tfind(&(struct lot){.address = address, .size = size}, &tree, compare);
    return found ? *found : NULL;
}

static void discard(struct lot *lot)
{
    if (!lot->allocation)
        program_count_outside(lot->device, -(int64_t)lot->size);
    tdelete(lot, &tree, compare);
    free(lot);
}

void ledger_add(const struct lot *lot)
{
    struct lot *copy = NEW(struct lot);
    *copy = *lot;
    ledger_lock();
    /* A graph frees its allocations with no call. */
    for (struct lot *stale; (stale = overlapping(lot->address, lot->size));)
        discard(stale);
    must(tsearch(copy, &tree, compare));
    if (!lot->allocation)
        program_count_outside(lot->device, (int64_t)lot->size);
    ledger_unlock();
}

bool ledger_find_within(uint64_t address, uint64_t size, struct lot *lot)
{
    ledger_lock();
    const struct lot *found = overlapping(address, size);
    if (found)
        *lot = *found;
    ledger_unlock();
    return found;
}

bool ledger_find(uint64_t address, struct lot *lot)
{
    return ledger_find_within(address, 1, lot);
}

bool ledger_take(uint64_t address, struct lot *lot)
{
    ledger_lock();
    struct lot *found = overlapping(address, 1);
    bool starts_there = found && found->address == address;
    if (starts_there) {
        *lot = *found;
        discard(found);
    }
    ledger_unlock();
    return starts_there;
}

struct gathering {
    CUcontext context;
    struct lot *lots;
    size_t count;
};

static void gather(const void *node, VISIT visit, void *context)
{
    struct gathering *gathering = context;
    const struct lot *lot = *(struct lot *const *)node;
    if ((visit == postorder || visit == leaf) && lot->context == gathering->context)
        *APPEND(gathering->lots, gathering->count) = *lot;
}

size_t ledger_take_all(CUcontext context, struct lot **lots)
{
    struct gathering gathering = {.context = context};
    ledger_lock();
    twalk_r(tree, gather, &gathering);
    for (size_t i = 0; i < gathering.count; i++)
        discard(overlapping(gathering.lots[i].address, 1));
    ledger_unlock();
    *lots = gathering.lots;
    return gathering.count;
}
