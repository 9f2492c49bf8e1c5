/* Accounts: what each user holds of a device, and finding room for more. */
#include "gpu/device/device.h"

#include "gpu/base/list.h"
#include "gpu/device/spill_limit.h"
#include "gpu/records/lock.h"

int (*device_reclaim)(const struct account *account, struct shortage shortage);

static _Thread_local bool overdrawing;

struct account *device_account(struct device *device, uid_t uid)
{
    struct account *account;
    LL_SEARCH_SCALAR(device->accounts, account, uid, uid);
    if (!account) {
        account = NEW(struct account);
        *account = (struct account){
            .id = record_new(ACCOUNT_RECORD, account), .device = device, .uid = uid, .quota = quota_of(uid)};
        LL_PREPEND(device->accounts, account);
    }
    return account;
}

static int code_account(struct coder *coder, void *object)
{
    struct account *account = object;
    code_device(coder, &account->device);
    CODE(coder, account->uid);
    CODE(coder, account->resets);
    code_text(coder, &account->untold_failure);
    if (coder->reading) {
        account->id = coder->id;
        account->quota = quota_of(account->uid);
        LL_PREPEND(account->device->accounts, account);
    }
    return 0;
}

const struct record_kind account_records = {ACCOUNT_RECORD, sizeof(struct account), false, code_account,
                                            NULL};

/* What others have displaced goes on using the share that it had on the device, and none of its owner's
 * spill. */
static uint64_t user_limit(const struct account *account)
{
    const struct device *device = account->device;
    return device->user_limit + (device->home ? MIN(account->displaced, device->home->user_limit) : 0);
}

struct shortage account_shortage(const struct account *account, uint64_t bytes)
{
    return (struct shortage){.on_device = excess(bytes, device_own_room(account->device)),
                             .of_user = excess(size_add(account->used, bytes), user_limit(account)),
                             .of_ram = excess(bytes, device_ram_room(account->device))};
}

bool account_is_outgrown(const struct account *account, uint64_t bytes)
{
    return round_up(bytes, GRANULE) > MIN(account->device->limit, account->device->user_limit);
}

static int check_room(const struct account *account, uint64_t bytes)
{
    const struct device *device = account->device;
    struct shortage shortage = account_shortage(account, bytes);
    if (device->home && shortage.on_device)
        return spill_refuse(device, bytes);
    if (device->home && shortage.of_user)
        return fail(ENOSPC,
                    "no room in host memory: %" PRIu64
                    " more bytes would pass their owner's share of the spill of %" PRIu64,
                    bytes, device->limit);
    if (shortage.on_device)
        return fail(ENOSPC, "no room on device %s: %" PRIu64 " bytes are needed, and %" PRIu64 " are free",
                    device->id, bytes, device_room(device));
    if (shortage.of_ram)
        return fail(ENOSPC,
                    "no room in the RAM that the GPU shares with the host: %" PRIu64
                    " bytes are needed, and %" PRIu64 " are free",
                    bytes, device_room(device));
    if (shortage.of_user)
        return fail(ENOSPC,
                    "no room on device %s: %" PRIu64 " more bytes would pass the user_size of %" PRIu64,
                    device->id, bytes, device->user_limit);
    return 0;
}

static bool is_freeing(const struct account *account, uint64_t bytes)
{
    const struct device *device = account->device;
    bool lacks_ram = account_shortage(account, bytes).of_ram > 0;
    for (size_t i = 0; i < device_count; i++) {
        const struct device *other = devices[i];
        if (other->spill->freeing > 0 && (device->home || lacks_ram))
            return true;
        if (other->freeing > 0 && other->facts.in_ram && lacks_ram)
            return true;
    }
    return device->freeing > 0;
}

static void await_freeing(const struct account *account, uint64_t bytes)
{
    while (check_room(account, bytes) < 0 && is_freeing(account, bytes))
        lock_wait_firmly();
}

void accounts_overdraw(bool allowed)
{
    overdrawing = allowed;
}

static uint64_t measure_crowding(struct device *device)
{
    uint64_t spare = device_free_bytes(device);
    return excess(device_room(device), spare);
}

/* Once other programs have filled a device, evicting ahead spares each allocation a failure and a long wait.
 * They may have gone since. Memory that has just been freed still looks taken, so the figure only comes down
 * here, and it refuses nothing. */
static int make_way_in_crowd(const struct account *account, uint64_t bytes)
{
    struct device *device = account->device;
    for (uint64_t since = clock_now(); device->crowded_out > excess(device_own_room(device), bytes);) {
        uint64_t measured = measure_crowding(device);
        device->crowded_out = MIN(device->crowded_out, measured);
        uint64_t lacking = excess(bytes + device->crowded_out, device_own_room(device));
        int result =
            lacking ? device_reclaim(account, (struct shortage){.on_device = lacking, .since = since}) : 0;
        if (result != -ENOSPC)
            TRY(result);
        else
            device->crowded_out = 0;
        device_settle(device);
    }
    return 0;
}

static int make_room(const struct account *account, uint64_t bytes)
{
    if (check_room(account, bytes) == 0)
        return 0;
    if (device_collect)
        device_collect();
    await_freeing(account, bytes);
    uint64_t since = clock_now();
    for (bool first = true; device_reclaim && check_room(account, bytes) < 0; first = false) {
        struct shortage shortage = account_shortage(account, bytes);
        shortage.since = since;
        shortage.may_tidy = first && bytes <= account->device->limit;
        TRY(device_reclaim(account, shortage));
        await_freeing(account, bytes);
    }
    return check_room(account, bytes);
}

int account_check(const struct account *account, uint64_t bytes)
{
    lock_assert_held();
    TRY(device_check_present(account->device));
    if (overdrawing)
        return 0;
    if (account->device->home)
        spills_review();
    TRY(make_room(account, bytes));
    if (account->device->crowded_out == 0)
        return 0;
    TRY(make_way_in_crowd(account, bytes));
    return make_room(account, bytes);
}

/* What is in the host's RAM already takes as much of it when evicted. */
int account_evict(const struct account *account, uint64_t since)
{
    lock_assert_held();
    if (overdrawing || !device_reclaim || account->device->facts.in_ram)
        return -ENOSPC;
    uint64_t crowded_out = measure_crowding(account->device);
    TRY(device_reclaim(account, (struct shortage){.on_device = GRANULE, .since = since}));
    account->device->crowded_out = crowded_out;
    device_settle(account->device);
    return 0;
}
