/* What a restore adds to a load: nodes that are just as they were saved, memory that is laid out by
 * directory, checksums, and a place that must be empty. The entries come from a client, so none is trusted.
 */
#include "fs/transfer/import.h"

#include "fs/formats/checksum.h"
#include "fs/formats/saved.h"
#include "fs/tree/origin.h"
#include "fs/tree/rights.h"
#include "gpu/memory/pack.h"

static struct timespec time_of(struct gpufs_time time)
{
    return (struct timespec){time.seconds, (long)time.nanoseconds};
}

static int make_buffer(struct import *import, const struct listed *listed, struct node *parent, uid_t uid,
                       struct node **made)
{
    struct form form;
    TRY(saved_form(&listed->entry, &form));
    TRY(device_check_form(import->device, &form));
    struct part part = {.name = must(strndup(listed->text, MIN(listed->entry.text_size, NAME_MAX))),
                        .offset = listed->entry.offset,
                        .checksum = listed->entry.kept.checksum};
    *made = lay_out_buffer(import, parent, 0, uid, &form, part);
    (*made)->buffer.content.storage->managed = form.managed;
    return 0;
}

static int make_other(struct import *import, const struct listed *listed, struct node *parent, uid_t uid,
                      struct node **made)
{
    const struct gpufs_entry *entry = &listed->entry;
    if ((S_ISCHR(entry->mode) || S_ISBLK(entry->mode)) && import->user->uid != 0)
        return fail(EPERM, "only root can restore a device file");
    const struct kind *kind = entry->kind == GPUFS_DIRECTORY ? &directory_kind
                              : entry->kind == GPUFS_SYMLINK ? &symlink_kind
                                                             : &special_kind;
    struct node *node = *made = node_new(kind, parent, entry->mode, uid, import->user->gid);
    if (kind == &directory_kind) {
        node->directory.loaded = entry->kept.loaded;
        node->directory.origin = entry->kept.origin;
    } else if (kind == &symlink_kind) {
        node->target = must(strndup(listed->text, entry->text_size));
        charge_force(&node->memory_charge, uid, QUOTA_MEMORY, entry->text_size);
    } else {
        node->special = entry->kept.special;
    }
    return kind == &directory_kind && entry->text_size
               ? lay_out_metadata(node, listed->text, entry->text_size)
               : 0;
}

static int make_node(struct import *import, const struct listed *listed, struct node *parent,
                     struct node **made)
{
    const struct gpufs_entry *entry = &listed->entry;
    bool root = import->user->uid == 0;
    uid_t uid = root ? entry->kept.uid : import->user->uid;
    TRY(directory_check_files(uid, 1));
    TRY((entry->kind == GPUFS_BUFFER ? make_buffer : make_other)(import, listed, parent, uid, made));
    struct node *node = *made;
    node->mode = entry->mode & ~(mode_t)(S_ISUID | S_ISGID);
    node->gid = root ? entry->kept.gid : node->gid;
    node->accessed = time_of(entry->kept.accessed);
    node->modified = time_of(entry->kept.modified);
    return 0;
}

static int add_name(struct node *directory, const struct listed *listed, struct node *node)
{
    const struct gpufs_entry *entry = &listed->entry;
    char file[NAME_MAX + 1];
    snprintf(file, sizeof file, "%.*s", (int)entry->file_size, listed->file);
    if (name_is_reserved(file) || directory_find(directory, file))
        return fail(EINVAL, "its name is reserved, or already exists");
    struct part name = {.name = file};
    if (entry->kept.renamed && !(name.original = original_new(listed->name, entry->name_size)))
        return fail(ENOMEM, "no host memory for a tensor's name");
    if (name.original)
        name.original->shape = shape_of(entry->stated_axes, entry->stated);
    struct timespec modified = directory->modified;
    install_name(directory, &name, node)->imported = entry->kept.imported;
    directory->modified = modified;
    return 0;
}

static int make_below(struct import *import, const struct listed *listed, struct planned *plan, int number)
{
    const struct gpufs_entry *entry = &listed->entry;
    struct planned *parent = &plan[entry->parent], *planned = &plan[number];
    if (parent->node->kind != &directory_kind)
        return fail(EINVAL, "its parent is not a directory");
    planned->depth = parent->depth + 1;
    if (entry->kind == GPUFS_DIRECTORY && planned->depth > SAVED_DEPTH_MAX)
        return fail(EINVAL, "a save may nest directories %d deep", SAVED_DEPTH_MAX);
    if (entry->kind != GPUFS_LINK)
        TRY(make_node(import, listed, parent->node, &planned->node));
    else if (plan[entry->link].node->kind == &directory_kind)
        return fail(EINVAL, "a directory can have no hard link");
    else
        TRY(directory_check_files(import->user->uid, 1));
    planned->node = planned->node ?: node_ref(plan[entry->link].node);
    bool stays =
        entry->kind != GPUFS_DIRECTORY || (plan[parent->home].node->directory.loaded && !entry->kept.loaded);
    planned->home = stays ? parent->home : (uint32_t)number;
    planned->has_part = entry->kind == GPUFS_BUFFER;
    return add_name(parent->node, listed, planned->node);
}

int restore_entry(struct import *import, const struct listed *listed, struct planned *plan, int number)
{
    int result = saved_check(listed, (uint32_t)number);
    if (result == 0 && number == 1) {
        plan[1].home = 1;
        result = make_node(import, listed, import->directory, &plan[1].node);
        import->tree = plan[1].node ? node_ref(plan[1].node) : NULL;
    } else if (result == 0) {
        result = make_below(import, listed, plan, number);
    }
    return result < 0 ? fail(-result, "\"%.*s\": %s", (int)MIN(listed->entry.file_size, NAME_MAX),
                             listed->file, error_text())
                      : 0;
}

struct member {
    struct part *part;
    struct node *node;
    uint32_t home; /* 0 for one that is to have memory of its own */
};

static int compare_packs(const struct member *a, const struct member *b)
{
    const uint64_t left[] = {a->home, a->node->uid, a->part->content.form.managed},
                   right[] = {b->home, b->node->uid, b->part->content.form.managed};
    return memcmp(left, right, sizeof left);
}

static int by_pack(const void *a, const void *b)
{
    const struct member *left = a, *right = b;
    return compare_packs(left, right) ?: (left->part > right->part) - (left->part < right->part);
}

static int fill_alone(const struct import *import, const struct member *member)
{
    struct content content;
    TRY(content_create(import->device, member->node->uid, &member->part->content.form, &content));
    content_clear(&member->part->content);
    member->part->content = content_ref(&content);
    buffer_set(&member->node->buffer, &content);
    return 0;
}

/* A pack takes whole granules, where small buffers would share one with those of other directories. */
static int fill_together(const struct import *import, const struct member *members, size_t count, bool model)
{
    struct content *contents;
    TRY(host_allocate(count * sizeof *contents, &contents));
    uint64_t span = 0;
    for (size_t i = 0; i < count; i++) {
        contents[i] = members[i].part->content;
        span = size_add(span, form_span(&contents[i].form));
    }
    bool packed = members->home && (model || (count > 1 && span >= GRANULE));
    int result = packed ? pack_fill(contents, count) : 0;
    free(contents);
    for (size_t i = 0; !packed && result == 0 && i < count; i++)
        result = fill_alone(import, &members[i]);
    return result;
}

/* A pack moves as a unit, so only a model's managed buffers share one. */
static int take_memory(struct import *import, const struct planned *plan, struct member *members)
{
    size_t count = import->container.part_count;
    const struct planned *planned = plan;
    for (size_t i = 0; i < count; i++) {
        while (!(++planned)->has_part)
            continue;
        const struct form *form = &planned->node->buffer.content.form;
        bool alone = form->pinned || (form->managed && !plan[planned->home].node->directory.loaded);
        members[i] = (struct member){&import->container.parts[i], planned->node, alone ? 0 : planned->home};
    }
    qsort(members, count, sizeof *members, by_pack);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_packs(&members[first], &members[end]) == 0)
            end++;
        uint32_t home = members[first].home;
        TRY(fill_together(import, members + first, end - first, home && plan[home].node->directory.loaded));
    }
    return 0;
}

int restore_take_memory(struct import *import, const struct planned *plan)
{
    struct container *container = &import->container;
    struct member *members;
    TRY(host_allocate((container->part_count + 1) * sizeof *members, &members));
    int result = take_memory(import, plan, members);
    free(members);
    TRY(result);
    container_sort(container);
    for (const struct part *part = container->parts; part && part < container->parts + container->part_count;
         part++) {
        if (part->offset != container->size)
            return fail(EPROTO, "the buffers do not lie end to end");
        container->size += part->size;
    }
    return 0;
}

uint64_t restore_cut(const struct import *import, uint64_t offset)
{
    const struct container *container = &import->container;
    if (offset >= container->size)
        return offset;
    return offset - (offset - container->parts[container_find(container, offset)].offset) % CHECKSUM_BLOCK;
}

void restore_sum(const struct import *import, uint64_t offset, const unsigned char *bytes, size_t size)
{
    const struct container *container = &import->container;
    for (uint64_t end = offset + size, length; offset < end; offset += length, bytes += length) {
        struct part *part = &container->parts[container_find(container, offset)];
        length = MIN(end, part->offset + part->size) - offset;
        __atomic_fetch_sub(&part->checksum, checksum_of(bytes, length, offset - part->offset),
                           __ATOMIC_RELAXED);
    }
}

static bool fills_directory(const struct import *import)
{
    return strcmp(import->stem, ".") == 0;
}

int restore_check_place(const struct import *import)
{
    const struct node *directory = import->directory;
    if (fills_directory(import) ? directory->directory.entries != NULL
                                : directory_find(directory, import->stem) != NULL)
        return fail(EEXIST, "%s: a restore needs a directory that is missing or empty", strerror(EEXIST));
    if (!node_allows(directory, import->user, W_OK | X_OK))
        return fail(EACCES, "no permission to write in that directory");
    return directory_check_new(directory, fills_directory(import) ? "" : import->stem);
}

static void record_origins(struct node *directory)
{
    for (const struct entry *entry = directory->directory.entries; entry; entry = entry->hh.next)
        if (entry->node->kind == &directory_kind)
            record_origins(entry->node);
    if (directory->directory.loaded)
        origin_record(directory, directory->directory.origin);
}

/* The directory may be a device's, or someone's working directory, so it is filled and not replaced. */
static int fill_directory(const struct import *import, struct node *directory, struct node *made)
{
    uid_t uid = import->user->uid;
    bool takes_all = directory->parent != tree_root && (uid == 0 || uid == directory->uid);
    struct timespec modified = made->modified;
    if (takes_all && import->saved)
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

int restore_install(struct import *import)
{
    struct node *directory = import->directory, *made = import->tree;
    if (!import->saved) {
        made->directory.loaded = true;
        made->directory.origin = import->origin;
    }
    if (fills_directory(import)) {
        TRY(fill_directory(import, directory, made));
        record_origins(directory);
    } else {
        directory_add(directory, import->stem, made);
        record_origins(made);
        import->tree = NULL;
        node_unref(made);
    }
    tree_notify(directory, NULL);
    return 0;
}
