/* The pool of pinned slots, and transfers in flight. */
#include "gpu/memory/slot.h"

#include "gpu/base/list.h"
#include "gpu/records/lock.h"

#include <syslog.h>

static struct pool {
    size_t slot_size;
    unsigned most, count;
    struct slot *idle;
} pools[] = {{SLOT_MARGIN + SLOT_ROOM, 64, 0, NULL}, {SLOT_MARGIN + WIDE_SLOT_ROOM, 48, 0, NULL}};

/* Memory that cannot be pinned still works. */
void slot_pin(const struct slot *slot)
{
    size_t first = 0;
    while (first + 1 < device_count && devices[first]->backend == &absent_backend)
        first++;
    const struct device *device = devices[first];
    device->backend->pin(device->index, slot->payload - SLOT_MARGIN, pools[slot->wide].slot_size,
                         &(uint64_t){0});
}

static int take(bool wide, struct slot **taken)
{
    struct pool *pool = &pools[wide];
    lock_assert_held();
    struct slot *slot = *taken = pool->idle;
    if (slot) {
        LL_DELETE(pool->idle, slot);
        return 0;
    }
    TRY(reserve_check(ORDINARY));
    bool pooled = pool->count < pool->most;
    /* The kernel locks each page that it copies. A huge page makes that cheaper, so long as no two slots
     * share one. */
    unsigned char *memory =
        pooled ? huge_pages(pool->slot_size) : aligned_alloc(SLOT_MARGIN, pool->slot_size);
    if (!memory)
        return fail(ENOMEM, "the server has no host memory left for a transfer");
    slot = *taken = NEW(struct slot);
    *slot = (struct slot){.payload = memory + SLOT_MARGIN, .pooled = pooled, .wide = wide};
    pool->count += pooled;
    if (pooled) {
        lock_drop();
        slot_pin(slot);
        lock_take();
    }
    return 0;
}

int slot_take(struct slot **slot)
{
    return take(false, slot);
}

void slot_settle(struct slot *slot)
{
    slot_await(slot);
    while (!slot->pooled && slot->waiters > 0)
        lock_wait_firmly();
}

void slot_give_back(struct slot *slot)
{
    if (!slot)
        return;
    assert(!slot->for_requests);
    slot_settle(slot);
    if (slot->pooled) {
        LL_PREPEND(pools[slot->wide].idle, slot);
    } else {
        free(slot->payload - SLOT_MARGIN);
        free(slot);
    }
}

int slot_pair_take(struct slot *pair[2], bool wide)
{
    pair[0] = pair[1] = NULL;
    lock_take();
    int result = take(wide, &pair[0]);
    if (result == 0)
        result = take(wide, &pair[1]);
    lock_drop();
    return result;
}

void slot_pair_give_back(struct slot *pair[2])
{
    lock_take();
    slot_give_back(pair[0]);
    slot_give_back(pair[1]);
    lock_drop();
}

void slot_track(struct slot *slot, struct transfer transfer)
{
    assert(!slot->transfer.storage && transfer.storage->queue);
    slot->transfer = transfer;
    slot->transfers_begun++;
    slot->failed = false;
    storage_ref(transfer.storage);
    DL_APPEND(transfer.storage->traffic.slots, slot);
}

void slot_await(struct slot *slot)
{
    struct transfer transfer = slot->transfer;
    lock_assert_held();
    if (!transfer.storage)
        return;
    uint64_t begun = slot->transfers_begun;
    slot->waiters++;
    lock_drop();
    int result = lane_wait(transfer.lane);
    lock_take();
    if (--slot->waiters == 0 && !slot->pooled)
        lock_wake();
    if (slot->transfers_begun != begun || !slot->transfer.storage)
        return;
    slot->failed = result < 0;
    if (result < 0 && transfer.upload)
        storage_lose_upload(transfer.storage);
    slot->transfer.storage = NULL;
    record_drop(&slot->destination.id);
    DL_DELETE(transfer.storage->traffic.slots, slot);
    storage_unref(transfer.storage);
    lane_return(transfer.lane);
}

void storage_await_transfers(struct storage *storage, uint64_t begin, uint64_t end, bool write)
{
    lock_assert_held();
    for (struct slot *slot = storage->traffic.slots; slot;) {
        const struct transfer *transfer = &slot->transfer;
        if (transfer->begin < end && begin < transfer->end && (write || transfer->upload)) {
            slot_await(slot);
            slot = storage->traffic.slots;
        } else {
            slot = slot->next;
        }
    }
}

void storage_lose_upload(struct storage *storage)
{
    syslog(LOG_ERR, "an upload to device %s failed: %s", storage_device(storage)->id, error_text());
    if (!storage->traffic.lost_upload)
        storage->traffic.lost_upload = copy_text(error_text());
    record_touch(storage->id);
}

int storage_report_lost_upload(struct storage *storage, bool forget)
{
    if (!storage->traffic.lost_upload)
        return 0;
    error_set("an earlier write did not reach the device: %s", storage->traffic.lost_upload);
    if (forget) {
        free(storage->traffic.lost_upload);
        storage->traffic.lost_upload = NULL;
        record_touch(storage->id);
    }
    return -EIO;
}
