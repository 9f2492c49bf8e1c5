/* When packs are gathered, and by whom. Tidying never waits for a turn on a storage, since a thread that
 * needs room may itself have one. */
#include "gpu/data/tidy.h"

#include "gpu/base/list.h"
#include "gpu/data/spare.h"
#include "gpu/memory/leftover.h"
#include "gpu/order/residence.h"
#include "gpu/records/lock.h"

#define LOOK_EVERY (250 * MILLISECOND)
/* How long a request for room waits for the work on a pack to end. */
#define PATIENCE SECOND
/* With room to spare, a pack may waste one part in this many. */
#define TOLERATED 100

enum need { SPARE_TIME, ROOM, NO_HOLES };

/* A move takes memory past the limits, so there is one at a time. */
static bool moving;

static bool is_worth_it(const struct pack *pack, enum need need)
{
    uint64_t wanted = 0, held = 0, shared = 0;
    for (const struct storage *member = pack->members; member; member = pack_next(member)) {
        const struct block *block = &member->block;
        if ((member->attached && block->slab) || member->where.moving || member->stranded_by ||
            (need == ROOM && storage_is_evicted(member)))
            return false;
        if (member->attached)
            continue;
        wanted += block->size;
        if (block->slab)
            shared = block->region->size;
        else
            held += block->region->size;
    }
    if (wanted == 0 || pack->from_slab || need == NO_HOLES)
        return wanted > 0;
    wanted = round_up(wanted, GRANULE);
    return held + shared > wanted + (need == ROOM ? 0 : wanted / TOLERATED);
}

static int gather(struct pack *pack)
{
    AUTO_FREE struct use *uses = NULL;
    AUTO_FREE struct storage **members = NULL;
    TRY(host_allocate(pack_count(pack) * sizeof *uses, &uses));
    TRY(host_allocate(pack_count(pack) * sizeof(void *), &members));
    size_t count = 0;
    for (struct storage *member = pack->members; member; member = pack_next(member))
        if (!member->attached) {
            uses[count] = (struct use){.storage = member, .access = EXCLUSIVE, .end = ALL_BYTES};
            members[count++] = member;
        }
    TRY(uses_begin(uses, count));
    accounts_overdraw(true);
    int result = pack_gather(members, count);
    accounts_overdraw(false);
    uses_end(uses, count);
    return result;
}

/* Waits, after which the pack may be gone. Returns false if it must be tried again later. */
static bool try_tidy(struct pack *pack, enum need need)
{
    lock_assert_held();
    if (!is_worth_it(pack, need))
        return true;
    for (const struct storage *member = pack->members; member; member = pack_next(member))
        if (moving || (storage_uses(member) && !member->attached))
            return false;
    struct device *device = pack->device;
    moving = true;
    device->freeing++;
    /* One that fails stays as it was, and is tried again when room is needed. */
    gather(pack);
    device->freeing--;
    moving = false;
    lock_wake();
    return true;
}

/* The list changes during each wait, so a round takes its first pack and puts that last. */
static struct pack *next_pack(void)
{
    struct pack *pack = packs;
    DL_DELETE(packs, pack);
    DL_APPEND(packs, pack);
    return pack;
}

static size_t count_packs(void)
{
    size_t count;
    const struct pack *pack;
    DL_COUNT(packs, pack, count);
    return count;
}

static bool tidy_those_due(uint64_t elapsed)
{
    (void)elapsed;
    for (size_t left = count_packs(); packs && left > 0; left--) {
        struct pack *pack = next_pack();
        uint64_t due = pack->tidy_at;
        if (!due || due > clock_now())
            continue;
        pack->tidy_at = 0;
        if (!try_tidy(pack, SPARE_TIME))
            pack->tidy_at = due;
    }
    for (const struct pack *pack = packs; pack; pack = pack->next)
        if (pack->tidy_at)
            return true;
    return false;
}

static void make_room_on(const struct device *device)
{
    bool done = false;
    for (uint64_t start = clock_now(); !done && (moving || clock_now() - start < PATIENCE);) {
        done = true;
        for (size_t left = count_packs(); packs && left > 0; left--) {
            struct pack *pack = next_pack();
            if (pack->device == device && !try_tidy(pack, ROOM))
                done = false;
        }
        if (!done)
            lock_wait_firmly();
    }
}

bool (*tidy_remove_cache)(const struct account *account, struct shortage shortage);

/* A cache that has gone may leave holes in a pack that another shares. */
static int reclaim(const struct account *account, struct shortage shortage)
{
    if (account->device->facts.in_ram && leftovers_drop() && !shortage.may_tidy)
        return 0;
    if (!shortage.may_tidy || account->device->home) {
        int result = residence_make_room(account, shortage);
        if (result != -ENOSPC || !tidy_remove_cache(account, shortage))
            return result;
        device_collect();
    }
    if (!account->device->home)
        make_room_on(account->device);
    return 0;
}

void tidy_holes(struct storage *storage)
{
    lock_assert_held();
    while (moving)
        lock_wait_firmly();
    if (storage->pack)
        try_tidy(storage->pack, NO_HOLES);
}

int tidy_start(void)
{
    device_reclaim = reclaim;
    TRY(leftovers_start());
    TRY(spares_start());
    return chore_start(&tidying, LOOK_EVERY, tidy_those_due);
}
