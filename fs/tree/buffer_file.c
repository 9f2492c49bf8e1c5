/* A buffer's node. */
#include "fs/tree/buffer_file.h"

#include "fs/tree/file.h"
#include "fs/tree/mapping.h"
#include "fs/tree/program_files.h"
#include "fs/tree/receipt.h"
#include "fs/tree/removal.h"
#include "fs/tree/rewrite.h"
#include "gpu/memory/spill.h"
#include "gpu/records/lock.h"

static void take_snapshot(struct handle *handle)
{
    handle->snapshot = content_ref(&handle->node->buffer.content);
    claim_begin(&handle->snapshot_claim, handle->snapshot.storage, handle->uid);
    record_touch(handle->id);
}

static void drop_snapshot(struct handle *handle)
{
    claim_end(&handle->snapshot_claim);
    content_clear(&handle->snapshot);
    record_touch(handle->id);
}

void node_replace_content(struct node *node, struct content *content)
{
    assert(content->storage->account->uid == node->uid);
    for (struct handle *handle = node->handles; handle; handle = handle->next)
        if (handle->resume_at > 0 && !handle->snapshot.storage)
            take_snapshot(handle);
    content->storage->managed = node->buffer.content.storage->managed && !content->form.pinned;
    storage_recount(content->storage);
    buffer_set(&node->buffer, content);
    rewrite_drop(node);
    mapping_supersede(node, 0);
}

int handle_keep_snapshot(struct handle *handle, uint64_t *size)
{
    if (handle->node->kind != &buffer_kind || handle_writes(handle))
        return fail(EINVAL, "only a buffer that is open for reading has a snapshot");
    if (!handle->snapshot.storage)
        take_snapshot(handle);
    handle->keeps_snapshot = true;
    record_touch(handle->id);
    *size = form_bytes(&handle->snapshot.form);
    return 0;
}

static void stat_buffer(struct node *node, struct stat *status)
{
    status->st_size = (off_t)form_bytes(&node->buffer.content.form);
}

/* Only a caller that took very long from its lookup to here finds it emptied. On this error the kernel looks
 * again. */
static int open_buffer(struct handle *handle)
{
    if (handle->node->emptied)
        return fail(ESTALE, "the buffer was removed");
    if (handle->node->links == 0)
        handle_hold(handle, handle->node->buffer.content.storage);
    return 0;
}

/* Gives the content that a read of these bytes is from, and notes where it will end. */
static const struct content *begin_read(struct handle *handle, uint64_t offset, uint64_t size,
                                        bool may_resume)
{
    lock_assert_held();
    if (handle_writes(handle))
        may_resume = false;
    record_touch(handle->id);
    /* The last server may have noted the end of this very read. */
    if (receipt()->repeated)
        handle->resume_at = offset;
    if (handle->snapshot.storage && !handle->keeps_snapshot && offset != handle->resume_at)
        drop_snapshot(handle);
    const struct content *content =
        handle->snapshot.storage && may_resume ? &handle->snapshot : &handle->node->buffer.content;
    uint64_t total = form_bytes(&content->form);
    handle->resume_at = may_resume && offset < total ? MIN(size_add(offset, size), total) : 0;
    return content;
}

static void end_read(struct handle *handle)
{
    if (handle->snapshot.storage && !handle->keeps_snapshot && handle->resume_at == 0)
        drop_snapshot(handle);
}

struct page_read {
    struct node *node;
    uint64_t offset;
    struct sink sink;
};

/* Unlocked. An attached process may be writing the bytes, so the baselines and the reply come from one copy.
 */
static void deliver_pages(void *context, const void *bytes, size_t size)
{
    const struct page_read *read = context;
    unsigned char *copy = size ? memcpy(must(malloc(size)), bytes, size) : NULL;
    lock_take();
    mapping_note_read(read->node, read->offset, copy, size);
    lock_drop();
    read->sink.deliver(read->sink.context, copy, size);
    free(copy);
}

/* The page cache is shared by all who open the file, so old bytes must not get into it. */
static int read_buffer(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    const struct content *content = begin_read(handle, offset, size, !sink.fills_cache);
    struct page_read pages = {handle->node, offset, sink};
    if (sink.fills_cache && node_find_open(handle->node, R_OK | W_OK))
        sink = (struct sink){deliver_pages, &pages, true};
    int result = reader_read(&handle->reader, content, offset, size, sink.deliver, sink.context);
    end_read(handle);
    return result;
}

/* A copy from the present content starts again if that is replaced before its turn. It then ends elsewhere
 * than was noted, so the next one lets the snapshot go. */
int64_t handle_copy_range(struct handle *from, struct node *to, struct range_copy copy)
{
    struct buffer *present = &from->node->buffer;
    copy.size = MIN(copy.size, COPY_RANGE_MAX);
    copy.form = from->snapshot.storage ? from->snapshot.form : present->content.form;
    TRY(rewrite_begin_copy(to, from->node, &copy));
    struct buffer old = {.content = content_ref(begin_read(from, copy.from_offset, copy.size, true))};
    bool replaced = old.content.storage != present->content.storage;
    int64_t copied = buffer_copy_range(&to->buffer, replaced ? &old : present, &copy);
    rewrite_end_copy(to, from->node, &copy, copied);
    /* After this error the kernel reads the same bytes instead. */
    if (copied == -EOPNOTSUPP) {
        from->resume_at = copy.from_offset;
        record_touch(from->id);
    }
    content_clear(&old.content);
    end_read(from);
    return copied;
}

static int flush_buffer(struct handle *handle, bool last)
{
    TRY(storage_flush(handle->node->buffer.content.storage));
    return last ? rewrite_settle(handle->node) : 0;
}

static void release_buffer(struct handle *handle)
{
    struct node *node = handle->node;
    if (handle->snapshot.storage)
        drop_snapshot(handle);
    if (handle_writes(handle))
        rewrite_finish(node, handle->uid);
    if (!node_find_open(node, R_OK | W_OK))
        mapping_drop(node);
    /* The kernel drops the pages at the next open. */
    if (node->cached && !node_find_open(node, F_OK)) {
        node->cached = false;
        record_touch(node->id);
    }
}

void node_set_columns(struct node *node, const char *columns)
{
    uint64_t others =
        node->memory_charge.amount - MIN(strlen(node->buffer.columns ?: ""), node->memory_charge.amount);
    free(node->buffer.columns);
    node->buffer.columns = columns ? copy_text(columns) : NULL;
    charge_force(&node->memory_charge, node->uid, QUOTA_MEMORY, others + strlen(columns ?: ""));
    record_touch(node->id);
}

static void destroy_buffer(struct node *node)
{
    assert(!node->mapping);
    provenance_drop(node);
    rewrite_drop(node);
    free(node->buffer.columns);
    content_clear(&node->buffer.content);
}

static int code_buffer(struct coder *coder, struct node *node)
{
    code_content(coder, &node->buffer.content);
    code_device(coder, &node->buffer.device);
    CODE(coder, node->buffer.revision);
    CODE(coder, node->stamp.format);
    CODE(coder, node->stamp.digest);
    CODE(coder, node->buffer.content.form.inferred);
    code_rewrite(coder, node);
    size_t length = code_value(coder, strlen(node->library.name));
    code_bytes(coder, node->library.name, MIN(length, sizeof node->library.name - 1));
    code_text(coder, &node->buffer.columns);
    code_provenance(coder, node);
    if (coder->reading)
        node->buffer.id = node->id;
    return 0;
}

static void code_reader(struct coder *coder, struct handle *handle)
{
    code_content(coder, &handle->snapshot);
    CODE(coder, handle->keeps_snapshot);
    CODE(coder, handle->resume_at);
    if (coder->reading && handle->snapshot.storage)
        claim_begin(&handle->snapshot_claim, handle->snapshot.storage, handle->uid);
    if (coder->reading && handle->node->links == 0)
        handle_hold(handle, handle->node->buffer.content.storage);
}

const struct kind buffer_kind = {.stat = stat_buffer,
                                 .open = open_buffer,
                                 .read = read_buffer,
                                 .flush = flush_buffer,
                                 .release = release_buffer,
                                 .destroy = destroy_buffer,
                                 .code = code_buffer,
                                 .code_handle = code_reader};
