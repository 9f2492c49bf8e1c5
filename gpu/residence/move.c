/* Moving units to host memory and back. */
#include "gpu/residence/move.h"

#include "gpu/memory/slot.h"
#include "gpu/records/lock.h"
#include "gpu/residence/convoy.h"

#define BATCH_MAX (256 * MIB)
#define BATCHES_IN_DEVICE 8

/* A storage's part of a move. */
struct leg {
    struct storage *storage;
    struct block target;

    /* In an eviction. */
    bool is_current;        /* the target has all of its bytes already */
    struct digest *digests; /* of what the device has, or NULL */
    uint64_t copied;
};

struct move {
    struct leg *legs, *end;
    bool evicts, displaced;
};

uint64_t batch_bytes(const struct device *device)
{
    return MIN(BATCH_MAX, divide_up(device->limit + 1, BATCHES_IN_DEVICE));
}

static struct storage *in_same_region(struct storage *member, const struct region *region)
{
    while (member && member->block.region != region)
        member = pack_next(member);
    return member;
}

struct storage *unit_first(const struct storage *storage)
{
    if (block_in_pack(&storage->block))
        return in_same_region(storage->pack->members, storage->block.region);
    return (struct storage *)storage;
}

struct storage *unit_next(const struct storage *member)
{
    return block_in_pack(&member->block) ? in_same_region(pack_next(member), member->block.region) : NULL;
}

uint64_t unit_bytes(const struct storage *storage)
{
    uint64_t bytes = 0;
    for (const struct storage *member = unit_first(storage); member; member = unit_next(member))
        bytes += member->block.size;
    return bytes;
}

void movers_add(struct movers *movers, struct storage *storage)
{
    for (struct storage *member = unit_first(storage); member; member = unit_next(member)) {
        assert(!member->where.active && !member->attached && !member->where.moving && member->block.region);
        member->where.moving = true;
        *APPEND(movers->list, movers->count) = storage_ref(member);
    }
}

bool movers_clear(struct movers *movers)
{
    bool wanted = false;
    for (size_t i = 0; i < movers->count; i++) {
        struct whereabouts *where = &movers->list[i]->where;
        wanted = wanted || where->wanted;
        where->moving = where->wanted = false;
        storage_unref(movers->list[i]);
    }
    free(movers->list);
    return wanted;
}

static struct leg *unit_end(const struct move *move, struct leg *leg)
{
    const struct block *first = &leg++->storage->block;
    while (leg < move->end && block_in_pack(first) && leg->storage->block.region == first->region)
        leg++;
    return leg;
}

static bool has_host_copies(const struct leg *leg, const struct leg *end)
{
    while (leg < end && leg->storage->where.host_copy.size == leg->storage->block.size)
        leg++;
    return leg == end;
}

static int allocate_unit(struct leg *leg, const struct leg *end, struct account *holder)
{
    const struct storage *first = leg->storage;
    if (!block_in_pack(&first->block))
        return block_allocate(holder, NULL, first->block.size, first->alone, &leg->target);
    AUTO(block_free) struct block whole = {0};
    TRY(block_allocate_for_pack(holder, NULL, unit_bytes(first), &whole));
    for (; leg < end; leg++)
        leg->target = block_cut(&whole, leg->storage->block.size);
    return 0;
}

/* Host copies serve even when stale, since host memory that is there already is quicker to fill. */
static int find_host_room(const struct move *move, struct leg *start, const struct leg *end)
{
    bool has_targets = has_host_copies(start, end);
    for (struct leg *leg = start; leg < end; leg++) {
        leg->is_current = has_targets && host_copy_is_current(leg->storage);
        if (has_targets)
            leg->target = host_copy_take(leg->storage);
        else
            host_copy_drop(leg->storage);
    }
    if (has_targets)
        return 0;
    const struct storage *first = start->storage;
    struct account *holder = spill_account(first->account);
    uint64_t allowance = move->displaced ? first->block.region->size : 0;
    holder->displaced += allowance;
    int result = allocate_unit(start, end, holder);
    holder->displaced -= allowance;
    return result;
}

/* A copy of a small storage would hold a whole slab for the sake of microseconds. */
static bool is_worth_a_copy(const struct block *block)
{
    return !block->slab || block_in_pack(block);
}

static bool wants_digests(const struct leg *leg, const struct device *device)
{
    return !leg->is_current && is_worth_a_copy(&leg->target) && storage_device(leg->storage) == device;
}

/* Unlocked. All in one call, since a kernel may first have to wait out another process's time slice. After a
 * failure there are no digests, and so everything is copied. */
static void take_digests(const struct move *move, struct device *device)
{
    AUTO_FREE struct portion *portions = NULL;
    size_t count = 0;
    for (const struct leg *leg = move->legs; leg < move->end; leg++) {
        const struct block *block = &leg->storage->block;
        for (uint64_t at = 0; wants_digests(leg, device) && at < block->size; at += GRANULE)
            *APPEND(portions, count) = (struct portion){.address = block_address(block) + at,
                                                        .size = MIN(GRANULE, block->size - at)};
    }
    if (count == 0 || device_digest(device, portions, count) < 0)
        return;
    const struct portion *next = portions;
    for (struct leg *leg = move->legs; leg < move->end; leg++) {
        size_t length = divide_up(leg->storage->block.size, GRANULE);
        if (wants_digests(leg, device))
            leg->digests = must(calloc(length, sizeof *leg->digests));
        for (size_t i = 0; wants_digests(leg, device) && i < length; i++)
            leg->digests[i] = next++->digest;
    }
}

static bool is_unchanged(const struct leg *leg, size_t granule)
{
    const struct digest *before = leg->storage->where.digests;
    if (!before || !leg->digests)
        return false;
    struct digest now = leg->digests[granule];
    return (now.low || now.high) && now.low == before[granule].low && now.high == before[granule].high;
}

/* Unlocked. */
static int add_changes(const struct move *move, struct convoy *convoy)
{
    for (size_t i = 0; i < device_count; i++)
        take_digests(move, devices[i]);
    for (struct leg *leg = move->legs; leg < move->end; leg++) {
        const struct block *block = &leg->storage->block;
        for (uint64_t at = 0; !leg->is_current && at < block->size; at += GRANULE) {
            if (is_unchanged(leg, at / GRANULE))
                continue;
            uint64_t size = MIN(GRANULE, block->size - at);
            TRY(convoy_add(convoy, block, &leg->target, at, size));
            leg->copied += size;
        }
    }
    return 0;
}

static int fill_host(const struct move *move)
{
    for (struct leg *start = move->legs, *end; start < move->end; start = end) {
        end = unit_end(move, start);
        TRY(find_host_room(move, start, end));
    }
    struct convoy convoy = {.to_host = true};
    lock_drop_for_long();
    int result = convoy_finish(&convoy, add_changes(move, &convoy));
    lock_take();
    return result;
}

/* Unlocked. */
static int send_back(const struct leg *leg, const struct leg *end, struct convoy *convoy)
{
    for (; leg < end; leg++)
        TRY(convoy_add(convoy, &leg->target, &leg->storage->block, 0, leg->storage->block.size));
    return convoy_send(convoy);
}

/* Gives the end of the batch that starts there. Its room is made at once, which is quicker than for each
 * unit. Small blocks may find places in slabs. */
static int find_device_room(const struct move *move, struct leg *start, struct leg **end)
{
    const struct account *account = start->storage->account;
    uint64_t bytes = 0;
    for (*end = start; *end < move->end && bytes < batch_bytes(account->device); *end = unit_end(move, *end))
        if ((*end)->storage->account == account && is_worth_a_copy(&(*end)->storage->block))
            bytes += unit_bytes((*end)->storage);
    TRY(account_check(account, bytes));
    for (struct leg *next; start < *end; start = next) {
        next = unit_end(move, start);
        TRY(allocate_unit(start, next, start->storage->account));
    }
    return 0;
}

static int send_batches(const struct move *move, struct convoy *convoy)
{
    for (struct leg *start = move->legs, *end; start < move->end; start = end) {
        TRY(find_device_room(move, start, &end));
        lock_drop_for_long();
        int result = send_back(start, end, convoy);
        lock_take();
        TRY(result);
    }
    return 0;
}

static int fill_device(const struct move *move)
{
    struct convoy convoy = {0};
    int result = send_batches(move, &convoy);
    lock_drop_for_long();
    result = convoy_finish(&convoy, result);
    lock_take();
    return result;
}

/* Gives the old block. */
static struct block change_blocks(const struct leg *leg, bool displaced)
{
    struct storage *storage = leg->storage;
    struct block old = storage->block;
    if (!block_in_pack(&old))
        pack_leave(storage);
    storage->block = leg->target;
    storage->where.displaced = displaced;
    storage_recount(storage);
    return old;
}

static void arrive_on_host(const struct leg *leg, bool displaced)
{
    struct storage *storage = leg->storage;
    struct device *device = storage_device(storage);
    struct block old = change_blocks(leg, displaced);
    device->evictions++;
    device->bytes_evicted += old.size;
    device->bytes_unchanged += old.size - leg->copied;
    /* The new region will not show that a process could have written to the old one. */
    if (old.region->shared)
        storage_doubt_caches(storage);
    if (!leg->is_current)
        host_digests_keep(storage, leg->digests);
    block_free(&old);
}

static void arrive_on_device(const struct leg *leg)
{
    struct storage *storage = leg->storage;
    struct device *device = storage_device(storage);
    struct block old = change_blocks(leg, false);
    device->returns++;
    device->bytes_returned += old.size;
    if (is_worth_a_copy(&old))
        host_copy_keep(storage, old);
    else
        block_free(&old);
}

static void abandon(struct leg *leg, bool evicts)
{
    if (evicts && leg->target.region)
        host_copy_drop(leg->storage);
    block_free(&leg->target);
    free(leg->digests);
}

int movers_move(const struct movers *movers, bool displaced)
{
    lock_assert_held();
    if (movers->count == 0)
        return 0;
    AUTO_FREE struct leg *legs = NULL;
    TRY(host_allocate(movers->count * sizeof *legs, &legs));
    struct move move = {legs, legs + movers->count, !storage_is_evicted(movers->list[0]), displaced};
    for (size_t i = 0; i < movers->count; i++) {
        legs[i].storage = movers->list[i];
        storage_await_transfers(legs[i].storage, 0, ALL_BYTES, true);
    }
    int result = move.evicts ? fill_host(&move) : fill_device(&move);
    for (struct leg *leg = legs; leg < move.end; leg++)
        if (result < 0)
            abandon(leg, move.evicts);
        else if (move.evicts)
            arrive_on_host(leg, displaced);
        else
            arrive_on_device(leg);
    return result;
}
