/* Counting what each user makes the server hold. */
#include "gpu/device/quota.h"

#include "gpu/records/lock.h"

/* Logs and open files each get this part of a user's memory again, and at least the minimum. */
#define SIDE_SHARE 8
#define SIDE_MINIMUM (16 * MIB)
/* One user may hold this many of the shared descriptors for each that is left. */
#define DESCRIPTOR_ODDS 3

static struct {
    uint64_t limit;
    int error;
    const char *what;
} kinds[QUOTA_KINDS] = {
    [QUOTA_FILES] = {INT64_MAX, ENOSPC, "files, by the option user_files"},
    [QUOTA_MEMORY] = {INT64_MAX, ENOMEM, "bytes of the server's own memory, by the option user_memory"},
    [QUOTA_OPEN] = {INT64_MAX, ENOMEM, "bytes for open files and listings: close some"},
    [QUOTA_LOGS] = {INT64_MAX, ENOMEM, "bytes of logs"},
    [QUOTA_DESCRIPTORS] = {INT64_MAX / DESCRIPTOR_ODDS, ENOSPC, NULL},
    /* The largest O_DIRECT call comes as 2048 requests at once. */
    [QUOTA_WAITERS] = {2304, EAGAIN, "requests that wait"},
    [QUOTA_IMPORTS] = {64, EMFILE, "open imports"},
    [QUOTA_CLIENTS] = {256, EMFILE, "connections"},
};

static struct quota *quotas;
static uint64_t used_by_all[QUOTA_KINDS];

void quotas_start(uint64_t files, uint64_t memory, uint64_t descriptors)
{
    kinds[QUOTA_FILES].limit = files;
    kinds[QUOTA_MEMORY].limit = memory;
    kinds[QUOTA_OPEN].limit = kinds[QUOTA_LOGS].limit = MAX(memory / SIDE_SHARE, SIDE_MINIMUM);
    kinds[QUOTA_DESCRIPTORS].limit = MIN(descriptors, kinds[QUOTA_DESCRIPTORS].limit);
}

struct quota *quota_of(uid_t uid)
{
    lock_assert_held();
    struct quota *quota;
    HASH_FIND(hh, quotas, &uid, sizeof uid, quota);
    if (!quota) {
        quota = NEW(struct quota);
        quota->uid = uid;
        HASH_ADD(hh, quotas, uid, sizeof uid, quota);
    }
    return quota;
}

uint64_t quota_limit(enum quota_kind kind)
{
    return kinds[kind].limit;
}

uint64_t quota_total(enum quota_kind kind)
{
    return used_by_all[kind];
}

bool quota_has_most(const struct quota *quota, enum quota_kind kind)
{
    for (const struct quota *other = quotas; other; other = other->hh.next)
        if (other->used[kind] > quota->used[kind])
            return false;
    return true;
}

/* Whoever comes next still finds some, however many users came before. */
static int check_descriptors(const struct quota *quota, uint64_t more)
{
    uint64_t limit = kinds[QUOTA_DESCRIPTORS].limit, mine = quota->used[QUOTA_DESCRIPTORS];
    uint64_t left = limit - MIN(size_add(used_by_all[QUOTA_DESCRIPTORS], more), limit);
    if (size_add(mine, more) > DESCRIPTOR_ODDS * left)
        return fail(ENOSPC,
                    "user %u holds %" PRIu64
                    " of the server's descriptors, which is their share: remove large "
                    "files from cpu, or mount with a higher `ulimit -Hn`",
                    quota->uid, mine);
    return 0;
}

int quota_check(const struct quota *quota, enum quota_kind kind, uint64_t more)
{
    TRY(reserve_check(kind == QUOTA_OPEN || kind == QUOTA_WAITERS ? URGENT : ORDINARY));
    if (kind == QUOTA_DESCRIPTORS)
        return check_descriptors(quota, more);
    if (size_add(quota->used[kind], more) > kinds[kind].limit)
        return fail(kinds[kind].error, "a user is limited to %" PRIu64 " %s", kinds[kind].limit,
                    kinds[kind].what);
    return 0;
}

void quota_add(struct quota *quota, enum quota_kind kind, int64_t amount)
{
    lock_assert_held();
    assert(amount >= 0 || quota->used[kind] >= (uint64_t)-amount);
    quota->used[kind] += (uint64_t)amount;
    used_by_all[kind] += (uint64_t)amount;
}

void charge_force(struct charge *charge, uid_t uid, enum quota_kind kind, uint64_t amount)
{
    charge_clear(charge);
    *charge = (struct charge){quota_of(uid), kind, amount};
    quota_add(charge->quota, kind, (int64_t)amount);
}

int charge_set(struct charge *charge, uid_t uid, enum quota_kind kind, uint64_t amount)
{
    const struct quota *quota = quota_of(uid);
    uint64_t held = charge->quota == quota && charge->kind == kind ? charge->amount : 0;
    if (amount > held)
        TRY(quota_check(quota, kind, amount - held));
    charge_force(charge, uid, kind, amount);
    return 0;
}

void charge_clear(struct charge *charge)
{
    if (charge->quota)
        quota_add(charge->quota, charge->kind, -(int64_t)charge->amount);
    *charge = (struct charge){0};
}

void code_charge(struct coder *coder, struct charge *charge, enum quota_kind kind)
{
    uint64_t amount = code_value(coder, charge->amount);
    uid_t uid = (uid_t)code_value(coder, amount && charge->quota ? charge->quota->uid : 0);
    if (coder->reading && amount)
        charge_force(charge, uid, kind, amount);
}
