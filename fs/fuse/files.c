/* FUSE requests about open files. */
#include "fs/fuse/fuse.h"

#include "fs/control/control.h"
#include "fs/restart/restart.h"
#include "fs/socket/attach.h"
#include "fs/tree/buffer_file.h"
#include "fs/tree/directory.h"
#include "fs/tree/mapping.h"
#include "fs/tree/rewrite.h"
#include "fs/tree/wait.h"
#include "fs/views/shown.h"
#include "gpu/data/write.h"
#include "gpu/records/lock.h"
#include "keeper/line.h"

static struct handle *handle_of(const struct fuse_file_info *file)
{
    return record_object((uint32_t)file->fh);
}

/* Before Linux 6.6, a file that is to be mapped shared must go through the page cache. */
static bool needs_cache(const struct node *node, int flags)
{
    if (direct_io_maps)
        return false;
    if (node->kind == &buffer_kind)
        return (flags & O_ACCMODE) == O_RDWR;
    return (flags & O_ACCMODE) == O_RDONLY && node->sized && node->size > 0;
}

/* Without direct_io, the kernel splits a large O_DIRECT call into parallel requests. With it, all else goes
 * past the page cache, which is slower and holds a second copy. */
static int open_node(struct node *node, struct fuse_file_info *file)
{
    if (!receipt()->handle) {
        struct user *user = node->kind == &buffer_kind ? NULL : user_of(request_caller());
        struct handle *handle;
        TRY(file_open(node, file->flags, user, request_caller()->pid, &handle));
        receipt_amend()->handle = handle->id = record_new(HANDLE_RECORD, handle);
    }
    file->fh = receipt()->handle;
    if (needs_cache(node, file->flags))
        node_set_cached(node);
    else
        file->direct_io = !(node->kind == &buffer_kind && file->flags & O_DIRECT);
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 11)
    file->noflush = (file->flags & O_ACCMODE) == O_RDONLY;
#endif
    return 0;
}

static void release_file(struct handle *handle)
{
    ticket_revoke(handle);
    file_release(handle);
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    request_begin(request);
    if (request_end(request, open_node(node_of(id), file), NULL, NULL) &&
        fuse_reply_open(request, file) < 0) {
        lock_take();
        release_file(handle_of(file));
        lock_drop();
    }
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    struct node *directory = node_of(parent), *node = NULL;
    struct fuse_entry_param entry;
    request_begin(request);
    int result = create_node(directory, name, S_IFREG | mode, &node);
    /* A command made the name since the kernel looked. On this error the kernel looks again. */
    if (result == -EEXIST && !(file->flags & O_EXCL))
        result = -ESTALE;
    if (result == 0)
        result = open_node(node, file);
    if (result == 0)
        describe_entry(node, &entry);
    else
        node_unref(node);
    if (request_end(request, result, directory, "create") && fuse_reply_create(request, &entry, file) < 0) {
        lock_take();
        release_file(handle_of(file));
        node_forget(node, 1);
        lock_drop();
    }
}

static void deliver(void *request, const void *bytes, size_t size)
{
    fuse_reply_buf(request, bytes, size);
}

/* Waits, and the caller must hold no use, since dirty pages are written back. */
static void drop_pages(const struct node *node, uint64_t offset, uint64_t size)
{
    if (node->cached)
        notice_send((struct notice){id_of(node), NULL, (off_t)offset, (off_t)size});
}

/* The kernel may forget the node as soon as it has the reply. */
static int read_pages(fuse_req_t request, struct handle *handle, uint64_t offset, size_t size)
{
    AUTO_NODE struct node *node = node_ref(handle->node);
    node_set_cached(node);
    request_is_paging();
    mapping_await_trim(node);
    TRY(file_read(handle, offset, size, (struct sink){deliver, request, true}));
    mapping_trim(node, drop_pages);
    return 0;
}

/* Only a read on behalf of the page cache has no owner. */
static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *file)
{
    struct node *node = node_of(id);
    request_begin(request);
    int result;
    if (file->lock_owner)
        result = file_read(handle_of(file), (uint64_t)offset, size, (struct sink){deliver, request, false});
    else
        result = read_pages(request, handle_of(file), (uint64_t)offset, size);
    request_end(request, result, node, "read");
}

/* Returns how many bytes it takes. An append that is repeated goes where it went the first time. */
static int64_t take_write(struct write *write, struct node *node, uint64_t offset, size_t size, bool of_pages)
{
    if (receipt()->step)
        offset = receipt()->step - 1;
    TRY(rewrite_interrupt(node));
    TRY(write_begin(write, &node->buffer, offset, size, request_slot()));
    receipt_amend()->step = write->offset + 1;
    node_written(node, lock_context()->uid);
    rewrite_note_write(node, write->offset + write->size);
    if (of_pages && node->mapping) {
        /* If the bytes cannot be read the device is failing, and the upload will say so. */
        unsigned char *present = must(malloc(write->size));
        if (write_read_present(write, present) == 0)
            mapping_merge(node, write->offset, request_slot()->payload, present, write->size);
        free(present);
    }
    if (!write->behind)
        TRY(write_finish(write, request_slot()));
    return (int64_t)write->size;
}

/* The kernel's pages may reach past the end of a buffer that has been replaced or cut short. */
static int64_t write_pages(struct write *write, struct node *node, uint64_t offset, size_t size)
{
    request_is_paging();
    uint64_t total = form_bytes(&node->buffer.content.form);
    if (offset < total)
        TRY((int)ONCE(take_write(write, node, offset, MIN(size, total - offset), true)));
    return (int64_t)size;
}

/* The kernel drops its pages before it sends a write, but a mapping may read them again before the bytes have
 * arrived. */
static int64_t write_buffer(struct write *write, struct node *node, uint64_t offset, size_t size, int flags)
{
    request_blocks_writers();
    /* Parallel requests need their own offsets. */
    bool appends = (flags & (O_APPEND | O_DIRECT)) == O_APPEND && direct_io_maps;
    int64_t taken = ONCE(take_write(write, node, appends ? AT_END : offset, size, false));
    if (taken > 0 && needs_cache(node, flags) && !(flags & O_DIRECT)) {
        mapping_note_write(node, offset, request_slot()->payload, (size_t)taken);
    } else if (taken > 0 && node->cached) {
        if (write->behind)
            write_finish(write, request_slot());
        write->behind = false;
        drop_pages(node, receipt()->step - 1, (uint64_t)taken);
    }
    return taken;
}

/* A buffer's upload may come after the reply, from the memory that the request came in. */
static void on_write(fuse_req_t request, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    struct node *node = node_of(id);
    struct write write;
    write.behind = false;
    assert(bytes == (const char *)request_slot()->payload);
    request_begin(request);
    int64_t taken;
    if (node->kind != &buffer_kind)
        taken = ONCE(file_write(handle_of(file), file->lock_owner, (uint64_t)offset, bytes, size));
    else if (file->writepage)
        taken = write_pages(&write, node, (uint64_t)offset, size);
    else
        taken = write_buffer(&write, node, (uint64_t)offset, size, file->flags);
    if (!request_end(request, taken, node->kind == &buffer_kind ? node : NULL, "write"))
        return;
    fuse_reply_write(request, (size_t)taken);
    if (write.behind) {
        request_begin(NULL);
        write_finish(&write, request_slot());
        lock_drop();
    }
}

static void flush_file(fuse_req_t request, const struct fuse_file_info *file, bool last)
{
    struct handle *handle = handle_of(file);
    request_begin(request);
    int64_t result = ONCE(file_flush(handle, file->lock_owner, last));
    reply_done(request, result, handle->node->kind == &buffer_kind ? handle->node : NULL, "write");
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    flush_file(request, file, same_process(request_caller()->pid, handle_of(file)->opener));
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
    (void)data_only;
    if (node_of(id)->kind == &buffer_kind)
        flush_file(request, file, false);
    else
        fuse_reply_err(request, 0);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    request_begin(NULL);
    if (!receipt()->closed)
        release_file(handle_of(file));
    reply_done(request, receipt_close(0), NULL, NULL);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *file)
{
    (void)file;
    struct node *node = node_of(id);
    request_begin(request);
    request_blocks_writers();
    int result = -EOPNOTSUPP;
    if (node->kind == &buffer_kind && !(mode & ~FALLOC_FL_KEEP_SIZE))
        result = rewrite_interrupt(node);
    if (result == 0)
        result = buffer_allocate(&node->buffer, size_add((uint64_t)offset, (uint64_t)length), mode);
    if (result == 0)
        node_written(node, lock_context()->uid);
    reply_done(request, result, node, "fallocate");
}

static void on_copy_range(fuse_req_t request, fuse_ino_t from_id, off_t from_offset,
                          struct fuse_file_info *from_file, fuse_ino_t to_id, off_t to_offset,
                          struct fuse_file_info *to_file, size_t size, int flags)
{
    (void)to_file, (void)flags;
    struct node *from = node_of(from_id), *to = node_of(to_id);
    request_begin(request);
    request_blocks_writers();
    int64_t copied = -EOPNOTSUPP;
    struct range_copy copy = {
        .to_offset = (uint64_t)to_offset, .from_offset = (uint64_t)from_offset, .size = size};
    if (from->kind == &buffer_kind && to->kind == &buffer_kind)
        copied = handle_copy_range(handle_of(from_file), to, copy);
    if (copied > 0) {
        node_written(to, request_caller()->uid);
        drop_pages(to, copy.to_offset, (uint64_t)copied);
    }
    if (request_end(request, copied, to, "cp"))
        fuse_reply_write(request, (size_t)copied);
}

/* What an ioctl brings, and then its answer. */
union ioctl_data {
    struct gpufs_server server;
    struct gpufs_replies replies;
    struct gpufs_pass pass;
    struct gpufs_sizes sizes;
    struct gpufs_restart restart;
    struct gpufs_look look;
    struct gpufs_parcel parcel;
    struct gpufs_wait wait;
    uint64_t size;
};

/* A failed ioctl has no answer, so one that must say why it failed succeeds. */
static int explain(int result, int32_t *error, char *text, size_t room)
{
    *error = -result;
    error_copy(text, room, result < 0 ? error_text() : "");
    return result == -EINTR || result == -ENOTTY ? result : 0;
}

static void interrupt_watch(fuse_req_t request, void *watch)
{
    (void)request;
    watch_interrupt(watch);
}

/* Any signal ends it, since the caller loses nothing by asking again. */
static int await_change(fuse_req_t request, struct node *node, struct gpufs_wait *wait)
{
    AUTO(watch_end) struct watch watch = {0};
    watch_begin(&watch);
    fuse_req_interrupt_func(request, interrupt_watch, &watch);
    int result = wait_answer(node, request_caller(), &watch, wait);
    fuse_req_interrupt_func(request, NULL, NULL);
    return result;
}

/* `handle` is NULL on a directory. Returns the size of the answer. */
static ssize_t answer_ioctl(fuse_req_t request, unsigned command, struct node *node, struct handle *handle,
                            union ioctl_data *data)
{
    const struct caller *caller = request_caller();
    int result;
    switch (command) {
    case GPUFS_IOC_SERVER:
        data->server = (struct gpufs_server){getpid(), GPUFS_VERSION};
        break;
    case GPUFS_IOC_REPLIES:
        if (!handle || handle->node->kind != &control_kind)
            return -ENOTTY;
        return (ssize_t)(offsetof(struct gpufs_replies, text) + control_replies(handle, &data->replies));
    case GPUFS_IOC_PASS:
        TRY(pass_issue(handle, caller, &data->pass));
        break;
    case GPUFS_IOC_SNAPSHOT:
        if (!handle)
            return -ENOTTY;
        TRY(handle_keep_snapshot(handle, &data->size));
        break;
    case GPUFS_IOC_RESIZE:
        result = mount_resize(caller, &data->sizes);
        TRY(explain(result, &data->sizes.error, data->sizes.text, sizeof data->sizes.text));
        break;
    case GPUFS_IOC_RESTART:
        result = data->restart.wanted ? mount_restart(caller) : 0;
        data->restart.keeper = keeper_pid();
        TRY(explain(result, &data->restart.error, data->restart.text, sizeof data->restart.text));
        break;
    case GPUFS_IOC_PARCEL:
        result = load_parcel(handle, &data->parcel);
        TRY(explain(result, &data->parcel.error, data->parcel.text, sizeof data->parcel.text));
        break;
    case GPUFS_IOC_LOOK:
        result = look_answer(handle, &data->look);
        TRY(explain(result, &data->look.error, data->look.text, sizeof data->look.text));
        break;
    case GPUFS_IOC_WAIT:
        result = await_change(request, node, &data->wait);
        TRY(explain(result, &data->wait.error, data->wait.text, sizeof data->wait.text));
        break;
    default:
        return -ENOTTY;
    }
    return _IOC_SIZE(command);
}

/* An ioctl's number holds its size, and the kernel brings just that many bytes. */
static void on_ioctl(fuse_req_t request, fuse_ino_t id, unsigned command, void *argument,
                     struct fuse_file_info *file, unsigned flags, const void *in, size_t in_size,
                     size_t out_size)
{
    (void)argument, (void)out_size;
    union ioctl_data data;
    memset(&data, 0, sizeof data);
    if (in_size > 0)
        memcpy(&data, in, MIN(in_size, sizeof data));
    struct handle *handle = flags & FUSE_IOCTL_DIR ? NULL : handle_of(file);
    request_begin(request);
    ssize_t size = answer_ioctl(request, command, node_of(id), handle, &data);
    if (request_end(request, size, node_of(id), "attach"))
        fuse_reply_ioctl(request, 0, &data, (size_t)size);
}

void file_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = on_open;
    operations->create = on_create;
    operations->read = on_read;
    operations->write = on_write;
    operations->flush = on_flush;
    operations->fsync = on_fsync;
    operations->release = on_release;
    operations->fallocate = on_fallocate;
    operations->copy_file_range = on_copy_range;
    operations->ioctl = on_ioctl;
}
