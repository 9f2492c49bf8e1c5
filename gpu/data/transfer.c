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

const char *content_at_hand(const struct content *content)
{
    if (!storage_place(content->storage)->backend->host || !form_is_dense(&content->form))
        return NULL;
    return pointer_to(storage_address(content->storage) + content->form.slice.start);
}

struct run content_run(const struct content *content, uint64_t offset, uint64_t size)
{
    return (struct run){&content->form, storage_address(content->storage), offset, size};
}

/* A slice may leave most of what it spans alone. */
void content_make_pages(const struct content *content, uint64_t offset, uint64_t size)
{
    if (size == 0 || content->form.sliced)
        return;
    if (!form_is_dense(&content->form)) {
        struct grid grid = form_grid(&content->form);
        uint64_t row = grid.width * type_size(content->form.type);
        offset = offset / row * grid.pitch;
        size = size / row * grid.pitch;
    }
    block_make_pages(&content->storage->block, offset, size);
}

int transfer_run(const struct content *content, uint64_t offset, uint64_t size, void *host,
                 enum access access)
{
    struct lane *lane;
    TRY(lane_borrow(storage_place(content->storage), &lane));
    if (access != READ)
        content_make_pages(content, offset, size);
    struct run run = content_run(content, offset, size);
    return lane_finish(lane, run_transfer(lane, run, address_of(host), access != READ));
}

int content_transfer(const struct content *content, uint64_t offset, uint64_t size, void *host,
                     enum access access)
{
    lock_drop_for(size, SLOT_PAYLOAD);
    int result = transfer_run(content, offset, size, host, access);
    lock_take();
    return result;
}

int content_read(const struct content *content, uint64_t offset, uint64_t size, void *to)
{
    AUTO(use_end) struct use use = {0};
    TRY(content_begin(&use, content, READ, offset, offset + size));
    storage_device(content->storage)->bytes_out += size;
    return content_transfer(content, offset, size, to, READ);
}

int content_write(const struct content *content, uint64_t offset, uint64_t size, const void *from)
{
    AUTO(use_end) struct use use = {0};
    TRY(content_begin(&use, content, WRITE, offset, offset + size));
    storage_device(content->storage)->bytes_in += size;
    return content_transfer(content, offset, size, (void *)from, WRITE);
}

static int leave_in_flight(const struct content *content, uint64_t offset, uint64_t size, const void *host,
                           struct slot *slot, bool upload)
{
    struct lane *lane = NULL;
    lock_drop();
    if (upload)
        content_make_pages(content, offset, size);
    int result = lane_borrow(storage_place(content->storage), &lane);
    if (result == 0)
        result = run_transfer(lane, content_run(content, offset, size), address_of(host), upload);
    lock_take();
    if (lane)
        slot_track(slot, (struct transfer){content->storage, lane, offset, offset + size, upload});
    return result;
}

int content_upload(const struct content *content, uint64_t offset, uint64_t size, const void *from,
                   struct slot *slot)
{
    storage_device(content->storage)->bytes_in += size;
    return leave_in_flight(content, offset, size, from, slot, true);
}

int content_download(const struct content *content, uint64_t offset, uint64_t size, struct slot *slot)
{
    return leave_in_flight(content, offset, size, slot->payload, slot, false);
}

int transfer_box(const struct content *content, const uint64_t *corner, const struct shape *box, void *host,
                 enum access access)
{
    struct form dense = form_make(content->form.type, box, LINEAR);
    struct form part = form_crop(&content->form, corner, box);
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
    int result = block_allocate(account, NULL, MIN(to.size, BOUNCE_MAX), false, &block);
    lock_drop();
    if (result < 0)
        return lane_finish(lane, run_copy_through_host(lane, to, from));
    result = lane_finish(lane, run_copy_through(lane, to, from, block_address(&block), block.size));
    lock_take();
    block_free(&block);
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
    content_make_pages(to, to_offset, size);
    if (form_is_dense(source.form))
        return lane_finish(lane, run_transfer(lane, target, source.base + source.offset, true));
    if (form_is_dense(target.form))
        return lane_finish(lane, run_transfer(lane, source, target.base + target.offset, false));
    return copy_between_padded(lane, storage_holder(to->storage), target, source);
}
