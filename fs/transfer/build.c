/* Building the tree that a list of entries describes, aside, and giving its buffers memory. */
#include "fs/transfer/install.h"

#include "fs/formats/saved.h"
#include "fs/tree/origin.h"
#include "gpu/memory/fault.h"
#include "gpu/memory/pack.h"
#include "gpu/records/lock.h"

/* One for each entry. */
struct built {
    struct node *node; /* a reference */
    unsigned depth;
    struct container names;  /* of what is in a directory. A part's `offset` is its entry's number */
    struct built *model;     /* the loaded directory that it came with, if any */
    struct content *members; /* of a model's pack, with no references */
    size_t member_count;
};

struct build {
    struct install *install;
    const struct listed *listed;
    struct built *built; /* both by number, from 1 */
    uint32_t count;
    bool named;          /* the entries give their files' names, which are otherwise spelled here */
    struct part *filled; /* a file's next part, or NULL where the bytes are yet to come */
};

static int damaged(void)
{
    return fail(EPROTO, "the list of tensors is damaged");
}

static bool keeps_owners(const struct install *install)
{
    return install->saved && install->user->uid == 0;
}

static int check_entry(const struct build *build, uint32_t number)
{
    const struct install *install = build->install;
    const struct gpufs_entry *entry = &build->listed[number].entry;
    if (install->saved)
        TRY(saved_check(&build->listed[number], number));
    else if (entry->kind > GPUFS_DIRECTORY)
        return damaged();
    if (number == 1)
        return entry->kind == (install_makes_directory(install) ? GPUFS_DIRECTORY : GPUFS_BUFFER) ? 0
                                                                                                  : damaged();
    if (!entry->parent || build->listed[entry->parent].entry.kind != GPUFS_DIRECTORY)
        return fail(EINVAL, "its parent is not a directory");
    if (entry->kind == GPUFS_LINK &&
        (!entry->link || build->listed[entry->link].entry.kind == GPUFS_DIRECTORY))
        return fail(EINVAL, "a directory can have no hard link");
    unsigned deepest = install->saved ? SAVED_DEPTH_MAX : LOADED_DEPTH_MAX;
    if (entry->kind == GPUFS_DIRECTORY && build->built[entry->parent].depth == deepest)
        return fail(EINVAL, "a %s may nest directories %u deep", install->saved ? "save" : "load", deepest);
    if (install->saved && (S_ISCHR(entry->mode) || S_ISBLK(entry->mode)) && install->user->uid != 0)
        return fail(EPERM, "only root can restore a device file");
    return 0;
}

static int read_form(const struct install *install, const struct gpufs_entry *entry, struct form *form)
{
    if (install->saved)
        return saved_form(entry, form);
    struct type type;
    TRY(type_parse(entry->form.scalar, &type));
    struct shape shape = shape_of(entry->form.axes, entry->form.size);
    *form = entry->plain ? form_plain(shape.size[0]) : form_make(type, &shape, LINEAR);
    form->managed = install->managed;
    return 0;
}

/* Unless it comes filled, it has no memory yet. */
static int make_content(struct build *build, const struct gpufs_entry *entry, uid_t uid,
                        struct content *content)
{
    if (build->filled) {
        *content = content_ref(&build->filled++->content);
        return 0;
    }
    TRY(read_form(build->install, entry, &content->form));
    TRY(device_check_form(build->install->device, &content->form));
    content->storage = storage_new(build->install->device, uid);
    content->storage->managed = content->form.managed;
    return 0;
}

/* Waits. An export copies it into its header as it is, so it must be what a header could hold. */
static int set_metadata(struct node *directory, const char *json, size_t size)
{
    static const char start[] = "{\"__metadata__\":";
    uint64_t length = strlen(start) + size + 1;
    char *file;
    TRY(host_allocate(sizeof length + length, &file));
    memcpy(file, &length, sizeof length);
    *(char *)mempcpy(stpcpy(file + sizeof length, start), json, size) = '}';
    struct container parsed = {0};
    lock_drop_for_long();
    int64_t result = safetensors_parse(file, sizeof length + length, &parsed);
    lock_take();
    if (result == 0) {
        directory_set_metadata(directory, parsed.metadata);
        parsed.metadata = NULL;
    }
    container_clear(&parsed);
    free(file);
    return (int)MIN(result, 0);
}

static int make_node(struct build *build, const struct listed *listed, struct node *parent,
                     struct node **made)
{
    const struct gpufs_entry *entry = &listed->entry;
    const struct user *user = build->install->user;
    uid_t uid = keeps_owners(build->install) ? entry->kept.uid : user->uid;
    mode_t mode = entry->mode & ACCESSPERMS & ~user->umask;
    struct content content;
    switch (entry->kind) {
    case GPUFS_BUFFER:
        TRY(make_content(build, entry, uid, &content));
        *made = node_new_buffer(parent, mode, uid, user->gid, &content);
        return 0;
    case GPUFS_DIRECTORY:
        *made = node_new(&directory_kind, parent, S_IFDIR | mode, uid, user->gid);
        return entry->text_size ? set_metadata(*made, listed->text, entry->text_size) : 0;
    case GPUFS_SYMLINK:
        *made = node_new(&symlink_kind, parent, entry->mode, uid, user->gid);
        (*made)->target = copy_text(listed->text);
        charge_force(&(*made)->memory_charge, uid, QUOTA_MEMORY, entry->text_size);
        return 0;
    default:
        *made = node_new(&special_kind, parent, entry->mode, uid, user->gid);
        (*made)->special = entry->kept.special;
        return 0;
    }
}

/* A set-group-ID directory gives no one a right, as such a program would. */
static void set_saved_attributes(const struct install *install, const struct gpufs_entry *entry,
                                 struct node *node)
{
    const struct gpufs_kept *kept = &entry->kept;
    node->mode = entry->mode & ~(mode_t)(S_ISDIR(entry->mode) ? S_ISUID : S_ISUID | S_ISGID);
    if (keeps_owners(install))
        node->gid = kept->gid;
    node->accessed = (struct timespec){kept->accessed.seconds, (long)kept->accessed.nanoseconds};
    node->modified = (struct timespec){kept->modified.seconds, (long)kept->modified.nanoseconds};
    if (node->kind == &directory_kind) {
        node->directory.loaded = kept->loaded;
        node->directory.origin = kept->origin;
    }
    record_touch(node->id);
}

static bool is_imported(const struct install *install, const struct gpufs_entry *entry)
{
    return !install->saved || entry->kept.imported;
}

static int note_name(const struct build *build, uint32_t number, struct container *names)
{
    const struct listed *listed = &build->listed[number];
    struct part *name = APPEND(names->parts, names->part_count);
    *name = (struct part){.name = build->named ? copy_text(listed->file) : NULL, .offset = number};
    if (build->named && !listed->entry.kept.renamed)
        return 0;
    return original_of(listed, &name->original);
}

static int make_entry(struct build *build, uint32_t number)
{
    struct install *install = build->install;
    const struct listed *listed = &build->listed[number];
    const struct gpufs_entry *entry = &listed->entry;
    struct built *built = &build->built[number], *parent = &build->built[entry->parent];
    TRY(check_entry(build, number));
    if (entry->kind == GPUFS_LINK) {
        built->node = node_ref(build->built[entry->link].node);
    } else {
        TRY(make_node(build, listed, number == 1 ? install->directory : parent->node, &built->node));
        if (install->saved)
            set_saved_attributes(install, entry, built->node);
    }
    if (number == 1) {
        install->top = node_ref(built->node);
        return 0;
    }
    built->depth = parent->depth + 1;
    return note_name(build, number, &parent->names);
}

static int add_name(const struct build *build, struct node *directory, struct part *name)
{
    const struct gpufs_entry *listed = &build->listed[name->offset].entry;
    struct node *node = build->built[name->offset].node;
    if (name_is_reserved(name->name) || directory_find(directory, name->name))
        return fail(EINVAL, "\"%s\": its name is reserved, or already exists", name->name);
    if (node->file_charge.quota)
        directory_charge_link(node);
    else
        TRY(directory_check_files(node->uid, 1));
    struct entry *entry = directory_add(directory, name->name, node);
    entry->imported = is_imported(build->install, listed);
    entry->original = name->original;
    name->original = NULL;
    /* A file with several names pays for all of them. */
    if (entry->original)
        charge_force(&node->memory_charge, node->uid, QUOTA_MEMORY,
                     node->memory_charge.amount + original_size(entry->original));
    return 0;
}

static int add_names(const struct build *build, struct built *directory)
{
    struct container *names = &directory->names;
    struct timespec modified = directory->node->modified;
    if (!build->named)
        TRY(container_name_files(names));
    for (size_t i = 0; i < names->part_count; i++)
        TRY(add_name(build, directory->node, &names->parts[i]));
    directory->node->modified = modified;
    return 0;
}

static int blame(const struct build *build, uint32_t number, int error)
{
    const struct listed *listed = &build->listed[number];
    if (build->named)
        return fail(-error, "\"%.255s\": %s", listed->file, error_text());
    return number == 1 ? error : fail(-error, "bad tensor \"%.300s\": %s", listed->name, error_text());
}

/* A directory has its own name before any is added to it, so after a failure the top leads to all names. */
static int build_nodes(struct build *build)
{
    if (build->count == 0)
        return fail(EPROTO, "the list of tensors is empty");
    TRY(directory_check_files(build->install->user->uid, build->count));
    TRY(host_allocate((build->count + 1) * sizeof *build->built, &build->built));
    for (uint32_t number = 1; number <= build->count; number++) {
        int result = make_entry(build, number);
        if (result < 0)
            return blame(build, number, result);
    }
    for (uint32_t number = 1; number <= build->count; number++)
        if (build->built[number].names.part_count > 0)
            TRY(add_names(build, &build->built[number]));
    return 0;
}

static void build_clear(struct build *build)
{
    for (uint32_t number = 1; build->built && number <= build->count; number++) {
        container_clear(&build->built[number].names);
        free(build->built[number].members);
        node_unref(build->built[number].node);
    }
    free(build->built);
}

static int list_file(struct entries *entries, const struct container *file, mode_t mode)
{
    TRY(entries_add(entries, &(struct listed){.entry = {.kind = GPUFS_DIRECTORY, .mode = ACCESSPERMS}}));
    for (size_t i = 0; i < file->part_count; i++) {
        struct listed listed = listed_as(file->parts[i].name, file->parts[i].original, 1);
        listed.entry.kind = GPUFS_BUFFER;
        listed.entry.mode = mode;
        TRY(entries_add(entries, &listed));
    }
    return 0;
}

/* The file's metadata has been parsed already, so this does not wait. */
int install_build_file(struct install *install, struct container *file, mode_t mode)
{
    struct entries entries = {0};
    int result = list_file(&entries, file, mode);
    struct build build = {install, entries.listed, .count = entries.count, .named = true,
                          .filled = file->parts};
    if (result == 0)
        result = build_nodes(&build);
    if (result == 0) {
        directory_set_metadata(install->top, file->metadata);
        file->metadata = NULL;
    }
    build_clear(&build);
    entries_clear(&entries);
    return result;
}

static int fill_alone(const struct install *install, struct node *node, bool failed)
{
    struct content content;
    TRY(content_create(install->device, node->uid, &node->buffer.content.form, &content));
    if (failed) {
        struct fault *fault = fault_new("its bytes could not be saved", content.storage->account);
        storage_add_fault(content.storage, fault);
        fault_unref(fault);
    }
    buffer_set(&node->buffer, &content);
    return 0;
}

static bool was_lost(const struct install *install, const struct gpufs_entry *entry)
{
    return install->saved && entry->kept.failed;
}

/* A pack has one owner and one kind of memory. */
static bool suits_pack(const struct built *model, const struct node *node)
{
    const struct form *form = &node->buffer.content.form;
    return node->uid == model->node->uid && !form->pinned &&
           (model->member_count == 0 || form->managed == model->members[0].form.managed);
}

/* No part of a pack is freed while any is attached, so only what one load made shares one. */
static int take_memory(const struct build *build)
{
    const struct install *install = build->install;
    for (uint32_t number = 1; number <= build->count; number++) {
        const struct gpufs_entry *entry = &build->listed[number].entry;
        struct built *built = &build->built[number];
        if (entry->kind == GPUFS_DIRECTORY && built->node->directory.loaded)
            built->model = built;
        else if (is_imported(install, entry))
            built->model = build->built[entry->parent].model;
        if (entry->kind != GPUFS_BUFFER)
            continue;
        struct built *model = built->model;
        if (model && suits_pack(model, built->node) && !was_lost(install, entry))
            *APPEND(model->members, model->member_count) = built->node->buffer.content;
        else
            TRY(fill_alone(install, built->node, was_lost(install, entry)));
    }
    for (struct built *model = build->built + 1; model <= build->built + build->count; model++)
        if (model->member_count > 0)
            TRY(pack_fill(model->members, model->member_count));
    return 0;
}

static int list_parts(const struct build *build, struct container *body)
{
    uint64_t end = 0;
    for (uint32_t number = 1; number <= build->count; number++) {
        const struct listed *listed = &build->listed[number];
        if (listed->entry.kind != GPUFS_BUFFER || was_lost(build->install, &listed->entry))
            continue;
        const struct content *content = &build->built[number].node->buffer.content;
        struct part *part = APPEND(body->parts, body->part_count);
        *part =
            (struct part){.content = content_ref(content), .offset = end, .size = form_bytes(&content->form)};
        end += part->size;
        if (build->install->saved) {
            part->name = must(strndup(listed->text, NAME_MAX));
            part->offset = listed->entry.offset;
            part->checksum = listed->entry.kept.checksum;
        }
    }
    if (build->install->saved)
        container_sort(body);
    for (size_t i = 0; i < body->part_count; i++) {
        if (body->parts[i].offset != body->size)
            return fail(EPROTO, "the buffers do not lie end to end");
        body->size += body->parts[i].size;
    }
    return 0;
}

static int lay_out(struct build *build, struct container *body)
{
    struct install *install = build->install;
    for (uint32_t number = 1; number <= build->count; number++)
        if (build->listed[number].entry.managed)
            install->managed = true;
    TRY(build_nodes(build));
    if (!install->saved && install_makes_directory(install)) {
        install->top->directory.loaded = true;
        install->top->directory.origin = install->origin;
        record_touch(install->top->id);
    }
    TRY(install_check(install));
    TRY(take_memory(build));
    return list_parts(build, body);
}

int install_lay_out(struct install *install, const struct entries *entries, struct container *body)
{
    lock_assert_held();
    struct build build = {install, entries->listed, .count = entries->count, .named = install->saved};
    int result = lay_out(&build, body);
    build_clear(&build);
    return result;
}
