/* Where what was built aside may go, and putting it there. */
#include "fs/transfer/install.h"

#include "fs/tree/cache.h"
#include "fs/tree/origin.h"
#include "fs/tree/path.h"
#include "fs/tree/program_files.h"
#include "fs/tree/rights.h"
#include "fs/tree/sandbox.h"
#include "gpu/records/lock.h"

/* `mv scan.tif scan.txt .as/` would leave nothing of the picture. */
static int check_stamp(const struct install *install, const struct node *old)
{
    if (!install->format || !old || old->stamp.format == install->format || !stamp_holds(old))
        return 0;
    return fail(
        EEXIST,
        "\"%s\" was imported from a file of another format, and is unchanged: remove it first, or use "
        "another name",
        install->name);
}

static int store_buffer(const struct install *install, struct part *part, mode_t mode)
{
    AUTO(path_clear) struct path path = {0};
    TRY(path_resolve(install->user, install->directory, install->name, &path));
    TRY(check_stamp(install, path.node));
    return path_import(&path, install->user, mode, &part->content, install->format, part->text);
}

/* In a sticky directory only an owner may remove: an old directory's files, and it from its parent. */
static bool may_replace(const struct node *parent, const struct node *old, const struct user *user)
{
    bool owns = user->uid == 0 || user->uid == old->uid;
    if (parent->mode & S_ISVTX && user->uid != parent->uid && !owns)
        return false;
    if (old->kind != &directory_kind)
        return true;
    return node_allows(old, user, W_OK | X_OK) && (owns || !(old->mode & S_ISVTX));
}

/* Linux lets no one remove what is mounted on, as a file is that a container has read-only or covered. */
static int check_sandbox(const struct user *user, const struct node *old, const char *name)
{
    if (sandbox_allows(user, old, W_OK))
        return 0;
    return fail(EACCES, "no permission to replace \"%s\", which your container may not write", name);
}

/* An import removes only what an import made, so that no one's own work goes with it. A load may also put a
 * file over one of the same name in what a load made. `new` is what it has in the old directory's place, or
 * NULL. */
static int check_contents(const struct node *old, const char *name, const struct node *new,
                          const struct user *user)
{
    for (const struct entry *entry = old->directory.entries; entry; entry = entry->hh.next) {
        const struct node *node = entry->node, *successor = new ? directory_find(new, entry->name) : NULL;
        if (successor && successor->kind != node->kind)
            successor = NULL;
        if (!entry->imported && !successor)
            return fail(EEXIST, "\"%s\" holds \"%s\", which no import made: move or remove that first", name,
                        entry->name);
        TRY(check_sandbox(user, node, entry->name));
        if (node->kind != &directory_kind)
            continue;
        if (!may_replace(old, node, user))
            return fail(EACCES, "no permission to replace \"%s\"", entry->name);
        TRY(check_contents(node, entry->name, successor, user));
    }
    return 0;
}

static int check_replacement(const struct install *install)
{
    const struct node *parent = install->directory, *old = directory_find(parent, install->name);
    if (!node_allows(parent, install->user, W_OK | X_OK))
        return fail(EACCES, "no permission to make \"%s\" in that directory", install->name);
    if (!old)
        return directory_check_new(parent, install->name);
    TRY(check_sandbox(install->user, old, install->name));
    TRY(program_check_removal(parent, old));
    if (install->placement == REPLACE_BUFFER) {
        if (old->kind == &directory_kind)
            return fail(EISDIR, "\"%s\" is a directory", install->name);
        return may_replace(parent, old, install->user)
                   ? 0
                   : fail(EPERM, "only its owner may replace \"%s\" in that directory", install->name);
    }
    if (old->kind != &directory_kind)
        return fail(EEXIST, "\"%s\" exists, and is not a directory", install->name);
    if (!may_replace(parent, old, install->user))
        return fail(EACCES, "no permission to replace \"%s\"", install->name);
    if (install->format) {
        TRY(check_contents(old, install->name, NULL, install->user));
        return check_stamp(install, old);
    }
    if (install->cache && !cache_may_replace(old))
        return fail(
            EEXIST,
            "\"%s\" is not a cache of a model, and so is not replaced: remove it, or use another path",
            install->name);
    if (install->cache)
        return check_contents(old, install->name, NULL, install->user);
    if (!install->top)
        return 0;
    return check_contents(old, install->name, old->directory.loaded ? install->top : NULL, install->user);
}

static bool fills_directory(const struct install *install)
{
    return strcmp(install->name, ".") == 0;
}

static int check_new_directory(const struct install *install)
{
    const struct node *directory = install->directory;
    bool fills = fills_directory(install);
    if (fills ? directory->directory.entries != NULL : directory_find(directory, install->name) != NULL)
        return fail(EEXIST, "%s: a restore needs a directory that is missing or empty", strerror(EEXIST));
    if (!node_allows(directory, install->user, W_OK | X_OK))
        return fail(EACCES, "no permission to write in that directory");
    return directory_check_new(directory, fills ? "" : install->name);
}

int install_check(const struct install *install)
{
    lock_assert_held();
    assert(install->placement != STORE_BUFFER);
    if (install->directory->device != install->device)
        return fail(EBUSY, "the directory moved to another device meanwhile");
    return install->placement == NEW_DIRECTORY ? check_new_directory(install) : check_replacement(install);
}

static int begin_store(struct install *install, struct form *old)
{
    AUTO(path_clear) struct path path = {0};
    TRY(path_resolve(install->user, install->directory, install->name, &path));
    TRY(path_check_store(&path, install->user));
    TRY(check_stamp(install, path.node));
    install->owner = path_owner(&path, install->user);
    install->device = path_device(&path);
    install->managed = install->device->options->managed;
    if (path.node) {
        install->managed = path.node->buffer.content.storage->managed;
        *old = path.node->buffer.content.form;
    }
    return 0;
}

int install_begin(struct install *install, struct form *old)
{
    if (install->placement == STORE_BUFFER)
        return begin_store(install, old);
    install->owner = install->user->uid;
    install->device = install->directory->device;
    TRY(install_check(install));
    install->managed = install->device->options->managed;
    return 0;
}

/* What is put in a cache is no part of it. */
static bool is_in_load(const struct node *directory)
{
    while (directory && !directory->directory.loaded)
        directory = directory->parent;
    return directory && !directory->directory.cache;
}

/* A new member of a loaded directory is one like the rest: the next load may remove it. It also keeps the
 * name of the tensor that it replaces. */
static void replace_buffer(const struct install *install)
{
    struct node *parent = install->directory, *made = install->top;
    bool imported = is_in_load(parent);
    struct original *original = NULL;
    struct entry *old;
    HASH_FIND_STR(parent->directory.entries, install->name, old);
    if (old) {
        if (old->node->kind == &buffer_kind)
            made->mode = old->node->mode & ~(mode_t)(S_ISUID | S_ISGID);
        imported = imported || (old->imported && !parent->directory.cache);
        original = old->original;
        old->original = NULL;
        struct node *removed = node_ref(old->node);
        directory_drop(parent, install->name);
        tree_forget_attributes(removed);
        node_unref(removed);
    }
    struct entry *entry = directory_add(parent, install->name, made);
    entry->imported = imported;
    entry->original = original;
    if (original) {
        original->shape = (struct shape){0};
        charge_force(&made->memory_charge, made->uid, QUOTA_MEMORY, original_size(original));
    }
}

/* The directory may be a device's, or someone's working directory, so it is filled and not replaced. */
static int fill_directory(const struct install *install)
{
    struct node *directory = install->directory, *made = install->top;
    uid_t uid = install->user->uid;
    bool takes_all = directory->parent != tree_root && (uid == 0 || uid == directory->uid);
    struct timespec modified = made->modified;
    if (takes_all && install->saved)
        TRY(node_set_rights(directory,
                            &(struct attributes){.mode = &made->mode, .uid = &made->uid, .gid = &made->gid}));
    for (struct entry *old; (old = made->directory.entries);) {
        struct entry *entry = directory_add(directory, old->name, old->node);
        entry->imported = old->imported;
        entry->original = old->original;
        old->original = NULL;
        directory_drop(made, entry->name);
    }
    if (!takes_all)
        return 0;
    directory->accessed = made->accessed;
    directory->modified = modified;
    directory->directory.loaded = made->directory.loaded;
    directory->directory.origin = made->directory.origin;
    free(directory_set_metadata(directory, directory_set_metadata(made, NULL)));
    record_touch(directory->id);
    return 0;
}

static void record_origins(struct node *directory)
{
    for (const struct entry *entry = directory->directory.entries; entry; entry = entry->hh.next)
        if (entry->node->kind == &directory_kind)
            record_origins(entry->node);
    if (directory->directory.loaded)
        origin_record(directory);
}

static int place_directory(const struct install *install, const struct node *old)
{
    struct node *placed = install->top;
    if (fills_directory(install)) {
        TRY(fill_directory(install));
        placed = install->directory;
    } else {
        if (old)
            placed->mode = old->mode;
        directory_replace(install->directory, install->name, placed);
        stamp_record(placed, install->format);
        placed->directory.cache = install->cache;
        if (install->cache)
            cache_enlist(placed);
    }
    record_origins(placed);
    return 0;
}

/* Having the kernel forget a name is slow. It has none to forget if it was never told of the old node, unless
 * it has yet to hear of an earlier replacement. */
static void announce(const struct install *install, bool replaced, bool was_known)
{
    static unsigned under_way;
    bool by_name = replaced && (was_known || under_way > 0);
    under_way += by_name;
    tree_notify(install->directory, by_name ? install->name : NULL);
    under_way -= by_name;
}

/* What is freed under the lock is unmapped as that is dropped, before the kernel is told of anything. So that
 * a waiter need not sit through that, one of a directory's buffers keeps their pack for a moment. */
static struct storage *keep_pack(const struct node *node)
{
    if (node->kind == &buffer_kind)
        return node->buffer.content.storage->pack ? storage_ref(node->buffer.content.storage) : NULL;
    struct storage *kept = NULL;
    for (const struct entry *entry = node_entries(node); entry && !kept; entry = entry->hh.next)
        kept = keep_pack(entry->node);
    return kept;
}

/* Nothing waits between the checks and the change, so no one sees a part of the result. */
int install_commit(struct install *install, struct manifest *file, mode_t mode)
{
    lock_assert_held();
    if (install->placement == STORE_BUFFER)
        return store_buffer(install, file->parts, mode);
    TRY(install_check(install));
    if (!install->top)
        TRY(install_build_file(install, file, mode));
    const struct node *old = directory_find(install->directory, install->name);
    bool replaced = old != NULL, was_known = old && old->lookups > 0;
    struct storage *kept = was_known && !fills_directory(install) ? keep_pack(old) : NULL;
    if (install->placement == REPLACE_BUFFER)
        replace_buffer(install);
    else
        TRY(place_directory(install, old));
    if (!fills_directory(install)) {
        node_unref(install->top);
        install->top = NULL;
    }
    announce(install, replaced, was_known);
    storage_unref(kept);
    return 0;
}

void install_discard(struct install *install)
{
    if (install_makes_directory(install))
        directory_discard(install->top);
    else
        node_unref(install->top);
    install->top = NULL;
}
