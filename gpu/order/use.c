/* The queue of uses on each storage. Those that write are on a second list too, so that thousands of reads of
 * one storage never look at each other. */
#include "gpu/order/use.h"

#include "gpu/base/list.h"
#include "gpu/memory/slot.h"
#include "gpu/order/guests.h"
#include "gpu/order/looks.h"
#include "gpu/order/op.h"
#include "gpu/order/residence.h"
#include "gpu/order/stream.h"
#include "gpu/records/lock.h"

/* How long a thread keeps a turn on one storage while it waits for its turn on another. */
#define HOLD_AND_WAIT_MAX (500 * MILLISECOND)

void use_join(struct use *use)
{
    static uint64_t last_number;
    struct storage *storage = use->storage;
    lock_assert_held();
    claim_begin(&use->claim, storage, use->op ? use->op->stream->account->uid : lock_context()->uid);
    use->number = last_number += 2; /* the odd ones are for use_overtake() */
    use->looks = use->access == READ && thread_looks();
    use->for_owner = use->op ? use->op->vital : lock_context()->blocks_writers;
    if (!storage->queue)
        storage->queue = NEW(struct use_queue);
    DL_APPEND(storage->queue->uses, use);
    if (use->access & WRITE)
        DL_APPEND2(storage->queue->writers, use, prev_writer, next_writer);
    if (use_is_guest(use))
        guests_watch(storage);
}

void use_overtake(struct use *use, struct use *other)
{
    assert(use->access == READ && use->storage == other->storage && use->number > other->number);
    DL_DELETE(use->storage->queue->uses, use);
    use->number = other->number - 1;
    DL_PREPEND_ELEM(use->storage->queue->uses, other, use);
}

static bool conflict(const struct use *a, const struct use *b)
{
    return ((a->access | b->access) & WRITE) && a->begin < b->end && b->begin < a->end;
}

static bool holds_up(const struct use *earlier, const struct use *use)
{
    return conflict(earlier, use) && !op_may_follow(use->op, earlier->op);
}

/* The uses that another can conflict with: all for one that writes, and otherwise the writers. */
static struct use *next_rival(const struct use *rival, bool of_a_writer)
{
    return of_a_writer ? rival->next : rival->next_writer;
}

bool use_may_go(const struct use *use)
{
    const struct use_queue *queue = use->storage->queue;
    bool writes = use->access & WRITE;
    for (const struct use *earlier = writes ? queue->uses : queue->writers;
         earlier && earlier->number < use->number; earlier = next_rival(earlier, writes))
        if (holds_up(earlier, use))
            return false;
    return true;
}

void use_start(struct use *use)
{
    assert(use_may_go(use) && use->active);
    storage_await_transfers(use->storage, use->begin, use->end, use->access & WRITE);
    if (use->access == EXCLUSIVE)
        storage_doubt_caches(use->storage);
    else if (use->access & WRITE)
        storage_new_generation(use->storage);
}

static bool writes_everything(const struct use *use)
{
    return (use->access & WRITE) && use->begin == 0 && use->end == ALL_BYTES;
}

/* Those behind a writer of everything wait for it anyway. The end of a read can free only a writer. */
static void wake_those_behind(const struct use *ended, struct use *next)
{
    bool wrote = ended->access & WRITE;
    struct use *first_writer = ended->storage->queue->writers;
    if (first_writer && first_writer->number < ended->number && writes_everything(first_writer))
        return;
    for (struct use *later = wrote ? next : first_writer; later; later = next_rival(later, wrote)) {
        if (later->op)
            op_reconsider(later->op);
        else if (conflict(ended, later))
            lock_wake();
        if (writes_everything(later))
            break;
    }
}

void use_end(struct use *use)
{
    struct storage *storage = use->storage;
    struct use *next = use->next;
    if (!use->claim.storage)
        return;
    lock_assert_held();
    DL_DELETE(storage->queue->uses, use);
    if (use->access & WRITE)
        DL_DELETE2(storage->queue->writers, use, prev_writer, next_writer);
    wake_those_behind(use, next);
    if (use->active)
        residence_deactivate(use);
    if (!storage->queue->uses) {
        guests_unwatch(storage);
        free(storage->queue);
        storage->queue = NULL;
    }
    claim_end(&use->claim);
}

void uses_end(struct use *uses, size_t count)
{
    for (size_t i = 0; i < count; i++)
        use_end(&uses[i]);
}

static size_t first_held_up(const struct use *uses, size_t count)
{
    size_t place = 0;
    while (place < count && use_may_go(&uses[place]))
        place++;
    return place;
}

/* A turn that is held for long would hold up others, who may not even be able to see the busy storage. So the
 * thread lets the rest go and waits for that one alone, after which all must join again. */
static int await_alone(struct use *uses, size_t count, size_t busy)
{
    for (size_t i = 0; i < count; i++)
        if (i != busy)
            use_end(&uses[i]);
    while (!use_may_go(&uses[busy]))
        TRY(lock_wait());
    return -ERESTART;
}

static int join_and_await(struct use *uses, size_t count, enum residence residence)
{
    /* Waiting for room with a turn in hand would hold others up, so that comes first. */
    if (residence != ANYWHERE)
        TRY(residence_await(uses, count, residence));
    for (size_t i = 0; i < count; i++)
        use_join(&uses[i]);
    uint64_t start = 0;
    for (size_t busy; (busy = first_held_up(uses, count)) < count;) {
        if (start == 0)
            start = clock_now();
        if (count > 1 && clock_now() - start > HOLD_AND_WAIT_MAX)
            return await_alone(uses, count, busy);
        TRY(lock_wait());
    }
    return residence_await(uses, count, residence);
}

static int begin_at(struct use *uses, size_t count, enum residence residence)
{
    lock_assert_held();
    for (size_t i = 0; i < count; i++)
        TRY(storage_check_reachable(uses[i].storage));
    for (size_t i = 0; i < count; i++)
        storage_ref(uses[i].storage);
    int result;
    do {
        result = join_and_await(uses, count, residence);
        if (result < 0)
            uses_end(uses, count);
    } while (result == -ERESTART);
    if (result == 0)
        residence_activate(uses, count);
    for (size_t i = 0; i < count; i++) {
        if (result == 0)
            use_start(&uses[i]);
        storage_unref(uses[i].storage);
    }
    return result;
}

void uses_pause(struct use *uses, size_t count)
{
    for (size_t i = 0; i < count; i++)
        residence_deactivate(&uses[i]);
}

int uses_resume(struct use *uses, size_t count)
{
    TRY(residence_await(uses, count, ANYWHERE));
    residence_activate(uses, count);
    return 0;
}

int uses_begin(struct use *uses, size_t count)
{
    return begin_at(uses, count, ANYWHERE);
}

int uses_begin_on_device(struct use *uses, size_t count)
{
    return begin_at(uses, count, ON_DEVICE);
}

int use_begin(struct use *use, struct storage *storage, enum access access, uint64_t begin, uint64_t end)
{
    *use = (struct use){.storage = storage, .access = access, .begin = begin, .end = end};
    return uses_begin(use, 1);
}

int storage_isolate(struct storage *storage)
{
    if (storage->alone && !storage->block.slab && !storage->pack)
        return 0;
    TRY(storage_check_reachable(storage));
    storage->alone = true;
    record_touch(storage->id);
    /* A move, or a use in the queue, may be part-way through choosing a block. */
    if (storage->block.slab || storage->pack || storage->where.moving ||
        (!storage->block.region && storage->queue)) {
        AUTO(use_end) struct use use = {0};
        TRY(use_begin(&use, storage, EXCLUSIVE, 0, ALL_BYTES));
        if (storage->block.slab)
            return storage_move(storage, storage->block.size);
        pack_leave(storage);
    }
    return 0;
}
