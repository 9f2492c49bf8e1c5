/* Building the tree that a list of entries describes, aside, with its buffers in one pack. The buffers are
 * the import's parts, in the list's order, so that their bytes arrive as any import's do. */
#include "fs/transfer/import.h"

#include "fs/tree/origin.h"
#include "gpu/base/lock.h"
#include "gpu/memory/pack.h"

#define ENTRY_COST 1024 /* bytes of host memory, while the import lasts */

static int read_form(const struct gpufs_entry *entry, const struct device *device, struct form *form)
{
    struct type type;
    TRY(type_parse(entry->form.scalar, &type));
    struct shape shape = shape_of(entry->form.axes, entry->form.size);
    *form = entry->plain ? form_plain(shape.size[0]) : form_make(type, &shape, LINEAR);
    return device_check_form(device, form);
}

struct node *lay_out_buffer(struct import *import, struct node *parent, mode_t mode, uid_t uid,
                            const struct form *form, struct part part)
{
    struct content content = {*form, storage_new(import->device, uid)};
    part.content = content_ref(&content);
    part.size = form_bytes(form);
    *APPEND(import->container.parts, import->container.part_count) = part;
    return node_new_buffer(parent, mode, uid, import->user->gid, &content);
}

static int make_buffer(struct import *import, const struct gpufs_entry *entry, struct node *parent,
                       struct node **made)
{
    const struct user *user = import->user;
    struct container *container = &import->container;
    struct form form;
    TRY(read_form(entry, import->device, &form));
    *made = lay_out_buffer(import, parent, entry->mode & ACCESSPERMS & ~user->umask, user->uid, &form,
                           (struct part){.offset = container->size});
    (*made)->buffer.content.storage->managed |= entry->managed != 0;
    container->size = size_add(container->size, form_bytes(&form));
    return 0;
}

/* An export copies it into its header as it is, so it must be what a header could hold. */
int lay_out_metadata(struct node *directory, const char *json, size_t size)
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
    if (result == 0 && parsed.metadata && !directory->directory.metadata) {
        directory_set_metadata(directory, parsed.metadata);
        parsed.metadata = NULL;
    }
    container_clear(&parsed);
    free(file);
    return (int)MIN(result, 0);
}

static int make_node(struct import *import, const struct gpufs_entry *entry, struct planned *plan, int number)
{
    const struct user *user = import->user;
    struct planned *parent = &plan[entry->parent], *planned = &plan[number];
    struct node *linked = plan[entry->link].node;
    if (entry->kind == GPUFS_BUFFER)
        return make_buffer(import, entry, parent->node, &planned->node);
    if (entry->kind == GPUFS_LINK && linked && linked->kind == &buffer_kind) {
        planned->node = node_ref(linked);
        return 0;
    }
    if (entry->kind != GPUFS_DIRECTORY)
        return fail(EPROTO, "the list of tensors is damaged");
    if ((planned->depth = parent->depth + 1) > LOADED_DEPTH_MAX)
        return fail(EINVAL, "a load may nest directories %d deep", LOADED_DEPTH_MAX);
    planned->node = node_new(&directory_kind, parent->node,
                             S_IFDIR | (entry->mode & ACCESSPERMS & ~user->umask), user->uid, user->gid);
    return 0;
}

static int plan_entry(struct import *import, const struct listed *listed, struct planned *plan, int number)
{
    const struct gpufs_entry *entry = &listed->entry;
    struct planned *parent = &plan[entry->parent];
    if (!parent->node || parent->node->kind != &directory_kind)
        return fail(EPROTO, "the list of tensors is damaged");
    if (entry->kind == GPUFS_METADATA)
        return lay_out_metadata(parent->node, listed->name, entry->name_size);
    struct part *name = APPEND(parent->names.parts, parent->names.part_count);
    name->offset = (uint64_t)number;
    if (!(name->original = original_new(listed->name, entry->name_size)))
        return fail(ENOMEM, "no host memory for a tensor's name");
    name->original->shape = shape_of(entry->stated_axes, entry->stated);
    int result = make_node(import, entry, plan, number);
    return result < 0 ? fail(-result, "bad tensor \"%.300s\": %s", name->original->name, error_text()) : 0;
}

static int add_names(struct planned *directory, const struct planned *plan)
{
    struct container *names = &directory->names;
    TRY(names->part_count ? container_name_files(names) : 0);
    for (size_t i = 0; i < names->part_count; i++)
        install_name(directory->node, &names->parts[i], plan[names->parts[i].offset].node);
    return 0;
}

static int build(struct import *import, struct entries *entries, struct planned *plan, size_t most)
{
    struct listed listed;
    int number;
    while ((number = entries_next(entries, &listed)) > 0)
        TRY((import->saved ? restore_entry : plan_entry)(import, &listed, plan, number));
    TRY(number);
    if (import->saved)
        return import->tree ? 0 : fail(EPROTO, "the list of tensors is empty");
    TRY(directory_check_files(import->user->uid, entries->count + 1));
    for (size_t i = 0; i < most; i++)
        TRY(add_names(&plan[i], plan));
    return 0;
}

static int take_memory(const struct container *container)
{
    struct content *contents;
    TRY(host_allocate(container->part_count * sizeof *contents, &contents));
    for (size_t i = 0; i < container->part_count; i++)
        contents[i] = container->parts[i].content;
    int result = pack_fill(contents, container->part_count);
    free(contents);
    return result;
}

int receive_tree(struct import *import, struct entries *entries)
{
    size_t most = entries->size / sizeof(struct gpufs_entry) + 1;
    struct planned *plan;
    TRY(charge_set(&import->charge, import->user->uid, QUOTA_MEMORY, 3 * entries->size + most * ENTRY_COST));
    TRY(host_allocate(most * sizeof *plan, &plan));
    plan->node = import->saved ? NULL : node_ref(install_new_directory(import));
    int result = build(import, entries, plan, most) ?: install_check(import, NULL);
    if (result == 0)
        result = import->saved ? restore_take_memory(import, plan) : take_memory(&import->container);
    for (size_t i = 0; i < most; i++) {
        container_clear(&plan[i].names);
        node_unref(plan[i].node);
    }
    free(plan);
    TRY(result);
    import->size = import->container.size;
    import->state.stage = IN_BODY;
    return 0;
}
