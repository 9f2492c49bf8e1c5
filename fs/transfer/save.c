/* The server's side of `gpufs save`: a list of the tree, and then each buffer's bytes, through memory that
 * the client shares. The client writes the file, so that its own rights, quotas and limits govern that.
 *
 * The names are those of one moment, and each buffer is then kept open. A buffer is read under one use, so
 * its bytes and its form are one moment's too, and only one buffer's writers wait at a time. */
#include "fs/socket/attach.h"

#include "common/wire.h"
#include "fs/formats/saved.h"
#include "fs/tree/file.h"
#include "fs/tree/origin.h"
#include "gpu/base/lock.h"
#include "gpu/order/guests.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#define SHARED_SIZE ((uint64_t)GPUFS_SAVE_FRAMES * GPUFS_SAVE_FRAME)
#define LOOK_EVERY_MS 50

/* One for each entry. */
struct item {
    struct node *node;     /* a reference */
    struct handle *handle; /* of a buffer, until its turn. It keeps the bytes of one that is removed. */
    size_t entry_at;
};

struct save {
    const struct client *client;
    struct user *user;
    struct entries entries;
    struct item *items;
    size_t count;
    uint64_t walk;
    struct charge charge;

    struct device *device;
    char *shared;
    bool pinned;

    /* The buffer that is being read. It has no reference but the use's. */
    struct content content;
    struct use use;
    uint64_t offset, owner_waits_since;
};

static struct gpufs_time time_of(struct timespec time)
{
    return (struct gpufs_time){time.tv_sec, (uint64_t)time.tv_nsec};
}

static void describe_content(struct gpufs_entry *entry, const struct content *content)
{
    struct form form = content->form;
    form.managed = content->storage->managed;
    saved_set_form(entry, &form);
}

static void describe_node(struct gpufs_entry *entry, const struct node *node)
{
    entry->mode = node->mode;
    entry->kept.uid = node->uid;
    entry->kept.gid = node->gid;
    entry->kept.accessed = time_of(node->accessed);
    entry->kept.modified = time_of(node->modified);
    if (node->kind == &buffer_kind)
        describe_content(entry, &node->buffer.content);
    if (node->kind == &special_kind)
        entry->kept.special = (uint32_t)node->special;
    if (node->kind == &directory_kind) {
        const struct directory *directory = &node->directory;
        entry->kept.loaded = directory->loaded;
        if (!directory->loaded || !origin_holds(node, directory->origin, node->uid))
            entry->kept.origin = (struct gpufs_origin){0};
    }
}

static int check_rights(const struct save *save, const struct node *node)
{
    int rights = node->kind == &directory_kind ? R_OK | X_OK : node->kind == &buffer_kind ? R_OK : 0;
    return node_allows(node, save->user, rights) ? 0 : fail(EACCES, "no permission to read it");
}

static void list_kind(const struct save *save, const struct node *node, struct listed *listed)
{
    struct gpufs_entry *entry = &listed->entry;
    if (node->walk == save->walk) {
        entry->kind = GPUFS_LINK;
        entry->link = node->walk_entry;
        return;
    }
    entry->kind = node->kind == &buffer_kind ? GPUFS_BUFFER : GPUFS_SPECIAL;
    if (node->kind == &directory_kind) {
        entry->kind = GPUFS_DIRECTORY;
        entry->kept.origin = node->directory.origin;
        listed->text = node->directory.metadata;
    } else if (node->kind == &symlink_kind) {
        entry->kind = GPUFS_SYMLINK;
        listed->text = node->target;
    }
    entry->text_size = listed->text ? (uint32_t)strlen(listed->text) : 0;
    describe_node(entry, node);
}

/* Returns the entry's number. */
static int list_node(struct save *save, struct node *node, struct listed *listed)
{
    TRY(check_rights(save, node));
    list_kind(save, node, listed);
    size_t entry_at = save->entries.size;
    int number = entries_add(&save->entries, listed);
    TRY(number);
    struct item *item = APPEND(save->items, save->count);
    *item = (struct item){node_ref(node), NULL, entry_at};
    if (listed->entry.kind != GPUFS_LINK) {
        node->walk = save->walk;
        node->walk_entry = (uint32_t)number;
    }
    /* The entries have room to double, and are copied once for the client. */
    TRY(charge_set(&save->charge, save->user->uid, QUOTA_MEMORY, SHARED_SIZE + 3 * save->entries.size));
    TRY(listed->entry.kind == GPUFS_BUFFER ? file_open(node, O_RDONLY, NULL, 0, &item->handle) : 0);
    return number;
}

static struct listed list_name(const struct entry *entry, int parent)
{
    const struct original *original = entry->original;
    struct listed listed = {.entry = {.parent = (uint32_t)parent,
                                      .file_size = (uint32_t)strlen(entry->name),
                                      .kept = {.imported = entry->imported, .renamed = original != NULL}},
                            .file = entry->name};
    if (original) {
        listed.name = original->name;
        listed.entry.name_size = (uint32_t)original->name_size;
        listed.entry.stated_axes = original->shape.axes;
        memcpy(listed.entry.stated, original->shape.size, sizeof listed.entry.stated);
    }
    return listed;
}

/* Does not wait. An error's message gains each name on its way up, while there is room. */
static int list_directory(struct save *save, const struct node *directory, int parent, unsigned depth)
{
    if (depth > SAVED_DEPTH_MAX)
        return fail(EINVAL, "a save may nest directories %d deep", SAVED_DEPTH_MAX);
    for (const struct entry *entry = directory->directory.entries; entry; entry = entry->hh.next) {
        struct listed listed = list_name(entry, parent);
        int number = list_node(save, entry->node, &listed);
        if (number == -EACCES)
            return fail(EACCES, "%s: %s", entry->name, error_text());
        TRY(number);
        int result =
            entry->node->kind == &directory_kind ? list_directory(save, entry->node, number, depth + 1) : 0;
        if (result == -EACCES && strlen(error_text()) < NAME_MAX)
            error_set("%s/%s", entry->name, error_text());
        TRY(result);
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
    int fd = entries_save(&save->entries);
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
    TRY(list_node(save, directory, &(struct listed){0}));
    TRY(list_directory(save, directory, 1, 0));
    TRY(send_entries(save));
    lock_drop();
    int fd = share_memory(save);
    lock_take();
    return fd < 0 ? fd : send_reply(save, (struct gpufs_reply){0}, fd);
}

/* Entries are not aligned. */
static void describe_again(struct save *save, const struct item *item, const struct content *content)
{
    struct gpufs_entry entry;
    memcpy(&entry, save->entries.bytes + item->entry_at, sizeof entry);
    describe_node(&entry, item->node);
    if (content)
        describe_content(&entry, content);
    memcpy(save->entries.bytes + item->entry_at, &entry, sizeof entry);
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

static int begin_buffer(struct save *save, uint64_t number)
{
    struct item *item = number - 1 < save->count ? &save->items[number - 1] : NULL;
    if (!item || !item->handle)
        return fail(EPROTO, "that entry is not a buffer that has yet to be read");
    /* Stores through mmap count as made. */
    if (item->node->cached)
        tree_notify(item->node, NULL);
    TRY(check_rights(save, item->node));
    TRY(take_moment(save, &item->node->buffer));
    save->offset = save->owner_waits_since = 0;
    describe_again(save, item, &save->content);
    file_release(item->handle);
    item->handle = NULL;
    return 0;
}

static void end_buffer(struct save *save)
{
    if (save->content.storage)
        use_end(&save->use);
    save->content.storage = NULL;
}

static int read_next(struct save *save, const struct gpufs_request *request)
{
    if (request->at >= GPUFS_SAVE_FRAMES)
        return fail(EPROTO, "there is no such frame");
    TRY(save->content.storage ? 0 : begin_buffer(save, request->hold));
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
    return send_reply(save, (struct gpufs_reply){.done = size, .hold = left - size}, -1);
}

/* A client may be slow, or stopped. Like a guest, it may keep another user from their buffer only so long. */
static int check_owner(struct save *save)
{
    const struct storage *storage = save->content.storage;
    uid_t uid = save->user->uid;
    bool in_the_way = storage && uid != 0 && uid != storage->first_served && guests_owner_waits(storage);
    save->owner_waits_since = in_the_way ? save->owner_waits_since ?: clock_now() : 0;
    return in_the_way && clock_now() - save->owner_waits_since > GUEST_PATIENCE
               ? fail(EBUSY, "its owner had waited too long to write to it")
               : 0;
}

static int await_request(struct save *save, struct gpufs_request *request)
{
    int socket = save->client->socket, fd = -1;
    for (ssize_t size = 0; size == 0;) {
        TRY(check_owner(save));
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
    for (const struct item *item = save->items; item && item < save->items + save->count; item++)
        if (item->node->kind == &directory_kind && item->node->directory.loaded)
            describe_again(save, item, NULL);
    return send_entries(save);
}

static void clear(struct save *save)
{
    end_buffer(save);
    for (struct item *item = save->items; item && item < save->items + save->count; item++) {
        if (item->handle)
            file_release(item->handle);
        node_unref(item->node);
    }
    lock_drop();
    if (save->pinned)
        save->device->backend->unpin(save->device->index, save->shared);
    if (save->shared)
        munmap(save->shared, SHARED_SIZE);
    free(save->items);
    entries_clear(&save->entries);
    lock_take();
    charge_clear(&save->charge);
}

int save_serve(struct client *client, struct node *directory, struct user *user)
{
    struct save save = {.client = client, .user = user, .walk = node_new_walk(), .device = directory->device};
    client->saving = true;
    int result = converse(&save, directory);
    client->saving = false;
    clear(&save);
    return result;
}
