/* From the header of a saved file to a tree's manifest. The checksum tells damage, but anyone can compute
 * one, so nothing that follows it is trusted either. */
#include "fs/formats/checksum.h"
#include "fs/formats/saved.h"

#include <ctype.h>
#include <jansson.h>
#include <sys/stat.h>

static int check_version(const char *digits, size_t most)
{
    char text[24] = {0};
    const char *cursor = memcpy(text, digits, MIN(most, sizeof text - 1));
    uint64_t version;
    if (scan_count(&cursor, &version) && *cursor == '"' && version > SAVED_NEWEST)
        return fail(EPROTO,
                    "the file is of version %" PRIu64 ", from a newer gpufs: this one reads up to version %d",
                    version, SAVED_NEWEST);
    return 0;
}

static int check_seal(const char *bytes, size_t size)
{
    size_t start = SAFETENSORS_LENGTH_SIZE + strlen(SAVED_START);
    TRY(check_version(bytes + start, size - start));
    char expected[128] = "";
    if (size >= SAVED_CHECKSUM_END)
        snprintf(expected, sizeof expected, "%d\"," SAVED_CHECKSUM_KEY "%016" PRIx64,
                 bytes[start] - '0' == SAVED_WITH_FAILURES ? SAVED_WITH_FAILURES : SAVED_WHOLE,
                 checksum_of(bytes + SAVED_CHECKSUM_END, size - SAVED_CHECKSUM_END, 0));
    if (!*expected || memcmp(bytes + start, expected, strlen(expected)) != 0)
        return fail(EBADMSG, "the file is damaged: its header does not match its checksum");
    return 0;
}

void saved_disown(char *metadata)
{
    static const char *const keys[] = {SAVED_VERSION_KEY, SAVED_CHECKSUM_KEY};
    static const char instead[] = {'s', 'a', 'v', 'e', 'd'};
    for (size_t i = 0; i < COUNT(keys); i++)
        for (char *key = metadata; key && (key = strstr(key, keys[i]));)
            memcpy(key + 1, instead, sizeof instead);
}

/* Either key will do, so that damage to one does not make the file look like plain safetensors. */
static int check_plain(const char *metadata)
{
    const char *key = strstr(metadata, SAVED_VERSION_KEY);
    if (key)
        TRY(check_version(key + strlen(SAVED_VERSION_KEY), strlen(key) - strlen(SAVED_VERSION_KEY)));
    if (!key && !strstr(metadata, SAVED_CHECKSUM_KEY))
        return 0;
    return fail(EBADMSG,
                "the file is damaged, or another program has rewritten it: `gpufs load` takes its tensors");
}

static int bad(const char *key)
{
    return fail(EINVAL, "its \"%s\" is missing or bad", key);
}

static bool is_within(const json_t *value, json_int_t most)
{
    return json_is_integer(value) && json_integer_value(value) >= 0 && json_integer_value(value) <= most;
}

static int get_number(const json_t *line, const char *key, uint32_t most, uint32_t *number)
{
    const json_t *value = json_object_get(line, key);
    *number = (uint32_t)json_integer_value(value);
    return is_within(value, most) ? 0 : bad(key);
}

static int get_time(const json_t *line, const char *key, struct gpufs_time *time)
{
    json_int_t seconds, nanoseconds;
    if (json_unpack(json_object_get(line, key), "[II!]", &seconds, &nanoseconds) < 0)
        return bad(key);
    *time = (struct gpufs_time){seconds, (uint64_t)nanoseconds};
    return 0;
}

static int get_shape(const json_t *line, const char *key, struct shape *shape)
{
    const json_t *sizes = json_object_get(line, key);
    size_t axes = json_array_size(sizes);
    if (!json_is_array(sizes) || axes > AXES_MAX)
        return bad(key);
    uint64_t width_first[AXES_MAX];
    for (size_t axis = 0; axis < axes; axis++) {
        const json_t *size = json_array_get(sizes, axes - 1 - axis);
        if (!is_within(size, INT64_MAX))
            return bad(key);
        width_first[axis] = (uint64_t)json_integer_value(size);
    }
    *shape = shape_of((uint32_t)axes, width_first);
    return 0;
}

/* Gives `missing` for a key that is, and "" for what is no string. */
static const char *get_word(const json_t *line, const char *key, const char *missing)
{
    const json_t *value = json_object_get(line, key);
    return value ? json_string_value(value) ?: "" : missing;
}

static bool scan_byte(const char *digits, unsigned char *byte)
{
    if (!isxdigit((unsigned char)digits[0]) || !isxdigit((unsigned char)digits[1]))
        return false;
    *byte = (unsigned char)strtoul((char[]){digits[0], digits[1], '\0'}, NULL, 16);
    return true;
}

static int get_bytes(const json_t *line, const char *key, unsigned char *bytes, size_t size)
{
    const json_t *value = json_object_get(line, key);
    bool good = json_string_length(value) == 2 * size;
    for (size_t i = 0; good && i < size; i++)
        good = scan_byte(json_string_value(value) + 2 * i, &bytes[i]);
    return good ? 0 : bad(key);
}

/* Undoes saved_escape(), and returns the size. The caller frees the text, even after a failure. */
static int get_escaped(const json_t *line, const char *key, char **text)
{
    const char *from = json_string_value(json_object_get(line, key));
    if (!from)
        return bad(key);
    unsigned char *to = must(calloc(strlen(from) + 1, 1));
    *text = (char *)to;
    for (; *from; to++, from += *from == '%' ? 3 : 1)
        if (*from != '%')
            *to = (unsigned char)*from;
        else if (!scan_byte(from + 1, to))
            return bad(key);
    return (int)((char *)to - *text);
}

/* Likewise, for one with no NUL. */
static int get_text(const json_t *line, const char *key, char **text)
{
    int size = get_escaped(line, key, text);
    TRY(size);
    return (size_t)size == strlen(*text) ? 0 : bad(key);
}

static bool has(const json_t *line, const char *key)
{
    return json_object_get(line, key);
}

static int read_shaped(const json_t *line, struct form *form)
{
    *form = (struct form){.inferred = json_is_true(json_object_get(line, "inferred"))};
    TRY(type_parse(get_word(line, "type", ""), &form->type));
    TRY(layout_parse(get_word(line, "layout", "linear"), &form->layout));
    TRY(get_shape(line, "shape", &form->shape));
    TRY(get_shape(line, has(line, "room") ? "room" : "shape", &form->room));
    return form->room.axes == form->shape.axes ? 0 : bad("room");
}

/* A plain buffer gets its size from its tensor, later, if it has one. */
static int read_buffer(const json_t *line, struct part *part)
{
    struct form *form = &part->content.form;
    const json_t *size = json_object_get(line, "size");
    *form = form_plain((uint64_t)json_integer_value(size));
    if (has(line, "type"))
        TRY(read_shaped(line, form));
    else if (part->kept.failed && !is_within(size, INT64_MAX))
        return bad("size");
    const char *memory = get_word(line, "memory", "device");
    form->managed = strcmp(memory, "managed") == 0;
    form->pinned = strcmp(memory, "pinned") == 0;
    if (!form->pinned && !form->managed && strcmp(memory, "device") != 0)
        return bad("memory");
    if (has(line, "columns"))
        TRY(get_text(line, "columns", &part->text));
    snprintf(part->kept.library.name, sizeof part->kept.library.name, "%s", get_word(line, "library", ""));
    if (part->kept.failed)
        return 0;
    TRY(get_bytes(line, "checksum", (unsigned char *)&part->kept.checksum, sizeof part->kept.checksum));
    part->kept.checksum = be64toh(part->kept.checksum);
    return 0;
}

static int read_directory(const json_t *line, struct part *part)
{
    part->kept.loaded = has(line, "origin");
    if (part->kept.loaded)
        TRY(get_bytes(line, "origin", part->kept.origin.bytes, sizeof part->kept.origin.bytes));
    return has(line, "metadata") ? get_text(line, "metadata", &part->text) : 0;
}

static int read_node(const json_t *line, mode_t type, struct part *part)
{
    struct gpufs_kept *kept = &part->kept;
    TRY(get_number(line, "mode", ALLPERMS, &kept->mode));
    kept->mode |= type;
    TRY(get_number(line, "uid", UINT32_MAX, &kept->uid));
    TRY(get_number(line, "gid", UINT32_MAX, &kept->gid));
    TRY(get_time(line, "atime", &kept->accessed));
    TRY(get_time(line, "mtime", &kept->modified));
    if (S_ISREG(type))
        return read_buffer(line, part);
    if (S_ISDIR(type))
        return read_directory(line, part);
    if (S_ISLNK(type))
        return get_text(line, "target", &part->text);
    return S_ISCHR(type) || S_ISBLK(type) ? get_number(line, "device", UINT32_MAX, &kept->special) : 0;
}

static int read_original(const json_t *line, struct part *part)
{
    char *name = NULL;
    int size = get_escaped(line, "original", &name);
    int result = size < 0 ? size : part_set_original(part, name, (size_t)size, NULL);
    free(name);
    TRY(result);
    return has(line, "original_shape") ? get_shape(line, "original_shape", &part->original->shape) : 0;
}

/* Into the tree's last part. */
static int read_line(const char *text, size_t size, struct manifest *tree, struct part *part)
{
    json_error_t problem;
    json_auto_t *line = json_loadb(text, size, JSON_REJECT_DUPLICATES, &problem);
    if (!line)
        return fail(EINVAL, "it is not good JSON: %s", problem.text);
    const struct saved_kind *kind = saved_kinds;
    while (strcmp(get_word(line, "kind", ""), kind->name) != 0)
        if (++kind == saved_kinds + COUNT(saved_kinds))
            return bad("kind");
    part->kind = kind->kind;
    part->kept.imported = json_is_true(json_object_get(line, "imported"));
    part->kept.failed = json_is_true(json_object_get(line, "failed"));
    if (part != tree->parts) {
        TRY(get_number(line, "parent", INT32_MAX, &part->parent));
        if (get_text(line, "name", &part->name) < 0)
            return saved_bad_name();
    }
    if (kind->kind == GPUFS_LINK)
        TRY(get_number(line, "to", INT32_MAX, &part->link));
    else
        TRY(read_node(line, kind->type, part));
    if (has(line, "original"))
        TRY(read_original(line, part));
    TRY(manifest_admit(tree));
    return saved_check(tree, part);
}

/* `untaken` has the number of each tensor that no buffer has yet, by its name. */
static int take_tensor(const struct manifest *file, json_t *untaken, struct manifest *tree,
                       struct part *buffer)
{
    AUTO_FREE char *name = saved_tensor_name(tree, buffer);
    const struct part *tensor = &file->parts[json_integer_value(json_object_get(untaken, name))];
    if (json_object_del(untaken, name) < 0)
        return fail(EINVAL, "it has no tensor of its own");
    buffer->offset = tensor->offset - file->parts[1].offset;
    if (buffer->content.form.plain)
        buffer->content.form.shape.size[0] = tensor->size;
    TRY(manifest_admit(tree));
    return buffer->size == tensor->size ? saved_check(tree, buffer)
                                        : fail(EINVAL, "its tensor is not of its size");
}

static int read_tree(const struct manifest *file, struct manifest *tree)
{
    json_auto_t *metadata = json_loads(file->parts->text, 0, NULL), *untaken = must(json_object());
    for (size_t i = 1; i < file->count; i++) {
        const struct part *part = &file->parts[i];
        const struct original *original = part->original;
        json_object_setn_new_nocheck(untaken, original ? original->name : part->name,
                                     original ? original->name_size : strlen(part->name),
                                     must(json_integer((json_int_t)i)));
    }
    const char *lines = get_word(metadata, "gpufs.tree", "");
    if (!*lines)
        return fail(EINVAL, "the file is damaged: it has no tree");
    for (const char *end; *lines; lines = end + (*end == '\n')) {
        end = strchrnul(lines, '\n');
        struct part *part = APPEND(tree->parts, tree->count);
        int result = read_line(lines, (size_t)(end - lines), tree, part);
        if (result == 0 && part->kind == GPUFS_BUFFER && !part->kept.failed)
            result = take_tensor(file, untaken, tree, part);
        if (result < 0)
            return fail(-result, "the file is damaged: entry %zu, \"%.255s\": %s", tree->count - 1,
                        part->name ?: ".", error_text());
    }
    const char *left = json_object_iter_key(json_object_iter(untaken));
    return left ? fail(EINVAL, "the file is damaged: the tensor \"%.300s\" is no buffer's", left) : 0;
}

/* A newer file may have types that this release cannot parse, so its version is looked at first. */
int saved_parse(const char *bytes, size_t size, struct manifest *manifest)
{
    assert(header_end(bytes, size) == (int64_t)size);
    if (size < SAFETENSORS_LENGTH_SIZE + strlen(SAVED_START) ||
        memcmp(bytes + SAFETENSORS_LENGTH_SIZE, SAVED_START, strlen(SAVED_START)) != 0) {
        TRY((int)safetensors_parse(bytes, size, manifest));
        return check_plain(manifest->parts->text ?: "");
    }
    TRY(check_seal(bytes, size));
    AUTO(manifest_clear) struct manifest file = {0};
    TRY((int)safetensors_parse(bytes, size, &file));
    manifest->size = file.size;
    TRY(read_tree(&file, manifest));
    return 1;
}
