/* A descriptor gives all rights to all of a slab, a pack or a region, so a process gets only what its user
 * may read and write. An owner may, since an owner can change the mode. */
#include "fs/tree/lend.h"

#include "fs/tree/origin.h"
#include "fs/tree/sandbox.h"
#include "gpu/memory/pack.h"
#include "gpu/order/looks.h"
#include "gpu/records/lock.h"
#include "gpu/shape/slice.h"

/* One who has only a part of the mount may own buffers outside it. */
static bool owns_neighbours(const struct user *user, const struct storage *storage)
{
    return !user->has_part && (user->uid == 0 || user->uid == storage->account->uid);
}

int node_lend(const struct node *node, const struct user *user, const struct content *content,
              struct content *copy)
{
    lock_assert_held();
    if (owns_neighbours(user, content->storage) || copy->storage)
        return 0;
    /* A look would wait for the end of a replay to move the storage out. */
    const struct storage *storage = content->storage;
    bool stays = (storage->attached && storage->block.slab) ||
                 (thread_looks() && storage_writers(storage) && (storage->block.slab || storage->pack));
    if (node_allows(node, user, R_OK | W_OK) && !stays) {
        storage_expose(content->storage);
        return storage_isolate(content->storage);
    }
    struct form form = content->form.sliced ? form_compact(&content->form) : content->form;
    int result = content_create(node->buffer.device, user->uid, &form, copy);
    if (result < 0)
        return fail(-result, "a kernel needs its own copy of what you may only read: %s", error_text());
    return 0;
}

struct survey {
    const struct user *user;
    const struct region *region;
    uint64_t walk, bytes;
};

static void add_up(struct survey *survey, const struct node *directory, unsigned depth)
{
    if (depth > LOADED_DEPTH_MAX || !node_allows(directory, survey->user, X_OK))
        return;
    for (const struct entry *entry = directory->directory.entries; entry; entry = entry->hh.next) {
        struct node *node = entry->node;
        if (node->kind == &directory_kind)
            add_up(survey, node, depth + 1);
        if (node->kind != &buffer_kind || node->buffer.content.storage->block.region != survey->region ||
            node->surveyed == survey->walk || !node_allows(node, survey->user, R_OK | W_OK))
            continue;
        node->surveyed = survey->walk;
        survey->bytes += node->buffer.content.storage->block.size;
    }
}

/* The top of the load that a directory is in, if the user has a way to it. */
static const struct node *loaded_above(const struct node *directory, const struct user *user)
{
    const struct node *top = NULL;
    for (const struct node *above = directory; above; above = above->parent) {
        if (!sandbox_reaches(user, directory, above))
            break;
        if (top && !node_allows(above, user, X_OK))
            return NULL;
        if (!top && above->kind == &directory_kind && above->directory.loaded)
            top = above;
    }
    return top;
}

/* Another user must reach each byte by a name. That leaves out holes too, which still hold what was removed.
 */
enum pack_reach node_pack_reach(const struct node *node, const struct user *user)
{
    lock_assert_held();
    const struct storage *storage = node->buffer.content.storage;
    if (!block_in_pack(&storage->block))
        return PART_OF_PACK;
    if (owns_neighbours(user, storage))
        return ALL_OF_PACK;
    struct survey survey = {user, storage->block.region, node_new_walk(), 0};
    /* Caches have buffers in common, and the one that made the pack has all of it. */
    const struct node *latest = loaded_above(node->parent, user);
    const struct node *first = node->names ? loaded_above(node->names->directory, user) : NULL;
    if (latest)
        add_up(&survey, latest, 0);
    if (first && first != latest)
        add_up(&survey, first, 0);
    uint64_t live = 0;
    for (const struct storage *member = storage->pack->members; member; member = pack_next(member))
        live += member->block.region == survey.region ? member->block.size : 0;
    if (survey.bytes == block_pack_extent(&storage->block))
        return ALL_OF_PACK;
    return survey.bytes == live ? ALL_BUT_HOLES : PART_OF_PACK;
}
