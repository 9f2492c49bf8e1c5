/* Copies between a content and host memory, or another content. */
#include "gpu/data/transfer.h"

#include "gpu/records/lock.h"

#define BOUNCE_MAX (64 * MIB)

int content_begin(struct use *use, const struct content *content, enum access access, uint64_t begin,
                  uint64_t end)
{
    TRY(use_begin(use, content->storage, access, begin, end));
    int result = 0;
    if (access & READ)
        result = storage_check_readable(content->storage);
    if (result == 0)
        result = storage_check_holds(content->storage, form_span(&content->form));
    if (result < 0)
        use_end(use);
    return result;
}

struct run content_run(const struct content *content, uint64_t offset, uint64_t size)
{
    return (struct run){&content->form, storage_address(content->storage), offset, size};
}

int transfer_run(const struct content *content, uint64_t offset, uint64_t size, void *host,
                 enum access access)
{
    struct lane *lane;
    TRY(lane_borrow(storage_place(content->storage), &lane));
    struct run run = content_run(content, offset, size);
    return lane_finish(lane, (access == READ ? run_load : run_store)(lane, run, address_of(host)));
}

static int transfer_in_order(const struct content *content, uint64_t offset, uint64_t size, void *host,
                             enum access access)
{
    struct use use;
    struct device *device = storage_device(content->storage);
    TRY(content_begin(&use, content, access, offset, offset + size));
    if (size > SLOT_PAYLOAD)
        lock_drop_for_long();
    else
        lock_drop();
    int result = transfer_run(content, offset, size, host, access);
    lock_take();
    if (access == READ)
        device->bytes_out += size;
    else
        device->bytes_in += size;
    use_end(&use);
    return result;
}

int content_read(const struct content *content, uint64_t offset, uint64_t size, void *to)
{
    return transfer_in_order(content, offset, size, to, READ);
}

int content_write(const struct content *content, uint64_t offset, uint64_t size, const void *from)
{
    return transfer_in_order(content, offset, size, (void *)from, WRITE);
}

int content_upload(const struct content *content, uint64_t offset, uint64_t size, const void *from,
                   struct slot *slot)
{
    struct device *device = storage_device(content->storage);
    struct lane *lane = NULL;
    lock_drop();
    int result = lane_borrow(storage_place(content->storage), &lane);
    if (result == 0)
        result = run_store(lane, content_run(content, offset, size), address_of(from));
    lock_take();
    if (lane)
        slot_track(slot, (struct transfer){content->storage, lane, offset, offset + size, true});
    device->bytes_in += size;
    return result;
}

int transfer_box(const struct content *content, const uint64_t *origin, const struct shape *box, void *host,
                 enum access access)
{
    struct form dense = form_make(content->form.type, box, LINEAR);
    struct form part = form_crop(&content->form, origin, box);
    struct box near = {&dense, address_of(host)}, far = {&part, storage_address(content->storage)};
    struct lane *lane;
    TRY(lane_borrow(storage_place(content->storage), &lane));
    return lane_finish(lane, access == READ ? box_copy(lane, near, far) : box_copy(lane, far, near));
}

/* Rows of two widths have no common rectangle, so the bytes pass through dense memory: the device's if it
 * has room, and otherwise the host's. */
static int copy_between_padded(struct lane *lane, struct account *account, struct run to, struct run from)
{
    struct block block;
    lock_take();
    struct slot *slot = NULL;
    int result = block_allocate(account, NULL, MIN(to.size, BOUNCE_MAX), false, &block);
    if (result < 0)
        result = slot_take(&slot);
    lock_drop();
    if (slot)
        result = run_copy_through(lane, to, from, address_of(slot->payload), SLOT_PAYLOAD);
    else if (result == 0)
        result = run_copy_through(lane, to, from, block_address(&block), block.size);
    result = lane_finish(lane, result);
    lock_take();
    block_free(&block);
    slot_give_back(slot);
    lock_drop();
    return result;
}

int transfer_between(const struct content *to, uint64_t to_offset, const struct content *from,
                     uint64_t from_offset, uint64_t size)
{
    assert(!to->form.sliced && !from->form.sliced);
    struct run target = content_run(to, to_offset, size), source = content_run(from, from_offset, size);
    struct lane *lane;
    TRY(lane_borrow(device_between(storage_place(to->storage), storage_place(from->storage)), &lane));
    if (form_is_dense(source.form))
        return lane_finish(lane, run_store(lane, target, source.base + source.offset));
    if (form_is_dense(target.form))
        return lane_finish(lane, run_load(lane, source, target.base + target.offset));
    return copy_between_padded(lane, storage_holder(to->storage), target, source);
}
