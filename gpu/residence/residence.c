/* Bringing storages back, and choosing which to evict. */
#include "gpu/residence/residence.h"

#include "gpu/base/lock.h"
#include "gpu/memory/pack.h"
#include "gpu/memory/spill.h"
#include "gpu/order/op.h"
#include "gpu/residence/move.h"

#include <unistd.h>

/* How long a request for room waits for buffers that are in use, unless by its own user's kernels. */
#define PATIENCE (3 * SECOND)
#define SETTLING_MICROSECONDS 1000

static bool someone_moves, mover_is_awaited;
static _Thread_local bool i_move;
static uint64_t chances;

uint64_t residence_chances(void)
{
    return chances;
}

static void announce_chance(void)
{
    chances++;
    ops_retry_parked();
    lock_wake();
}

void residence_activate(struct use *uses, size_t count)
{
    for (struct use *use = uses; count > 0; use++, count--) {
        assert(!use->storage->moving && !use->active);
        use->active = true;
        use->storage->active++;
        storage_note_use(use->storage);
    }
}

void residence_deactivate(struct use *use)
{
    struct storage *storage = use->storage;
    use->active = false;
    if (--storage->active == 0 && storage->wanted) {
        storage->wanted = false;
        announce_chance();
    }
}

static int await_mover(void)
{
    mover_is_awaited = true;
    return lock_wait();
}

static int begin_moving(void)
{
    while (someone_moves)
        TRY(await_mover());
    someone_moves = i_move = true;
    return 0;
}

/* Two that find no room would otherwise wake each other for as long as they wait. */
static void end_moving(void)
{
    if (mover_is_awaited)
        lock_wake();
    someone_moves = i_move = mover_is_awaited = false;
}

/* Those who found them moving can now go on. */
static int finish_move(struct movers *movers, int result)
{
    bool awaited = false;
    for (size_t i = 0; i < movers->count; i++) {
        awaited |= movers->list[i]->wanted;
        movers->list[i]->wanted = false;
    }
    movers_clear(movers);
    if (awaited)
        announce_chance();
    return result;
}

enum availability { IDLE, IN_USE, IN_OWN_KERNEL, HELD };

/* Whoever finds it in use hears when that ends. Two that grow must not wait for each other. */
static enum availability availability_of(struct storage *storage, bool minds_need)
{
    enum availability worst = IDLE;
    struct storage *member;
    UNIT_FOREACH(storage, member)
    {
        if (member->attached || member->moving ||
            (minds_need && (member->needed || (member->growing && thread_is_growing()))))
            return HELD;
        const struct op *op = member->active ? member->uses->op : NULL;
        bool own = op && op->state == OP_SENT && member->uses->claim.uid == lock_context()->uid;
        member->wanted |= member->active > 0;
        worst = MAX(worst, own ? IN_OWN_KERNEL : member->active ? IN_USE : IDLE);
    }
    return worst;
}

/* What evicting would give, at best: a slab is freed only with the last of its blocks. */
struct survey {
    uint64_t idle, in_use;
    bool own_kernel;
    struct storage *oldest_idle;
};

/* A pack is as recent as its latest member, which stands for it. A user's share is made good only from their
 * own. */
static struct survey survey_for(const struct account *account, struct shortage shortage)
{
    static uint64_t last_survey;
    uint64_t number = ++last_survey, wanted = shortage.of_user ? shortage.of_user : shortage.on_device;
    struct survey survey = {0};
    for (struct storage *storage = account->device->evictable; storage && survey.idle < wanted;
         storage = storage->next_evictable) {
        struct pack *pack = block_is_packed(&storage->block) ? storage->pack : NULL;
        if ((shortage.of_user && storage->account != account) || storage->passed_over == shortage.since ||
            (pack && (pack->surveyed == number || storage->last_used < pack->last_used)))
            continue;
        if (pack)
            pack->surveyed = number;
        enum availability availability = availability_of(storage, true);
        survey.own_kernel |= availability == IN_OWN_KERNEL;
        if (availability == IDLE && !survey.oldest_idle)
            survey.oldest_idle = storage;
        if (availability != HELD)
            *(availability == IDLE ? &survey.idle : &survey.in_use) += storage->block.region->size;
    }
    return survey;
}

/* One whose owner has no room in the spill is passed over for the rest of this request. */
static int evict_oldest(const struct account *account, struct storage *storage, uint64_t request)
{
    struct movers movers = {0};
    movers_add(&movers, storage);
    int result = movers_evict(&movers, storage->account != account);
    for (size_t i = 0; result == -ENOSPC && i < movers.count; i++)
        movers.list[i]->passed_over = request;
    return finish_move(&movers, result);
}

/* Memory that is on its way in or out belongs to no storage, and so no survey sees it. That lasts a moment.
 */
static int await_settling(void)
{
    lock_drop_for_long();
    usleep(SETTLING_MICROSECONDS);
    lock_take();
    return 0;
}

/* Evicts nothing unless enough could be. The caller's error says what is lacking, and this adds why it stays
 * so. */
static int evict_one(const struct account *account, struct shortage shortage, bool *own_kernel)
{
    uint64_t wanted = shortage.of_user ? shortage.of_user : shortage.on_device;
    char lack[ERROR_MAX], cause[ERROR_MAX] = "too little there is managed and not attached";
    error_copy(lack, sizeof lack, error_text());
    for (;;) {
        struct survey survey = survey_for(account, shortage);
        *own_kernel = survey.own_kernel;
        const struct device *device = account->device;
        bool unsettled =
            (device->freeing > 0 || regions_are_arriving(device)) && clock_now() - shortage.since < PATIENCE;
        if (survey.idle + survey.in_use < wanted && unsettled)
            return await_settling();
        if (survey.idle + survey.in_use < wanted)
            return fail(ENOSPC, "%s, and no more can be evicted: %s", lack, cause);
        if (survey.idle < wanted)
            return fail(EBUSY_FOR_NOW, "%s, and what could be evicted is in use", lack);
        int result = evict_oldest(account, survey.oldest_idle, shortage.since);
        if (result != -ENOSPC)
            return result;
        error_copy(cause, sizeof cause, error_text());
    }
}

int residence_make_room(const struct account *account, struct shortage shortage)
{
    bool own_kernel;
    if (shortage.of_ram)
        return host_copy_drop_oldest(NULL) ? 0 : -ENOSPC;
    if (account->device->home)
        return host_copy_drop_oldest(shortage.of_user ? account : NULL) ? 0 : -ENOSPC;
    if (i_move)
        return evict_one(account, shortage, &own_kernel);
    /* The shortage may be another one after this wait. */
    if (someone_moves)
        return await_mover();
    if (!account->device->evictable && !account->device->options->managed)
        return -ENOSPC;
    TRY(begin_moving());
    int result = evict_one(account, shortage, &own_kernel);
    end_moving();
    if (result != -EBUSY_FOR_NOW)
        return result;
    return own_kernel || clock_now() - shortage.since < PATIENCE ? lock_wait() : -ENOSPC;
}

static bool must_move(const struct storage *storage, enum residence residence)
{
    if (residence == ANYWHERE || !storage->block.region)
        return false;
    if (!storage_is_evicted(storage))
        return residence == ON_HOST;
    return residence == ON_DEVICE && !storage->attached &&
           !account_is_outgrown(storage->account, storage->block.region->size);
}

bool residence_is_ready(const struct use *uses, size_t count, enum residence residence)
{
    for (const struct use *use = uses; count > 0; use++, count--)
        if (use->storage->moving || must_move(use->storage, residence))
            return false;
    return true;
}

/* Keeps what is on the device already from being evicted for the rest. */
static void mark_needed(struct use *uses, size_t count, int change)
{
    for (struct use *use = uses; count > 0; use++, count--)
        use->storage->needed += (unsigned)change;
}

/* The bytes that must come back for the first owner who has any. Small blocks may find places in slabs. */
static uint64_t bytes_to_restore(const struct use *uses, size_t count, const struct account **account)
{
    const struct region *counted = NULL;
    uint64_t bytes = 0;
    *account = NULL;
    for (const struct use *use = uses; count > 0; use++, count--) {
        const struct storage *storage = use->storage;
        const struct block *block = &storage->block;
        if (!must_move(storage, ON_DEVICE) || (*account && storage->account != *account))
            continue;
        *account = storage->account;
        if (!block->slab)
            bytes += block->size;
        else if (block_is_packed(block) && !counted)
            bytes += (counted = block->region)->size;
    }
    return bytes;
}

bool residence_will_fit(struct use *uses, size_t count)
{
    const struct account *account;
    uint64_t bytes = bytes_to_restore(uses, count, &account);
    if (bytes == 0)
        return true;
    struct shortage shortage = account_shortage(account, bytes);
    shortage.since = clock_now();
    mark_needed(uses, count, 1);
    struct survey survey = survey_for(account, shortage);
    mark_needed(uses, count, -1);
    return survey.idle + survey.in_use >= MAX(shortage.on_device, shortage.of_user);
}

static int gather(struct use *uses, size_t count, enum residence residence, struct movers *movers)
{
    for (struct use *use = uses; count > 0; use++, count--) {
        if (use->storage->moving || !must_move(use->storage, residence))
            continue;
        enum availability availability = availability_of(use->storage, false);
        if (availability == HELD)
            return fail(EBUSY, "a process has the buffer attached, or another of its pack");
        if (availability != IDLE)
            return -EBUSY_FOR_NOW;
        movers_add(movers, use->storage);
    }
    return 0;
}

/* Room for all is made first, so that work which cannot go on yet does not push out what will be wanted
 * before it. */
static int move_there(struct use *uses, size_t count, enum residence residence)
{
    const struct account *account;
    uint64_t bytes = residence == ON_DEVICE ? bytes_to_restore(uses, count, &account) : 0;
    struct movers movers = {0};
    int result = bytes ? account_check(account, bytes) : 0;
    result = result < 0 ? result : gather(uses, count, residence, &movers);
    if (result == 0)
        result = residence == ON_HOST ? movers_evict(&movers, false) : movers_restore(&movers);
    return finish_move(&movers, result);
}

int residence_try(struct use *uses, size_t count, enum residence residence)
{
    while (!residence_is_ready(uses, count, residence)) {
        for (size_t i = 0; i < count; i++)
            if (uses[i].storage->moving) {
                uses[i].storage->wanted = true;
                return -EBUSY_FOR_NOW;
            }
        TRY(begin_moving());
        mark_needed(uses, count, 1);
        int result = move_there(uses, count, residence);
        mark_needed(uses, count, -1);
        end_moving();
        TRY(result);
    }
    return 0;
}

int residence_await(struct use *uses, size_t count, enum residence residence)
{
    for (;;) {
        uint64_t seen = chances;
        int result = residence_try(uses, count, residence);
        if (result != -EBUSY_FOR_NOW)
            return result;
        TRY(chances == seen ? lock_wait() : 0);
    }
}
