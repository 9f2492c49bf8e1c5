/* From a tree's manifest to the header of a saved file. */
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
    AUTO_FREE char *text = saved_escape(bytes, size);
    set(line, key, json_string(text));
}

static void set_time(json_t *line, const char *key, struct gpufs_time time)
{
    set(line, key, json_pack("[II]", (json_int_t)time.seconds, (json_int_t)time.nanoseconds));
}

static void set_flag(json_t *line, const char *key, bool flag)
{
    if (flag)
        set(line, key, json_true());
}

static void set_shape(json_t *line, const char *key, const struct shape *shape)
{
    json_t *sizes = must(json_array());
    for (uint32_t axis = shape->axes; axis-- > 0;)
        json_array_append_new(sizes, must(json_integer((json_int_t)shape->size[axis])));
    set(line, key, sizes);
}

static void set_buffer(json_t *line, const struct part *part)
{
    const struct form *form = &part->content.form;
    struct form tight = form_make(form->type, &form->shape, form->layout);
    if (!part->kept.failed)
        set(line, "checksum", json_sprintf("%016" PRIx64, part->kept.checksum));
    else if (form->plain)
        set(line, "size", json_integer((json_int_t)form_bytes(form)));
    if (!form->plain) {
        set(line, "type", json_string(type_name(form->type).text));
        set_shape(line, "shape", &form->shape);
    }
    if (form->layout != LINEAR)
        set(line, "layout", json_string(layout_names[form->layout]));
    if (!shape_equal(&form->room, &tight.room))
        set_shape(line, "room", &form->room);
    if (form->pinned || form->managed)
        set(line, "memory", json_string(form->pinned ? "pinned" : "managed"));
    set_flag(line, "inferred", form->inferred);
    if (part->text)
        set_text(line, "columns", part->text, strlen(part->text));
    if (*part->kept.library.name)
        set_text(line, "library", part->kept.library.name, strlen(part->kept.library.name));
}

static void set_directory(json_t *line, const struct part *part)
{
    const struct gpufs_kept *kept = &part->kept;
    char digits[2 * sizeof kept->origin.bytes + 1];
    for (size_t i = 0; i < sizeof kept->origin.bytes; i++)
        snprintf(digits + 2 * i, 3, "%02x", kept->origin.bytes[i]);
    if (part->text)
        set_text(line, "metadata", part->text, strlen(part->text));
    if (kept->loaded)
        set(line, "origin", json_string(digits));
}

static void set_node(json_t *line, const struct part *part)
{
    const struct gpufs_kept *kept = &part->kept;
    set(line, "mode", json_integer(kept->mode & ALLPERMS));
    set(line, "uid", json_integer(kept->uid));
    set(line, "gid", json_integer(kept->gid));
    set_time(line, "atime", kept->accessed);
    set_time(line, "mtime", kept->modified);
    if (part->kind == GPUFS_BUFFER)
        set_buffer(line, part);
    if (part->kind == GPUFS_DIRECTORY)
        set_directory(line, part);
    if (part->kind == GPUFS_SYMLINK)
        set_text(line, "target", part->text, strlen(part->text));
    if (S_ISCHR(kept->mode) || S_ISBLK(kept->mode))
        set(line, "device", json_integer(kept->special));
}

/* Gives text to free. */
static char *line_of(const struct part *part)
{
    const struct original *original = part->original;
    const struct saved_kind *kind = saved_kinds;
    while (kind->type != (part->kept.mode & S_IFMT))
        kind++;
    json_auto_t *line = must(json_pack("{s:s}", "kind", kind->name));
    if (part->name && *part->name) {
        set(line, "parent", json_integer(part->parent));
        set_text(line, "name", part->name, strlen(part->name));
    }
    if (part->kind == GPUFS_LINK)
        set(line, "to", json_integer(part->link));
    else
        set_node(line, part);
    set_flag(line, "failed", part->kept.failed);
    set_flag(line, "imported", part->kept.imported);
    if (original)
        set_text(line, "original", original->name, original->name_size);
    if (original && original->shape.axes)
        set_shape(line, "original_shape", &original->shape);
    return must(json_dumps(line, JSON_COMPACT));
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

/* Returns the length of its name. */
static int add_tensor(struct manifest *file, const struct manifest *tree, const struct part *buffer)
{
    struct part *tensor = manifest_add(file, (struct part){.name = saved_tensor_name(tree, buffer),
                                                           .content.form = tensor_form(&buffer->content.form),
                                                           .offset = buffer->offset,
                                                           .size = buffer->size});
    if (buffer->original && buffer->original->shape.axes)
        TRY(part_set_original(tensor, tensor->name, strlen(tensor->name), &buffer->original->shape));
    return (int)strlen(tensor->name);
}

static int too_many(void)
{
    return fail(EFBIG,
                "the tree's names and attributes are over the %" PRIu64 " bytes that a safetensors "
                "header may have: save it in parts",
                SAFETENSORS_HEADER_MAX);
}

/* Returns the file's version. */
static int print_lines(FILE *out, const struct manifest *tree, struct manifest *file)
{
    int version = SAVED_WHOLE;
    int64_t size = 0; /* of the lines and the tensors' names, which the header will exceed */
    for (const struct part *part = tree->parts; part < tree->parts + tree->count; part++) {
        TRY(saved_check(tree, part));
        int name_size = 0;
        if (part->kept.failed)
            version = SAVED_WITH_FAILURES;
        else if (part->kind == GPUFS_BUFFER)
            TRY(name_size = add_tensor(file, tree, part));
        AUTO_FREE char *line = line_of(part);
        size += name_size + fprintf(out, "%s\n", line);
        if (size > (int64_t)SAFETENSORS_HEADER_MAX)
            return too_many();
    }
    return version;
}

static int describe_tree(const struct manifest *tree, struct manifest *file)
{
    AUTO(blob_clear) struct blob lines = {0};
    FILE *out = blob_open(&lines);
    manifest_add(file, (struct part){.kind = GPUFS_DIRECTORY});
    int version = print_lines(out, tree, file);
    TRY(blob_close(out));
    TRY(version);
    json_auto_t *string = must(json_stringn(lines.bytes, lines.size));
    AUTO_FREE char *quoted = must(json_dumps(string, JSON_ENCODE_ANY));
    file->parts->text = format("{" SAVED_VERSION_KEY "%d\"," SAVED_CHECKSUM_KEY "%016d\",\"gpufs.tree\":%s}",
                               version, 0, quoted);
    manifest_sort(file);
    int result = safetensors_describe_in_order(file);
    return result == -EFBIG ? too_many() : result;
}

int saved_describe(const struct manifest *tree, uint64_t size, uint64_t slack, struct blob *header)
{
    AUTO(manifest_clear) struct manifest file = {0};
    TRY(describe_tree(tree, &file));
    const struct blob *tight = &file.header;
    if (size == 0)
        size =
            MIN(round_up(tight->size + slack, ALIGNMENT), SAFETENSORS_LENGTH_SIZE + SAFETENSORS_HEADER_MAX);
    if (size < tight->size)
        return fail(EOVERFLOW, "the header has outgrown its room");
    uint64_t length = size - sizeof length;
    *header = (struct blob){must(malloc(size)), size};
    memset(mempcpy(header->bytes, tight->bytes, tight->size), ' ', size - tight->size);
    memcpy(header->bytes, &length, sizeof length);
    AUTO_FREE char *digits =
        format("%016" PRIx64, checksum_of(header->bytes + SAVED_CHECKSUM_END, size - SAVED_CHECKSUM_END, 0));
    memcpy(header->bytes + SAVED_CHECKSUM_AT, digits, SAVED_CHECKSUM_END - SAVED_CHECKSUM_AT);
    return 0;
}
