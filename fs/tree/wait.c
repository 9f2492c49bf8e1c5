/* A wait follows its path afresh whenever something on the way changes, so it is for a name and not for the
 * file that has it. It keeps nothing that its request does not hold, and so can miss nothing in a crash. */
#include "fs/tree/wait.h"

#include "fs/tree/file.h"
#include "fs/tree/path.h"
#include "fs/tree/receipt.h"
#include "gpu/base/digest.h"
#include "gpu/order/op.h"

#define LIVE_EVERY (100 * MILLISECOND)

struct waiter {
    struct node *base;
    struct user *user;
    struct watch *watch;
    struct gpufs_wait *wait;
    uint64_t deadline;
};

/* Watches all that it looks at. `path->node` is NULL if that is missing, and may yet be made. */
static int find(const struct waiter *waiter, struct path *path)
{
    TRY(path_watch(waiter->user, waiter->base, waiter->wait->text, waiter->watch, path));
    const struct node *node = path->node;
    if (!node && (!path->directory->device || path->directory->links == 0))
        return fail(ENOENT, "there is no \"%s\", and none can be made there", path->name);
    if (!node && !name_is_reserved(path->name))
        return 0;
    if (!node || (node->kind != &buffer_kind && node->kind != &directory_kind))
        return fail(EINVAL, "only a buffer or a directory has a version");
    watch_add(waiter->watch, node->id);
    if (!node_allows(node, waiter->user, node->kind == &buffer_kind ? R_OK : X_OK))
        return fail(EACCES, "no permission to read it");
    if (node->kind == &buffer_kind)
        watch_add(waiter->watch, node->buffer.content.storage->id);
    return 0;
}

static uint64_t version_of(const struct node *node)
{
    return node->kind == &buffer_kind ? node->buffer.content.storage->version : node->directory.version;
}

/* One command may give a buffer two versions: as it makes the memory, and as it starts to write there. So a
 * change counts once the writes that were queued by then are done. `last` keeps the number of the newest, and
 * starts as 0. A long replay has a version for each batch. */
static bool is_settled(const struct node *node, uint64_t *last)
{
    const struct use *oldest =
        node->kind == &buffer_kind ? storage_writers(node->buffer.content.storage) : NULL;
    if (!oldest)
        return true;
    if (*last == 0)
        *last = oldest->prev_writer->number;
    return oldest->number > *last || (oldest->op && oldest->op->rounds_done > 0);
}

static int await_version(const struct waiter *waiter)
{
    struct gpufs_wait *wait = waiter->wait;
    for (uint64_t last_write = 0;;) {
        AUTO(path_clear) struct path path = {0};
        TRY(find(waiter, &path));
        bool late = clock_now() >= waiter->deadline;
        if (path.node && version_of(path.node) != wait->version &&
            (late || is_settled(path.node, &last_write))) {
            wait->version = version_of(path.node);
            wait->inode = path.node->number;
            /* Whoever changed it may not have told the kernel yet. */
            if (path.node->kind == &buffer_kind)
                tree_notify(path.node, NULL);
            return 0;
        }
        if (late)
            return 0;
        TRY(watch_sleep(waiter->watch, waiter->deadline));
    }
}

/* Whether a program may be writing it, with no version to show for that. */
static bool is_live(const struct node *node)
{
    const struct storage *storage = node->buffer.content.storage;
    return (storage->attached && !storage_is_evicted(storage)) ||
           (node->cached && node_find_open(node, R_OK | W_OK));
}

/* Brings `until` forward to when the answer will change by itself. */
static uint64_t look_of(const struct waiter *waiter, uint64_t *until)
{
    AUTO(path_clear) struct path path = {0};
    int result = find(waiter, &path);
    waiter->wait->inode = result == 0 && path.node ? path.node->number : 0;
    if (result < 0 || !path.node)
        return (uint64_t)(result < 0 ? result : -ENOENT);
    if (path.node->kind == &directory_kind) {
        watch_add(waiter->watch, ANY_NAME_OR_STORAGE);
        return watches_count_changes();
    }
    const struct buffer *buffer = &path.node->buffer;
    const struct storage *storage = buffer->content.storage;
    uint64_t tick = is_live(path.node) ? clock_now() / LIVE_EVERY : 0;
    if (tick > 0)
        *until = MIN(*until, (tick + 1) * LIVE_EVERY);
    const struct use *writer = storage_writers(storage);
    uint64_t facts[] = {storage->version,
                        buffer->revision,
                        form_bytes(&buffer->content.form),
                        storage->attached > 0,
                        storage_is_evicted(storage),
                        writer && writer->op && writer->op->rounds > 1,
                        tick};
    return digest_short(0, facts, sizeof facts);
}

static int await_look(const struct waiter *waiter)
{
    for (uint64_t seen = waiter->wait->version;;) {
        uint64_t until = waiter->deadline;
        waiter->wait->version = look_of(waiter, &until);
        if (waiter->wait->version != seen || clock_now() >= waiter->deadline)
            return 0;
        TRY(watch_sleep(waiter->watch, until));
    }
}

int wait_answer(struct node *directory, const struct caller *caller, struct watch *watch,
                struct gpufs_wait *wait)
{
    if (directory->kind != &directory_kind || wait->kind > GPUFS_WAIT_LOOK)
        return -ENOTTY;
    /* The kernel tells of a signal only once, and may have told the last server. */
    if (receipt()->repeated)
        return 0;
    wait->text[sizeof wait->text - 1] = '\0';
    struct waiter waiter = {directory, user_of(caller), watch, wait, size_add(clock_now(), wait->timeout)};
    int result = wait->kind == GPUFS_WAIT_LOOK ? await_look(&waiter) : await_version(&waiter);
    user_unref(waiter.user);
    return result;
}
