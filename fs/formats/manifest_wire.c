/* From a manifest's parts to the protocol's entries, and back. */
#include "fs/formats/manifest.h"

static void send_form(const struct part *part, struct gpufs_form *sent)
{
    const struct form *form = &part->content.form;
    *sent = (struct gpufs_form){.channels = form->type.channels,
                                .axes = form->shape.axes,
                                .layout = form->layout,
                                .inferred = form->inferred,
                                .plain = form->plain,
                                .pinned = form->pinned,
                                .managed = form->managed,
                                .big_endian = part->big_endian,
                                .column_major = part->column_major};
    strncpy(sent->scalar, scalars[form->type.scalar].name, sizeof sent->scalar - 1);
    memcpy(sent->size, form->shape.size, sizeof sent->size);
    memcpy(sent->room, form->room.size, sizeof sent->room);
    form_strides(form, sent->stride);
}

int part_send(const struct part *part, struct entries *entries)
{
    struct listed listed = {.entry = {.kind = part->kind,
                                      .parent = part->parent,
                                      .link = part->link,
                                      .name_size = (uint32_t)strlen(part->name ?: ""),
                                      .text_size = (uint32_t)strlen(part->text ?: ""),
                                      .offset = part->offset,
                                      .kept = part->kept},
                            .name = part->name,
                            .text = part->text};
    if (part->kind == GPUFS_BUFFER)
        send_form(part, &listed.entry.form);
    if (part->original) {
        listed.original = part->original->name;
        listed.entry.has_original = true;
        listed.entry.original_size = (uint32_t)part->original->name_size;
        listed.entry.stated_axes = part->original->shape.axes;
        memcpy(listed.entry.stated, part->original->shape.size, sizeof listed.entry.stated);
    }
    return entries_add(entries, &listed);
}

int manifest_send(const struct manifest *manifest)
{
    AUTO(entries_clear) struct entries entries = {0};
    for (size_t i = 0; i < manifest->count; i++)
        TRY(part_send(&manifest->parts[i], &entries));
    return entries_save(&entries);
}

static int admit_form(struct part *part)
{
    struct form given = part->content.form, *form = &part->content.form;
    if (given.type.channels < 1 || given.type.channels > (scalars[given.type.scalar].packed ? 1 : 4))
        return fail(EINVAL, "%s cannot have %u channels", scalars[given.type.scalar].name,
                    given.type.channels);
    if (given.layout >= COUNT(layout_names))
        return fail(EINVAL, "its layout is unknown");
    if (given.plain) {
        *form = form_plain(given.shape.size[0]);
    } else if (shape_within(&given.shape, &given.room)) {
        *form = form_make(given.type, &given.shape, given.layout);
        form_set_room(form, &given.room);
    } else {
        return fail(EINVAL, "its shape does not fit its room");
    }
    form->inferred = given.inferred;
    form->pinned = given.pinned;
    form->managed = given.managed && !given.pinned;
    part->size = part->kept.failed ? 0 : form_bytes(form);
    return 0;
}

int manifest_admit(struct manifest *manifest)
{
    size_t number = manifest->count - 1;
    struct part *parts = manifest->parts, *part = &parts[number];
    if (part->parent >= MAX(number, 1))
        return fail(EINVAL, "it needs a directory that comes before it");
    if (number > 0 && parts[part->parent].kind != GPUFS_DIRECTORY)
        return fail(EINVAL, "its parent is not a directory");
    if (part->kind == GPUFS_LINK && part->link >= number)
        return fail(EINVAL, "it links to no earlier entry");
    if (part->kind == GPUFS_LINK && parts[part->link].kind == GPUFS_DIRECTORY)
        return fail(EINVAL, "a directory can have no hard link");
    return part->kind == GPUFS_BUFFER ? admit_form(part) : 0;
}

static int receive_form(struct part *part, const struct gpufs_form *sent)
{
    struct form *form = &part->content.form;
    *form = (struct form){.layout = sent->layout,
                          .inferred = sent->inferred,
                          .plain = sent->plain,
                          .pinned = sent->pinned,
                          .managed = sent->managed,
                          .shape = shape_of(sent->axes, sent->size),
                          .room = shape_of(sent->axes, sent->room)};
    TRY(type_parse(sent->scalar, &form->type));
    form->type.channels = (uint8_t)MIN(sent->channels, UINT8_MAX);
    part->big_endian = sent->big_endian;
    part->column_major = sent->column_major && sent->axes > 1;
    return 0;
}

static int receive_part(struct manifest *manifest, const struct listed *listed)
{
    const struct gpufs_entry *entry = &listed->entry;
    struct part *part = APPEND(manifest->parts, manifest->count);
    *part = (struct part){.kind = entry->kind,
                          .parent = entry->parent,
                          .link = entry->link,
                          .name = strndup(listed->name, entry->name_size),
                          .text = entry->text_size ? strndup(listed->text, entry->text_size) : NULL,
                          .kept = entry->kept,
                          .offset = entry->offset};
    if (!part->name || (entry->text_size && !part->text))
        return fail(ENOMEM, "no host memory for the list of tensors");
    struct shape stated = shape_of(entry->stated_axes, entry->stated);
    if (entry->has_original)
        TRY(part_set_original(part, listed->original, entry->original_size, &stated));
    if (entry->kind == GPUFS_BUFFER)
        TRY(receive_form(part, &entry->form));
    return manifest_admit(manifest);
}

int manifest_receive(struct manifest *manifest, int fd, int size)
{
    AUTO(entries_clear) struct entries entries = {0};
    TRY(entries_load(&entries, fd, size));
    struct listed listed;
    int more;
    while ((more = entries_next(&entries, &listed)) > 0)
        TRY(receive_part(manifest, &listed));
    TRY(more);
    return manifest->count > 0 ? 0 : fail(EPROTO, "the list of tensors is empty");
}
