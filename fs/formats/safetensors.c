/* The safetensors format: the length of a JSON header, that header, and the tensors end to end. */
#include "fs/formats/container.h"

#include <jansson.h>
#include <limits.h>

#define LENGTH_SIZE 8
#define METADATA "__metadata__"

static const char *const dtypes[SCALARS] = {
    [U8] = "U8",     [I8] = "I8",   [U16] = "U16",        [I16] = "I16",        [U32] = "U32", [I32] = "I32",
    [U64] = "U64",   [I64] = "I64", [F16] = "F16",        [BF16] = "BF16",      [F32] = "F32", [F64] = "F64",
    [BOOL] = "BOOL", [C64] = "C64", [F8E4M3] = "F8_E4M3", [F8E5M2] = "F8_E5M2",
};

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

static int parse_tensor(json_t *tensor, struct part *part)
{
    const char *dtype;
    json_t *sizes;
    json_int_t begin, end;
    if (!*part->name || strchr(part->name, '/') || strlen(part->name) > NAME_MAX)
        return fail(EINVAL, "a file's name has 1 to %d bytes, and no \"/\"", NAME_MAX);
    if (json_unpack(tensor, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &sizes, "data_offsets", &begin,
                    &end) < 0)
        return fail(EINVAL, "it needs a dtype, a shape and two data_offsets");
    unsigned scalar = 0;
    while (scalar < SCALARS && !(dtypes[scalar] && strcmp(dtypes[scalar], dtype) == 0))
        scalar++;
    if (scalar == SCALARS)
        return fail(EINVAL, "its dtype \"%s\" has no type in gpufs", dtype);
    struct shape shape;
    TRY(parse_shape(sizes, &shape));
    part->content.form = form_make((struct type){(uint8_t)scalar, 1}, &shape, LINEAR);
    part->offset = (uint64_t)begin;
    part->size = form_bytes(&part->content.form);
    if (begin < 0 || end < begin || (uint64_t)(end - begin) != part->size)
        return fail(EINVAL, "its data_offsets do not span the %" PRIu64 " bytes of its shape", part->size);
    return 0;
}

static int parse_metadata(json_t *metadata, struct container *container)
{
    if (json_is_null(metadata))
        return 0;
    bool good = json_is_object(metadata);
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        good &= json_is_string(json_object_iter_value(at));
    if (!good)
        return fail(EINVAL, "the " METADATA " is not a map of strings");
    container->metadata = must(json_dumps(metadata, JSON_COMPACT));
    return 0;
}

static int by_offset(const void *a, const void *b)
{
    const struct part *left = a, *right = b;
    uint64_t x = left->offset == right->offset ? left->size : left->offset;
    uint64_t y = left->offset == right->offset ? right->size : right->offset;
    return (x > y) - (x < y);
}

static int parse_header(json_t *header, uint64_t start, struct container *container)
{
    if (!json_is_object(header))
        return fail(EINVAL, "the safetensors header is not a JSON object");
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, METADATA) == 0) {
            TRY(parse_metadata(json_object_iter_value(at), container));
            continue;
        }
        struct part *part = APPEND(container->parts, container->part_count);
        part->name = COPY_TEXT(name);
        if (parse_tensor(json_object_iter_value(at), part) < 0)
            return fail(EINVAL, "bad tensor \"%.300s\": %s", name, error_text());
    }
    if (container->part_count > 0)
        qsort(container->parts, container->part_count, sizeof *container->parts, by_offset);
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

int64_t safetensors_parse(const char *bytes, size_t size, struct container *container)
{
    uint64_t length;
    if (size < LENGTH_SIZE)
        return LENGTH_SIZE;
    memcpy(&length, bytes, LENGTH_SIZE);
    if (length > SAFETENSORS_HEADER_MAX)
        return fail(EFBIG,
                    "a safetensors header is limited to %" PRIu64 " bytes, and this one claims %" PRIu64,
                    SAFETENSORS_HEADER_MAX, length);
    if (size < LENGTH_SIZE + length)
        return (int64_t)(LENGTH_SIZE + length);
    json_error_t problem;
    json_t *header = json_loadb(bytes + LENGTH_SIZE, length, JSON_REJECT_DUPLICATES, &problem);
    if (!header)
        return fail(EINVAL, "the safetensors header is not good JSON: %s", problem.text);
    int result = parse_header(header, LENGTH_SIZE + length, container);
    json_decref(header);
    return result;
}

/* The widest types come first, so that every tensor is aligned. */
static int by_width_and_name(const void *a, const void *b)
{
    const struct part *left = a, *right = b;
    int wider = (int)scalars[right->content.form.type.scalar].size -
                (int)scalars[left->content.form.type.scalar].size;
    return wider ? wider : strcmp(left->name, right->name);
}

static int describe_tensor(json_t *header, struct part *part, uint64_t offset)
{
    const struct form *form = &part->content.form;
    const char *dtype = dtypes[form->type.scalar];
    if (!dtype)
        return fail(EINVAL, "safetensors has no dtype for \"%s\", which is %s", part->name,
                    type_name(form->type).text);
    json_t *sizes = must(json_array());
    for (uint32_t axis = form->shape.axes; axis > 0; axis--)
        json_array_append_new(sizes, json_integer((json_int_t)form->shape.size[axis - 1]));
    if (form->type.channels > 1)
        json_array_append_new(sizes, json_integer(form->type.channels));
    part->offset = offset;
    part->size = form_bytes(form);
    uint64_t end = offset + part->size;
    json_t *tensor = json_pack("{s:s, s:o, s:[II]}", "dtype", dtype, "shape", sizes, "data_offsets",
                               (json_int_t)offset, (json_int_t)end);
    if (json_object_set_new(header, part->name, tensor) < 0 || strcmp(part->name, METADATA) == 0)
        return fail(EINVAL, "\"%s\" cannot be a tensor's name, which is UTF-8 and not " METADATA, part->name);
    return 0;
}

int safetensors_describe(struct container *container)
{
    json_t *header = must(json_object());
    if (container->metadata)
        json_object_set_new(header, METADATA, json_loads(container->metadata, 0, NULL));
    if (container->part_count > 0)
        qsort(container->parts, container->part_count, sizeof *container->parts, by_width_and_name);
    int result = 0;
    for (size_t i = 0; i < container->part_count && result == 0; i++) {
        result = describe_tensor(header, &container->parts[i], container->size);
        container->size += container->parts[i].size;
    }
    char *text = must(json_dumps(header, JSON_COMPACT));
    uint64_t length = round_up(strlen(text), LENGTH_SIZE);
    FILE *out = blob_open(&container->header);
    fwrite(&length, LENGTH_SIZE, 1, out);
    fprintf(out, "%-*s", (int)length, text);
    fclose(out);
    free(text);
    json_decref(header);
    for (size_t i = 0; i < container->part_count; i++)
        container->parts[i].offset += container->header.size;
    container->size += container->header.size;
    return result;
}
