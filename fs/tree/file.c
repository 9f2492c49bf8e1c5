/* Open files, and changes to a node's attributes. */
#include "fs/tree/file.h"

#include "fs/tree/mapping.h"
#include "fs/tree/removal.h"
#include "fs/tree/rewrite.h"
#include "fs/tree/rights.h"
#include "fs/tree/sandbox.h"
#include "fs/tree/user_state.h"
#include "gpu/base/list.h"
#include "gpu/records/lock.h"

struct held_storage {
    struct claim claim;
    struct held_storage *next;
};

void handle_hold(struct handle *handle, struct storage *storage)
{
    struct held_storage *held = NEW(struct held_storage);
    claim_begin(&held->claim, storage, handle->uid);
    LL_PREPEND(handle->held, held);
}

void code_user(struct coder *coder, struct user **kept)
{
    enum { NOBODY = 0, UNPLACED = 1, IN_SANDBOX = 2, ON_HOST = 3 } kind = NOBODY;
    if (*kept && (*kept)->unplaced)
        kind = UNPLACED;
    else if (*kept)
        kind = (*kept)->sandbox ? IN_SANDBOX : ON_HOST;
    CODE(coder, kind);
    if (kind == NOBODY)
        return;
    if (coder->reading)
        *kept = user_ref(NEW(struct user));
    struct user *user = *kept;
    assert(user);
    user->unplaced = kind == UNPLACED;
    CODE(coder, user->uid);
    CODE(coder, user->gid);
    CODE(coder, user->umask);
    CODE_ARRAY(coder, user->groups, user->group_count);
    for (size_t i = 0; i < user->group_count; i++)
        CODE(coder, user->groups[i]);
    if (kind == IN_SANDBOX)
        code_sandbox(coder, user);
}

static uint64_t cost_of(const struct handle *handle)
{
    return sizeof *handle + handle->text.size + handle->state_size;
}

int handle_replace_text(struct handle *handle, struct blob *text, enum quota_kind kind)
{
    struct blob old = handle->text;
    TRY(charge_set(&handle->charge, handle->uid, kind, cost_of(handle) - old.size + text->size));
    handle->text = *text;
    *text = old;
    record_touch(handle->id);
    return 0;
}

static void join_node(struct handle *handle)
{
    handle->reader.never_ahead = handle->node->kind == &buffer_kind && handle->flags & O_DIRECT;
    DL_APPEND(handle->node->handles, handle);
}

void handle_inherit(struct handle *handle, uint32_t id)
{
    handle->id = id;
    join_node(handle);
    charge_force(&handle->charge, handle->uid, QUOTA_OPEN, cost_of(handle));
}

int file_open(struct node *node, int flags, struct user *user, pid_t opener, struct handle **opened)
{
    struct handle *handle = NEW(struct handle);
    *handle = (struct handle){
        .node = node_ref(node), .user = user, .uid = lock_context()->uid, .opener = opener, .flags = flags};
    join_node(handle);
    /* The kernel lets root open anything for writing. */
    bool refused = handle_writes(handle) && node->kind != &buffer_kind && !node->kind->write;
    int result = refused ? fail(EACCES, "the file is for reading") : node->kind->open(handle);
    if (result == 0)
        result = charge_set(&handle->charge, handle->uid, QUOTA_OPEN, cost_of(handle));
    if (result < 0)
        file_release(handle);
    else
        *opened = handle;
    return result;
}

struct handle *node_find_open(const struct node *node, int rights)
{
    lock_assert_held();
    for (struct handle *handle = node->handles; handle; handle = handle->next) {
        int access = handle->flags & O_ACCMODE;
        bool lacks = (rights & R_OK && access == O_WRONLY) || (rights & W_OK && access == O_RDONLY);
        if (!lacks && !handle->closing)
            return handle;
    }
    return NULL;
}

/* A release comes as root, but what it still runs, and any wait for that, is the opener's. */
static void release_for_opener(struct handle *handle)
{
    const struct wait_context *request = lock_context();
    struct wait_context opener = *request;
    opener.uid = handle->uid;
    lock_set_context(&opener);
    handle->node->kind->release(handle);
    lock_set_context(request);
}

void file_release(struct handle *handle)
{
    lock_assert_held();
    struct node *node = handle->node;
    handle->closing = true;
    while (handle->calls > 0)
        lock_wait_firmly();
    reader_clear(&handle->reader);
    if (node->kind->release)
        release_for_opener(handle);
    record_drop(&handle->id);
    blob_clear(&handle->text);
    for (struct held_storage *held; (held = handle->held); free(held)) {
        handle->held = held->next;
        claim_end(&held->claim);
    }
    charge_clear(&handle->charge);
    user_unref(handle->user);
    DL_DELETE(node->handles, handle);
    free(handle);
    node_reap(node);
    node_unref(node);
}

/* A call is counted, since a read goes on after its reply, when the kernel is free to release the file. One
 * that is still waiting for its turn has had no reply. */
static int take_turn(struct handle *handle)
{
    lock_assert_held();
    while (handle->busy)
        TRY(lock_wait());
    handle->busy = handle->node->kind != &buffer_kind;
    handle->calls++;
    return 0;
}

static ssize_t end_turn(struct handle *handle, ssize_t result)
{
    if (handle->busy || handle->closing)
        lock_wake();
    handle->busy = false;
    handle->calls--;
    return result;
}

void sink_deliver(struct sink sink, const struct blob *bytes, uint64_t offset, size_t size)
{
    offset = MIN(offset, bytes->size);
    lock_drop();
    sink.deliver(sink.context, bytes->size ? bytes->bytes + offset : NULL, MIN(size, bytes->size - offset));
    lock_take();
}

int file_read(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    TRY(take_turn(handle));
    int result = 0;
    if (handle->node->kind->read)
        result = handle->node->kind->read(handle, offset, size, sink);
    else
        sink_deliver(sink, &handle->text, offset, size);
    return (int)end_turn(handle, result);
}

int file_measure_text(struct handle *handle)
{
    handle->node->size = handle->text.size;
    return 0;
}

/* Only `devices` and `help` have a node that several opens share. */
static struct handle *open_by(const struct node *node, const struct caller *caller)
{
    struct handle *found = NULL;
    for (struct handle *handle = node->handles; handle; handle = handle->next)
        if (handle->id && !handle->closing && (!found || handle->opener == caller->pid))
            found = handle;
    return found;
}

static int measure(struct node *node, const struct caller *caller)
{
    if (node->kind->estimate && node->kind->estimate(node, caller, open_by(node, caller) != NULL))
        return 0;
    /* The handle may be another caller's, and so be released during a wait for its turn. */
    struct handle *handle;
    while ((handle = open_by(node, caller)) && handle->busy)
        TRY(lock_wait());
    if (handle) {
        TRY(take_turn(handle));
        return (int)end_turn(handle, node->kind->measure(handle));
    }
    TRY(file_open(node, O_PATH, user_of(caller), caller->pid, &handle));
    int result = node->kind->measure(handle);
    file_release(handle);
    return result;
}

/* A file that cannot be made says why when it is opened. One that the caller may not read is empty, since a
 * PNG's size tells of its pixels. */
int node_measure(struct node *node, const struct caller *caller)
{
    lock_assert_held();
    int result = node->kind->measure && !node->sized ? measure(node, caller) : 0;
    if (result == -EINTR || result == -EAGAIN || result == -ESTALE)
        return result;
    if (result < 0 && !node->sized)
        node->size = result == -EACCES ? 0 : UNKNOWN_TEXT_SIZE;
    return 0;
}

ssize_t file_write(struct handle *handle, uint64_t process, uint64_t offset, const char *bytes, size_t size)
{
    TRY(take_turn(handle));
    handle->process = process;
    return end_turn(handle, handle->node->kind->write(handle, offset, bytes, size));
}

int file_flush(struct handle *handle, uint64_t process, bool last)
{
    if (!handle->node->kind->flush || !handle_writes(handle))
        return 0;
    TRY(take_turn(handle));
    handle->process = process;
    if (last && handle->node->kind == &buffer_kind && rewrite_may_go_on(handle))
        last = false;
    return (int)end_turn(handle, handle->node->kind->flush(handle, last));
}

/* The kernel leaves this to the server: see fs/fuse/terms.c. Without group execution, set-group-ID grants
 * nothing. */
static void drop_privileges(struct node *node)
{
    mode_t privileges = S_ISUID;
    if (node->mode & S_IXGRP)
        privileges |= S_ISGID;
    if (!(node->mode & privileges))
        return;
    node->mode &= ~privileges;
    node_set_announced(node);
    tree_forget_attributes(node);
}

void node_written(struct node *node, uid_t uid)
{
    lock_assert_held();
    node_touch(node);
    if (uid != 0)
        drop_privileges(node);
}

/* `cp -p` and `rsync` set the rights of what they have written, so this must succeed. */
static void warn_of_unstored_rights(struct node *node, const struct attributes *wanted)
{
    struct stat now;
    node_stat(node, &now);
    bool narrows = (wanted->mode && now.st_mode & ~*wanted->mode & (S_IRWXG | S_IRWXO)) ||
                   (wanted->uid && *wanted->uid != now.st_uid) || (wanted->gid && *wanted->gid != now.st_gid);
    struct log *log = narrows ? user_log(node, lock_context()->uid) : NULL;
    if (log)
        log_line(log, 0,
                 "warning: chmod and chown of a view or a reserved name protect nothing: change the buffer "
                 "or the directory itself");
}

static int truncate_buffer(struct node *node, uint64_t size)
{
    TRY(rewrite_interrupt(node));
    TRY(buffer_truncate(&node->buffer, size));
    node_touch(node);
    rewrite_note_truncation(node, size);
    mapping_supersede(node, size);
    return 0;
}

int node_change(struct node *node, const struct attributes *wanted)
{
    if (node->kind->unstored) {
        if (!node->kind->change || !node->kind->change(node, wanted))
            warn_of_unstored_rights(node, wanted);
        return 0;
    }
    if (wanted->drops_privileges) {
        drop_privileges(node);
        record_touch(node->id);
    }
    if (wanted->size && node->kind == &buffer_kind)
        TRY(truncate_buffer(node, *wanted->size));
    if (wanted->uid || wanted->gid || wanted->mode)
        TRY(node_set_rights(node, wanted));
    if (wanted->accessed)
        node->accessed = *wanted->accessed;
    if (wanted->modified)
        node->modified = *wanted->modified;
    node->changed = time_now();
    record_touch(node->id);
    return 0;
}
