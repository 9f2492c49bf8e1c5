/* From a tree's entries to the header of a saved file. */
#include "fs/formats/checksum.h"
#include "fs/formats/saved.h"

#include <jansson.h>
#include <sys/stat.h>

#define ALIGNMENT (4 * KIB) /* of the first tensor */

static void set(json_t *line, const char *key, json_t *value)
{
    json_object_set_new(line, key, must(value));
}

static void set_text(json_t *line, const char *key, const char *bytes, size_t size)
{
    char *text = saved_escape(bytes, size);
    set(line, key, json_string(text));
    free(text);
}

static void set_time(json_t *line, const char *key, struct gpufs_time time)
{
    set(line, key, json_pack("[II]", (json_int_t)time.seconds, (json_int_t)time.nanoseconds));
}

static void set_sizes(json_t *line, const char *key, uint32_t axes, const uint64_t *width_first)
{
    json_t *sizes = must(json_array());
    while (axes-- > 0)
        json_array_append_new(sizes, must(json_integer((json_int_t)width_first[axes])));
    set(line, key, sizes);
}

static void set_buffer(json_t *line, const struct gpufs_entry *entry, const struct form *form)
{
    struct form tight = form_make(form->type, &form->shape, form->layout);
    if (!entry->kept.failed)
        set(line, "checksum", json_sprintf("%016" PRIx64, entry->kept.checksum));
    else if (form->plain)
        set(line, "size", json_integer((json_int_t)form_bytes(form)));
    if (!form->plain) {
        set(line, "type", json_string(type_name(form->type).text));
        set_sizes(line, "shape", form->shape.axes, form->shape.size);
    }
    if (form->layout != LINEAR)
        set(line, "layout", json_string(layout_names[form->layout]));
    if (!shape_equal(&form->room, &tight.room))
        set_sizes(line, "room", form->room.axes, form->room.size);
    if (entry->kept.memory != GPUFS_KEPT_DEVICE)
        set(line, "memory", json_string(saved_memories[entry->kept.memory]));
}

static void set_directory(json_t *line, const struct listed *listed)
{
    const struct gpufs_kept *kept = &listed->entry.kept;
    char digits[2 * sizeof kept->origin.bytes + 1];
    for (size_t i = 0; i < sizeof kept->origin.bytes; i++)
        snprintf(digits + 2 * i, 3, "%02x", kept->origin.bytes[i]);
    if (listed->entry.text_size)
        set_text(line, "metadata", listed->text, listed->entry.text_size);
    if (kept->loaded)
        set(line, "origin", json_string(digits));
}

static void set_node(json_t *line, const struct listed *listed)
{
    const struct gpufs_entry *entry = &listed->entry;
    set(line, "mode", json_integer(entry->mode & ALLPERMS));
    set(line, "uid", json_integer(entry->kept.uid));
    set(line, "gid", json_integer(entry->kept.gid));
    set_time(line, "atime", entry->kept.accessed);
    set_time(line, "mtime", entry->kept.modified);
    if (entry->kind == GPUFS_DIRECTORY)
        set_directory(line, listed);
    if (entry->kind == GPUFS_SYMLINK)
        set_text(line, "target", listed->text, entry->text_size);
    if (S_ISCHR(entry->mode) || S_ISBLK(entry->mode))
        set(line, "device", json_integer(entry->kept.special));
}

static json_t *line_of(const struct listed *listed)
{
    const struct gpufs_entry *entry = &listed->entry;
    const struct saved_kind *kind = saved_kinds;
    while (kind->type != (entry->mode & S_IFMT))
        kind++;
    json_t *line = must(json_pack("{s:s}", "kind", kind->name));
    if (entry->file_size) {
        set(line, "parent", json_integer(entry->parent - 1));
        set_text(line, "name", listed->file, entry->file_size);
    }
    if (entry->kind == GPUFS_LINK)
        set(line, "to", json_integer(entry->link - 1));
    else
        set_node(line, listed);
    if (entry->kept.failed)
        set(line, "failed", json_true());
    if (entry->kept.imported)
        set(line, "imported", json_true());
    if (entry->kept.renamed)
        set_text(line, "original", listed->name, entry->name_size);
    if (entry->stated_axes)
        set_sizes(line, "original_shape", entry->stated_axes, entry->stated);
    return line;
}

/* With no axis left for it, it joins the fastest. */
static void add_fastest_axis(struct shape *shape, uint64_t size)
{
    if (size == 1 || shape->axes == AXES_MAX) {
        shape->size[0] *= size;
        return;
    }
    memmove(shape->size + 1, shape->size, shape->axes++ * sizeof *shape->size);
    shape->size[0] = size;
}

/* safetensors has no channels, and no complex doubles. */
static struct form tensor_form(const struct form *form)
{
    struct shape shape = form->shape;
    bool split = form->type.scalar == C128;
    add_fastest_axis(&shape, form->type.channels);
    add_fastest_axis(&shape, split ? 2 : 1);
    return form_make((struct type){split ? F64 : form->type.scalar, 1}, &shape, LINEAR);
}

static int add_tensor(struct container *container, const struct entries *tree, const struct listed *buffer,
                      const struct form *form)
{
    struct part *part = APPEND(container->parts, container->part_count);
    *part = (struct part){.name = saved_tensor_name(tree->listed, buffer),
                          .content.form = tensor_form(form),
                          .offset = buffer->entry.offset,
                          .size = form_bytes(form)};
    if (buffer->entry.stated_axes) {
        part->original = must(original_new(part->name, strlen(part->name)));
        part->original->shape = shape_of(buffer->entry.stated_axes, buffer->entry.stated);
    }
    return (int)strlen(part->name);
}

static int too_many(void)
{
    return fail(EFBIG,
                "the tree's names and attributes are over the %" PRIu64 " bytes that a safetensors "
                "header may have: save it in parts",
                SAFETENSORS_HEADER_MAX);
}

static int print_lines(FILE *out, const struct entries *tree, struct container *container)
{
    uint64_t size = 0; /* of the lines and the tensors' names, which the header will exceed */
    for (uint32_t number = 1; number <= tree->count; number++) {
        const struct listed *listed = &tree->listed[number];
        struct form form;
        TRY(saved_check(listed, number));
        json_t *line = line_of(listed);
        if (listed->entry.kind == GPUFS_BUFFER && saved_form(&listed->entry, &form) == 0) {
            set_buffer(line, &listed->entry, &form);
            if (!listed->entry.kept.failed)
                size += (uint64_t)add_tensor(container, tree, listed, &form);
        }
        char *text = must(json_dumps(line, JSON_COMPACT));
        fprintf(out, "%s\n", text);
        size += strlen(text);
        free(text);
        json_decref(line);
        if (size > SAFETENSORS_HEADER_MAX)
            return too_many();
    }
    return 0;
}

static int edition_of(const struct entries *tree)
{
    for (uint32_t number = 1; number <= tree->count; number++)
        if (tree->listed[number].entry.kept.failed)
            return SAVED_WITH_FAILURES;
    return SAVED_WHOLE;
}

static int describe_tree(const struct entries *tree, struct container *container)
{
    struct blob lines;
    FILE *out = blob_open(&lines);
    int result = print_lines(out, tree, container);
    result = blob_close(out) ?: result;
    if (result == 0) {
        json_t *string = must(json_stringn(lines.bytes, lines.size));
        char *quoted = must(json_dumps(string, JSON_ENCODE_ANY));
        container->metadata =
            format("{" SAVED_VERSION_KEY "%d\"," SAVED_CHECKSUM_KEY "%016d\",\"gpufs.tree\":%s}",
                   edition_of(tree), 0, quoted);
        free(quoted);
        json_decref(string);
    }
    blob_clear(&lines);
    TRY(result);
    container_sort(container);
    result = safetensors_describe_in_order(container);
    return result == -EFBIG ? too_many() : result;
}

static int pad_and_seal(const struct blob *tight, uint64_t size, struct blob *header)
{
    if (size < tight->size)
        return fail(EOVERFLOW, "the header has outgrown its room");
    uint64_t length = size - sizeof length;
    *header = (struct blob){must(malloc(size)), size};
    memset(mempcpy(header->bytes, tight->bytes, tight->size), ' ', size - tight->size);
    memcpy(header->bytes, &length, sizeof length);
    char *digits =
        format("%016" PRIx64, checksum_of(header->bytes + SAVED_CHECKSUM_END, size - SAVED_CHECKSUM_END, 0));
    memcpy(header->bytes + SAVED_CHECKSUM_AT, digits, SAVED_CHECKSUM_END - SAVED_CHECKSUM_AT);
    free(digits);
    return 0;
}

int saved_describe(const struct entries *tree, uint64_t size, uint64_t slack, struct blob *header)
{
    struct container container = {0};
    int result = describe_tree(tree, &container);
    uint64_t roomy =
        MIN(round_up(container.header.size + slack, ALIGNMENT), SAFETENSORS_HEADER_MAX + sizeof size);
    result = result < 0 ? result : pad_and_seal(&container.header, size ? size : roomy, header);
    container_clear(&container);
    return result;
}
