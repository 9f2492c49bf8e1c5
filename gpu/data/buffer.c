/* A buffer's content and size. */
#include "gpu/data/buffer.h"

#include "gpu/data/edit.h"
#include "gpu/records/lock.h"

void buffer_set(struct buffer *buffer, struct content *content)
{
    lock_assert_held();
    if (buffer->content.storage)
        storage_set_orphaned(buffer->content.storage, true);
    storage_set_orphaned(content->storage, false);
    content_clear(&buffer->content);
    buffer->content = *content;
    buffer->revision++;
    content->storage = NULL;
    record_touch(buffer->id);
}

int buffer_check_detached(const struct buffer *buffer)
{
    if (buffer->content.storage->loans)
        return fail(EBUSY, "the buffer is the memory of a program that is running");
    return buffer->content.storage->attached ? fail(EBUSY, "a process has the buffer attached") : 0;
}

int buffer_grow(struct buffer *buffer, uint64_t size, uint64_t most)
{
    if (size > BYTES_MAX)
        return fail(EFBIG, "a file is limited to %" PRIu64 " bytes", BYTES_MAX);
    uint64_t revision = buffer->revision;
    AUTO(use_end) struct use use = {0};
    TRY(use_begin(&use, buffer->content.storage, UPDATE, 0, ALL_BYTES));
    return buffer->revision == revision ? storage_grow(use.storage, size, most) : 0;
}

void buffer_extend(struct buffer *buffer, uint64_t size)
{
    lock_assert_held();
    if (buffer->content.form.plain && size > form_bytes(&buffer->content.form)) {
        assert(size <= buffer->content.storage->block.size);
        buffer->content.form = form_plain(size);
        record_touch(buffer->id);
    }
}

/* Growth also waits out any truncation that is queued, which would take the room away again. */
int buffer_allocate(struct buffer *buffer, uint64_t size, bool keep_size)
{
    if (size <= form_bytes(&buffer->content.form))
        return 0;
    uint64_t revision;
    do {
        revision = buffer->revision;
        if (!buffer->content.form.plain)
            return fail(EFBIG, "a shaped buffer keeps its size of %" PRIu64 " bytes: use resize",
                        form_bytes(&buffer->content.form));
        TRY(buffer_grow(buffer, size, size));
    } while (buffer->revision != revision);
    if (!keep_size)
        buffer_extend(buffer, size);
    return 0;
}

int buffer_truncate(struct buffer *buffer, uint64_t size)
{
    struct form before = buffer->content.form;
    if (size >= form_bytes(&before))
        return buffer_allocate(buffer, size, false);
    if (before.plain)
        TRY(buffer_check_detached(buffer));
    TRY(edit_admit_alone(&buffer->content));
    struct op *op = edit_truncate(&buffer->content, size);
    if (before.plain) {
        buffer->content.form = form_plain(size);
        buffer->revision++;
        record_touch(buffer->id);
    }
    uint64_t revision = buffer->revision;
    int result = edit_submit_alone(op, buffer->device);
    if (result < 0 && buffer->revision == revision) {
        buffer->content.form = before;
        record_touch(buffer->id);
    }
    return result;
}
