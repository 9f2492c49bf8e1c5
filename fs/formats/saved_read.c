/* From the header of a saved file to a tree's entries. The checksum tells damage, but anyone can compute one,
 * so nothing that follows it is trusted either. */
#include "fs/formats/checksum.h"
#include "fs/formats/saved.h"

#include <ctype.h>
#include <jansson.h>
#include <sys/stat.h>

#define LENGTH_SIZE sizeof(uint64_t)

static int check_edition(const char *digits, size_t most)
{
    char text[24] = {0};
    const char *cursor = memcpy(text, digits, MIN(most, sizeof text - 1));
    uint64_t edition;
    if (scan_count(&cursor, &edition) && *cursor == '"' && edition > SAVED_NEWEST)
        return fail(EPROTO,
                    "the file is of version %" PRIu64 ", from a newer gpufs: this one reads up to version %d",
                    edition, SAVED_NEWEST);
    return 0;
}

static int check_seal(const char *bytes, size_t size)
{
    size_t start = LENGTH_SIZE + strlen(SAVED_START);
    TRY(check_edition(bytes + start, size - start));
    char expected[128] = "";
    if (size >= SAVED_CHECKSUM_END)
        snprintf(expected, sizeof expected, "%d\"," SAVED_CHECKSUM_KEY "%016" PRIx64,
                 bytes[start] - '0' == SAVED_WITH_FAILURES ? SAVED_WITH_FAILURES : SAVED_WHOLE,
                 checksum_of(bytes + SAVED_CHECKSUM_END, size - SAVED_CHECKSUM_END, 0));
    if (!*expected || memcmp(bytes + start, expected, strlen(expected)) != 0)
        return fail(EBADMSG, "the file is damaged: its header does not match its checksum");
    return 0;
}

/* Either key will do, so that damage to one does not make the file look like plain safetensors. */
bool saved_is(const struct container *container)
{
    const char *metadata = container->metadata;
    return metadata && (strstr(metadata, SAVED_VERSION_KEY) || strstr(metadata, SAVED_CHECKSUM_KEY));
}

void saved_disown(struct container *container)
{
    static const char *const keys[] = {SAVED_VERSION_KEY, SAVED_CHECKSUM_KEY};
    static const char instead[] = {'s', 'a', 'v', 'e', 'd'};
    for (size_t i = 0; i < COUNT(keys); i++)
        for (char *key = container->metadata; key && (key = strstr(key, keys[i]));)
            memcpy(key + 1, instead, sizeof instead);
}

/* A newer file may have types that this release cannot parse, so its version is looked at first. */
int64_t saved_parse(const char *bytes, size_t size, struct container *container)
{
    uint64_t length = UINT64_MAX;
    if (size >= LENGTH_SIZE)
        memcpy(&length, bytes, LENGTH_SIZE);
    bool sealed = size_add(length, LENGTH_SIZE) <= size && length >= strlen(SAVED_START) &&
                  memcmp(bytes + LENGTH_SIZE, SAVED_START, strlen(SAVED_START)) == 0;
    if (sealed)
        TRY(check_seal(bytes, LENGTH_SIZE + length));
    int64_t needed = safetensors_parse(bytes, size, container);
    if (needed != 0 || sealed || !saved_is(container))
        return needed;
    const char *key = strstr(container->metadata, SAVED_VERSION_KEY);
    if (key)
        TRY(check_edition(key + strlen(SAVED_VERSION_KEY), strlen(key) - strlen(SAVED_VERSION_KEY)));
    return fail(EBADMSG,
                "the file is damaged, or another program has rewritten it: `gpufs load` takes its tensors");
}

struct reading {
    const struct container *container;
    struct entries *entries;
    json_t *tensors; /* the index of each that no buffer has taken yet, by its name */
};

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

/* The file counts entries from 0. */
static int get_entry(const json_t *line, const char *key, uint32_t *number)
{
    TRY(get_number(line, key, INT32_MAX, number));
    ++*number;
    return 0;
}

static int get_time(const json_t *line, const char *key, struct gpufs_time *time)
{
    json_int_t seconds, nanoseconds;
    if (json_unpack(json_object_get(line, key), "[II!]", &seconds, &nanoseconds) < 0)
        return bad(key);
    *time = (struct gpufs_time){seconds, (uint64_t)nanoseconds};
    return 0;
}

static int get_sizes(const json_t *line, const char *key, uint32_t *axes, uint64_t *width_first)
{
    const json_t *sizes = json_object_get(line, key);
    if (!json_is_array(sizes) || json_array_size(sizes) > AXES_MAX)
        return bad(key);
    *axes = (uint32_t)json_array_size(sizes);
    for (uint32_t axis = 0; axis < *axes; axis++) {
        const json_t *size = json_array_get(sizes, *axes - 1 - axis);
        if (!is_within(size, INT64_MAX))
            return bad(key);
        width_first[axis] = (uint64_t)json_integer_value(size);
    }
    return 0;
}

/* A missing key gives the first. */
static int get_choice(const json_t *line, const char *key, const char *const *names, size_t count,
                      uint8_t *choice)
{
    const json_t *value = json_object_get(line, key);
    for (*choice = 0; *choice < count; ++*choice)
        if (!value || (json_is_string(value) && strcmp(json_string_value(value), names[*choice]) == 0))
            return 0;
    return bad(key);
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

/* Undoes saved_escape(). The caller frees the text, even after a failure. */
static int get_text(const json_t *line, const char *key, const char **text, uint32_t *size)
{
    const char *from = json_string_value(json_object_get(line, key));
    if (!from)
        return bad(key);
    unsigned char *to = must(calloc(strlen(from) + 1, 1));
    *text = (char *)to;
    for (*size = 0; *from; ++*size, from += *from == '%' ? 3 : 1)
        if (*from != '%')
            to[*size] = (unsigned char)*from;
        else if (!scan_byte(from + 1, &to[*size]))
            return bad(key);
    return 0;
}

static bool has(const json_t *line, const char *key)
{
    return json_object_get(line, key);
}

/* A plain buffer gets its size from its tensor, later, if it has one. */
static int read_buffer(const json_t *line, struct gpufs_entry *entry)
{
    struct form form = form_plain(0);
    if (has(line, "type")) {
        const char *type = json_string_value(json_object_get(line, "type"));
        if (!type)
            return bad("type");
        TRY(type_parse(type, &form.type));
        TRY(get_sizes(line, "shape", &form.shape.axes, form.shape.size));
        TRY(get_choice(line, "layout", layout_names, COUNT(layout_names), &form.layout));
        form.plain = false;
        form.room = form.shape;
        if (has(line, "room"))
            TRY(get_sizes(line, "room", &form.room.axes, form.room.size));
        if (form.room.axes != form.shape.axes)
            return bad("room");
    } else if (entry->kept.failed) {
        const json_t *size = json_object_get(line, "size");
        if (!is_within(size, INT64_MAX))
            return bad("size");
        form = form_plain((uint64_t)json_integer_value(size));
    }
    saved_set_form(entry, &form);
    TRY(get_choice(line, "memory", saved_memories, COUNT(saved_memories), &entry->kept.memory));
    if (entry->kept.failed)
        return 0;
    TRY(get_bytes(line, "checksum", (unsigned char *)&entry->kept.checksum, sizeof entry->kept.checksum));
    entry->kept.checksum = be64toh(entry->kept.checksum);
    return 0;
}

static int read_directory(const json_t *line, struct listed *listed)
{
    struct gpufs_kept *kept = &listed->entry.kept;
    kept->loaded = has(line, "origin");
    if (kept->loaded)
        TRY(get_bytes(line, "origin", kept->origin.bytes, sizeof kept->origin.bytes));
    return has(line, "metadata") ? get_text(line, "metadata", &listed->text, &listed->entry.text_size) : 0;
}

static int read_node(const json_t *line, mode_t type, struct listed *listed)
{
    struct gpufs_entry *entry = &listed->entry;
    TRY(get_number(line, "mode", ALLPERMS, &entry->mode));
    entry->mode |= type;
    TRY(get_number(line, "uid", UINT32_MAX, &entry->kept.uid));
    TRY(get_number(line, "gid", UINT32_MAX, &entry->kept.gid));
    TRY(get_time(line, "atime", &entry->kept.accessed));
    TRY(get_time(line, "mtime", &entry->kept.modified));
    if (S_ISREG(type))
        return read_buffer(line, entry);
    if (S_ISDIR(type))
        return read_directory(line, listed);
    if (S_ISLNK(type))
        return get_text(line, "target", &listed->text, &entry->text_size);
    return S_ISCHR(type) || S_ISBLK(type) ? get_number(line, "device", UINT32_MAX, &entry->kept.special) : 0;
}

static int read_line(const json_t *line, uint32_t number, struct listed *listed)
{
    struct gpufs_entry *entry = &listed->entry;
    const char *name = json_string_value(json_object_get(line, "kind"));
    const struct saved_kind *kind = saved_kinds;
    while (!name || strcmp(name, kind->name) != 0)
        if (++kind == saved_kinds + COUNT(saved_kinds))
            return bad("kind");
    entry->kind = kind->kind;
    entry->kept.imported = json_is_true(json_object_get(line, "imported"));
    entry->kept.failed = json_is_true(json_object_get(line, "failed"));
    entry->kept.renamed = has(line, "original");
    if (number > 1) {
        TRY(get_entry(line, "parent", &entry->parent));
        TRY(get_text(line, "name", &listed->file, &entry->file_size));
    }
    if (kind->kind == GPUFS_LINK)
        TRY(get_entry(line, "to", &entry->link));
    else
        TRY(read_node(line, kind->type, listed));
    if (entry->kept.renamed)
        TRY(get_text(line, "original", &listed->name, &entry->name_size));
    if (has(line, "original_shape"))
        TRY(get_sizes(line, "original_shape", &entry->stated_axes, entry->stated));
    return saved_check(listed, number);
}

static int take_tensor(struct reading *reading, struct listed *buffer)
{
    struct gpufs_entry *entry = &buffer->entry;
    const char *name = buffer->text = saved_tensor_name(reading->entries->listed, buffer);
    entry->text_size = (uint32_t)strlen(name);
    const json_t *index = json_object_get(reading->tensors, name);
    if (!index)
        return fail(EINVAL, "it has no tensor of its own");
    const struct part *parts = reading->container->parts, *part = &parts[json_integer_value(index)];
    json_object_del(reading->tensors, name);
    entry->offset = part->offset - parts->offset;
    if (entry->plain)
        entry->form.size[0] = entry->kept.room[0] = part->size;
    struct form form;
    TRY(saved_form(entry, &form));
    return form_bytes(&form) == part->size ? 0 : fail(EINVAL, "its tensor is not of its size");
}

static int place(struct reading *reading, struct listed *listed)
{
    const struct gpufs_entry *entry = &listed->entry;
    if (entry->parent && reading->entries->listed[entry->parent].entry.kind != GPUFS_DIRECTORY)
        return fail(EINVAL, "its parent is not a directory");
    if (entry->kind == GPUFS_BUFFER && !entry->kept.failed)
        TRY(take_tensor(reading, listed));
    return entries_add(reading->entries, listed);
}

static int take_line(struct reading *reading, const char *text, size_t size)
{
    json_error_t problem;
    json_t *line = json_loadb(text, size, JSON_REJECT_DUPLICATES, &problem);
    uint32_t number = reading->entries->count + 1;
    struct listed *listed = &(struct listed){0};
    int result =
        line ? read_line(line, number, listed) : fail(EINVAL, "it is not good JSON: %s", problem.text);
    result = result < 0 ? result : place(reading, listed);
    if (result < 0)
        error_set("the file is damaged: entry %u, \"%.255s\": %s", number - 1, listed->file ?: ".",
                  error_text());
    free((char *)listed->name);
    free((char *)listed->file);
    free((char *)listed->text);
    json_decref(line);
    return result;
}

static int take_lines(struct reading *reading, const char *lines)
{
    const struct container *container = reading->container;
    for (size_t i = 0; i < container->part_count; i++) {
        const struct part *part = &container->parts[i];
        const struct original *original = part->original;
        json_object_setn_new_nocheck(reading->tensors, original ? original->name : part->name,
                                     original ? original->name_size : strlen(part->name),
                                     must(json_integer((json_int_t)i)));
    }
    if (!lines || !*lines)
        return fail(EINVAL, "the file is damaged: it has no tree");
    for (const char *end; *lines; lines = end + (*end == '\n')) {
        end = strchrnul(lines, '\n');
        TRY(take_line(reading, lines, (size_t)(end - lines)));
    }
    const char *left = json_object_iter_key(json_object_iter(reading->tensors));
    return left ? fail(EINVAL, "the file is damaged: the tensor \"%.300s\" is no buffer's", left) : 0;
}

int saved_entries(const struct container *container, struct entries *entries)
{
    json_t *metadata = json_loads(container->metadata, 0, NULL);
    struct reading reading = {container, entries, must(json_object())};
    int result = take_lines(&reading, json_string_value(json_object_get(metadata, "gpufs.tree")));
    json_decref(reading.tensors);
    json_decref(metadata);
    return result;
}
