/* Waiting for a storage's transfers, and keeping the failure of one. */
#include "gpu/memory/traffic.h"

#include "gpu/memory/slot.h"
#include "gpu/records/lock.h"

#include <syslog.h>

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

void storage_promise_upload(struct storage *storage)
{
    storage->traffic.promised++;
}

void storage_end_promise(struct storage *storage)
{
    storage->traffic.promised--;
    if (storage->traffic.flushers > 0)
        lock_wake();
}

int storage_flush(struct storage *storage)
{
    storage_ref(storage);
    storage->traffic.flushers++;
    while (storage->traffic.promised > 0)
        lock_wait_firmly();
    storage->traffic.flushers--;
    storage_await_transfers(storage, 0, ALL_BYTES, false);
    int result = storage_report_lost_upload(storage, true);
    storage_unref(storage);
    return result;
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
