/* The pool of pinned slots, and transfers in flight. */
#include "gpu/order/slot.h"

#include "gpu/base/list.h"
#include "gpu/base/lock.h"

#include <sys/mman.h>
#include <syslog.h>

#define SLOT_SIZE (SLOT_MARGIN + SLOT_ROOM)
#define POOLED_MAX 80

static struct slot *idle;
static unsigned pooled;

/* The kernel locks each page that it fills with a request. A huge page makes its copies cheaper, so long as
 * no two slots share one. */
static unsigned char *huge_page(void)
{
    unsigned char *memory = must(aligned_alloc(GRANULE, GRANULE));
    madvise(memory, GRANULE, MADV_HUGEPAGE);
    return memory;
}

struct slot *slot_take(void)
{
    struct slot *slot = idle;
    if (slot) {
        LL_DELETE(idle, slot);
        return slot;
    }
    slot = NEW(struct slot);
    slot->pooled = pooled < POOLED_MAX;
    pooled += slot->pooled;
    unsigned char *memory = slot->pooled ? huge_page() : must(aligned_alloc(SLOT_MARGIN, SLOT_SIZE));
    slot->payload = memory + SLOT_MARGIN;
    if (slot->pooled) {
        uint64_t unused;
        lock_drop();
        /* Memory that cannot be pinned still works. */
        devices[0]->backend->pin(devices[0]->index, memory, SLOT_SIZE, &unused);
        lock_take();
    }
    return slot;
}

void slot_give_back(struct slot *slot)
{
    if (!slot)
        return;
    slot_land(slot);
    if (slot->pooled) {
        LL_PREPEND(idle, slot);
        return;
    }
    while (slot->landers > 0)
        lock_wait_firmly();
    free(slot->payload - SLOT_MARGIN);
    free(slot);
}

void slot_fly(struct slot *slot, struct flight flight)
{
    slot->flight = flight;
    slot->flights_begun++;
    slot->failed = false;
    storage_ref(flight.storage);
    DL_APPEND(flight.storage->flights, slot);
}

void slot_land(struct slot *slot)
{
    struct flight flight = slot->flight;
    if (!flight.storage)
        return;
    uint64_t begun = slot->flights_begun;
    slot->landers++;
    lock_drop();
    int result = lane_wait(flight.lane);
    lock_take();
    if (--slot->landers == 0 && !slot->pooled)
        lock_wake();
    if (slot->flights_begun != begun || !slot->flight.storage)
        return;
    slot->failed = result < 0;
    if (result < 0 && flight.upload)
        storage_lose_upload(flight.storage);
    slot->flight.storage = NULL;
    DL_DELETE(flight.storage->flights, slot);
    storage_unref(flight.storage);
    lane_return(flight.lane);
}

void slots_land(struct storage *storage, uint64_t begin, uint64_t end, bool write)
{
    for (struct slot *slot = storage->flights; slot;) {
        const struct flight *flight = &slot->flight;
        if (flight->begin < end && begin < flight->end && (write || flight->upload)) {
            slot_land(slot);
            slot = storage->flights;
        } else {
            slot = slot->next;
        }
    }
}

void storage_lose_upload(struct storage *storage)
{
    syslog(LOG_ERR, "an upload to device %s failed: %s", storage_device(storage)->id, error_text());
    if (!storage->lost_upload)
        storage->lost_upload = COPY_TEXT(error_text());
}

int storage_report_lost_upload(struct storage *storage, bool forget)
{
    if (!storage->lost_upload)
        return 0;
    error_set("an earlier write did not reach the device: %s", storage->lost_upload);
    if (forget) {
        free(storage->lost_upload);
        storage->lost_upload = NULL;
    }
    return -EIO;
}
