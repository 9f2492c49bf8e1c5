/* Building the tree that a manifest describes, aside, and giving its buffers memory. */
#include "fs/transfer/install.h"

#include "fs/formats/saved.h"
#include "fs/tree/buffer_file.h"
#include "fs/tree/cache.h"
#include "fs/tree/origin.h"
#include "fs/tree/path.h"
#include "gpu/memory/fault.h"
#include "gpu/memory/pack.h"
#include "gpu/records/lock.h"

#define ORIGIN_DIGITS (2 * sizeof(struct gpufs_origin))

/* One for each part. The top leads to all of the nodes. */
struct built {
    struct node *node;
    unsigned depth;
    struct built *model;     /* the loaded directory that it came with, if any */
    struct content *members; /* of a model's pack, with no references */
    size_t member_count;
};

static int blame(const struct install *install, const struct part *part, int error)
{
    if (install->saved)
        return fail(-error, "\"%.255s\": %s", part->name, error_text());
    const char *name = part->original ? part->original->name : part->name;
    return name && *name ? fail(-error, "bad tensor \"%.300s\": %s", name, error_text()) : error;
}

/* An export copies it into its header as it is, so it must be what a header could hold. */
static int vet_metadata(struct part *directory)
{
    AUTO_FREE char *given = directory->text;
    directory->text = NULL;
    return given ? header_read_metadata(given, &directory->text) : 0;
}

static int vet_part(struct install *install, const struct manifest *manifest, struct part *part)
{
    enum gpufs_entry_kind top = install_makes_directory(install) ? GPUFS_DIRECTORY : GPUFS_BUFFER;
    enum gpufs_entry_kind last = install->cache ? GPUFS_APART : GPUFS_DIRECTORY;
    struct form *form = &part->content.form;
    part->big_endian = part->column_major = false;
    if (install->saved) {
        TRY(saved_check(manifest, part));
        if ((S_ISCHR(part->kept.mode) || S_ISBLK(part->kept.mode)) && install->user->uid != 0)
            return fail(EPERM, "only root can restore a device file");
        form->unmanaged = !form->pinned && !form->managed;
    } else if (part->kind > last || part->kept.failed || form->pinned || manifest->parts->kind != top) {
        return fail(EPROTO, "the list of tensors is damaged");
    } else {
        part->kept =
            (struct gpufs_kept){.mode = part->kept.mode, .imported = true, .library = part->kept.library};
        install->managed = install->managed || form->managed;
    }
    return part->kind == GPUFS_DIRECTORY ? vet_metadata(part) : 0;
}

int install_vet(struct install *install, struct manifest *manifest)
{
    for (struct part *part = manifest->parts; part < manifest->parts + manifest->count; part++) {
        int result = vet_part(install, manifest, part);
        if (result < 0)
            return blame(install, part, result);
    }
    if (install->saved)
        return 0;
    manifest->parts->kept.loaded = true;
    manifest->parts->kept.origin = install->origin;
    return manifest_name_files(manifest);
}

int install_begin_buffer(const struct install *install, struct part *part, uid_t owner)
{
    struct content *content = &part->content;
    TRY(device_check_form(install->device, &content->form));
    if (!install->saved)
        content->form.managed = install->managed;
    content->storage = storage_new(install->device, owner);
    content->storage->managed = content->form.managed;
    return 0;
}

static struct node *make_directory(struct part *part, struct node *parent, mode_t mode, uid_t uid, gid_t gid)
{
    struct node *made = node_new(&directory_kind, parent, S_IFDIR | mode, uid, gid);
    directory_set_metadata(made, part->text);
    part->text = NULL;
    made->directory.loaded = part->kept.loaded;
    made->directory.origin = part->kept.origin;
    return made;
}

static int make_node(const struct install *install, struct part *part, struct node *parent,
                     struct node **made)
{
    const struct gpufs_kept *kept = &part->kept;
    const struct user *user = install->user;
    bool keeps_owners = install->saved && user->uid == 0;
    uid_t uid = keeps_owners ? kept->uid : user->uid;
    mode_t mode = kept->mode & ACCESSPERMS & ~user->umask;
    if (part->kind == GPUFS_BUFFER) {
        if (!part->content.storage)
            TRY(install_begin_buffer(install, part, uid));
        struct content content = content_ref(&part->content);
        *made = node_new_buffer(parent, mode, uid, user->gid, &content);
        if (install->saved && part->text)
            node_set_columns(*made, part->text);
        (*made)->library = kept->library;
    } else if (part->kind == GPUFS_DIRECTORY) {
        *made = make_directory(part, parent, mode, uid, user->gid);
    } else if (part->kind == GPUFS_SYMLINK) {
        *made = node_new(&symlink_kind, parent, kept->mode, uid, user->gid);
        (*made)->target = copy_text(part->text);
        charge_force(&(*made)->memory_charge, uid, QUOTA_MEMORY, strlen(part->text));
    } else {
        *made = node_new(&special_kind, parent, kept->mode, uid, user->gid);
        (*made)->special = kept->special;
    }
    if (keeps_owners)
        (*made)->gid = kept->gid;
    return 0;
}

/* A set-group-ID directory gives no one a right, as such a program would. */
static void set_saved_attributes(struct node *node, const struct gpufs_kept *kept)
{
    node->mode = kept->mode & ~(mode_t)(S_ISDIR(kept->mode) ? S_ISUID : S_ISUID | S_ISGID);
    node->accessed = (struct timespec){kept->accessed.seconds, (long)kept->accessed.nanoseconds};
    node->modified = (struct timespec){kept->modified.seconds, (long)kept->modified.nanoseconds};
}

static int add_name(struct node *directory, struct part *part, struct node *node)
{
    if (name_is_reserved(part->name) || directory_find(directory, part->name))
        return fail(EINVAL, "its name is reserved, or already exists");
    if (node->file_charge.quota)
        directory_charge_link(node);
    else
        TRY(directory_check_files(node->uid, 1));
    struct timespec modified = directory->modified;
    struct entry *entry = directory_add(directory, part->name, node);
    directory->modified = modified;
    entry->imported = part->kept.imported;
    entry->original = part->original;
    part->original = NULL;
    /* A file with several names pays for all of them. */
    if (entry->original)
        charge_force(&node->memory_charge, node->uid, QUOTA_MEMORY,
                     node->memory_charge.amount + original_size(entry->original));
    return 0;
}

/* Each cache is surveyed once in a walk. */
static bool is_cache_from(struct node *directory, const char *digits, uid_t uid, uint64_t walk)
{
    const struct gpufs_origin *origin = &directory->directory.origin;
    char own[ORIGIN_DIGITS + 1];
    for (size_t i = 0; i < sizeof origin->bytes; i++)
        snprintf(own + 2 * i, 3, "%02x", origin->bytes[i]);
    if (!directory->directory.cache || strncmp(own, digits, ORIGIN_DIGITS) != 0)
        return false;
    if (directory->walk != walk && origin_holds(directory, *origin, uid))
        directory->walk = walk;
    return directory->walk == walk;
}

/* Gives no reference. */
static int find_in_cache(const struct install *install, const char *text, uint64_t walk, struct node **found)
{
    const struct user *user = install->user;
    if (!text || strlen(text) <= ORIGIN_DIGITS)
        return fail(EPROTO, "it names no buffer of a cache");
    AUTO(path_clear) struct path path = {0};
    TRY(path_resolve(user, install->directory, text + ORIGIN_DIGITS, &path));
    struct node *node = path.node;
    if (!node || node->kind != &buffer_kind || !is_cache_from(path.directory, text, user->uid, walk))
        return fail(ESTALE, "the cache that was to supply it has changed");
    TRY(path_check_store(&path, user));
    if (node->uid != user->uid || !node_allows(node, user, R_OK))
        return fail(EACCES, "the buffer that was to supply it is not yours");
    if (node->buffer.device != install->device)
        return fail(EXDEV, "a hard link cannot cross devices");
    *found = node;
    return 0;
}

static int build_part(struct install *install, struct part *part, struct built *all, struct built *built,
                      uint64_t walk)
{
    const struct built *parent = &all[part->parent];
    if (part->kind == GPUFS_APART) {
        TRY(find_in_cache(install, part->text, walk, &built->node));
        TRY(add_name(parent->node, part, built->node));
        tree_forget_attributes(built->node);
        return 0;
    }
    if (part->kind == GPUFS_LINK) {
        built->node = all[part->link].node;
        return add_name(parent->node, part, built->node);
    }
    unsigned deepest = install->saved ? SAVED_DEPTH_MAX : LOADED_DEPTH_MAX;
    if (part->kind == GPUFS_DIRECTORY && parent->depth == deepest)
        return fail(EINVAL, "a %s may nest directories %u deep", install->saved ? "save" : "load", deepest);
    TRY(make_node(install, part, built == all ? install->directory : parent->node, &built->node));
    if (install->saved)
        set_saved_attributes(built->node, &part->kept);
    if (built == all) {
        install->top = built->node;
        return 0;
    }
    built->depth = parent->depth + 1;
    int result = add_name(parent->node, part, built->node);
    node_unref(built->node);
    return result;
}

/* The caller frees `built`. */
static int build_nodes(struct install *install, struct manifest *manifest, struct built **built)
{
    lock_assert_held();
    TRY(directory_check_files(install->user->uid, manifest->count));
    TRY(host_allocate(manifest->count * sizeof **built, built));
    uint64_t walk = node_new_walk();
    for (size_t i = 0; i < manifest->count; i++) {
        int result = build_part(install, &manifest->parts[i], *built, *built + i, walk);
        if (result < 0)
            return blame(install, &manifest->parts[i], result);
    }
    return 0;
}

int install_build_file(struct install *install, struct manifest *file, mode_t mode)
{
    for (size_t i = 0; i < file->count; i++)
        file->parts[i].kept = (struct gpufs_kept){
            .mode = file->parts[i].kind == GPUFS_DIRECTORY ? ACCESSPERMS : mode, .imported = true};
    AUTO_FREE struct built *built = NULL;
    return build_nodes(install, file, &built);
}

static int fill_alone(const struct install *install, struct part *part, struct node *node)
{
    content_clear(&part->content);
    TRY(content_create(install->device, node->uid, &node->buffer.content.form, &part->content));
    if (part->kept.failed) {
        struct fault *fault = fault_new("the buffer was restored from a file in which it is marked as failed",
                                        part->content.storage->account);
        fault->ends_at_reset = FAULT_OUTLASTS_RESETS;
        storage_add_fault(part->content.storage, fault);
        fault_unref(fault);
    }
    struct content content = content_ref(&part->content);
    buffer_set(&node->buffer, &content);
    return 0;
}

/* A pack has one owner and one kind of memory. */
static bool suits_pack(const struct built *model, const struct node *node)
{
    const struct form *form = &node->buffer.content.form;
    return node->uid == model->node->uid && !form->pinned &&
           (model->member_count == 0 || form->managed == model->members[0].form.managed);
}

static int fill_pack(const struct install *install, const struct built *model)
{
    if (install->overwrites)
        return pack_fill_for_overwriting(model->members, model->member_count, install->user->sandbox);
    return pack_fill(model->members, model->member_count);
}

/* No part of a pack is freed while any is attached, so only what one load made shares one. */
static int take_memory(const struct install *install, struct manifest *manifest, struct built *all)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < manifest->count; i++) {
        struct part *part = &manifest->parts[i];
        if (part->kind == GPUFS_DIRECTORY && part->kept.loaded)
            all[i].model = &all[i];
        else if (part->kept.imported)
            all[i].model = all[part->parent].model;
        if (part->kind != GPUFS_BUFFER)
            continue;
        struct built *model = all[i].model;
        if (model && suits_pack(model, all[i].node) && !part->kept.failed)
            *APPEND(model->members, model->member_count) = part->content;
        else
            result = fill_alone(install, part, all[i].node);
    }
    for (struct built *model = all; model < all + manifest->count; model++) {
        if (result == 0 && model->member_count > 0)
            result = fill_pack(install, model);
        free(model->members);
    }
    return result;
}

/* Other managed memory that is too large stays on the host, but a model must be on its device. */
static int check_cache_fits(const struct install *install, const struct manifest *manifest)
{
    uint64_t size = 0;
    for (const struct part *part = NULL; (part = manifest_next(manifest, part));)
        size = size_add(size, round_up(part->size, BLOCK_ALIGNMENT));
    const struct account *account = device_account(install->device, install->owner);
    if (!account_is_outgrown(account, size))
        return 0;
    return fail(ENOSPC,
                "no room on device %s: the model's %" PRIu64 " bytes are more than you may have there",
                install->device->id, size);
}

int install_lay_out(struct install *install, struct manifest *manifest)
{
    AUTO_FREE struct built *built = NULL;
    if (install->cache) {
        TRY(check_cache_fits(install, manifest));
        caches_make_way(install->owner, manifest->count);
    }
    TRY(build_nodes(install, manifest, &built));
    TRY(install_check(install));
    TRY(take_memory(install, manifest, built));
    if (install->saved)
        manifest_sort(manifest);
    for (struct part *part = manifest->parts; part < manifest->parts + manifest->count; part++) {
        if (install->saved && part->offset != manifest->size)
            return fail(EPROTO, "the buffers do not lie end to end");
        part->offset = manifest->size;
        manifest->size += part->size;
    }
    return 0;
}
