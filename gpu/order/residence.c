/* Bringing storages back, and evicting to make room. */
#include "gpu/order/residence.h"

#include "gpu/order/op.h"
#include "gpu/records/lock.h"
#include "gpu/residence/move.h"
#include "gpu/residence/survey.h"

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
        assert(!use->storage->where.moving && !use->active);
        use->active = true;
        use->storage->where.active++;
        storage_note_use(use->storage);
    }
}

void residence_deactivate(struct use *use)
{
    struct storage *storage = use->storage;
    use->active = false;
    if (--storage->where.active == 0 && storage->where.wanted) {
        storage->where.wanted = false;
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
    lock_assert_held();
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
static void finish_move(struct movers *movers)
{
    if (movers_clear(movers))
        announce_chance();
}

/* One request for room. */
struct eviction {
    const struct account *account;
    struct shortage shortage;
    uint64_t least; /* nothing is evicted unless so much could be */
    bool progressed;
    bool own_kernel; /* one of the calling thread's user is in the way */
};

static bool is_in_own_kernel(struct storage *unit)
{
    for (struct storage *member = unit_first(unit); member; member = unit_next(member)) {
        const struct use *use = member->where.active ? storage_uses(member) : NULL;
        if (use && use->op && use->op->state == OP_SENT && use->claim.uid == lock_context()->uid)
            return true;
    }
    return false;
}

static int evict_unit(struct eviction *eviction, struct storage *storage)
{
    AUTO(finish_move) struct movers movers = {0};
    movers_add(&movers, storage);
    int result = movers_move(&movers, storage->account != eviction->account);
    if (result == 0)
        eviction->progressed = true;
    else if (result == -ENOSPC)
        survey_note_refusal(storage);
    return result;
}

/* Each move waits, and meanwhile the later ones may be removed or put to use. */
static int evict_idle(struct eviction *eviction, const struct survey *survey)
{
    for (size_t i = 0; i < survey->idle_count; i++) {
        struct storage *storage = survey->idle[i];
        if (storage->refs > 1 && storage_is_evictable(storage) && victim_availability(storage) == IDLE)
            TRY(evict_unit(eviction, storage));
    }
    return 0;
}

/* For when too little is idle. */
static int explain(struct eviction *eviction, const struct survey *survey, const char *lack,
                   const char *cause)
{
    if (survey->idle_bytes + survey->busy_bytes < eviction->least)
        return fail(ENOSPC, "%s, and no more can be evicted: %s", lack, cause);
    for (size_t i = 0; i < survey->busy_count && !eviction->own_kernel; i++)
        eviction->own_kernel = is_in_own_kernel(survey->busy[i]);
    return fail(EBUSY_FOR_NOW, "%s, and what could be evicted is in use", lack);
}

/* The caller's error says what is lacking, and this adds why it stays so. */
static int survey_and_evict(struct eviction *eviction)
{
    char lack[ERROR_MAX], cause[ERROR_MAX] = "too little there is managed and not attached";
    error_copy(lack, sizeof lack, error_text());
    for (;;) {
        AUTO(survey_clear) struct survey survey = survey_make(eviction->account, eviction->shortage);
        if (survey.idle_bytes < eviction->least)
            return explain(eviction, &survey, lack, cause);
        int result = evict_idle(eviction, &survey);
        if (result != -ENOSPC)
            return result;
        if (eviction->progressed)
            return 0;
        error_copy(cause, sizeof cause, error_text());
    }
}

/* Memory that is on its way in or out belongs to no storage, and so no survey sees it. That lasts a moment.
 */
static int evict(struct eviction *eviction)
{
    const struct device *device = eviction->account->device;
    assert(lock_is_held() && i_move);
    int result = survey_and_evict(eviction);
    survey_forget_refusals(device);
    bool unsettled = device->freeing > 0 || regions_are_arriving(device);
    if (result != -ENOSPC || !unsettled || clock_now() - eviction->shortage.since >= PATIENCE)
        return result;
    lock_drop_for_long();
    usleep(SETTLING_MICROSECONDS);
    lock_take();
    return 0;
}

static int drop_host_copies(const struct account *account, struct shortage shortage)
{
    const struct account *holder = account->device->home && shortage.of_user ? account : NULL;
    uint64_t bytes = MAX(shortage_bytes(shortage), shortage.of_ram);
    return host_copies_drop(holder, bytes) ? 0 : -ENOSPC;
}

/* Evicting gives none of the RAM back. */
int residence_make_room(const struct account *account, struct shortage shortage)
{
    lock_assert_held();
    if (account->device->home || shortage.of_ram)
        return drop_host_copies(account, shortage);
    struct eviction eviction = {.account = account, .shortage = shortage, .least = shortage_bytes(shortage)};
    if (i_move)
        return evict(&eviction);
    /* The shortage may be another one after this wait. */
    if (someone_moves)
        return await_mover();
    if (!account->device->evictable && !account->device->options->managed)
        return -ENOSPC;
    TRY(begin_moving());
    int result = evict(&eviction);
    end_moving();
    if (result != -EBUSY_FOR_NOW)
        return result;
    if (eviction.own_kernel || clock_now() - shortage.since < PATIENCE)
        return lock_wait();
    return -ENOSPC;
}

/* The worker stands still meanwhile, so it is no use to wait longer for its own kernels than for others'. */
int residence_make_room_for_worker(const struct account *account, uint64_t bytes)
{
    if (account->device->facts.in_ram)
        return -ENOSPC;
    struct eviction eviction = {
        .account = account, .shortage = {.on_device = bytes, .since = clock_now()}, .least = GRANULE};
    for (;;) {
        TRY(begin_moving());
        int result = evict(&eviction);
        end_moving();
        if (result != -EBUSY_FOR_NOW || clock_now() - eviction.shortage.since >= PATIENCE)
            return result;
        lock_wait_firmly();
    }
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
        if (use->storage->where.moving || must_move(use->storage, residence))
            return false;
    return true;
}

/* Keeps what is on the device already from being evicted for the rest. */
static void mark_needed(struct use *uses, size_t count, int change)
{
    for (struct use *use = uses; count > 0; use++, count--)
        use->storage->where.needed += (unsigned)change;
}

/* The bytes that must come back for the first owner who has any. Small blocks may find places in slabs. */
static uint64_t bytes_to_bring_back(const struct use *uses, size_t count, const struct account **account)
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
        if (!block->slab) {
            bytes += block->size;
        } else if (block_in_pack(block) && !counted) {
            counted = block->region;
            bytes += counted->size;
        }
    }
    return bytes;
}

bool residence_will_fit(struct use *uses, size_t count)
{
    const struct account *account;
    uint64_t bytes = bytes_to_bring_back(uses, count, &account);
    if (bytes == 0)
        return true;
    struct shortage shortage = account_shortage(account, bytes);
    if (shortage.of_ram)
        return false;
    mark_needed(uses, count, 1);
    AUTO(survey_clear) struct survey survey = survey_make(account, shortage);
    mark_needed(uses, count, -1);
    return survey.idle_bytes + survey.busy_bytes >= MAX(shortage.on_device, shortage.of_user);
}

static int gather(struct use *uses, size_t count, enum residence residence, struct movers *movers)
{
    for (struct use *use = uses; count > 0; use++, count--) {
        if (use->storage->where.moving || !must_move(use->storage, residence))
            continue;
        TRY(storage_check_reachable(use->storage));
        enum availability availability = unit_availability(use->storage);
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
    uint64_t bytes = residence == ON_DEVICE ? bytes_to_bring_back(uses, count, &account) : 0;
    if (bytes > 0)
        TRY(account_check(account, bytes));
    AUTO(finish_move) struct movers movers = {0};
    TRY(gather(uses, count, residence, &movers));
    return movers_move(&movers, false);
}

int residence_try(struct use *uses, size_t count, enum residence residence)
{
    lock_assert_held();
    while (!residence_is_ready(uses, count, residence)) {
        for (size_t i = 0; i < count; i++)
            if (uses[i].storage->where.moving) {
                uses[i].storage->where.wanted = true;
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
        if (chances == seen)
            TRY(lock_wait());
    }
}
