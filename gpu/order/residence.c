/* Bringing storages back, and evicting to make room. */
#include "gpu/order/residence.h"

#include "gpu/device/spill_limit.h"
#include "gpu/order/op.h"
#include "gpu/records/lock.h"
#include "gpu/residence/exchange.h"
#include "gpu/residence/move.h"
#include "gpu/residence/survey.h"

/* How long a request for room waits for buffers that are in use, unless by its own user's kernels. */
#define PATIENCE (3 * SECOND)
#define SETTLING_MICROSECONDS 1000
#define REMIND_EVERY (50 * MILLISECOND)
#define WATCH_HOST_EVERY (250 * MILLISECOND)

static bool someone_moves, mover_is_awaited;
static _Thread_local bool i_move;
static uint64_t chances;
/* Patience is counted from the thread's last wait for a sleeper, which may have been a long one. */
static _Thread_local uint64_t my_last_recall;
static struct chore reminding, watching_host;

uint64_t residence_chances(void)
{
    return chances;
}

void residence_announce_chance(void)
{
    chances++;
    ops_retry_parked();
    lock_wake();
}

/* A sleeper may stop or hang once it has been asked, and an op that is parked would never hear of that. */
static bool remind(uint64_t elapsed)
{
    (void)elapsed;
    residence_announce_chance();
    return false;
}

/* Host copies only save time, so they give way to the host's other programs. */
static bool watch_host(uint64_t elapsed)
{
    (void)elapsed;
    if (!someone_moves)
        host_copies_drop(NULL, spills_surplus());
    return spills_used() > 0;
}

int residence_start(void)
{
    TRY(chore_start(&watching_host, WATCH_HOST_EVERY, watch_host));
    return chore_start(&reminding, REMIND_EVERY, remind);
}

static int recall(const struct storage *storage, bool at_once)
{
    storage_recall(storage, at_once);
    my_last_recall = clock_now();
    chore_make_due(&reminding);
    return -EBUSY_FOR_NOW;
}

void residence_rouse(const struct use *uses, size_t count)
{
    static uint64_t last_mark;
    last_mark++;
    for (size_t i = 0; i < count; i++)
        storage_rouse(uses[i].storage, last_mark);
}

static bool has_patience(uint64_t since)
{
    return clock_now() - MAX(since, my_last_recall) < PATIENCE;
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
        residence_announce_chance();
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
    spills_note_moving(true);
    return 0;
}

/* Two that find no room would otherwise wake each other for as long as they wait. */
static void end_moving(void)
{
    if (mover_is_awaited)
        lock_wake();
    someone_moves = i_move = mover_is_awaited = false;
    spills_note_moving(false);
    chore_make_due(&watching_host);
}

/* Those who found them moving can now go on. */
static void finish_move(struct movers *movers)
{
    if (movers_clear(movers))
        residence_announce_chance();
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

/* Takes those of the survey's units that are still idle, in one move. */
static int evict_units(struct eviction *eviction, struct storage *const *units, size_t count, bool displaced)
{
    AUTO(finish_move) struct movers movers = {0};
    for (struct storage *const *unit = units; unit < units + count; unit++)
        if (((*unit)->account != eviction->account) == displaced && (*unit)->refs > 1 &&
            storage_is_evictable(*unit) && victim_availability(*unit) == IDLE)
            movers_add(&movers, *unit);
    if (movers.count == 0)
        return 0;
    bool lent = movers.list[0]->loans;
    TRY(movers_move(&movers, displaced));
    eviction->progressed = true;
    /* Its sleeper must not take the room back before it has been used. */
    if (lent)
        precedence_claim(eviction->account->device, eviction->shortage.since);
    return 0;
}

static int evict_together(struct eviction *eviction, struct storage *const *units, size_t count)
{
    TRY(evict_units(eviction, units, count, false));
    return evict_units(eviction, units, count, true);
}

/* Each move waits, and meanwhile the later ones may be removed or put to use. A spill that cannot take them
 * all may take some. */
static int evict_idle(struct eviction *eviction, const struct survey *survey)
{
    int result =
        survey->idle_count > 1 ? evict_together(eviction, survey->idle, survey->idle_count) : -ENOSPC;
    if (result != -ENOSPC)
        return result;
    for (size_t i = 0; i < survey->idle_count; i++) {
        result = evict_together(eviction, &survey->idle[i], 1);
        if (result == -ENOSPC)
            survey_note_refusal(survey->idle[i]);
        TRY(result);
    }
    return 0;
}

/* One that is overdue is hoped for, and not counted on. */
static void recall_enough(const struct survey *survey, uint64_t lacking)
{
    uint64_t found = survey->idle_bytes;
    for (enum release choice = WHEN_ASKED; choice < NEVER; choice++)
        for (size_t i = 0; i < survey->lent_count; i++) {
            const struct lent *each = &survey->lent[i];
            if (each->release != choice || found >= lacking)
                continue;
            recall(each->storage, false);
            found += choice == OVERDUE ? 0 : each->storage->block.size;
        }
}

/* For when too little is idle. */
static int explain(struct eviction *eviction, const struct survey *survey, const char *lack,
                   const char *cause)
{
    if (survey->idle_bytes + survey->busy_bytes + survey->lent_bytes < eviction->least)
        return fail(ENOSPC, "%s, and no more can be evicted: %s", lack,
                    *survey->obstacle ? survey->obstacle : cause);
    recall_enough(survey, shortage_bytes(eviction->shortage));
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
    if (result != -ENOSPC || !unsettled || !has_patience(eviction->shortage.since))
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
    if (!account->device->evictable && !account->device->options->managed && !thread_acts_for_sleeper())
        return -ENOSPC;
    TRY(begin_moving());
    int result = evict(&eviction);
    end_moving();
    if (result != -EBUSY_FOR_NOW)
        return result;
    if (eviction.own_kernel || has_patience(shortage.since))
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
        if (result != -EBUSY_FOR_NOW || !has_patience(eviction.shortage.since))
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
    return survey.idle_bytes + survey.busy_bytes + survey.lent_bytes >=
           MAX(shortage.on_device, shortage.of_user);
}

static struct survey survey_all(const struct account *account, bool own_only)
{
    uint64_t all = account->device->limit;
    return survey_make(account, (struct shortage){.on_device = all, .of_user = own_only ? all : 0});
}

uint64_t residence_could_free(const struct account *account, bool own_only)
{
    AUTO(survey_clear) struct survey survey = survey_all(account, own_only);
    return MIN(survey.idle_bytes + survey.busy_bytes + survey.lent_bytes, spills_room());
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

/* None is put to sleep unless all can be. */
static int recall_all(const struct use *uses, size_t count)
{
    int result = 0;
    for (size_t i = 0; i < count; i++)
        if (storage_is_lent_out(uses[i].storage) && storage_release(uses[i].storage) == NEVER)
            return -EBUSY;
    for (size_t i = 0; i < count; i++)
        if (storage_is_lent_out(uses[i].storage))
            result = recall(uses[i].storage, true);
    return result;
}

static int evict_named(struct use *uses, size_t count)
{
    TRY(recall_all(uses, count));
    AUTO(finish_move) struct movers movers = {0};
    TRY(gather(uses, count, ON_HOST, &movers));
    TRY(movers_move(&movers, false));
    for (size_t i = 0; i < count; i++)
        if (uses[i].storage->loans)
            precedence_give_up(storage_device(uses[i].storage));
    return 0;
}

static int take_step(struct eviction *eviction, const struct exchange_side *leaving,
                     const struct exchange_side *coming)
{
    if (leaving->chosen > 0)
        return evict_together(eviction, leaving->units, leaving->chosen);
    AUTO(finish_move) struct movers movers = {0};
    for (size_t i = 0; i < coming->chosen; i++)
        movers_add(&movers, coming->units[i]);
    return movers_move(&movers, false);
}

/* One step of an exchange, for a sleeper whose `bytes` have just been refused. If none will do, that refusal
 * stands. */
static int change_places(struct use *uses, size_t count, const struct account *account, uint64_t bytes)
{
    char refusal[ERROR_MAX];
    error_copy(refusal, sizeof refusal, error_text());
    struct eviction eviction = {.account = account, .shortage = account_shortage(account, bytes)};
    uint64_t lacking = MAX(eviction.shortage.on_device, eviction.shortage.of_user);
    AUTO(survey_clear) struct survey survey = survey_all(account, eviction.shortage.of_user > 0);
    AUTO_FREE struct storage **away = NULL;
    size_t away_count = 0;
    for (struct use *use = uses; use < uses + count; use++) {
        if (use->storage->account != account || !must_move(use->storage, ON_DEVICE))
            continue;
        if (unit_availability(use->storage) != IDLE)
            return -EBUSY_FOR_NOW;
        *APPEND(away, away_count) = use->storage;
    }
    struct exchange_side leaving = {survey.idle, survey.idle_count, .room = spills_room()};
    struct exchange_side coming = {away, away_count, .room = excess(bytes, lacking)};
    if (eviction.shortage.of_ram || !exchange_choose(&leaving, &coming, lacking))
        return fail(ENOSPC, "%s", refusal);
    return take_step(&eviction, &leaving, &coming);
}

static int bring_back_all(struct use *uses, size_t count)
{
    AUTO(finish_move) struct movers movers = {0};
    TRY(gather(uses, count, ON_DEVICE, &movers));
    return movers_move(&movers, false);
}

/* Whether the move may evict as it goes, and so use both directions of the bus at once: all that must make
 * way is idle already, and the spill has room for it. */
static bool may_evict_meanwhile(const struct account *account, uint64_t bytes)
{
    const struct device *device = account->device;
    struct shortage shortage = account_shortage(account, bytes + device->crowded_out);
    if (bytes <= batch_bytes(device) || shortage.of_ram)
        return false;
    AUTO(survey_clear) struct survey survey = survey_make(account, shortage);
    return survey.idle_bytes >= MAX(shortage.on_device, shortage.of_user) &&
           survey.idle_bytes <= spills_room();
}

/* Otherwise room for all is made first, so that work which cannot go on yet does not push out what will be
 * wanted before it. */
static int bring_back(struct use *uses, size_t count)
{
    const struct account *account;
    uint64_t bytes = bytes_to_bring_back(uses, count, &account);
    int result = bytes > 0 && may_evict_meanwhile(account, bytes) ? bring_back_all(uses, count) : -ENOSPC;
    if (result != -ENOSPC)
        return result;
    result = bytes > 0 ? account_check(account, bytes) : 0;
    if (result == -ENOSPC && thread_acts_for_sleeper())
        return change_places(uses, count, account, bytes);
    TRY(result);
    return bring_back_all(uses, count);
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
        int result = residence == ON_HOST ? evict_named(uses, count) : bring_back(uses, count);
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
