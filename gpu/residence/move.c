/* Moving units to host memory and back. Pinning the spill would take longer than the copy, so threads pass
 * the bytes through pinned slots, as for `put`. */
#include "gpu/residence/move.h"

#include "gpu/base/threads.h"
#include "gpu/memory/slot.h"
#include "gpu/records/lock.h"

/* An eviction has a thread for each chunk of the spill. Coming back is bound by the bus, so fewer threads
 * take short stretches as they become free. */
#define EVICTING_THREADS 16
#define RETURNING_THREADS 12
#define STRETCHES_FOR_A_THREAD 8
#define STRETCH_MIN (8 * MIB)

/* A storage's part of a move. */
struct leg {
    struct storage *storage;
    struct block target;
    uint64_t begin, end; /* with all the bytes that must be copied taken end to end */
};

struct move {
    struct leg *legs, *end;
    bool evicts, displaced;
    uint64_t bytes, stretches;
};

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
static int plan_unit(struct move *move, struct leg *start, const struct leg *end)
{
    bool has_targets = move->evicts && has_host_copies(start, end);
    for (struct leg *leg = start; leg < end; leg++) {
        leg->begin = move->bytes;
        if (!has_targets || !host_copy_is_current(leg->storage))
            move->bytes += leg->storage->block.size;
        leg->end = move->bytes;
        if (has_targets)
            leg->target = host_copy_take(leg->storage);
        else
            host_copy_drop(leg->storage);
    }
    if (has_targets)
        return 0;
    const struct storage *first = start->storage;
    struct account *holder = move->evicts ? spill_account(first->account) : first->account;
    uint64_t allowance = move->displaced ? first->block.region->size : 0;
    holder->displaced += allowance;
    int result = allocate_unit(start, end, holder);
    holder->displaced -= allowance;
    return result;
}

/* One thread's slots. While one's upload is under way, it fills the other. */
struct carrier {
    struct slot *slots[2];
    struct lane *lanes[2];
    unsigned turn;
};

static int download(struct carrier *carrier, uint64_t from, const struct block *to, uint64_t offset,
                    uint64_t size)
{
    unsigned char *between = carrier->slots[0]->payload;
    TRY(lane_copy_bytes(carrier->lanes[0], address_of(between), from, size));
    TRY(lane_wait(carrier->lanes[0]));
    return region_write(to->region, to->offset + offset, size, (char *)between);
}

/* A copy from the mapping is as quick as a read the first time, and twice as quick once its pages are mapped.
 */
static int upload(struct carrier *carrier, uint64_t to, uint64_t from, uint64_t size)
{
    unsigned turn = carrier->turn ^= 1;
    TRY(lane_wait(carrier->lanes[turn]));
    memcpy(carrier->slots[turn]->payload, pointer_to(from), size);
    return lane_copy_bytes(carrier->lanes[turn], to, address_of(carrier->slots[turn]->payload), size);
}

/* Lanes are a device's, and a directory may hold links to another's buffers. */
static int change_lanes(struct carrier *carrier, struct device *device)
{
    int result = 0;
    for (struct lane **lane = carrier->lanes; lane < carrier->lanes + 2; lane++) {
        if (*lane && (*lane)->device != device) {
            result = lane_finish(*lane, result);
            *lane = NULL;
        }
        if (device && !*lane && result == 0)
            result = lane_borrow(device, lane);
    }
    return result;
}

static int copy_piece(const struct move *move, const struct leg *leg, uint64_t offset, uint64_t size,
                      struct carrier *carrier)
{
    uint64_t from = storage_address(leg->storage) + offset;
    TRY(change_lanes(carrier, storage_device(leg->storage)));
    if (move->evicts)
        return download(carrier, from, &leg->target, offset, size);
    return upload(carrier, block_address(&leg->target) + offset, from, size);
}

/* Unlocked. Stretches start on a page, since writing part of a new one means zeroing it first. */
static int copy_stretch(void *argument, uint64_t stretch)
{
    const struct move *move = argument;
    const struct leg *leg = move->legs;
    uint64_t length = round_up(divide_up(move->bytes, move->stretches), GRANULE);
    struct carrier carrier = {0};
    int result = slot_pair_take(carrier.slots, false);
    for (uint64_t at = stretch * length, end = MIN(at + length, move->bytes), size; result == 0 && at < end;
         at += size) {
        while (leg->end <= at)
            leg++;
        size = MIN(MIN(end, leg->end) - at, SLOT_ROOM);
        result = copy_piece(move, leg, at - leg->begin, size, &carrier);
    }
    int finished = change_lanes(&carrier, NULL);
    slot_pair_give_back(carrier.slots);
    return finished < 0 ? finished : result;
}

static int fill_targets(struct move *move)
{
    for (struct leg *start = move->legs, *end; start < move->end; start = end) {
        end = unit_end(move, start);
        TRY(plan_unit(move, start, end));
    }
    unsigned threads = MIN(core_count(), move->evicts ? EVICTING_THREADS : RETURNING_THREADS);
    move->stretches =
        MIN(divide_up(move->bytes, STRETCH_MIN), move->evicts ? threads : threads * STRETCHES_FOR_A_THREAD);
    lock_drop_for_long();
    int result = parallel_for(move->stretches, threads, copy_stretch, move);
    lock_take();
    return result;
}

/* A copy of a small storage would hold a whole slab for the sake of microseconds. */
static void arrive(struct storage *storage, struct block target, bool evicts, bool displaced)
{
    struct device *device = storage_device(storage);
    struct block old = storage->block;
    if (evicts) {
        device->evictions++;
        device->bytes_evicted += old.size;
    } else {
        device->returns++;
        device->bytes_returned += old.size;
    }
    /* The new region will not show that a process could have written to the old one. */
    if (evicts && old.region->shared)
        storage_new_generation(storage);
    if (!block_in_pack(&old))
        pack_leave(storage);
    storage->block = target;
    storage->where.displaced = displaced;
    storage_recount(storage);
    if (!evicts && (!old.slab || block_in_pack(&old)))
        host_copy_keep(storage, old);
    else
        block_free(&old);
}

int movers_move(const struct movers *movers, bool displaced)
{
    lock_assert_held();
    if (movers->count == 0)
        return 0;
    AUTO_FREE struct leg *legs = NULL;
    TRY(host_allocate(movers->count * sizeof *legs, &legs));
    struct move move = {legs, legs + movers->count, !storage_is_evicted(movers->list[0]), displaced, 0, 0};
    for (size_t i = 0; i < movers->count; i++) {
        legs[i].storage = movers->list[i];
        storage_await_transfers(legs[i].storage, 0, ALL_BYTES, true);
    }
    int result = fill_targets(&move);
    for (struct leg *leg = legs; leg < move.end; leg++)
        if (result == 0)
            arrive(leg->storage, leg->target, move.evicts, displaced);
        else
            block_free(&leg->target);
    return result;
}
