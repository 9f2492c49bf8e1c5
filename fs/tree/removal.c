/* Freeing removed buffers. */
#include "fs/tree/removal.h"

#include "fs/tree/file.h"
#include "gpu/base/list.h"
#include "gpu/data/spare.h"
#include "gpu/records/lock.h"

/* Those that only the kernel still knows, oldest first. Its count of lookups keeps each alive. */
static struct node *removed;

static void unlist(struct node *node)
{
    if (!node->prev_removed)
        return;
    DL_DELETE2(removed, node, prev_removed, next_removed);
    node->prev_removed = NULL;
    lock_wake();
}

static void empty(struct node *node)
{
    node->emptied = true;
    buffer_set(&node->buffer, &(struct content){form_plain(0), storage_new(node->buffer.device, node->uid)});
}

void node_reap(struct node *node)
{
    lock_assert_held();
    if (node->kind != &buffer_kind || node->links > 0 || node->emptied)
        return;
    unlist(node);
    if (node->handles)
        return;
    if (node->lookups == 0) {
        empty(node);
    } else {
        node->removed_at = clock_now();
        DL_APPEND2(removed, node, prev_removed, next_removed);
    }
}

void node_removed(struct node *node)
{
    charge_clear(&node->file_charge);
    if (node->kind != &buffer_kind)
        return;
    for (struct handle *handle = node->handles; handle; handle = handle->next)
        handle_hold(handle, node->buffer.content.storage);
    storage_set_orphaned(node->buffer.content.storage, true);
    node_reap(node);
}

/* The kernel usually forgets within microseconds, by a request that another thread serves meanwhile. */
void tree_collect(void)
{
    lock_assert_held();
    spares_drop();
    for (uint64_t start = clock_now(); removed && removed->removed_at <= start;) {
        struct node *node = removed;
        if (clock_now() - node->removed_at < REMOVAL_GRACE) {
            lock_wait_firmly();
            continue;
        }
        unlist(node);
        if (!node->handles)
            empty(node);
    }
}
