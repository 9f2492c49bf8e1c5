/* Storage: a buffer's memory as it grows, shrinks and changes hands. */
#include "gpu/memory/storage.h"

#include "gpu/memory/fault.h"
#include "gpu/memory/lane.h"
#include "gpu/memory/leftover.h"
#include "gpu/records/lock.h"

/* Each step adds a chunk, so steps grow with the buffer; the cap bounds what is taken and never used. */
#define GROWTH_SHARE 4
#define GROWTH_MAX (256 * MIB)

static _Thread_local unsigned i_grow;

static void count_growing(struct storage *storage, int change)
{
    lock_assert_held();
    storage->where.growing += (unsigned)change;
    i_grow += (unsigned)change;
}

bool thread_is_growing(void)
{
    return i_grow > 0;
}

uint64_t version_new(void)
{
    static uint64_t versions;
    return next_in_mount(&versions);
}

void storage_doubt_caches(struct storage *storage)
{
    storage->generation = version_new();
    leftover_forget(storage->block.region);
    record_touch(storage->id);
}

void storage_new_generation(struct storage *storage)
{
    storage_doubt_caches(storage);
    storage->version = storage->generation;
}

void storage_expose(struct storage *storage)
{
    storage->exposed = true;
    record_touch(storage->id);
}

struct storage *storage_new(struct device *device, uid_t owner)
{
    struct storage *storage = NEW(struct storage);
    storage->id = record_new(STORAGE_RECORD, storage);
    storage->refs = 1;
    storage->account = device_account(device, owner);
    storage->first_served = owner;
    storage->managed = device->options->managed;
    storage_new_generation(storage);
    return storage;
}

struct storage *storage_ref(struct storage *storage)
{
    assert(lock_is_held() && storage->refs > 0);
    storage->refs++;
    return storage;
}

void storage_unref(struct storage *storage)
{
    if (!storage)
        return;
    assert(lock_is_held() && storage->refs > 0);
    if (--storage->refs == 0) {
        assert(!storage->queue && !storage->traffic.slots && !storage->attached && !storage->claims.payer);
        pack_leave(storage);
        storage_replace_block(storage, (struct block){0});
        storage_clear_faults(storage);
        record_drop(&storage->id);
        free(storage->traffic.lost_upload);
        free(storage);
    }
}

int content_create(struct device *device, uid_t owner, const struct form *form, struct content *content)
{
    TRY(device_check_form(device, form));
    AUTO(content_clear)
    struct content made = {*form, storage_new(form->pinned ? host_device : device, owner)};
    struct storage *storage = made.storage;
    storage->pinned_for = form->pinned && device != host_device ? device : NULL;
    storage->managed = !form->pinned && !form->unmanaged && (form->managed || storage->managed);
    TRY(block_allocate(spill_first_holder(storage, form_span(form)), storage->pinned_for, form_span(form),
                       false, &storage->block));
    storage_recount(storage);
    *content = content_ref(&made);
    return 0;
}

struct content content_ref(const struct content *content)
{
    storage_ref(content->storage);
    return *content;
}

void content_clear(struct content *content)
{
    storage_unref(content->storage);
    content->storage = NULL;
}

static int copy_end_to_end(struct device *device, const struct block *to, struct storage *const *from,
                           size_t count)
{
    struct lane *lane;
    TRY(lane_borrow(device, &lane));
    int result = 0;
    for (uint64_t i = 0, at = 0; result == 0 && i < count;
         at += round_up(from[i++]->block.size, BLOCK_ALIGNMENT))
        result = lane_copy_bytes(lane, block_address(to) + at, storage_address(from[i]),
                                 MIN(to->size - at, from[i]->block.size));
    return lane_finish(lane, result);
}

int storages_copy(struct device *device, const struct block *to, struct storage *const *from, size_t count)
{
    uint64_t size = count > 1 ? ALL_BYTES : MIN(to->size, from[0]->block.size);
    if (size == 0)
        return 0;
    lock_drop_for(size, GRANULE);
    if (device->backend->host)
        block_make_pages(to, 0, size);
    int result = copy_end_to_end(device, to, from, count);
    lock_take();
    return result;
}

/* Fills a new block of `size` bytes from the storage's. */
static int copy_to_new_block(struct storage *storage, struct account *account, uint64_t size, bool alone,
                             struct block *block)
{
    assert(storage->queue);
    count_growing(storage, 1);
    int result = block_allocate(account, storage->pinned_for, size, alone, block);
    count_growing(storage, -1);
    TRY(result);
    result = storages_copy(device_between(account->device, storage_place(storage)), block, &storage, 1);
    if (result < 0)
        block_free(block);
    return result;
}

void storage_replace_block(struct storage *storage, struct block block)
{
    host_copy_drop(storage);
    block_free(&storage->block);
    storage->block = block;
    storage_recount(storage);
}

static int move_to(struct storage *storage, struct account *holder, uint64_t size)
{
    struct block block;
    if (storage->attached && storage->block.region)
        return fail(EBUSY, "a process has the buffer attached");
    TRY(copy_to_new_block(storage, holder, size, storage->alone || storage->attached, &block));
    /* It may have been lent during the copy, by someone who saw it alone in its old block. */
    if (block.slab && storage->alone) {
        block_free(&block);
        return move_to(storage, holder, size);
    }
    pack_leave(storage);
    storage_replace_block(storage, block);
    return 0;
}

int storage_move(struct storage *storage, uint64_t size)
{
    return move_to(storage, storage_holder(storage), size);
}

int storage_move_apart(struct storage *storage)
{
    struct block block;
    assert(!storage->attached);
    TRY(copy_to_new_block(storage, storage_holder(storage), storage->block.size, true, &block));
    block.spare = block.size - storage->block.size;
    block.size = storage->block.size;
    if (storage->pack)
        storage->pack->last_used = 0;
    storage_replace_block(storage, block);
    return 0;
}

static void take_spare(struct storage *storage, uint64_t most)
{
    uint64_t taken = MIN(storage->block.spare, most);
    storage->block.size += taken;
    storage->block.spare -= taken;
    record_touch(storage->id);
}

/* Only one that is attached is sure not to be on its way back to a slab or a pack. */
bool storage_stretch(struct storage *storage, uint64_t size)
{
    struct block *block = &storage->block;
    if (storage->attached && size > block->size)
        take_spare(storage, size - block->size);
    return size <= block->size;
}

int storage_clone(struct storage *storage, uid_t owner, struct storage **clone)
{
    struct block block;
    TRY(copy_to_new_block(storage, device_account(storage_place(storage), owner), storage->block.size, false,
                          &block));
    *clone = storage_new(storage_device(storage), owner);
    (*clone)->pinned_for = storage->pinned_for;
    (*clone)->managed = storage->managed;
    storage_replace_block(*clone, block);
    storage_copy_faults(*clone, storage);
    return 0;
}

static int grow_where_it_is(struct storage *storage, uint64_t size, uint64_t most)
{
    struct block *block = &storage->block;
    if (size > block->size)
        take_spare(storage, MAX(size - block->size, block->size));
    if (size <= block->size)
        return 0;
    if (storage->claims.payer)
        TRY(account_check(storage->claims.payer, size - block->size));
    if (!block->region || block->slab)
        return storage_move(storage, size);
    pack_leave(storage);
    uint64_t needed = round_up(size, GRANULE) - block->size;
    uint64_t step = MIN(MIN(block->size / GROWTH_SHARE, GROWTH_MAX), MAX(most, size) - block->size);
    step = round_up(step, GRANULE);
    int result = region_grow(block->region, MAX(step, needed));
    if (result == -ENOSPC && step > needed)
        result = region_grow(block->region, needed);
    block->size = block->region->size;
    storage_recount(storage);
    return result;
}

static bool may_turn_to_spill(const struct storage *storage, int result)
{
    return result == -ENOSPC && storage->managed && !storage_is_evicted(storage);
}

int storage_allocate_beside(struct storage *storage, uint64_t size, struct block *block)
{
    count_growing(storage, 1);
    int result = block_allocate(storage_holder(storage), NULL, size, false, block);
    count_growing(storage, -1);
    if (may_turn_to_spill(storage, result))
        return block_allocate(spill_account(storage->account), NULL, size, false, block);
    return result;
}

/* With nothing else to evict, a managed storage makes room by going itself. */
int storage_grow(struct storage *storage, uint64_t size, uint64_t most)
{
    count_growing(storage, 1);
    int result = grow_where_it_is(storage, size, most);
    count_growing(storage, -1);
    if (!may_turn_to_spill(storage, result) || storage->attached)
        return result;
    TRY(move_to(storage, spill_account(storage->account), size));
    storage_device(storage)->evictions++;
    return 0;
}

uint64_t storage_size_after_trim(const struct storage *storage, uint64_t size)
{
    const struct block *block = &storage->block;
    if (size == 0)
        return 0;
    if (block->slab || storage->pack)
        return block->size;
    uint64_t kept = 0;
    for (size_t i = 0; kept < size; i++)
        kept += block->region->chunks[i].size;
    return kept;
}

void storage_trim(struct storage *storage, uint64_t size)
{
    struct block *block = &storage->block;
    lock_assert_held();
    if (size == 0) {
        pack_leave(storage);
        storage_replace_block(storage, (struct block){0});
    } else if (block->region && !block->slab && !storage->pack) {
        /* Whoever else pays is let off first, since each chunk is refunded to the owner as it goes. */
        block->size = storage_size_after_trim(storage, size);
        block->spare = 0;
        storage_recount(storage);
        region_trim(block->region, size);
        /* With no room for the move, the buffer just keeps its one large chunk. */
        if (block->size > 2 * size + GRANULE)
            storage_move(storage, size);
    }
}

int storage_check_reachable(const struct storage *storage)
{
    const struct device *device = storage->stranded_by;
    if (!device)
        return 0;
    return fail(ENODEV,
                "the buffer is kept, but needs memory on device %s that cannot be reached, because %s. Once "
                "the GPU is back, run `gpufs restart`",
                device->id, device->trouble);
}

int storage_check_holds(const struct storage *storage, uint64_t span)
{
    if (span > storage->block.size)
        return fail(ESTALE, "the buffer was truncated meanwhile");
    return 0;
}
