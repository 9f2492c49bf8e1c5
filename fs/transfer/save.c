/* The server's side of `gpufs save`: a list of the tree, and then each buffer's bytes, through memory that
 * the client shares. The client writes the file, so that its own rights, quotas and limits govern that.
 *
 * The names are those of one moment, and each buffer is then kept open. A buffer is read under one use, so
 * its bytes and its form are one moment's too, and only one buffer's writers wait at a time. */
#include "fs/socket/attach.h"

#include "common/wire.h"
#include "fs/formats/saved.h"
#include "fs/transfer/capture.h"
#include "fs/tree/file.h"
#include "fs/tree/origin.h"
#include "gpu/order/guests.h"
#include "gpu/records/lock.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#define SHARED_SIZE ((uint64_t)GPUFS_SAVE_FRAMES * GPUFS_SAVE_FRAME)
#define LOOK_EVERY_MS 50

struct save {
    const struct client *client;
    struct user *user;
    struct capture capture; /* after the start, only its entries */
    struct handle *
        *handles; /* by entry: a buffer's, until its turn. It keeps the bytes of one that is removed */
    struct model {
        struct node *directory; /* a reference */
        uint32_t number;
    } * models;
    size_t model_count;
    struct charge charge;

    struct device *device;
    char *shared;
    bool pinned;

    /* The buffer that is being read. It has no reference but the use's. */
    struct content content;
    struct use use;
    uint64_t offset, owner_waits_since;
    bool given_up; /* to its owner, which the client has yet to hear */
};

static int check_rights(const struct save *save, const struct node *node)
{
    int rights = 0;
    if (node->kind == &directory_kind)
        rights = R_OK | X_OK;
    if (node->kind == &buffer_kind)
        rights = R_OK;
    return node_allows(node, save->user, rights) ? 0 : fail(EACCES, "no permission to read it");
}

static int judge_node(void *context, struct node *node, unsigned depth)
{
    struct save *save = context;
    const struct entries *entries = &save->capture.entries;
    /* The entries have room to double, and are copied twice for the client. */
    TRY(charge_set(&save->charge, save->user->uid, QUOTA_MEMORY, SHARED_SIZE + 4 * entries->size));
    if (node->kind == &directory_kind && depth > SAVED_DEPTH_MAX)
        return fail(EINVAL, "a save may nest directories %d deep", SAVED_DEPTH_MAX);
    int denied = check_rights(save, node);
    if (denied && depth == 0)
        return denied;
    if (denied)
        return node->kind == &buffer_kind || node->kind == &directory_kind ? NAME_ONLY : LEAVE_OUT;
    if (node->kind == &directory_kind && node->directory.loaded)
        *APPEND(save->models, save->model_count) = (struct model){node_ref(node), entries->count + 1};
    return TAKE;
}

/* Does not wait. A content is taken only at its buffer's turn, so those that were captured are let go. */
static int list_tree(struct save *save, struct node *directory)
{
    struct capture *capture = &save->capture;
    TRY(capture_tree(capture, directory, judge_node, save));
    TRY(host_allocate((capture->entries.count + 1) * sizeof(void *), &save->handles));
    for (size_t i = 0; i < capture->count; i++) {
        const struct captured *buffer = &capture->buffers[i];
        describe_content(&capture->entries.listed[buffer->number].entry, &buffer->content);
        TRY(file_open(buffer->node, O_RDONLY, NULL, 0, &save->handles[buffer->number]));
    }
    capture_let_go(capture);
    for (uint32_t number = 1; number <= capture->entries.count; number++) {
        struct gpufs_entry *entry = &capture->entries.listed[number].entry;
        if (entry->kind == GPUFS_APART) {
            entry->kind = S_ISDIR(entry->mode) ? GPUFS_DIRECTORY : GPUFS_BUFFER;
            entry->kept.failed = true;
        }
    }
    return 0;
}

static int send_reply(const struct save *save, struct gpufs_reply reply, int fd)
{
    reply.last = true;
    lock_drop();
    int result = wire_send(save->client->socket, &reply, sizeof reply, fd, 0);
    close_if_open(fd);
    lock_take();
    return result;
}

static int send_entries(const struct save *save)
{
    lock_drop();
    int fd = entries_save(&save->capture.entries);
    lock_take();
    return fd < 0 ? fd : send_reply(save, (struct gpufs_reply){0}, fd);
}

/* Unlocked. Sealed, since a client that shortened it would crash the server. Returns its descriptor. */
static int share_memory(struct save *save)
{
    int fd = memfd_create("gpufs-save", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *shared = MAP_FAILED;
    if (fd >= 0 && fallocate(fd, 0, 0, SHARED_SIZE) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        shared = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (shared == MAP_FAILED) {
        int result = fail_errno("cannot make memory to share");
        close_if_open(fd);
        return result;
    }
    save->shared = shared;
    /* Memory that cannot be pinned still works. */
    save->pinned = save->device->backend->pin(save->device->index, shared, SHARED_SIZE, &(uint64_t){0}) == 0;
    return fd;
}

static int begin(struct save *save, struct node *directory)
{
    if (directory->links == 0)
        return fail(ENOENT, "the directory was removed");
    TRY(list_tree(save, directory));
    TRY(send_entries(save));
    lock_drop();
    int fd = share_memory(save);
    lock_take();
    return fd < 0 ? fd : send_reply(save, (struct gpufs_reply){0}, fd);
}

/* A content is what the work that is queued will leave, so it goes with a use that joins now. But a write
 * that is ahead lengthens a plain buffer only in its turn. */
static int take_moment(struct save *save, const struct buffer *buffer)
{
    for (;;) {
        uint64_t version = buffer->version;
        struct content content = buffer->content;
        TRY(content_begin(&save->use, &content, READ, 0, ALL_BYTES));
        if (buffer->version == version || !content.form.plain) {
            save->content = buffer->version == version ? buffer->content : content;
            return 0;
        }
        use_end(&save->use);
    }
}

static int take_turn(struct save *save, struct node *node, struct gpufs_entry *entry)
{
    /* Stores through mmap count as made. */
    if (node->cached)
        tree_notify(node, NULL);
    TRY(check_rights(save, node));
    TRY(take_moment(save, &node->buffer));
    save->offset = save->owner_waits_since = 0;
    describe_node(entry, node);
    describe_content(entry, &save->content);
    return 0;
}

static int begin_buffer(struct save *save, uint64_t number)
{
    struct handle *handle = number <= save->capture.entries.count ? save->handles[number] : NULL;
    if (!handle)
        return fail(EPROTO, "that entry is not a buffer that has yet to be read");
    int result = take_turn(save, handle->node, &save->capture.entries.listed[number].entry);
    save->handles[number] = NULL;
    file_release(handle);
    return result;
}

static void end_buffer(struct save *save)
{
    if (save->content.storage)
        use_end(&save->use);
    save->content.storage = NULL;
}

static int fill_frame(struct save *save, const struct gpufs_request *request, struct gpufs_reply *reply)
{
    if (request->at >= GPUFS_SAVE_FRAMES)
        return fail(EPROTO, "there is no such frame");
    if (save->given_up) {
        save->given_up = false;
        return fail(EBUSY, "its owner had waited too long to write to it");
    }
    if (!save->content.storage)
        TRY(begin_buffer(save, request->hold));
    uint64_t left = form_bytes(&save->content.form) - save->offset, size = MIN(left, GPUFS_SAVE_FRAME);
    char *frame = save->shared + request->at * GPUFS_SAVE_FRAME;
    lock_drop();
    int result = size ? transfer_run(&save->content, save->offset, size, frame, READ) : 0;
    lock_take();
    TRY(result);
    storage_device(save->content.storage)->bytes_out += size;
    save->offset += size;
    if (size == left)
        end_buffer(save);
    *reply = (struct gpufs_reply){.done = size, .hold = left - size};
    return 0;
}

static int read_next(struct save *save, const struct gpufs_request *request)
{
    struct gpufs_reply reply;
    int result = fill_frame(save, request, &reply);
    if (result == -EPROTO || result == -EPIPE)
        return result;
    if (result < 0) {
        reply = (struct gpufs_reply){.error = -result, .hold = request->hold};
        error_copy(reply.text, sizeof reply.text, error_text());
        end_buffer(save);
    }
    return send_reply(save, reply, -1);
}

/* A client may be slow, or stopped. Like a guest, it may keep another user from their buffer only so long. */
static void yield_to_owner(struct save *save)
{
    const struct storage *storage = save->content.storage;
    uid_t uid = save->user->uid;
    if (!storage || uid == 0 || uid == storage->first_served || !guests_owner_waits(storage)) {
        save->owner_waits_since = 0;
    } else if (!save->owner_waits_since) {
        save->owner_waits_since = clock_now();
    } else if (clock_now() - save->owner_waits_since > GUEST_PATIENCE) {
        end_buffer(save);
        save->given_up = true;
    }
}

static int await_request(struct save *save, struct gpufs_request *request)
{
    int socket = save->client->socket, fd = -1;
    for (ssize_t size = 0; size == 0;) {
        yield_to_owner(save);
        lock_drop();
        if (poll(&(struct pollfd){socket, POLLIN, 0}, 1, save->content.storage ? LOOK_EVERY_MS : -1) > 0)
            size = wire_receive(socket, request, sizeof *request, &fd, 0);
        close_if_open(fd);
        lock_take();
        if (size != 0 && size != sizeof *request)
            return fail(EPIPE, "the client has gone");
    }
    return 0;
}

static int converse(struct save *save, struct node *directory)
{
    struct gpufs_request request = {0};
    TRY(begin(save, directory));
    for (;;) {
        TRY(await_request(save, &request));
        if (request.verb != GPUFS_SAVE_READ)
            break;
        TRY(read_next(save, &request));
    }
    if (request.verb != GPUFS_SAVE_END)
        return fail(EPROTO, "a save's requests came out of order");
    /* An origin vouches for the bytes only if they stayed as they were loaded throughout. */
    for (size_t i = 0; i < save->model_count; i++) {
        const struct node *model = save->models[i].directory;
        if (origin_holds(model, model->directory.origin, model->uid))
            save->capture.entries.listed[save->models[i].number].entry.kept.origin = model->directory.origin;
    }
    return send_entries(save);
}

static void clear(struct save *save)
{
    end_buffer(save);
    for (uint32_t number = 1; save->handles && number <= save->capture.entries.count; number++)
        if (save->handles[number])
            file_release(save->handles[number]);
    for (size_t i = 0; i < save->model_count; i++)
        node_unref(save->models[i].directory);
    capture_clear(&save->capture);
    lock_drop();
    if (save->pinned)
        save->device->backend->unpin(save->device->index, save->shared);
    if (save->shared)
        munmap(save->shared, SHARED_SIZE);
    free(save->handles);
    free(save->models);
    lock_take();
    charge_clear(&save->charge);
}

int save_serve(struct client *client, struct node *directory, struct user *user)
{
    struct save save = {.client = client, .user = user, .device = directory->device};
    client->saving = true;
    int result = converse(&save, directory);
    client->saving = false;
    clear(&save);
    return result;
}
