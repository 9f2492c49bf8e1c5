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

struct move {
    struct storage **list;
    size_t count;
    bool evicts;
    struct block *targets;
    uint64_t *ends; /* of each one's bytes, with all that must be copied taken end to end */
    uint64_t stretches;
};

static struct storage *in_same_region(struct storage *member, const struct region *region)
{
    while (member && member->block.region != region)
        member = pack_next(member);
    return member;
}

struct storage *unit_first(const struct storage *storage)
{
    if (block_is_packed(&storage->block))
        return in_same_region(storage->pack->members, storage->block.region);
    return (struct storage *)storage;
}

struct storage *unit_next(const struct storage *member)
{
    return block_is_packed(&member->block) ? in_same_region(pack_next(member), member->block.region) : NULL;
}

uint64_t unit_bytes(const struct storage *storage)
{
    uint64_t bytes = 0;
    const struct storage *member;
    UNIT_FOREACH(storage, member)
    {
        bytes += member->block.size;
    }
    return bytes;
}

void movers_add(struct movers *movers, struct storage *storage)
{
    struct storage *member;
    UNIT_FOREACH(storage, member)
    {
        assert(!member->where.active && !member->attached && !member->where.moving && member->block.region);
        member->where.moving = true;
        *APPEND(movers->list, movers->count) = storage_ref(member);
    }
}

void movers_clear(struct movers *movers)
{
    for (size_t i = 0; i < movers->count; i++) {
        movers->list[i]->where.moving = false;
        storage_unref(movers->list[i]);
    }
    free(movers->list);
    *movers = (struct movers){0};
}

static size_t unit_end(const struct move *move, size_t start)
{
    const struct block *first = &move->list[start]->block;
    size_t end = start + 1;
    while (end < move->count && block_is_packed(first) && move->list[end]->block.region == first->region)
        end++;
    return end;
}

/* They serve even when stale, since host memory that is there already is quicker to fill. */
static bool take_host_copies(struct move *move, size_t start, size_t end)
{
    bool whole = true;
    for (size_t i = start; i < end; i++)
        if (move->list[i]->where.host_copy.size != move->list[i]->block.size)
            whole = false;
    for (size_t i = start; i < end; i++) {
        if (whole && host_copy_is_current(move->list[i]))
            move->ends[i] = 0;
        move->targets[i] = host_copy_take(move->list[i]);
        if (!whole)
            block_free(&move->targets[i]);
    }
    return whole;
}

static int allocate_unit(struct move *move, size_t start, size_t end, struct account *holder)
{
    const struct storage *first = move->list[start];
    if (!block_is_packed(&first->block))
        return block_allocate(holder, NULL, first->block.size, first->alone, &move->targets[start]);
    for (size_t i = start; i < end; i++)
        move->targets[i].size = move->list[i]->block.size;
    return blocks_allocate_packed(holder, NULL, &move->targets[start], end - start);
}

static int find_targets(struct move *move, bool displaced)
{
    for (size_t start = 0, end; start < move->count; start = end) {
        end = unit_end(move, start);
        const struct storage *first = move->list[start];
        if (move->evicts && take_host_copies(move, start, end))
            continue;
        struct account *holder = move->evicts ? spill_account(first->account) : first->account;
        uint64_t allowance = displaced ? first->block.region->size : 0;
        holder->displaced += allowance;
        int result = allocate_unit(move, start, end, holder);
        holder->displaced -= allowance;
        TRY(result);
    }
    return 0;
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

static int copy_piece(const struct move *move, size_t index, uint64_t offset, uint64_t size,
                      struct carrier *carrier)
{
    const struct storage *storage = move->list[index];
    const struct block *target = &move->targets[index];
    TRY(change_lanes(carrier, storage_device(storage)));
    if (move->evicts)
        return download(carrier, storage_address(storage) + offset, target, offset, size);
    return upload(carrier, block_address(target) + offset, storage_address(storage) + offset, size);
}

/* Unlocked. Stretches start on a page, since writing part of a new one means zeroing it first. */
static int copy_stretch(void *argument, uint64_t stretch)
{
    const struct move *move = argument;
    uint64_t total = move->ends[move->count - 1],
             length = round_up(divide_up(total, move->stretches), GRANULE);
    struct carrier carrier = {0};
    int result = slot_pair_take(carrier.slots, false);
    size_t index = 0;
    for (uint64_t at = stretch * length, end = MIN(at + length, total), size; result == 0 && at < end;
         at += size) {
        while (move->ends[index] <= at)
            index++;
        size = MIN(MIN(end, move->ends[index]) - at, SLOT_ROOM);
        result = copy_piece(move, index, at - (index ? move->ends[index - 1] : 0), size, &carrier);
    }
    int finished = change_lanes(&carrier, NULL);
    slot_pair_give_back(carrier.slots);
    return finished < 0 ? finished : result;
}

static int copy_all(struct move *move)
{
    for (size_t i = 1; i < move->count; i++)
        move->ends[i] += move->ends[i - 1];
    unsigned threads = MIN(core_count(), move->evicts ? EVICTING_THREADS : RETURNING_THREADS);
    move->stretches = MIN(divide_up(move->ends[move->count - 1], STRETCH_MIN),
                          move->evicts ? threads : threads * STRETCHES_FOR_A_THREAD);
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
    if (!block_is_packed(&old))
        pack_leave(storage);
    storage->block = target;
    storage->where.displaced = displaced;
    storage_recount(storage);
    if (!evicts && (!old.slab || block_is_packed(&old)))
        host_copy_keep(storage, old);
    else
        block_free(&old);
}

static int carry_out(struct move *move, bool displaced)
{
    for (size_t i = 0; i < move->count; i++) {
        storage_await_transfers(move->list[i], 0, ALL_BYTES, true);
        move->ends[i] = move->list[i]->block.size;
    }
    int result = find_targets(move, displaced);
    if (result == 0)
        result = copy_all(move);
    for (size_t i = 0; i < move->count; i++)
        if (result == 0)
            arrive(move->list[i], move->targets[i], move->evicts, displaced);
        else
            block_free(&move->targets[i]);
    return result;
}

static int move_all(const struct movers *movers, bool evicts, bool displaced)
{
    struct move move = {.list = movers->list, .count = movers->count, .evicts = evicts};
    lock_assert_held();
    if (move.count == 0)
        return 0;
    TRY(host_allocate(move.count * sizeof *move.targets, &move.targets));
    int result = host_allocate(move.count * sizeof *move.ends, &move.ends);
    if (result == 0)
        result = carry_out(&move, displaced);
    free(move.targets);
    free(move.ends);
    return result;
}

int movers_evict(struct movers *movers, bool displaced)
{
    return move_all(movers, true, displaced);
}

int movers_bring_back(struct movers *movers)
{
    return move_all(movers, false, false);
}
