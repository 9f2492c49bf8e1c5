/* The server's side of `gpufs save`: a list of the tree, and then each buffer's bytes, through memory that
 * the client shares. The client writes the file, so that its own rights, quotas and limits govern that.
 *
 * The names are those of one moment, and each buffer is then kept open. A buffer is read under one use, so
 * its bytes and its form are one moment's too, and only one buffer's writers wait at a time. */
#include "fs/socket/attach.h"

#include "fs/formats/saved.h"
#include "fs/transfer/capture.h"
#include "fs/tree/file.h"
#include "fs/tree/origin.h"
#include "gpu/order/guests.h"
#include "gpu/records/lock.h"

#include <sys/mman.h>
#include <unistd.h>

#define SHARED_SIZE ((uint64_t)GPUFS_SAVE_FRAMES * GPUFS_SAVE_FRAME)
#define LOOK_EVERY_MS 50

struct save {
    struct user *user;
    struct manifest tree;    /* with no storages, and with only its directories' nodes */
    struct handle **handles; /* by part: a buffer's, until its turn. It keeps a removed one's bytes */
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

static int judge_node(void *context, struct node *node, unsigned depth, uint64_t cost)
{
    struct save *save = context;
    /* The manifest has room to double, and is copied twice for the client. */
    TRY(charge_set(&save->charge, save->user->uid, QUOTA_MEMORY, SHARED_SIZE + 4 * cost));
    if (node->kind == &directory_kind && depth > SAVED_DEPTH_MAX)
        return fail(EINVAL, "a save may nest directories %d deep", SAVED_DEPTH_MAX);
    int denied = check_rights(save, node);
    if (denied && depth == 0)
        return denied;
    if (denied)
        return node->kind == &buffer_kind || node->kind == &directory_kind ? NAME_ONLY : LEAVE_OUT;
    return TAKE;
}

/* Does not wait. A content is taken only at its buffer's turn, so those that were captured are let go. */
static int list_tree(struct save *save, struct node *directory)
{
    TRY(capture_tree(&save->tree, directory, judge_node, save));
    TRY(host_allocate(save->tree.count * sizeof(void *), &save->handles));
    for (size_t i = 0; i < save->tree.count; i++) {
        struct part *part = &save->tree.parts[i];
        if (part->kind == GPUFS_BUFFER) {
            TRY(file_open(part->node, O_RDONLY, NULL, 0, &save->handles[i]));
            part->content.form.managed = part->content.storage->managed;
            content_clear(&part->content);
            capture_let_go(part);
        } else if (part->kind == GPUFS_APART) {
            part->kind = S_ISDIR(part->kept.mode) ? GPUFS_DIRECTORY : GPUFS_BUFFER;
            part->content.form = form_plain(part->size);
            part->kept.failed = true;
        }
    }
    return 0;
}

/* Unlocked. Sealed, since a client that shortened it would crash the server. */
static int share_memory(struct save *save, int *fd)
{
    *fd = memfd_create("gpufs-save", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *shared = MAP_FAILED;
    if (*fd >= 0 && fallocate(*fd, 0, 0, SHARED_SIZE) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        shared = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, *fd, 0);
    if (shared == MAP_FAILED)
        return fail_errno("cannot make memory to share");
    save->shared = shared;
    /* Memory that cannot be pinned still works. */
    save->pinned = save->device->backend->pin(save->device->index, shared, SHARED_SIZE, &(uint64_t){0}) == 0;
    return 0;
}

int save_begin(struct exchange *exchange)
{
    if (exchange->client->save)
        return fail(EPROTO, "a connection has one save");
    if (exchange->directory->links == 0)
        return fail(ENOENT, "the directory was removed");
    struct save *save = exchange->client->save = NEW(struct save);
    *save = (struct save){.user = user_ref(exchange->user), .device = exchange->directory->device};
    TRY(list_tree(save, exchange->directory));
    lock_drop();
    int result = share_memory(save, &exchange->carried);
    lock_take();
    return result;
}

static int not_begun(void)
{
    return fail(EPROTO, "no save is under way");
}

/* A content is what the work that is queued will leave, so it goes with a use that joins now. But a write
 * that is ahead lengthens a plain buffer only in its turn. */
static int take_moment(struct save *save, const struct buffer *buffer)
{
    for (;;) {
        uint64_t revision = buffer->revision;
        struct content content = buffer->content;
        TRY(content_begin(&save->use, &content, READ, 0, ALL_BYTES));
        if (buffer->revision == revision || !content.form.plain) {
            save->content = buffer->revision == revision ? buffer->content : content;
            return 0;
        }
        use_end(&save->use);
    }
}

static int take_turn(struct save *save, struct node *node, struct part *part)
{
    /* Stores through mmap count as made. */
    if (node->cached)
        tree_notify(node, NULL);
    TRY(check_rights(save, node));
    TRY(take_moment(save, &node->buffer));
    save->offset = save->owner_waits_since = 0;
    capture_attributes(part, node);
    part->content.form = save->content.form;
    part->content.form.managed = save->content.storage->managed;
    return 0;
}

static int begin_buffer(struct save *save, uint64_t number)
{
    struct handle *handle = number < save->tree.count ? save->handles[number] : NULL;
    if (!handle)
        return fail(EPROTO, "that entry is not a buffer that has yet to be read");
    int result = take_turn(save, handle->node, &save->tree.parts[number]);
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

int save_read(struct exchange *exchange)
{
    struct save *save = exchange->client->save;
    if (!save)
        return not_begun();
    int result = fill_frame(save, &exchange->request, &exchange->reply);
    if (result < 0)
        end_buffer(save);
    if (result < 0 && result != -EPROTO && result != -EPIPE)
        exchange->reply.hold = exchange->request.hold;
    return result;
}

/* A client may be slow, or stopped. Like a guest, it may keep another user from their buffer only so long. */
int save_yield(struct save *save)
{
    lock_assert_held();
    const struct storage *storage = save ? save->content.storage : NULL;
    if (!storage)
        return -1;
    uid_t uid = save->user->uid;
    if (uid == 0 || uid == storage->first_served || !guests_owner_waits(storage)) {
        save->owner_waits_since = 0;
    } else if (!save->owner_waits_since) {
        save->owner_waits_since = clock_now();
    } else if (clock_now() - save->owner_waits_since > GUEST_PATIENCE) {
        end_buffer(save);
        save->given_up = true;
    }
    return LOOK_EVERY_MS;
}

int save_list(struct exchange *exchange)
{
    struct save *save = exchange->client->save;
    if (!save)
        return not_begun();
    /* An origin vouches for the bytes only if they have stayed as they were loaded until now. */
    for (struct part *part = save->tree.parts; part < save->tree.parts + save->tree.count; part++) {
        const struct node *model = part->node;
        bool holds = part->kept.loaded && origin_holds(model, model->directory.origin, model->uid);
        part->kept.origin = holds ? model->directory.origin : (struct gpufs_origin){0};
    }
    lock_drop();
    exchange->carried = manifest_send(&save->tree);
    lock_take();
    return MIN(exchange->carried, 0);
}

void save_end(struct client *client)
{
    lock_assert_held();
    struct save *save = client->save;
    if (!save)
        return;
    end_buffer(save);
    for (size_t i = 0; save->handles && i < save->tree.count; i++)
        if (save->handles[i])
            file_release(save->handles[i]);
    capture_clear(&save->tree);
    lock_drop();
    if (save->pinned)
        save->device->backend->unpin(save->device->index, save->shared);
    if (save->shared)
        munmap(save->shared, SHARED_SIZE);
    lock_take();
    charge_clear(&save->charge);
    user_unref(save->user);
    free(save->handles);
    free(save);
    client->save = NULL;
    record_touch(client->id);
}
