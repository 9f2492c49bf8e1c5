/* Choosing the caches to remove. */
#include "fs/tree/cache.h"

#include "fs/tree/directory.h"
#include "fs/tree/origin.h"
#include "gpu/base/list.h"
#include "gpu/data/tidy.h"
#include "gpu/order/use.h"
#include "gpu/records/lock.h"

/* Each start of a model with a random head makes a small one, and a loader looks through them all. */
#define CACHES_OF_USER_MAX 256

static struct node *caches;

/* The kernel takes a directory's lock to forget a name, and a request may hold that while it waits for the
 * same room as the remover. So a chore tells it of those that were removed. */
static struct chore telling;
static struct node **untold;
static size_t untold_count;

void cache_enlist(struct node *directory)
{
    DL_APPEND2(caches, directory, directory.prev_cache, directory.next_cache);
}

void cache_unlist(struct node *directory)
{
    if (directory->directory.prev_cache)
        DL_DELETE2(caches, directory, directory.prev_cache, directory.next_cache);
}

static bool tell_kernel(uint64_t elapsed)
{
    (void)elapsed;
    while (untold_count > 0) {
        AUTO_NODE struct node *cache = untold[--untold_count];
        tree_notify(cache->parent, cache->directory.former_name);
    }
    return false;
}

static void remove_cache(struct node *cache)
{
    *APPEND(untold, untold_count) = node_ref(cache);
    directory_replace(cache->names->directory, cache->names->name, NULL);
    chore_make_due(&telling);
}

static bool is_in_use(const struct node *buffer)
{
    const struct storage *storage = buffer->buffer.content.storage;
    return storage->attached || storage->where.moving || storage->where.needed || storage_uses(storage) ||
           buffer->handles;
}

/* A hard link's names in one load are together in its list. */
static bool is_only_in(const struct node *buffer, const struct node *directory)
{
    return buffer->names->directory == directory && buffer->names->prev->directory == directory;
}

/* What it has in common with another may be in use for that one's sake, unless all of it is. One that has
 * been changed holds someone's work. */
static bool is_idle(const struct node *cache)
{
    if (!cache->names || !origin_is_unchanged(cache))
        return false;
    bool any_idle = false;
    for (const struct entry *entry = cache->directory.entries; entry; entry = entry->hh.next) {
        if (entry->node->kind != &buffer_kind || (is_in_use(entry->node) && is_only_in(entry->node, cache)))
            return false;
        any_idle = any_idle || !is_in_use(entry->node);
    }
    return any_idle;
}

static uint64_t last_use_of(const struct node *cache)
{
    uint64_t last = 0;
    for (const struct entry *entry = cache->directory.entries; entry; entry = entry->hh.next)
        last = MAX(last, entry->node->buffer.content.storage->where.last_used);
    return last;
}

static struct node *older_of(struct node *oldest, struct node *cache)
{
    return oldest && last_use_of(oldest) <= last_use_of(cache) ? oldest : cache;
}

/* All the spills share one limit. A user's share is made good only from their own. */
static bool relieves(const struct storage *storage, const struct account *account, struct shortage shortage)
{
    if (shortage.of_user)
        return storage_holder(storage) == account;
    const struct device *place = storage_place(storage);
    if (shortage.of_ram && (place->home || place->facts.in_ram))
        return true;
    return account->device->home ? place->home != NULL : place == account->device;
}

/* Leaves out what this walk has counted already. */
static uint64_t bytes_to_gain(const struct node *cache, const struct account *account,
                              struct shortage shortage, uint64_t walk, bool *helps)
{
    uint64_t bytes = 0;
    for (const struct entry *entry = cache->directory.entries; entry; entry = entry->hh.next) {
        struct node *node = entry->node;
        const struct storage *storage = node->buffer.content.storage;
        if (is_in_use(node) || !relieves(storage, account, shortage))
            continue;
        *helps = true;
        bytes += node->walk == walk ? 0 : storage->block.size;
        node->walk = walk;
    }
    return round_up(bytes, GRANULE);
}

/* None goes for a request that would fail with all of them gone. */
static bool remove_for_room(const struct account *account, struct shortage shortage)
{
    lock_assert_held();
    struct node *oldest = NULL;
    uint64_t bytes = 0, walk = node_new_walk();
    for (struct node *cache = caches; cache; cache = cache->directory.next_cache) {
        bool helps = false;
        if (is_idle(cache))
            bytes += bytes_to_gain(cache, account, shortage, walk, &helps);
        if (helps)
            oldest = older_of(oldest, cache);
    }
    if (!oldest || bytes < MAX(MAX(shortage.on_device, shortage.of_user), shortage.of_ram))
        return false;
    remove_cache(oldest);
    return true;
}

static bool has_way(uid_t uid, size_t files)
{
    size_t count = 0;
    for (const struct node *cache = caches; cache; cache = cache->directory.next_cache)
        count += cache->uid == uid && cache->names;
    return count < CACHES_OF_USER_MAX && directory_check_files(uid, files) == 0;
}

void caches_make_way(uid_t uid, size_t files)
{
    lock_assert_held();
    while (!has_way(uid, files)) {
        struct node *oldest = NULL;
        for (struct node *cache = caches; cache; cache = cache->directory.next_cache)
            if (cache->uid == uid && is_idle(cache))
                oldest = older_of(oldest, cache);
        if (!oldest)
            return;
        remove_cache(oldest);
    }
}

/* One that was restored from a file, or loaded by release 0.2, is known only by its metadata. */
bool cache_may_replace(const struct node *directory)
{
    const struct directory *inside = &directory->directory;
    if (inside->cache || (!inside->entries && !inside->metadata))
        return true;
    return inside->loaded && inside->metadata && origin_is_unchanged(directory) &&
           memcmp(&inside->origin, &(struct gpufs_origin){0}, sizeof inside->origin) != 0 &&
           (strstr(inside->metadata, "\"gpufs.tensors\"") || strstr(inside->metadata, "\"gpufs.recipe\""));
}

int caches_start(void)
{
    tidy_remove_cache = remove_for_room;
    return chore_start(&telling, MILLISECOND, tell_kernel);
}
