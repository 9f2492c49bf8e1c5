/* Names in directories. */
#include "fs/tree/directory.h"

#include "fs/tree/cache.h"
#include "fs/tree/program_files.h"
#include "fs/tree/removal.h"
#include "fs/tree/user_state.h"
#include "gpu/base/list.h"
#include "gpu/records/lock.h"

static struct entry *find_entry(const struct node *directory, const char *name)
{
    lock_assert_held();
    struct entry *entry;
    HASH_FIND_STR(directory->directory.entries, name, entry);
    return entry;
}

struct node *directory_find(const struct node *directory, const char *name)
{
    const struct entry *entry = find_entry(directory, name);
    return entry ? entry->node : NULL;
}

void directory_list(struct node *directory, struct listing *listing)
{
    for (const struct entry *entry = directory->directory.entries; entry; entry = entry->hh.next)
        listing->add(listing, entry->name, entry->node->number, entry->node->mode);
}

int directory_check_new(const struct node *directory, const char *name)
{
    if (!directory->device)
        return fail(EPERM, "only a device's directory can hold files");
    if (directory->links == 0)
        return fail(ENOENT, "the directory was removed");
    if (strlen(name) > NAME_MAX)
        return fail(ENAMETOOLONG, "a name is limited to %d bytes", NAME_MAX);
    if (name_is_reserved(name))
        return fail(EEXIST, "the name \"%s\" is reserved", name);
    return find_entry(directory, name) ? fail(EEXIST, "\"%s\" already exists", name) : 0;
}

int directory_check_files(uid_t uid, size_t count)
{
    TRY(quota_check(quota_of(uid), QUOTA_FILES, count));
    return records_check_room(count);
}

void directory_new_version(struct node *directory)
{
    directory->directory.version = version_new();
    record_touch(directory->id);
}

struct entry *directory_add(struct node *directory, const char *name, struct node *node)
{
    assert(lock_is_held() && !find_entry(directory, name) && !node->emptied);
    if (directory->device && !node->file_charge.quota)
        charge_force(&node->file_charge, node->uid, QUOTA_FILES, 1);
    size_t length = strlen(name);
    struct entry *entry = must(calloc(1, sizeof *entry + length + 1));
    memcpy(entry->name, name, length + 1);
    entry->id = record_new(ENTRY_RECORD, entry);
    entry->directory = directory;
    entry->node = node_ref(node);
    HASH_ADD_KEYPTR(hh, directory->directory.entries, entry->name, length, entry);
    DL_APPEND(node->names, entry);
    struct node *old_parent = node->parent;
    node->parent = node_ref(directory);
    node_unref(old_parent);
    node->links += S_ISDIR(node->mode) ? 2 : 1;
    directory->links += S_ISDIR(node->mode);
    node_touch(directory);
    node->changed = directory->changed;
    record_touch(node->id);
    directory_new_version(directory);
    /* Two directories that are filled in turn, and exchanged, must not bring back an old version. */
    if (node->kind == &directory_kind)
        directory_new_version(node);
    return entry;
}

static void note_replacement(struct node *old, const char *name)
{
    if (old->kind != &directory_kind)
        return;
    old->directory.former_name = copy_text(name);
    old->removed_at = clock_now();
}

/* Each subdirectory is a link to a directory, so those go first. Only a load nests what is dropped whole, and
 * not deeply. */
static void drop_tree(struct node *parent, const char *name, bool replaced)
{
    struct node *node = directory_find(parent, name);
    if (replaced)
        note_replacement(node, name);
    for (struct entry *entry = node_entries(node), *next; entry; entry = next) {
        next = entry->hh.next;
        if (S_ISDIR(entry->node->mode))
            drop_tree(node, entry->name, replaced);
    }
    directory_drop(parent, name);
}

/* Lets go of what a directory holds and what holds it, once it has no name. */
static void dissolve(struct node *directory)
{
    struct directory *inside = &directory->directory;
    while (inside->entries)
        drop_tree(directory, inside->entries->name, inside->former_name);
    if (inside->views) {
        inside->views->links = 0;
        record_touch(inside->views->id);
        record_touch(directory->id);
        dissolve(inside->views);
        node_unref(inside->views);
        inside->views = NULL;
    }
    user_states_clear(directory);
}

void directory_discard(struct node *directory)
{
    if (directory)
        dissolve(directory);
    node_unref(directory);
}

/* It may be far larger than the rest of a directory, and so has a record of its own. */
char *directory_set_metadata(struct node *directory, char *metadata)
{
    char *old = directory->directory.metadata;
    directory->directory.metadata = metadata;
    record_drop(&directory->directory.metadata_id);
    if (metadata) {
        charge_force(&directory->memory_charge, directory->uid, QUOTA_MEMORY, strlen(metadata));
        directory->directory.metadata_id = record_new(METADATA_RECORD, directory);
        record_touch(directory->id);
    }
    return old;
}

static int code_metadata(struct coder *coder, void *object)
{
    struct node *directory = object;
    CODE_ID(coder, directory);
    code_text(coder, &directory->directory.metadata);
    if (coder->reading)
        directory->directory.metadata_id = record_adopt(coder, directory);
    return 0;
}

const struct record_kind metadata_records = {METADATA_RECORD, 0, false, code_metadata, NULL};

void directory_drop(struct node *directory, const char *name)
{
    struct entry *entry = find_entry(directory, name);
    struct node *node = entry->node;
    HASH_DEL(directory->directory.entries, entry);
    DL_DELETE(node->names, entry);
    record_drop(&entry->id);
    record_touch(node->id);
    free(entry->original);
    free(entry);
    node->links -= S_ISDIR(node->mode) ? 2 : 1;
    directory->links -= S_ISDIR(node->mode);
    node_touch(directory);
    node->changed = directory->changed;
    directory_new_version(directory);
    if (S_ISDIR(node->mode) && node->links == 0)
        dissolve(node);
    if (node->linker_count > 0 && node->linker_count >= node->links)
        quota_add(node->linkers[--node->linker_count], QUOTA_FILES, -1);
    if (node->links == 0)
        node_removed(node);
    node_unref(node);
}

void directory_replace(struct node *parent, const char *name, struct node *made)
{
    if (directory_find(parent, name))
        drop_tree(parent, name, true);
    if (made)
        directory_add(parent, name, made);
}

/* The kernel checked the old directory's rights, which serve only if the new one has the same. */
struct node *directory_current(struct node *directory)
{
    const char *name = directory->directory.former_name;
    if (!name || clock_now() - directory->removed_at > REMOVAL_GRACE)
        return directory;
    struct node *next = directory_find(directory_current(directory->parent), name);
    if (next && next->mode == directory->mode && next->uid == directory->uid && next->gid == directory->gid)
        return next;
    return directory;
}

int directory_create(struct node *directory, const char *name, mode_t mode, const struct caller *caller,
                     struct node **made)
{
    TRY(directory_check_new(directory, name));
    TRY(directory_check_files(caller->uid, 1));
    if (S_ISREG(mode)) {
        struct content empty = {form_plain(0), storage_new(directory->device, caller->uid)};
        *made = node_new_buffer(directory, mode, caller->uid, caller->gid, &empty);
    } else {
        const struct kind *kind = &special_kind;
        if (S_ISDIR(mode))
            kind = &directory_kind;
        else if (S_ISLNK(mode))
            kind = &symlink_kind;
        *made = node_new(kind, directory, mode, caller->uid, caller->gid);
    }
    directory_add(directory, name, *made);
    return 0;
}

void directory_charge_link(struct node *node)
{
    struct quota *linker = quota_of(lock_context()->uid);
    quota_add(linker, QUOTA_FILES, 1);
    *APPEND(node->linkers, node->linker_count) = linker;
}

int directory_link(struct node *directory, const char *name, struct node *node)
{
    if (directory->kind != &directory_kind || node->kind->unstored || !node->device)
        return fail(EPERM, "only what is stored can be linked");
    TRY(directory_check_new(directory, name));
    if (node->kind == &buffer_kind && node->buffer.device != directory->device)
        return fail(EXDEV, "a hard link cannot cross devices");
    if (node->links == 0)
        return fail(ENOENT, "the file was removed");
    TRY(directory_check_files(lock_context()->uid, 1));
    directory_charge_link(node);
    directory_add(directory, name, node);
    return 0;
}

int directory_remove(struct node *directory, const char *name, const struct caller *caller)
{
    (void)caller;
    if (!directory->device || name_is_reserved(name))
        return fail(EPERM, "\"%s\" is part of the mount", name);
    const struct node *node = directory_find(directory, name);
    if (!node)
        return fail(ENOENT, "no \"%s\"", name);
    TRY(program_check_removal(directory, node));
    if (node_entries(node))
        return fail(ENOTEMPTY, "\"%s\" is not empty", name);
    directory_drop(directory, name);
    return 0;
}

/* The kernel gives a directory one parent, so a replaced directory cannot hand out its successor's
 * subdirectory. It gives an empty one that counts as replaced too, and so leads there. So does its `.as`. */
static struct node *stand_in(struct node *parent, const char *name, const struct node *successor)
{
    struct node *node = node_beside(&directory_kind, parent, successor, 0, successor->mode);
    node->mode = successor->mode;
    node->links = 0;
    note_replacement(node, name);
    return node;
}

static int lookup(struct node *directory, const char *name, const struct caller *caller, struct node **found)
{
    (void)caller;
    struct node *current = directory_current(directory), *node = directory_find(current, name);
    *found = NULL;
    if (!node)
        return strlen(name) > NAME_MAX ? -ENAMETOOLONG : -ENOENT;
    bool stands_in = current != directory && S_ISDIR(node->mode);
    if (stands_in)
        TRY(reserve_check(URGENT));
    *found = stands_in ? stand_in(directory, name, node) : node_ref(node);
    return 0;
}

static void list(struct node *directory, struct listing *listing)
{
    directory_list(directory_current(directory), listing);
}

static void destroy(struct node *directory)
{
    user_states_clear(directory);
    free(directory_set_metadata(directory, NULL));
    free(directory->directory.former_name);
    cache_unlist(directory);
}

static int code_directory(struct coder *coder, struct node *node)
{
    struct directory *directory = &node->directory;
    CODE_REFERENCE(coder, directory->views);
    code_text(coder, &directory->former_name);
    CODE(coder, directory->loaded);
    CODE(coder, directory->loader);
    code_bytes(coder, &directory->origin, sizeof directory->origin);
    CODE(coder, directory->digest);
    CODE(coder, node->stamp.format);
    CODE(coder, node->stamp.digest);
    CODE(coder, directory->version);
    CODE(coder, directory->cache);
    code_bytes(coder, &directory->program.run, sizeof directory->program.run);
    CODE(coder, directory->program.keep);
    CODE(coder, directory->program.last_number);
    if (coder->reading)
        node->removed_at = clock_now();
    if (coder->reading && directory->cache)
        cache_enlist(node);
    return 0;
}

const struct kind directory_kind = {.lookup = lookup,
                                    .create = directory_create,
                                    .remove = directory_remove,
                                    .list = list,
                                    .destroy = destroy,
                                    .code = code_directory};
