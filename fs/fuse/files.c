/* FUSE requests about open files. */
#include "fs/fuse/fuse.h"

#include "fs/control/control.h"
#include "fs/restart/restart.h"
#include "fs/socket/attach.h"
#include "fs/status/options.h"
#include "fs/tree/buffer_file.h"
#include "fs/tree/directory.h"
#include "fs/views/shown.h"
#include "gpu/base/lock.h"
#include "gpu/data/write.h"

#include <unistd.h>

static struct handle *handle_of(const struct fuse_file_info *file)
{
    return record_object((uint32_t)file->fh);
}

static int make_handle(struct node *node, const struct caller *caller, int flags)
{
    struct user *user = node->kind == &buffer_kind ? NULL : user_of(caller);
    struct handle *handle;
    TRY(file_open(node, flags, user, caller->pid, &handle));
    receipt_amend()->handle = handle->id = record_new(HANDLE_RECORD, handle);
    return 0;
}

/* Without direct_io, the kernel splits a large O_DIRECT call into parallel requests. With it, all else goes
 * past the page cache, which is slower and holds a second copy. */
static int open_node(struct node *node, const struct caller *caller, struct fuse_file_info *file)
{
    bool is_buffer = node->kind == &buffer_kind;
    int access = file->flags & O_ACCMODE;
    TRY(receipt()->handle ? 0 : make_handle(node, caller, file->flags));
    bool needs_cache =
        !direct_io_maps &&
        (is_buffer ? access == O_RDWR : access == O_RDONLY && node->kind->measure && node->view.size > 0);
    if (needs_cache)
        node_set_cached(node);
    file->fh = receipt()->handle;
    file->direct_io = !needs_cache && !(is_buffer && file->flags & O_DIRECT);
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 11)
    file->noflush = access == O_RDONLY;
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
    struct caller caller = caller_of(request);
    request_begin(request);
    if (request_end(request, open_node(node_of(id), &caller, file)) && fuse_reply_open(request, file) < 0) {
        lock_take();
        release_file(handle_of(file));
        lock_drop();
    }
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    struct node *directory = node_of(parent), *node = NULL;
    struct caller caller = caller_of(request);
    struct fuse_entry_param entry;
    request_begin(request);
    int result =
        found_before(&node) ? 0 : directory->kind->create(directory, name, S_IFREG | mode, &caller, &node);
    /* A command made the name since the kernel looked. On this error the kernel looks again. */
    if (result == -EEXIST && !(file->flags & O_EXCL))
        result = -ESTALE;
    result = result < 0 ? result : open_node(node, &caller, file);
    if (result == 0)
        describe_entry(node, &entry);
    else
        node_unref(node);
    if (request_end_logged(request, result, directory, "create") &&
        fuse_reply_create(request, &entry, file) < 0) {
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

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *file)
{
    struct node *node = node_of(id);
    request_begin(request);
    /* Only a read on behalf of the page cache has no owner. */
    if (!file->lock_owner) {
        node_set_cached(node);
        request_is_paging();
    }
    int result = file_read(handle_of(file), (uint64_t)offset, size,
                           (struct sink){deliver, request, !file->lock_owner});
    request_end_logged(request, result, node, "read");
}

/* Returns how many bytes it takes. An append that is repeated goes where it went the first time. */
static int64_t take_write(struct write *write, struct node *node, uint64_t offset, size_t size)
{
    offset = receipt()->step ? receipt()->step - 1 : offset;
    TRY(write_begin(write, &node->buffer, offset, size, request_slot()));
    receipt_amend()->step = write->offset + 1;
    node_written(node, lock_context()->uid);
    TRY(write->behind ? 0 : write_finish(write, request_slot()));
    return (int64_t)write->size;
}

/* The upload runs from the memory that the request came in. */
static void write_buffer(fuse_req_t request, struct node *node, size_t size, uint64_t offset)
{
    struct write write;
    write.behind = false;
    request_blocks_writers();
    int64_t taken = ONCE(take_write(&write, node, offset, size));
    if (!request_end_logged(request, taken, node, "write"))
        return;
    fuse_reply_write(request, (size_t)taken);
    if (write.behind) {
        request_begin(NULL);
        write_finish(&write, request_slot());
        lock_drop();
    }
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    request_begin(request);
    if (node_of(id)->kind == &buffer_kind) {
        /* Parallel requests need their own offsets. */
        bool appends =
            (file->flags & (O_APPEND | O_DIRECT)) == O_APPEND && !file->writepage && direct_io_maps;
        if (file->writepage)
            request_is_paging();
        assert(bytes == (const char *)request_slot()->payload);
        write_buffer(request, node_of(id), size, appends ? AT_END : (uint64_t)offset);
        return;
    }
    ssize_t written = ONCE(file_write(handle_of(file), file->lock_owner, (uint64_t)offset, bytes, size));
    if (request_end(request, written))
        fuse_reply_write(request, (size_t)written);
}

static void flush_file(fuse_req_t request, const struct fuse_file_info *file, bool last)
{
    struct handle *handle = handle_of(file);
    request_begin(request);
    int64_t result = ONCE(file_flush(handle, file->lock_owner, last));
    if (request_end_logged(request, result, handle->node->kind == &buffer_kind ? handle->node : NULL,
                           "write"))
        fuse_reply_err(request, 0);
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    struct handle *handle = handle_of(file);
    flush_file(request, file, handle->user && same_process(caller_of(request).pid, handle->opener));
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
    receipt_close(0);
    lock_drop();
    fuse_reply_err(request, 0);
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
        result = buffer_allocate(&node->buffer, size_add((uint64_t)offset, (uint64_t)length), mode);
    if (request_end_logged(request, result, node, "fallocate"))
        fuse_reply_err(request, 0);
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
    if (from->kind == &buffer_kind && to->kind == &buffer_kind)
        copied = handle_copy_range(handle_of(from_file), (uint64_t)from_offset, &to->buffer,
                                   (uint64_t)to_offset, size);
    if (copied > 0)
        node_written(to, caller_of(request).uid);
    if (request_end_logged(request, copied, to, "cp"))
        fuse_reply_write(request, (size_t)copied);
}

static void on_ioctl(fuse_req_t request, fuse_ino_t id, unsigned command, void *argument,
                     struct fuse_file_info *file, unsigned flags, const void *in, size_t in_size,
                     size_t out_size)
{
    (void)argument, (void)out_size;
    union {
        struct gpufs_server server;
        struct gpufs_replies replies;
        struct gpufs_pass pass;
        struct gpufs_sizes sizes;
        struct gpufs_restart restart;
        struct gpufs_look look;
        uint64_t size;
    } answer;
    memset(&answer, 0, sizeof answer);
    if (command == GPUFS_IOC_PASS && in_size == sizeof answer.pass)
        memcpy(&answer.pass, in, in_size);
    struct caller caller = caller_of(request);
    struct handle *handle = flags & FUSE_IOCTL_DIR ? NULL : handle_of(file);
    ssize_t size = _IOC_SIZE(command);
    request_begin(request);
    if (command == GPUFS_IOC_SERVER)
        answer.server = (struct gpufs_server){getpid(), GPUFS_VERSION};
    else if (command == GPUFS_IOC_REPLIES && handle && handle->node->kind == &control_kind)
        size = (ssize_t)(offsetof(struct gpufs_replies, text) + control_replies(handle, &answer.replies));
    else if (command == GPUFS_IOC_PASS)
        size = pass_issue(handle, &caller, &answer.pass) ?: size;
    else if (command == GPUFS_IOC_SNAPSHOT && handle)
        size = handle_keep_snapshot(handle, &answer.size) ?: size;
    else if (command == GPUFS_IOC_RESIZE && in_size == sizeof answer.sizes)
        options_resize(caller_of(request).uid, memcpy(&answer.sizes, in, in_size));
    else if (command == GPUFS_IOC_RESTART && in_size == sizeof answer.restart)
        size = restart_answer(caller.uid, memcpy(&answer.restart, in, in_size)) ?: size;
    else if (command == GPUFS_IOC_LOOK && in_size == sizeof answer.look)
        size = look_answer(handle, memcpy(&answer.look, in, in_size)) ?: size;
    else
        size = -ENOTTY;
    if (request_end_logged(request, size, node_of(id), "attach"))
        fuse_reply_ioctl(request, 0, &answer, (size_t)size);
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
