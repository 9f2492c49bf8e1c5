/* From the tensors of a safetensors header to a manifest, and back. */
#include "common/model/header.h"
#include "common/model/members.h"
#include "fs/formats/manifest.h"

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

static int take_tensor(const struct stated_tensor *tensor, void *manifest)
{
    unsigned scalar = 0;
    while (scalar < SCALARS && !(dtypes[scalar] && strcmp(dtypes[scalar], tensor->dtype) == 0))
        scalar++;
    if (scalar == SCALARS)
        return fail(EINVAL, "its dtype \"%s\" has no type in gpufs", tensor->dtype);
    struct part *part = manifest_add(manifest, (struct part){.offset = (uint64_t)tensor->begin});
    TRY(part_set_original(part, tensor->name, tensor->name_size, NULL));
    TRY(set_form(part, scalar, shape_of(tensor->axes, tensor->size)));
    part->size = form_bytes(&part->content.form);
    if (tensor->begin < 0 || tensor->end < tensor->begin ||
        (uint64_t)(tensor->end - tensor->begin) != part->size)
        return fail(EINVAL, "its data_offsets do not span the %" PRIu64 " bytes of its shape", part->size);
    return 0;
}

int64_t safetensors_parse(const char *bytes, size_t size, struct manifest *manifest)
{
    int64_t end = header_end(bytes, size);
    if (end < 0 || (size_t)end > size)
        return end;
    char *metadata = NULL;
    manifest_add(manifest, (struct part){.kind = GPUFS_DIRECTORY});
    int result = header_read(bytes, (size_t)end, take_tensor, manifest, &metadata);
    manifest->parts->text = metadata;
    TRY(result);
    manifest_sort(manifest);
    TRY(manifest_name_files(manifest));
    manifest->size = (uint64_t)end;
    for (struct part *part = NULL; (part = manifest_next(manifest, part));) {
        part->offset += (uint64_t)end;
        if (part->offset != manifest->size)
            return fail(EINVAL, "the data_offsets of \"%s\" %s", part->name,
                        part->offset < manifest->size ? "overlap another tensor's" : "leave a gap before it");
        manifest->size = size_add(manifest->size, part->size);
    }
    return 0;
}

/* The widest types come first, so that every tensor is aligned. */
static int by_width_and_name(const void *a, const void *b)
{
    const struct part *left = a, *right = b;
    int wider = part_alignment(right) - part_alignment(left);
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
    json_auto_t *key = part->original ? json_stringn(part->original->name, part->original->name_size)
                                      : json_string(part->name);
    if (!key || key_is(key, SAFETENSORS_METADATA) || json_dumpf(key, out, JSON_ENCODE_ANY) < 0)
        return fail(EINVAL, "\"%s\" cannot be a tensor's name, which is UTF-8 and not " SAFETENSORS_METADATA,
                    part->name);
    struct shape shape = shape_in_values(part);
    fprintf(out, ":{\"dtype\":\"%s\",\"shape\":[%s", dtypes[type.scalar],
            shape.axes ? shape_numpy(&shape).text : "");
    if (type.channels > 1)
        fprintf(out, "%s%u", shape.axes ? "," : "", type.channels);
    fprintf(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", part->offset, part->offset + part->size);
    return 0;
}

static int print_header(FILE *out, struct manifest *manifest)
{
    const char *metadata = manifest->parts->text;
    fputc('{', out);
    if (metadata)
        fprintf(out, "\"" SAFETENSORS_METADATA "\":%s", metadata);
    for (size_t i = 1; i < manifest->count; i++) {
        struct part *part = &manifest->parts[i];
        part->offset = manifest->size;
        part->size = form_bytes(&part->content.form);
        manifest->size += part->size;
        if (i > 1 || metadata)
            fputc(',', out);
        TRY(print_tensor(out, part));
    }
    fputc('}', out);
    return 0;
}

int safetensors_describe_in_order(struct manifest *manifest)
{
    struct blob *header = &manifest->header;
    FILE *out = blob_open(header);
    fprintf(out, "%*s", SAFETENSORS_LENGTH_SIZE, "");
    int result = print_header(out, manifest);
    fflush(out);
    fprintf(out, "%*s", (int)(-header->size % SAFETENSORS_LENGTH_SIZE), "");
    TRY(blob_close(out) ?: result);
    uint64_t length = header->size - sizeof length;
    TRY(header_check_length(length));
    memcpy(header->bytes, &length, sizeof length);
    manifest->size = header->size;
    manifest_place(manifest);
    return 0;
}

int safetensors_describe(struct manifest *manifest)
{
    qsort(manifest->parts + 1, manifest->count - 1, sizeof *manifest->parts, by_width_and_name);
    return safetensors_describe_in_order(manifest);
}
