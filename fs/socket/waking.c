/* Moving all of a member's memory, and finding it room. */
#include "fs/socket/member.h"

#include "gpu/order/residence.h"
#include "gpu/records/lock.h"

/* A process may have imported one buffer twice. */
static bool is_first_of_its_storage(const struct loan *loan)
{
    const struct loan *first = loan->claim.storage->loans;
    while (first->sleeper != loan->sleeper)
        first = first->next_sharer;
    return first == loan;
}

int member_list_uses(const struct member *member, struct member_uses *list)
{
    TRY(host_allocate((HASH_COUNT(member->allocations) + 1) * sizeof *list->uses, &list->uses));
    for (const struct loan *loan = member->sleeper.loans; loan; loan = loan->next)
        if (is_first_of_its_storage(loan))
            list->uses[list->count++] =
                (struct use){.storage = storage_ref(loan->claim.storage), .access = READ, .end = ALL_BYTES};
    return 0;
}

void member_uses_clear(struct member_uses *list)
{
    uses_end(list->uses, list->count);
    while (list->count > 0)
        storage_unref(list->uses[--list->count].storage);
    free(list->uses);
}

/* What it shares with a process that is awake stays. */
static int try_evicting(const struct member *member)
{
    AUTO(member_uses_clear) struct member_uses list = {0};
    TRY(member_list_uses(member, &list));
    size_t count = 0;
    for (size_t i = 0; i < list.count; i++)
        if (list.uses[i].storage->attached)
            storage_unref(list.uses[i].storage);
        else
            list.uses[count++] = list.uses[i];
    list.count = count;
    return residence_try(list.uses, list.count, ON_HOST);
}

int member_evict(struct member *member)
{
    while (member->sleeper.asleep && !member->is_waking) {
        int result = try_evicting(member);
        if (result != -EBUSY_FOR_NOW)
            return result;
        lock_wait_firmly();
    }
    return 0;
}

static bool must_give_way(const struct member_uses *list)
{
    for (size_t i = 0; i < list->count; i++)
        if (precedence_is_others(storage_device(list->uses[i].storage)))
            return true;
    return false;
}

/* One that is stopped would take the device, and be unable to give it back. */
static int await_turn(const struct member *member, const struct member_uses *list, uint64_t *switch_time)
{
    for (;;) {
        TRY(member_check_alive(member));
        if (process_is_stopped(member->sleeper.pid))
            return fail(EAGAIN, "the process is stopped");
        uint64_t seen = residence_chances(), start = clock_now();
        int result = must_give_way(list) ? -EBUSY_FOR_NOW : residence_try(list->uses, list->count, ON_DEVICE);
        *switch_time = clock_now() - start;
        if (result != -EBUSY_FOR_NOW)
            return result;
        if (residence_chances() == seen)
            TRY(lock_wait());
    }
}

/* The device may have been made smaller, and the process may have allocated meanwhile. */
static int check_resident(const struct member *member)
{
    TRY(member_check_alive(member));
    for (const struct loan *loan = member->sleeper.loans; loan; loan = loan->next)
        if (storage_is_evicted(loan->claim.storage) || loan->claim.storage->where.moving)
            return fail(ENOSPC, "a buffer is too large for device %s",
                        storage_device(loan->claim.storage)->id);
    return 0;
}

/* As for an attach, what was queued on its buffers while it slept comes first. */
static int wake(struct member *member)
{
    AUTO(member_uses_clear) struct member_uses list = {0};
    uint64_t switch_time;
    TRY(member_list_uses(member, &list));
    TRY(await_turn(member, &list, &switch_time));
    TRY(uses_begin_on_device(list.uses, list.count));
    TRY(check_resident(member));
    sleeper_wake(&member->sleeper, switch_time);
    member->waking++;
    record_touch(member->id);
    for (size_t i = 0; i < list.count; i++)
        precedence_give_up(storage_device(list.uses[i].storage));
    return 0;
}

/* Its report that it sleeps may still be on its way, and the request says as much. Whoever asked for that
 * sleep then has its room first. */
int member_wake(struct exchange *exchange)
{
    struct member *member = exchange->member;
    allocations_end_vacant(member);
    if (exchange->request.size && exchange->request.hold == member->waking) {
        sleeper_note_sleep(&member->sleeper);
        record_touch(member->id);
        residence_announce_chance();
    }
    member->is_waking = true;
    int result = member->sleeper.asleep ? wake(member) : 0;
    member->is_waking = false;
    exchange->reply.done = member->waking;
    lock_wake();
    return result;
}

int member_measure(struct exchange *exchange)
{
    struct node *directory;
    TRY(member_directory(exchange, &directory));
    struct device *device = directory->device;
    uint64_t spare = device_free_bytes(device), own = 0, away = 0;
    for (const struct loan *loan = exchange->member->sleeper.loans; loan; loan = loan->next) {
        const struct storage *storage = loan->claim.storage;
        if (storage_device(storage) != device)
            continue;
        own += storage->block.size;
        away += storage_is_evicted(storage) ? storage->block.size : 0;
    }
    const struct account *account = device_account(device, exchange->member->uid);
    uint64_t on_device = spare + residence_could_free(account, false);
    uint64_t of_user = excess(device->user_limit, account->used) + residence_could_free(account, true);
    exchange->reply.done = excess(MIN(on_device, of_user), away) / GRANULE * GRANULE;
    exchange->reply.mapped = exchange->reply.done + own;
    return 0;
}

int member_make_room(struct exchange *exchange)
{
    struct node *directory;
    TRY(member_directory(exchange, &directory));
    struct device *device = directory->device;
    if (exchange->request.size > device->facts.memory)
        return fail(ENOSPC, "device %s has no more than %" PRIu64 " bytes", device->id, device->facts.memory);
    error_set("no room on device %s for the driver's own memory", device->id);
    TRY(residence_make_room_for_worker(device_account(device, exchange->member->uid),
                                       MAX(exchange->request.size, GRANULE)));
    device_settle(device);
    regions_await_release();
    return 0;
}
