/* Loans, turns and precedence. */
#include "gpu/residence/sleeper.h"

#include "gpu/base/list.h"
#include "gpu/records/lock.h"

/* A turn is this many times a switch, which is timed, or else reckoned from the bytes. */
#define TURN_IN_SWITCHES 8
#define BYTES_IN_A_MICROSECOND 32000
#define TURN_LEAST (250 * MILLISECOND)
#define SWITCH_MOST (4 * SECOND)
/* A sleeper reports its use more often than this. */
#define BUSY_FOR (250 * MILLISECOND)
/* Others are asked besides one that is so late, and it is given so long to say that it gave up. */
#define LATE SECOND
/* Whoever waits looks again more often than this. */
#define PRECEDENCE_LASTS (150 * MILLISECOND)
#define LOOK_FOR_STOP_EVERY (20 * MILLISECOND)
#define PEACE_MOST (60 * SECOND)
#define WAKES_WITHIN (10 * SECOND)
#define NO_TIMEOUT (UINT64_MAX / 4)

static _Thread_local const struct sleeper *acting;
static _Thread_local uint64_t acting_since;

/* A process writes with no generation to show for it. */
static void count_attached(struct storage *storage, bool attached)
{
    if (attached) {
        assert(!storage->where.moving && !storage_is_evicted(storage));
        storage->attached++;
        region_set_shared(storage->block.region, true);
        storage_note_use(storage);
    } else {
        storage->attached--;
        storage_new_generation(storage);
    }
}

void loan_begin(struct loan *loan, struct sleeper *sleeper, struct storage *storage)
{
    loan->sleeper = sleeper;
    claim_begin(&loan->claim, storage, storage->account->uid);
    DL_APPEND(sleeper->loans, loan);
    DL_APPEND2(storage->loans, loan, prev_sharer, next_sharer);
    if (!sleeper->asleep)
        count_attached(storage, true);
}

void loan_end(struct loan *loan)
{
    struct storage *storage = loan->claim.storage;
    if (!loan->sleeper->asleep)
        count_attached(storage, false);
    DL_DELETE(loan->sleeper->loans, loan);
    DL_DELETE2(storage->loans, loan, prev_sharer, next_sharer);
    claim_end(&loan->claim);
}

static void set_asleep(struct sleeper *sleeper, bool asleep)
{
    lock_assert_held();
    for (struct loan *loan = sleeper->loans; loan && sleeper->asleep != asleep; loan = loan->next)
        count_attached(loan->claim.storage, !asleep);
    sleeper->asleep = asleep;
    sleeper->due = sleeper->gave_up_at = 0;
}

void sleeper_wake(struct sleeper *sleeper, uint64_t switch_time)
{
    set_asleep(sleeper, false);
    sleeper->turn_began = sleeper->last_used = clock_now();
    sleeper->switch_time = MIN(switch_time, SWITCH_MOST);
}

static bool is_overdue(const struct sleeper *sleeper)
{
    return sleeper->due && clock_now() > sleeper->due + LATE;
}

void sleeper_note_sleep(struct sleeper *sleeper)
{
    if (sleeper->due) {
        sleeper->made_way_at = clock_now();
        sleeper->was_overdue = is_overdue(sleeper);
    }
    set_asleep(sleeper, true);
}

void sleeper_note_use(struct sleeper *sleeper)
{
    sleeper->last_used = clock_now();
    for (struct loan *loan = sleeper->loans; loan; loan = loan->next)
        storage_note_use(loan->claim.storage);
}

void sleeper_note_refusal(struct sleeper *sleeper, const char *why)
{
    sleeper->due = 0;
    sleeper->gave_up_at = clock_now();
    error_copy(sleeper->why, sizeof sleeper->why, why);
}

void sleeper_act_for(const struct sleeper *sleeper)
{
    acting = sleeper;
    acting_since = clock_now();
}

bool thread_acts_for_sleeper(void)
{
    return acting != NULL;
}

bool storage_is_own_loan(const struct storage *storage)
{
    const struct loan *loan = storage->loans;
    while (loan && loan->sleeper != acting)
        loan = loan->next_sharer;
    return loan != NULL;
}

static bool has_waited_from_before(const struct device *device, uint64_t time)
{
    return clock_now() < device->precedence.until && device->precedence.since < time;
}

/* No one is held back for the sake of one that is overdue, so that one leaves time for a claim itself. */
bool precedence_is_others(const struct device *device)
{
    if (acting->was_overdue && clock_now() - acting->made_way_at < PRECEDENCE_LASTS)
        return true;
    return has_waited_from_before(device, MIN(acting->made_way_at, acting_since));
}

/* Other work does not remember that it has claimed before, and so renews whoever's it is. */
void precedence_claim(struct device *device, uint64_t since)
{
    if (acting)
        since = acting_since;
    if (!has_waited_from_before(device, since))
        device->precedence.since = since;
    else if (acting)
        return;
    device->precedence.until = clock_now() + PRECEDENCE_LASTS;
}

void precedence_give_up(struct device *device)
{
    if (!acting || !has_waited_from_before(device, acting_since))
        device->precedence.until = 0;
}

/* A survey asks for each of its loans, and the answer is read from /proc. */
static bool is_stopped(struct sleeper *sleeper)
{
    if (clock_now() - sleeper->looked_at > LOOK_FOR_STOP_EVERY) {
        sleeper->was_stopped = sleeper->is_stopped(sleeper);
        sleeper->looked_at = clock_now();
    }
    return sleeper->was_stopped;
}

static uint64_t timeout_on(const struct device *device)
{
    double seconds = device->options->sleep_timeout;
    return seconds > 0 ? (uint64_t)(seconds * (double)SECOND) : NO_TIMEOUT;
}

/* One that gave up is left in peace for as long as it tried. */
static int check_may_sleep(struct sleeper *sleeper, uint64_t timeout)
{
    if (is_stopped(sleeper))
        return fail(EBUSY, "process %d cannot sleep, since it is stopped", sleeper->pid);
    if (sleeper->gave_up_at && clock_now() - sleeper->gave_up_at < MIN(MAX(timeout, LATE), PEACE_MOST))
        return fail(EBUSY, "process %d could not sleep: %s", sleeper->pid, sleeper->why);
    if (sleeper->due && clock_now() > sleeper->due + timeout + LATE)
        return fail(EBUSY, "process %d does not answer the request to sleep", sleeper->pid);
    return 0;
}

static enum release release_by(struct sleeper *sleeper, const struct device *device)
{
    if (check_may_sleep(sleeper, timeout_on(device)) < 0)
        return NEVER;
    if (is_overdue(sleeper))
        return OVERDUE;
    if (clock_now() - sleeper->last_used > BUSY_FOR)
        return WHEN_ASKED;
    return sleeper->due ? AS_AGREED : AFTER_TURN;
}

enum release storage_release(const struct storage *storage)
{
    enum release worst = WHEN_ASKED;
    unsigned awake = 0;
    for (const struct loan *loan = storage->loans; loan; loan = loan->next_sharer) {
        if (loan->sleeper->asleep)
            continue;
        enum release release = release_by(loan->sleeper, storage_device(storage));
        worst = MAX(worst, release);
        awake++;
    }
    if (awake == storage->attached)
        return worst;
    error_set("a process has the buffer attached, or another of its pack");
    return NEVER;
}

static uint64_t cost_of_switch(const struct sleeper *sleeper)
{
    uint64_t bytes = 0;
    for (const struct loan *loan = sleeper->loans; loan; loan = loan->next)
        bytes += loan->claim.storage->block.size;
    uint64_t reckoned = bytes / BYTES_IN_A_MICROSECOND * MICROSECOND;
    return MAX(MAX(reckoned, sleeper->switch_time), TURN_LEAST / TURN_IN_SWITCHES);
}

static void ask(struct sleeper *sleeper, bool at_once, uint64_t timeout)
{
    uint64_t now = clock_now();
    if (sleeper->asleep || (sleeper->due && (!at_once || sleeper->due <= now)))
        return;
    uint64_t cost = cost_of_switch(sleeper);
    sleeper->due = at_once ? now : MAX(now, sleeper->turn_began + TURN_IN_SWITCHES * cost);
    sleeper->send_to_sleep(sleeper, sleeper->due - now, at_once ? 0 : cost / 2, timeout);
}

void storage_recall(const struct storage *storage, bool at_once)
{
    uint64_t since = clock_now();
    for (const struct loan *loan = storage->loans; loan; loan = loan->next_sharer) {
        ask(loan->sleeper, at_once, timeout_on(storage_device(storage)));
        if (loan->sleeper->due && !is_overdue(loan->sleeper))
            precedence_claim(storage_device(storage), since);
    }
}

void storage_rouse(const struct storage *storage, uint64_t mark)
{
    for (const struct loan *loan = storage->loans; loan; loan = loan->next_sharer) {
        struct sleeper *sleeper = loan->sleeper;
        if (sleeper->asleep && sleeper->roused_by != mark)
            sleeper->rouse(sleeper);
        sleeper->roused_by = mark;
    }
}

bool storage_may_wake(const struct storage *storage, uint64_t since)
{
    if (clock_now() - since > WAKES_WITHIN)
        return false;
    for (const struct loan *loan = storage->loans; loan; loan = loan->next_sharer)
        if (loan->sleeper->asleep && loan->sleeper->turn_began < since && !is_stopped(loan->sleeper))
            return true;
    return false;
}

void storage_forget_refusals(const struct storage *storage)
{
    for (const struct loan *loan = storage->loans; loan; loan = loan->next_sharer)
        loan->sleeper->gave_up_at = loan->sleeper->looked_at = 0;
}
