/* The counts and lists that follow a storage's place, and host copies. */
#include "gpu/memory/spill.h"

#include "gpu/base/list.h"
#include "gpu/base/threads.h"
#include "gpu/memory/lane.h"
#include "gpu/memory/storage.h"
#include "gpu/records/lock.h"

/* A device that holds less is seldom evicted from. */
#define WORTH_PREPARING GIB

static struct storage *copied; /* those with a host copy, oldest first */

struct account *spill_account(const struct account *account)
{
    return device_account(account->device->spill, account->uid);
}

struct account *spill_first_holder(const struct storage *storage, uint64_t bytes)
{
    if (storage->managed && account_is_outgrown(storage->account, bytes))
        return spill_account(storage->account);
    return storage->account;
}

static void *digest_nothing(void *device)
{
    device_digest(device, NULL, 0);
    return NULL;
}

/* A GPU's first digest takes a tenth of a second, and some of its memory. An eviction has neither to spare.
 */
static void prepare_for_eviction(struct device *device)
{
    if (!device->is_prepared && device->used >= WORTH_PREPARING)
        device->is_prepared = thread_start(digest_nothing, device) == 0;
}

static void list_as_evictable(struct storage *storage, bool evictable)
{
    struct device *device = storage_device(storage);
    if (storage->where.prev_evictable)
        DL_DELETE2(device->evictable, storage, where.prev_evictable, where.next_evictable);
    storage->where.prev_evictable = NULL;
    if (evictable)
        DL_APPEND2(device->evictable, storage, where.prev_evictable, where.next_evictable);
}

void storage_note_use(struct storage *storage)
{
    static uint64_t last_use;
    storage->where.last_used = ++last_use;
    if (storage->pack && block_in_pack(&storage->block) && storage->where.prev_evictable)
        storage->pack->last_used = last_use;
    if (storage->where.prev_evictable && storage->where.next_evictable)
        list_as_evictable(storage, true);
}

static void count_as_spilled(struct storage *storage, bool evicted)
{
    struct whereabouts *where = &storage->where;
    struct device *device = storage_device(storage);
    if (where->spilled_by) {
        device->spilled -= where->spilled;
        where->spilled_by->displaced -= where->spilled_displaced;
    }
    if (!evicted) {
        where->spilled_by = NULL;
        where->displaced = false;
        return;
    }
    where->spilled_by = storage_holder(storage);
    where->spilled = storage->block.size;
    where->spilled_displaced = where->displaced ? where->spilled : 0;
    device->spilled += where->spilled;
    where->spilled_by->displaced += where->spilled_displaced;
}

bool storage_is_evictable(const struct storage *storage)
{
    return storage->where.prev_evictable != NULL;
}

void storage_recount(struct storage *storage)
{
    lock_assert_held();
    record_touch(storage->id);
    if (storage->block.region)
        region_arrived(storage->block.region);
    count_as_spilled(storage, storage_is_evicted(storage));
    bool evictable = storage->managed && storage->block.region && !storage_is_evicted(storage);
    if (evictable != storage_is_evictable(storage)) {
        list_as_evictable(storage, evictable);
        storage_note_use(storage);
    }
    if (evictable && !storage->stranded_by)
        prepare_for_eviction(storage_device(storage));
    storage_settle_payer(storage);
}

static void drop_digests(struct whereabouts *where)
{
    free(where->digests);
    where->digests = NULL;
}

void host_digests_keep(struct storage *storage, struct digest *digests)
{
    drop_digests(&storage->where);
    storage->where.digests = digests;
    storage->where.digest_count = divide_up(storage->block.size, GRANULE);
    storage->where.host_generation = storage->generation;
    /* The bytes may have changed between their digests and their copy. */
    if (storage->where.abandoned)
        drop_digests(&storage->where);
    storage->where.abandoned = false;
}

/* Whoever has mapped the region for writing leaves no generation to show for it. */
static bool is_unwritten(const struct storage *storage, const struct block *block)
{
    return storage->where.host_generation == storage->generation && !block->region->shared;
}

void host_copy_keep(struct storage *storage, struct block block)
{
    struct whereabouts *where = &storage->where;
    assert(!where->host_copy.region && !storage_is_evicted(storage));
    if (!is_unwritten(storage, &block) || where->digest_count != divide_up(block.size, GRANULE))
        drop_digests(where);
    where->host_copy = block;
    where->host_generation = storage->generation;
    DL_APPEND2(copied, storage, where.prev_copied, where.next_copied);
}

bool host_copy_is_current(const struct storage *storage)
{
    return is_unwritten(storage, &storage->block);
}

struct block host_copy_take(struct storage *storage)
{
    struct block block = storage->where.host_copy;
    if (block.region)
        DL_DELETE2(copied, storage, where.prev_copied, where.next_copied);
    storage->where.host_copy = (struct block){0};
    return block;
}

void host_copy_drop(struct storage *storage)
{
    struct block block = host_copy_take(storage);
    block_free(&block);
    drop_digests(&storage->where);
}

/* The copies of a pack's members follow one another, and free their region only together. */
bool host_copies_drop(const struct account *holder, uint64_t bytes)
{
    const struct region *last = NULL;
    uint64_t freed = 0;
    struct storage *storage, *next;
    DL_FOREACH_SAFE2 (copied, storage, next, where.next_copied) {
        const struct region *region = storage->where.host_copy.region;
        if (holder && region->account != holder)
            continue;
        if (region != last) {
            if (freed >= bytes)
                break;
            freed += region->size;
            last = region;
        }
        host_copy_drop(storage);
    }
    return last != NULL;
}
