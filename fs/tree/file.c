/* Open files, and changes to a node's attributes. */
#include "fs/tree/file.h"

#include "gpu/base/lock.h"

int file_open(struct node *node, int flags, struct user *user, pid_t opener, struct handle **opened)
{
    struct handle *handle = NEW(struct handle);
    *handle = (struct handle){.node = node_ref(node), .user = user, .opener = opener, .flags = flags};
    handle->reader.never_ahead = node->kind == &buffer_kind && flags & O_DIRECT;
    node->opens++;
    int result = node->kind->open ? node->kind->open(handle) : 0;
    if (result < 0)
        file_release(handle);
    else
        *opened = handle;
    return result;
}

void file_release(struct handle *handle)
{
    struct node *node = handle->node;
    for (handle->closing = true; handle->reads > 0;)
        lock_wait_firmly();
    if (node->kind->release)
        node->kind->release(handle);
    reader_clear(&handle->reader);
    blob_clear(&handle->text);
    user_unref(handle->user);
    free(handle);
    node->opens--;
    node_reap(node);
    node_unref(node);
}

static int take_turn(struct handle *handle)
{
    while (handle->busy)
        TRY(lock_wait());
    handle->busy = handle->node->kind != &buffer_kind;
    return 0;
}

static ssize_t end_turn(struct handle *handle, ssize_t result)
{
    if (handle->busy)
        lock_wake();
    handle->busy = false;
    return result;
}

void sink_deliver(struct sink sink, const struct blob *bytes, uint64_t offset, size_t size)
{
    offset = MIN(offset, bytes->size);
    lock_drop();
    sink.deliver(sink.context, bytes->size ? bytes->bytes + offset : NULL, MIN(size, bytes->size - offset));
    lock_take();
}

/* A read goes on after its reply, when the kernel is already free to release the file. */
int file_read(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    TRY(take_turn(handle));
    int result = 0;
    handle->reads++;
    if (handle->node->kind->read)
        result = handle->node->kind->read(handle, offset, size, sink);
    else
        sink_deliver(sink, &handle->text, offset, size);
    if (--handle->reads == 0 && handle->closing)
        lock_wake();
    return (int)end_turn(handle, result);
}

ssize_t file_write(struct handle *handle, uint64_t process, uint64_t offset, const char *bytes, size_t size)
{
    if (!handle->node->kind->write)
        return fail(EBADF, "the file is for reading");
    TRY(take_turn(handle));
    handle->process = process;
    return end_turn(handle, handle->node->kind->write(handle, offset, bytes, size));
}

int file_flush(struct handle *handle, uint64_t process, bool last)
{
    if (!handle->node->kind->flush || (handle->flags & O_ACCMODE) == O_RDONLY)
        return 0;
    TRY(take_turn(handle));
    handle->process = process;
    return (int)end_turn(handle, handle->node->kind->flush(handle, last));
}

void node_written(struct node *node, uid_t uid)
{
    node_touch(node);
    if (uid != 0)
        node->mode &= ~(mode_t)(S_ISUID | (node->mode & S_IXGRP ? S_ISGID : 0));
}

int node_change(struct node *node, const struct attributes *wanted)
{
    if (node->kind->change)
        node->kind->change(node, wanted);
    if (node->kind->unstored)
        return 0;
    bool is_buffer = node->kind == &buffer_kind;
    if (wanted->size && is_buffer) {
        TRY(buffer_truncate(&node->buffer, *wanted->size));
        node_touch(node);
    }
    uid_t owner = wanted->uid ? *wanted->uid : node->uid;
    if (is_buffer && owner != node->uid)
        TRY(buffer_reclaim(&node->buffer, owner));
    mode_t before = node->mode;
    bool regrouped = wanted->gid && *wanted->gid != node->gid;
    node->uid = owner;
    node->gid = wanted->gid ? *wanted->gid : node->gid;
    node->mode = wanted->mode ? (node->mode & S_IFMT) | (*wanted->mode & ALLPERMS) : node->mode;
    node->accessed = wanted->accessed ? *wanted->accessed : node->accessed;
    node->modified = wanted->modified ? *wanted->modified : node->modified;
    node->changed = time_now();
    bool narrowed = before & ~node->mode & (S_IRWXG | S_IRWXO);
    return is_buffer && (narrowed || regrouped) ? buffer_reclaim(&node->buffer, owner) : 0;
}
