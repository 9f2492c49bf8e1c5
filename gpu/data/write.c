/* Writing to a buffer, from a request or from another buffer.
 *
 * A write is placed by the buffer as it is, and then waits, for memory or for its turn. Meanwhile a command
 * may replace the content, or another append may move the end. So after each wait it is placed again, and
 * ERESTART starts it over if the place has changed. */
#include "gpu/data/write.h"

#include "gpu/order/request_slot.h"
#include "gpu/records/lock.h"

/* The server finds the end itself, since the kernel's idea of it may be older than a command. */
static uint64_t start_of(const struct buffer *buffer, uint64_t offset)
{
    return offset == AT_END ? form_bytes(&buffer->content.form) : offset;
}

static bool lacks_memory(const struct buffer *buffer, const struct write *write)
{
    return buffer->content.form.plain &&
           size_add(write->offset, write->size) > buffer->content.storage->block.size;
}

/* A shaped buffer takes what fits, as a block device does. A plain one grows, with room to spare up to
 * `growth_limit`. */
static int place(struct write *write, struct buffer *buffer, uint64_t offset, uint64_t size,
                 uint64_t growth_limit)
{
    uint64_t total = form_bytes(&buffer->content.form);
    write->content = buffer->content;
    write->offset = start_of(buffer, offset);
    write->size = size;
    if (lacks_memory(buffer, write)) {
        TRY(buffer_grow(buffer, size_add(write->offset, size), growth_limit));
        return -ERESTART;
    }
    if (!buffer->content.form.plain) {
        if (write->offset >= total)
            return fail(ENOSPC, "a write goes past the end of a shaped buffer, which has %" PRIu64 " bytes",
                        total);
        write->size = MIN(size, total - write->offset);
    }
    write->uses[0] = (struct use){.storage = buffer->content.storage,
                                  .access = WRITE,
                                  .begin = write->offset,
                                  .end = write->offset + write->size};
    return 0;
}

/* `revision` is the buffer's from when the write was placed. */
static bool is_still_placed(const struct write *write, const struct buffer *buffer, uint64_t revision,
                            uint64_t offset)
{
    return buffer->revision == revision && start_of(buffer, offset) == write->offset &&
           !lacks_memory(buffer, write);
}

/* The file is as long as the write from now on. Readers of the new bytes wait for its use. */
static void commit(struct write *write, struct buffer *buffer)
{
    lock_assert_held();
    buffer_extend(buffer, write->offset + write->size);
    write->content = buffer->content;
}

static void note_arrival(const struct write *write)
{
    storage_overwritten(write->content.storage, write->offset, write->size, form_bytes(&write->content.form));
}

static int try_begin(struct write *write, struct buffer *buffer, uint64_t offset, uint64_t size)
{
    uint64_t revision = buffer->revision;
    TRY(place(write, buffer, offset, size, ALL_BYTES));
    TRY(uses_begin(write->uses, 1));
    if (is_still_placed(write, buffer, revision, offset))
        return 0;
    use_end(&write->uses[0]);
    return -ERESTART;
}

int write_begin(struct write *write, struct buffer *buffer, uint64_t offset, uint64_t size, struct slot *slot)
{
    TRY(storage_report_lost_upload(buffer->content.storage, false));
    int result;
    while ((result = try_begin(write, buffer, offset, size)) == -ERESTART)
        continue;
    TRY(result);
    commit(write, buffer);
    /* An attached process does not wait for uploads. And only bytes that have arrived may clear a fault. */
    struct storage *storage = write->content.storage;
    write->behind = !storage->attached && !storage_fault(storage);
    if (write->behind) {
        storage->traffic.promised++;
        request_slot_set_destination(slot, &write->content, write->offset, write->size);
    }
    return 0;
}

int write_read_present(const struct write *write, void *bytes)
{
    return content_transfer(&write->content, write->offset, write->size, bytes, READ);
}

static int upload_behind(const struct write *write, struct slot *slot)
{
    struct storage *storage = write->content.storage;
    int result = content_upload(&write->content, write->offset, write->size, slot->payload, slot);
    if (!slot->transfer.storage)
        record_drop(&slot->destination.id);
    if (result < 0)
        storage_lose_upload(storage);
    storage->traffic.promised--;
    if (storage->traffic.flushers > 0)
        lock_wake();
    return result;
}

static int upload_now(const struct write *write, void *bytes)
{
    storage_device(write->content.storage)->bytes_in += write->size;
    TRY(content_transfer(&write->content, write->offset, write->size, bytes, WRITE));
    note_arrival(write);
    return 0;
}

int write_finish(struct write *write, struct slot *slot)
{
    int result = write->behind ? upload_behind(write, slot) : upload_now(write, slot->payload);
    use_end(&write->uses[0]);
    return result;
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

/* With both turns in hand. */
static int copy_in_turn(struct write *write, struct buffer *to, struct content from, uint64_t from_offset)
{
    TRY(storage_check_readable(from.storage));
    commit(write, to);
    lock_drop_for_long();
    int result = transfer_between(&write->content, write->offset, &from, from_offset, write->size);
    lock_take();
    storage_device(write->content.storage)->bytes_copied += write->size;
    if (result == 0)
        note_arrival(write);
    return result;
}

/* The kernel keeps a destination's owner out for as long as a copy waits, which may be for the caller's own
 * long kernel. On EOPNOTSUPP it reads and writes instead, and keeps no one out while it reads. */
static bool would_keep_owner_out(const struct storage *to, const struct storage *from)
{
    return lock_context()->uid != to->account->uid && (storage_uses(to) || storage_writers(from));
}

/* A copy that fails leaves the file no longer than it was. */
static int64_t try_copy(struct buffer *to, struct buffer *from, struct range_copy *copy)
{
    copy->form = from->content.form;
    uint64_t to_offset = copy->to_offset, from_offset = copy->from_offset;
    uint64_t to_revision = to->revision, from_revision = from->revision,
             total = form_bytes(&from->content.form);
    if (from_offset >= total || copy->size == 0)
        return 0;
    uint64_t size = MIN(MIN(copy->size, COPY_RANGE_MAX), total - from_offset);
    if (from == to && from_offset < to_offset + size && to_offset < from_offset + size)
        return fail(EINVAL, "the two ranges overlap");
    struct write write;
    TRY(place(&write, to, to_offset, size, 0));
    if (would_keep_owner_out(to->content.storage, from->content.storage))
        return -EOPNOTSUPP;
    write.uses[1] = (struct use){
        .storage = from->content.storage, .access = READ, .begin = from_offset, .end = from_offset + size};
    TRY(uses_begin(write.uses, 2));
    uint64_t size_before = form_bytes(&to->content.form);
    bool unchanged = is_still_placed(&write, to, to_revision, to_offset) && from->revision == from_revision;
    int result = unchanged ? copy_in_turn(&write, to, from->content, from_offset) : -ERESTART;
    uses_end(write.uses, 2);
    if (result < 0 && to->revision == to_revision && size_before < form_bytes(&to->content.form))
        buffer_truncate(to, size_before);
    return result < 0 ? result : (int64_t)write.size;
}

int64_t buffer_copy_range(struct buffer *to, struct buffer *from, struct range_copy *copy)
{
    int64_t result;
    while ((result = try_copy(to, from, copy)) == -ERESTART)
        continue;
    return result;
}
