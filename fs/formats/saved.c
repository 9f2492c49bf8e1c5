/* What the writer of saved files, their reader and the server share. */
#include "fs/formats/saved.h"

#include <jansson.h>
#include <limits.h>
#include <sys/stat.h>

const struct saved_kind saved_kinds[] = {
    {"buffer", GPUFS_BUFFER, S_IFREG},       {"link", GPUFS_LINK, 0},
    {"directory", GPUFS_DIRECTORY, S_IFDIR}, {"symlink", GPUFS_SYMLINK, S_IFLNK},
    {"fifo", GPUFS_SPECIAL, S_IFIFO},        {"socket", GPUFS_SPECIAL, S_IFSOCK},
    {"character", GPUFS_SPECIAL, S_IFCHR},   {"block", GPUFS_SPECIAL, S_IFBLK},
};

const char *const saved_memories[] = {
    [GPUFS_KEPT_DEVICE] = "device", [GPUFS_KEPT_PINNED] = "pinned", [GPUFS_KEPT_MANAGED] = "managed"};

struct gpufs_form form_to_send(const struct form *form)
{
    struct gpufs_form sent = {.channels = form->type.channels, .axes = form->shape.axes};
    snprintf(sent.scalar, sizeof sent.scalar, "%s", scalars[form->type.scalar].name);
    memcpy(sent.size, form->shape.size, sizeof sent.size);
    return sent;
}

void saved_set_form(struct gpufs_entry *entry, const struct form *form)
{
    entry->plain = form->plain;
    entry->form = form_to_send(form);
    memcpy(entry->kept.room, form->room.size, sizeof entry->kept.room);
    entry->kept.layout = form->layout;
    entry->kept.memory = form->pinned    ? GPUFS_KEPT_PINNED
                         : form->managed ? GPUFS_KEPT_MANAGED
                                         : GPUFS_KEPT_DEVICE;
}

int saved_form(const struct gpufs_entry *entry, struct form *form)
{
    const struct gpufs_kept *kept = &entry->kept;
    struct shape shape = shape_of(entry->form.axes, entry->form.size),
                 room = shape_of(shape.axes, kept->room);
    struct type type;
    TRY(type_parse(entry->form.scalar, &type));
    if (entry->form.channels < 1 || entry->form.channels > (scalars[type.scalar].packed ? 1 : 4))
        return fail(EINVAL, "%s cannot have %u channels", entry->form.scalar, entry->form.channels);
    type.channels = (uint8_t)entry->form.channels;
    if (kept->layout >= COUNT(layout_names) || kept->memory >= COUNT(saved_memories))
        return fail(EINVAL, "its layout or its kind of memory is unknown");
    if (!shape_within(&shape, &room))
        return fail(EINVAL, "its shape does not fit its room");
    *form = entry->plain ? form_plain(shape.size[0]) : form_make(type, &shape, kept->layout);
    if (!entry->plain)
        form_set_room(form, &room);
    form->pinned = kept->memory == GPUFS_KEPT_PINNED;
    form->managed = kept->memory == GPUFS_KEPT_MANAGED;
    form->unmanaged = kept->memory == GPUFS_KEPT_DEVICE;
    /* An empty axis must not hide the overflow of the others. */
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        room.size[axis] = MAX(room.size[axis], 1);
    return size_mul(shape_count(&room), type_size(type)) > BYTES_MAX
               ? fail(EFBIG, "it is larger than any buffer")
               : 0;
}

static bool is_text(const char *text, size_t size, size_t most)
{
    return size > 0 && size <= most && !memchr(text, '\0', size);
}

static bool is_time(struct gpufs_time time)
{
    return time.nanoseconds < SECOND;
}

/* A name is one step down from its directory, so no entry can lie outside the top. */
static bool is_placed(const struct listed *listed, uint32_t number)
{
    const struct gpufs_entry *entry = &listed->entry;
    size_t size = entry->file_size;
    if (number == 1)
        return entry->kind == GPUFS_DIRECTORY && size == 0;
    return entry->parent > 0 && entry->parent < number && is_text(listed->file, size, NAME_MAX) &&
           !memchr(listed->file, '/', size) && !(size <= 2 && memcmp(listed->file, "..", size) == 0);
}

int saved_check(const struct listed *listed, uint32_t number)
{
    const struct gpufs_entry *entry = &listed->entry;
    bool known = false;
    for (const struct saved_kind *kind = saved_kinds; kind < saved_kinds + COUNT(saved_kinds); kind++)
        known |= entry->kind == kind->kind && (entry->mode & ~ALLPERMS) == kind->type;
    if (!known)
        return fail(EINVAL, "its kind or its mode is unknown");
    if (!is_placed(listed, number))
        return fail(EINVAL, "it needs a directory, and a name of 1 to %d bytes that is not a path", NAME_MAX);
    if (entry->kind == GPUFS_LINK && (entry->link == 0 || entry->link >= number))
        return fail(EINVAL, "it links to no earlier entry");
    if (entry->kind == GPUFS_SYMLINK && !is_text(listed->text, entry->text_size, PATH_MAX - 1))
        return fail(EINVAL, "a symlink needs a target of 1 to %d bytes", PATH_MAX - 1);
    if (!is_time(entry->kept.accessed) || !is_time(entry->kept.modified))
        return fail(EINVAL, "its times are out of range");
    if (entry->kept.uid == (uid_t)-1 || entry->kept.gid == (gid_t)-1)
        return fail(EINVAL, "its owner is out of range");
    return entry->kind == GPUFS_BUFFER ? saved_form(entry, &(struct form){0}) : 0;
}

static bool is_utf8(const char *bytes, size_t size)
{
    json_t *string = json_stringn(bytes, size);
    json_decref(string);
    return string;
}

char *saved_escape(const char *bytes, size_t size)
{
    bool utf8 = size == 0 || is_utf8(bytes, size);
    char *text = must(malloc(3 * size + 1)), *end = text;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        if (byte == '%' || byte == '\0' || (byte >= 0x80 && !utf8))
            end += snprintf(end, 4, "%%%02X", byte);
        else
            *end++ = (char)byte;
    }
    *end = '\0';
    return text;
}

/* No path starts with "./", so a name that had to be escaped cannot be another buffer's. */
char *saved_tensor_name(const struct listed *listed, const struct listed *buffer)
{
    size_t size = buffer->entry.file_size;
    for (uint32_t up = buffer->entry.parent; up > 1; up = listed[up].entry.parent)
        size += listed[up].entry.file_size + 1;
    char *path = must(calloc(size + 1, 1)), *start = path + size;
    for (const struct listed *step = buffer; start > path; step = &listed[step->entry.parent]) {
        if (step != buffer)
            *--start = '/';
        start -= step->entry.file_size;
        memcpy(start, step->file, step->entry.file_size);
    }
    if (is_utf8(path, size) && strcmp(path, "__metadata__") != 0)
        return path;
    char *escaped = saved_escape(path, size), *name = format("./%s", escaped);
    free(escaped);
    free(path);
    return name;
}
