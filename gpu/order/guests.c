/* Getting other users' ops out of an owner's way. */
#include "gpu/order/guests.h"

#include "gpu/base/list.h"
#include "gpu/order/residence.h"
#include "gpu/order/stream.h"
#include "gpu/records/lock.h"

#define TICK (50 * MILLISECOND)
#define OWNER_WAITED "the owner of a buffer had waited too long for this user's work on it"

static struct use_queue *watched;
static struct chore watching;

bool use_is_guest(const struct use *use)
{
    return use->op && !use->for_owner && use->claim.uid != use->storage->first_served;
}

bool guests_are_watched(const struct storage *storage)
{
    return storage->queue && storage->queue->prev_watched;
}

void guests_watch(struct storage *storage)
{
    chore_make_due(&watching);
    if (!guests_are_watched(storage))
        DL_APPEND2(watched, storage->queue, prev_watched, next_watched);
}

void guests_unwatch(struct storage *storage)
{
    if (guests_are_watched(storage))
        DL_DELETE2(watched, storage->queue, prev_watched, next_watched);
}

void guests_serve_first(struct storage *storage, uid_t owner)
{
    storage->first_served = owner;
    if (storage_uses(storage))
        guests_watch(storage);
}

/* An op that is not the first of its stream would have to wait anyway. */
bool guests_owner_waits(const struct storage *storage)
{
    const struct use *use;
    DL_FOREACH (storage_uses(storage), use)
        if ((use->for_owner || use->claim.uid == storage->first_served) &&
            (!use->op || use->op == use->op->stream->ops) && !use_may_go(use))
            return true;
    return false;
}

/* A guest that has not started, and that is to read the bytes as they are now. */
static bool could_read_a_copy(const struct use *use)
{
    const struct use *writer = storage_writers(use->storage);
    return use_is_guest(use) && use->access == READ && use->op->state == OP_QUEUED &&
           (!writer || writer->number > use->number);
}

/* Waits. One copy serves all such guests of that user, and counts against them. Without room, they stay. */
static void give_a_copy(struct use *guest)
{
    struct storage *storage = guest->storage, *copy;
    uid_t uid = guest->claim.uid;
    struct use reading = {.storage = storage, .access = READ, .end = ALL_BYTES}, *use, *next;
    if (storage->where.moving || storage->stranded_by)
        return;
    use_join(&reading);
    use_overtake(&reading, guest);
    residence_activate(&reading, 1);
    use_start(&reading);
    if (storage_clone(storage, uid, &copy) == 0) {
        DL_FOREACH_SAFE (storage_uses(storage), use, next)
            if (could_read_a_copy(use) && use->claim.uid == uid)
                op_replace_storage(use, copy);
        storage_unref(copy);
    }
    use_end(&reading);
}

/* Root's work is never failed. Guests behind the owner's own work have held no one up yet. */
static void fail_leading_guests(struct storage *storage)
{
    struct use *held_up = storage_uses(storage);
    while (held_up && (use_is_guest(held_up) || use_may_go(held_up)))
        held_up = held_up->next;
    for (struct use *use = storage_uses(storage), *next; use != held_up; use = next) {
        next = use->next;
        if (use_is_guest(use) && use->claim.uid != 0)
            op_cancel(use, OWNER_WAITED);
    }
}

/* Waits. */
static void look_after(struct storage *storage, uint64_t elapsed)
{
    if (!guests_owner_waits(storage)) {
        storage->queue->guests_delay = 0;
        return;
    }
    struct use *use, *reader = NULL;
    bool guest_leads = false;
    DL_FOREACH (storage_uses(storage), use) {
        if (!guest_leads && use_is_guest(use) && use_may_go(use))
            guest_leads = true;
        if (could_read_a_copy(use))
            reader = use;
    }
    if (guest_leads)
        storage->queue->guests_delay += elapsed;
    if (guest_leads && storage->queue->guests_delay > GUEST_PATIENCE)
        fail_leading_guests(storage);
    else if (reader)
        give_a_copy(reader);
}

/* The list may change at each wait, so each storage in turn goes from its head to its tail. */
static bool look_after_all(uint64_t elapsed)
{
    size_t count;
    struct use_queue *queue;
    DL_COUNT2(watched, queue, count, next_watched);
    while (count-- > 0 && (queue = watched)) {
        DL_DELETE2(watched, queue, prev_watched, next_watched);
        DL_APPEND2(watched, queue, prev_watched, next_watched);
        struct storage *storage = storage_ref(queue->uses->storage);
        look_after(storage, elapsed);
        storage_unref(storage);
    }
    return watched != NULL;
}

int guests_start(void)
{
    return chore_start(&watching, TICK, look_after_all);
}
