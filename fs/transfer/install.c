/* Putting a finished import in the tree. A buffer gets a new content and stays the same file, as under `cp`.
 * A directory is replaced by a new one, as under `mv`. Each takes the rights that that command would. */
#include "fs/transfer/import.h"

#include "fs/tree/origin.h"

/* In a sticky directory only an owner may remove: the old directory's files, and it from its parent. */
static bool may_replace(const struct node *parent, const struct node *old, const struct user *user)
{
    bool owns = user->uid == 0 || user->uid == old->uid;
    bool sticky = old->mode & S_ISVTX || (parent->mode & S_ISVTX && user->uid != parent->uid);
    return node_allows(old, user, W_OK | X_OK) && (owns || !sticky);
}

/* An import removes only what an import made, so that no one's own work goes with it. A load may also put a
 * file over one of the same name. `new` is what it has in the old directory's place, or NULL. */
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
        if (node->kind == &directory_kind && !may_replace(old, node, user))
            return fail(EACCES, "no permission to replace \"%s\"", entry->name);
        TRY(node->kind == &directory_kind ? check_contents(node, entry->name, successor, user) : 0);
    }
    return 0;
}

static bool makes_directory(const struct import *import)
{
    return import->kind == IMPORT_SAFETENSORS || import->kind == IMPORT_NPZ || import_is_tree(import);
}

static int check_directory(const struct import *import)
{
    if (import->kind == IMPORT_RESTORE)
        return restore_check_place(import);
    const struct node *parent = import->directory, *old = directory_find(parent, import->stem);
    if (!node_allows(parent, import->user, W_OK | X_OK))
        return fail(EACCES, "no permission to make \"%s\" in that directory", import->stem);
    if (!old)
        return directory_check_new(parent, import->stem);
    if (old->kind != &directory_kind)
        return fail(EEXIST, "\"%s\" exists, and is not a directory", import->stem);
    if (!may_replace(parent, old, import->user))
        return fail(EACCES, "no permission to replace \"%s\"", import->stem);
    if (import->kind == IMPORT_TREE && !import->tree)
        return 0;
    return check_contents(old, import->stem, import->tree, import->user);
}

int install_check(struct import *import, struct node **old)
{
    import->owner = import->user->uid;
    import->device = import->directory->device;
    if (makes_directory(import))
        return check_directory(import);
    struct path path;
    TRY(path_resolve(import->user, import->directory, import->stem, &path));
    int result = path_check_store(&path, import->user);
    import->owner = path_owner(&path, import->user);
    import->device = path_device(&path);
    *old = path.node ? node_ref(path.node) : NULL;
    path_clear(&path);
    return result;
}

struct node *install_new_directory(struct import *import)
{
    const struct user *user = import->user;
    return import->tree = node_new(&directory_kind, import->directory, S_IFDIR | (0777 & ~user->umask),
                                   user->uid, user->gid);
}

struct entry *install_name(struct node *directory, struct part *part, struct node *node)
{
    if (node->links > 0 && node->kind != &directory_kind)
        directory_charge_link(node);
    struct entry *entry = directory_add(directory, part->name, node);
    entry->imported = true;
    entry->original = part->original;
    part->original = NULL;
    /* A file with several names pays for all of them. */
    if (entry->original)
        charge_force(&node->memory_charge, node->uid, QUOTA_MEMORY,
                     node->memory_charge.amount + original_size(entry->original));
    return entry;
}

/* Takes over the container's contents, original names and metadata. */
static int build_directory(struct import *import)
{
    const struct user *user = import->user;
    struct container *container = &import->container;
    TRY(directory_check_files(user->uid, container->part_count + 1));
    struct node *made = install_new_directory(import);
    directory_set_metadata(made, container->metadata);
    container->metadata = NULL;
    for (size_t i = 0; i < container->part_count; i++) {
        struct part *part = &container->parts[i];
        struct node *tensor =
            node_new_buffer(made, import->state.mode & ~user->umask, user->uid, user->gid, &part->content);
        install_name(made, part, tensor);
        node_unref(tensor);
    }
    return 0;
}

/* Nothing waits between the checks and the change, so no one sees a part of the new directory. */
static int install_directory(struct import *import)
{
    struct node *parent = import->directory;
    TRY(check_directory(import));
    if (parent->device != import->device)
        return fail(EBUSY, "the directory moved to another device meanwhile");
    if (import->kind == IMPORT_RESTORE)
        return restore_install(import);
    TRY(import->tree ? 0 : build_directory(import));
    const struct node *old = directory_find(parent, import->stem);
    struct node *made = import->tree;
    import->tree = NULL;
    made->mode = old ? old->mode : made->mode;
    if (import->kind == IMPORT_TREE)
        origin_record(made, import->origin);
    const char *stale_name = old ? import->stem : NULL;
    directory_replace(parent, import->stem, made);
    node_unref(made);
    tree_notify(parent, stale_name);
    return 0;
}

static int install_buffer(struct import *import)
{
    struct path path;
    TRY(path_resolve(import->user, import->directory, import->stem, &path));
    int result = path_store(&path, import->user, import->state.mode, &import->container.parts[0].content);
    path_clear(&path);
    return result;
}

int install(struct import *import)
{
    import_checkpoint_installed(import);
    return makes_directory(import) ? install_directory(import) : install_buffer(import);
}
