/* The safetensors format: the length of a JSON header, that header, and the tensors end to end.
 *
 * The header is read and written one member at a time. As one tree of jansson's it could take seventy times
 * its size, and could have no NUL in a key. */
#include "fs/formats/container.h"

#include <jansson.h>

#define LENGTH_SIZE 8
#define METADATA "__metadata__"
#define DESCRIPTION_MAX (64 * KIB) /* of one tensor, without its name */

static const char *const dtypes[SCALARS] = {
    [U8] = "U8",
    [I8] = "I8",
    [U16] = "U16",
    [I16] = "I16",
    [U32] = "U32",
    [I32] = "I32",
    [U64] = "U64",
    [I64] = "I64",
    [F16] = "F16",
    [BF16] = "BF16",
    [F32] = "F32",
    [F64] = "F64",
    [BOOL] = "BOOL",
    [C64] = "C64",
    [F8E4M3] = "F8_E4M3",
    [F8E5M2] = "F8_E5M2",
    [F8E4M3Z] = "F8_E4M3FNUZ",
    [F8E5M2Z] = "F8_E5M2FNUZ",
    [F8E8M0] = "F8_E8M0",
    [F6E2M3] = "F6_E2M3",
    [F6E3M2] = "F6_E3M2",
    [F4E2M1] = "F4",
};

struct cursor {
    const char *at, *end;
};

/* Returns whether anything follows. */
static bool skip_blanks(struct cursor *cursor)
{
    while (cursor->at < cursor->end && *cursor->at && strchr(" \t\r\n", *cursor->at))
        cursor->at++;
    return cursor->at < cursor->end;
}

static bool is_at(struct cursor *cursor, char mark)
{
    return skip_blanks(cursor) && *cursor->at == mark;
}

static bool take(struct cursor *cursor, char mark)
{
    return is_at(cursor, mark) && cursor->at++;
}

static int bad_json(const char *problem)
{
    return fail(EINVAL, "the safetensors header is not good JSON: %s", problem);
}

/* Reads a value of at most `most` bytes, for the caller to release. */
static int take_value(struct cursor *cursor, size_t most, size_t flags, json_t **value)
{
    json_error_t problem;
    size_t left = (size_t)(cursor->end - cursor->at);
    *value =
        json_loadb(cursor->at, MIN(left, most), flags | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &problem);
    cursor->at += *value ? problem.position : 0;
    if (*value)
        return 0;
    if (left > most && (size_t)problem.position >= most)
        return fail(EFBIG, "its description in the header is over the limit of %zu bytes", most);
    return *problem.text ? bad_json(problem.text) : fail(ENOMEM, "no host memory for the header");
}

static int take_string(struct cursor *cursor, json_t **string)
{
    return is_at(cursor, '"') ? take_value(cursor, SIZE_MAX, JSON_ALLOW_NUL, string)
                              : bad_json("expected a string");
}

/* Reads the rest of an object whose brace has been taken. `take_member` reads each value. */
static int take_members(struct cursor *cursor,
                        int (*take_member)(struct cursor *, json_t *key, void *context), void *context)
{
    if (take(cursor, '}'))
        return 0;
    do {
        json_t *key;
        TRY(take_string(cursor, &key));
        int result = take(cursor, ':') ? take_member(cursor, key, context) : bad_json("expected ':'");
        json_decref(key);
        TRY(result);
    } while (take(cursor, ','));
    return take(cursor, '}') ? 0 : bad_json("expected ',' or '}'");
}

static int parse_shape(const json_t *sizes, struct shape *shape)
{
    size_t axes = json_array_size(sizes);
    uint64_t reversed[AXES_MAX];
    if (!json_is_array(sizes) || axes > AXES_MAX)
        return fail(EINVAL, "its shape is not a list of at most %d sizes", AXES_MAX);
    for (size_t axis = 0; axis < axes; axis++) {
        const json_t *size = json_array_get(sizes, axes - 1 - axis);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return fail(EINVAL, "its shape holds something that is not a size");
        reversed[axis] = (uint64_t)json_integer_value(size);
    }
    *shape = shape_of((uint32_t)axes, reversed);
    return 0;
}

/* A header counts values where a buffer counts elements. If rows do not end with an element, the buffer gets
 * one axis, and the shape is recorded. */
static int set_form(struct part *part, enum scalar scalar, struct shape shape)
{
    unsigned packed = scalars[scalar].packed;
    if (packed && shape.size[0] % packed != 0) {
        uint64_t count = shape_count(&shape);
        if (count % packed != 0)
            return fail(EINVAL, "its shape's %" PRIu64 " values do not fill whole bytes", count);
        part->original->shape = shape;
        shape = shape_of(1, &count);
    }
    shape.size[0] /= MAX(packed, 1);
    part->content.form = form_make((struct type){(uint8_t)scalar, 1}, &shape, LINEAR);
    return 0;
}

static int parse_tensor(json_t *tensor, struct part *part)
{
    const char *dtype;
    json_t *sizes;
    json_int_t begin, end;
    if (json_unpack(tensor, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &sizes, "data_offsets", &begin,
                    &end) < 0 &&
        json_unpack(tensor, "[s, o, [II!]!]", &dtype, &sizes, &begin, &end) < 0)
        return fail(EINVAL, "it needs a dtype, a shape and two data_offsets");
    unsigned scalar = 0;
    while (scalar < SCALARS && !(dtypes[scalar] && strcmp(dtypes[scalar], dtype) == 0))
        scalar++;
    if (scalar == SCALARS)
        return fail(EINVAL, "its dtype \"%s\" has no type in gpufs", dtype);
    struct shape shape;
    TRY(parse_shape(sizes, &shape));
    TRY(set_form(part, scalar, shape));
    part->offset = (uint64_t)begin;
    part->size = form_bytes(&part->content.form);
    if (begin < 0 || end < begin || (uint64_t)(end - begin) != part->size)
        return fail(EINVAL, "its data_offsets do not span the %" PRIu64 " bytes of its shape", part->size);
    return 0;
}

static int bad_metadata(void)
{
    return fail(EINVAL, "the " METADATA " is not one map of strings");
}

struct metadata {
    FILE *out;
    size_t count;
};

static int copy_pair(struct cursor *cursor, json_t *key, void *context)
{
    struct metadata *metadata = context;
    json_t *value;
    if (!is_at(cursor, '"'))
        return bad_metadata();
    TRY(take_string(cursor, &value));
    fputs(metadata->count++ ? "," : "", metadata->out);
    json_dumpf(key, metadata->out, JSON_ENCODE_ANY);
    fputc(':', metadata->out);
    json_dumpf(value, metadata->out, JSON_ENCODE_ANY);
    json_decref(value);
    return 0;
}

static int take_metadata(struct cursor *cursor, struct container *container)
{
    if (is_at(cursor, 'n')) {
        json_t *null; /* needs no release */
        return take_value(cursor, DESCRIPTION_MAX, 0, &null);
    }
    if (container->metadata || !take(cursor, '{'))
        return bad_metadata();
    struct blob text;
    struct metadata metadata = {blob_open(&text), 0};
    fputc('{', metadata.out);
    int result = take_members(cursor, copy_pair, &metadata);
    fputc('}', metadata.out);
    result = blob_close(metadata.out) ?: result;
    container->metadata = text.bytes;
    return result;
}

static bool is_metadata(const json_t *key)
{
    return json_string_length(key) == strlen(METADATA) && strcmp(json_string_value(key), METADATA) == 0;
}

static int take_tensor(struct cursor *cursor, json_t *key, void *context)
{
    struct container *container = context;
    if (is_metadata(key))
        return take_metadata(cursor, container);
    struct part *part = APPEND(container->parts, container->part_count);
    part->original = original_new(json_string_value(key), json_string_length(key));
    if (!part->original)
        return fail(ENOMEM, "no host memory for a tensor's name");
    json_t *tensor;
    int result = take_value(cursor, DESCRIPTION_MAX, JSON_REJECT_DUPLICATES, &tensor);
    result = result < 0 ? result : parse_tensor(tensor, part);
    json_decref(tensor);
    return result < 0 ? fail(-result, "bad tensor \"%.300s\": %s", part->original->name, error_text()) : 0;
}

static int parse_header(struct cursor *cursor, uint64_t start, struct container *container)
{
    if (!take(cursor, '{'))
        return fail(EINVAL, "the safetensors header is not a JSON object");
    TRY(take_members(cursor, take_tensor, container));
    if (skip_blanks(cursor))
        return bad_json("something follows the object");
    container_sort(container);
    TRY(container_name_files(container));
    container->size = start;
    for (size_t i = 0; i < container->part_count; i++) {
        struct part *part = &container->parts[i];
        part->offset += start;
        if (part->offset != container->size)
            return fail(EINVAL, "the data_offsets of \"%s\" %s", part->name,
                        part->offset < container->size ? "overlap another tensor's"
                                                       : "leave a gap before it");
        container->size = size_add(container->size, part->size);
    }
    return 0;
}

static int check_length(uint64_t length)
{
    if (length > SAFETENSORS_HEADER_MAX)
        return fail(EFBIG,
                    "a safetensors header is limited to %" PRIu64 " bytes, and this one takes %" PRIu64,
                    SAFETENSORS_HEADER_MAX, length);
    return 0;
}

int64_t safetensors_parse(const char *bytes, size_t size, struct container *container)
{
    uint64_t length;
    if (size < LENGTH_SIZE)
        return LENGTH_SIZE;
    memcpy(&length, bytes, LENGTH_SIZE);
    /* The format has no signature, but text and most other formats read as an absurd length. */
    if (length > UINT32_MAX)
        return fail(EFBIG, "bad safetensors file: %s",
                    memcmp(bytes, "version ", LENGTH_SIZE) == 0
                        ? "it starts as a Git LFS pointer does, with no header. Run `git lfs pull`"
                        : "it starts with no header's length, so it is another format or was damaged");
    TRY(check_length(length));
    if (size < LENGTH_SIZE + length)
        return (int64_t)(LENGTH_SIZE + length);
    struct cursor cursor = {bytes + LENGTH_SIZE, bytes + LENGTH_SIZE + length};
    return parse_header(&cursor, LENGTH_SIZE + length, container);
}

static int alignment_of(const struct part *part)
{
    unsigned size = scalars[part->content.form.type.scalar].size;
    return (int)(size & -size);
}

/* The widest types come first, so that every tensor is aligned. */
static int by_width_and_name(const void *a, const void *b)
{
    const struct part *left = a, *right = b;
    int wider = alignment_of(right) - alignment_of(left);
    return wider ? wider : strcmp(left->name, right->name);
}

/* The inverse of set_form(). A recorded shape holds for as long as the buffer is what it would give. */
static struct shape shape_in_values(const struct part *part)
{
    const struct form *form = &part->content.form;
    unsigned packed = scalars[form->type.scalar].packed;
    struct shape shape = form->shape;
    if (!packed)
        return shape;
    shape.axes = MAX(shape.axes, 1);
    shape.size[0] *= packed;
    const struct shape *recorded = part->original ? &part->original->shape : NULL;
    return recorded && recorded->axes && form->shape.axes == 1 && shape_count(recorded) == shape.size[0]
               ? *recorded
               : shape;
}

static int print_tensor(FILE *out, const struct part *part)
{
    const struct type type = part->content.form.type;
    if (!dtypes[type.scalar])
        return fail(EINVAL, "safetensors has no dtype for \"%s\", which is %s", part->name,
                    type_name(type).text);
    json_t *key = part->original ? json_stringn(part->original->name, part->original->name_size)
                                 : json_string(part->name);
    bool good = key && !is_metadata(key) && json_dumpf(key, out, JSON_ENCODE_ANY) == 0;
    json_decref(key);
    if (!good)
        return fail(EINVAL, "\"%s\" cannot be a tensor's name, which is UTF-8 and not " METADATA, part->name);
    struct shape shape = shape_in_values(part);
    fprintf(out, ":{\"dtype\":\"%s\",\"shape\":[%s", dtypes[type.scalar],
            shape.axes ? shape_numpy(&shape).text : "");
    if (type.channels > 1)
        fprintf(out, "%s%u", shape.axes ? "," : "", type.channels);
    fprintf(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", part->offset, part->offset + part->size);
    return 0;
}

static int print_header(FILE *out, struct container *container)
{
    fputc('{', out);
    if (container->metadata)
        fprintf(out, "\"" METADATA "\":%s", container->metadata);
    for (size_t i = 0; i < container->part_count; i++) {
        struct part *part = &container->parts[i];
        part->offset = container->size;
        part->size = form_bytes(&part->content.form);
        container->size += part->size;
        fputs(i > 0 || container->metadata ? "," : "", out);
        TRY(print_tensor(out, part));
    }
    fputc('}', out);
    return 0;
}

int safetensors_describe_in_order(struct container *container)
{
    struct blob *header = &container->header;
    FILE *out = blob_open(header);
    fprintf(out, "%*s", LENGTH_SIZE, "");
    int result = print_header(out, container);
    fflush(out);
    fprintf(out, "%*s", (int)(-header->size % LENGTH_SIZE), "");
    TRY(blob_close(out) ?: result);
    uint64_t length = header->size - LENGTH_SIZE;
    TRY(check_length(length));
    memcpy(header->bytes, &length, LENGTH_SIZE);
    for (size_t i = 0; i < container->part_count; i++)
        container->parts[i].offset += header->size;
    container->size += header->size;
    return 0;
}

int safetensors_describe(struct container *container)
{
    if (container->part_count > 0)
        qsort(container->parts, container->part_count, sizeof *container->parts, by_width_and_name);
    return safetensors_describe_in_order(container);
}
