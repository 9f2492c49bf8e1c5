/* What a safetensors header says. Whether that makes buffers is for fs/formats/safetensors.c. */
#include "common/model/header.h"

#include "common/model/members.h"

#define DESCRIPTION_MAX (64 * KIB) /* of one tensor, without its name */

struct reading {
    tensor_taker *take;
    void *context;
    char **metadata;
};

static int bad_metadata(void)
{
    return fail(EINVAL, "the " SAFETENSORS_METADATA " is not one map of strings");
}

static int copy_pair(struct cursor *cursor, json_t *key, void *out)
{
    json_auto_t *value = NULL;
    if (cursor_peek(cursor) != '"')
        return bad_metadata();
    TRY(cursor_value(cursor, SIZE_MAX, JSON_ALLOW_NUL, &value));
    if (ftell(out) > 1)
        fputc(',', out);
    json_dumpf(key, out, JSON_ENCODE_ANY);
    fputc(':', out);
    json_dumpf(value, out, JSON_ENCODE_ANY);
    return 0;
}

static int read_metadata(struct cursor *cursor, char **metadata)
{
    json_t *null; /* needs no release */
    if (cursor_peek(cursor) == 'n')
        return cursor_value(cursor, DESCRIPTION_MAX, 0, &null);
    if (*metadata || cursor_peek(cursor) != '{')
        return bad_metadata();
    size_t size;
    FILE *out = must(open_memstream(metadata, &size));
    fputc('{', out);
    int result = cursor_members(cursor, copy_pair, out);
    fputc('}', out);
    bool cut_short = ferror(out);
    return fclose(out) != 0 || cut_short ? fail(ENOMEM, "no host memory for the metadata") : result;
}

int header_read_metadata(const char *json, char **metadata)
{
    struct cursor cursor = {json, json + strlen(json), "the metadata"};
    TRY(read_metadata(&cursor, metadata));
    return cursor_peek(&cursor) == EOF ? 0 : bad_metadata();
}

static int read_tensor(struct cursor *cursor, const json_t *key, const struct reading *reading)
{
    struct stated_tensor tensor = {.name = json_string_value(key), .name_size = json_string_length(key)};
    json_auto_t *value = NULL;
    json_t *sizes;
    json_int_t begin, end;
    TRY(cursor_value(cursor, DESCRIPTION_MAX, JSON_REJECT_DUPLICATES, &value));
    if (json_unpack(value, "{s:s, s:o, s:[II!]}", "dtype", &tensor.dtype, "shape", &sizes, "data_offsets",
                    &begin, &end) < 0 &&
        json_unpack(value, "[s, o, [II!]!]", &tensor.dtype, &sizes, &begin, &end) < 0)
        return fail(EINVAL, "it needs a dtype, a shape and two data_offsets");
    if (!json_is_array(sizes) || json_array_size(sizes) > COUNT(tensor.size))
        return fail(EINVAL, "its shape is not a list of at most %zu sizes", COUNT(tensor.size));
    for (size_t left = json_array_size(sizes); left > 0; left--) {
        const json_t *size = json_array_get(sizes, left - 1);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return fail(EINVAL, "its shape holds something that is not a size");
        tensor.size[tensor.axes++] = (uint64_t)json_integer_value(size);
    }
    tensor.begin = begin;
    tensor.end = end;
    return reading->take(&tensor, reading->context);
}

static int read_member(struct cursor *cursor, json_t *key, void *context)
{
    const struct reading *reading = context;
    if (key_is(key, SAFETENSORS_METADATA))
        return read_metadata(cursor, reading->metadata);
    int result = read_tensor(cursor, key, reading);
    return result < 0 ? fail(-result, "bad tensor \"%.300s\": %s", json_string_value(key), error_text()) : 0;
}

int header_read(const char *bytes, size_t size, tensor_taker *take, void *context, char **metadata)
{
    struct cursor cursor = {bytes + SAFETENSORS_LENGTH_SIZE, bytes + size, "the safetensors header"};
    return cursor_document(&cursor, read_member, &(struct reading){take, context, metadata});
}

int header_check_length(uint64_t length)
{
    if (length > SAFETENSORS_HEADER_MAX)
        return fail(EFBIG,
                    "a safetensors header is limited to %" PRIu64 " bytes, and this one takes %" PRIu64,
                    SAFETENSORS_HEADER_MAX, length);
    return 0;
}

int64_t header_end(const char *bytes, size_t size)
{
    uint64_t length = 0;
    if (size >= sizeof length)
        memcpy(&length, bytes, sizeof length);
    /* The format has no signature, but text and most other formats read as an absurd length. */
    if (length > UINT32_MAX)
        return fail(EFBIG, "bad safetensors file: %s",
                    memcmp(bytes, "version ", sizeof length) == 0
                        ? "it starts as a Git LFS pointer does, with no header. Run `git lfs pull`"
                        : "it starts with no header's length, so it is another format or was damaged");
    TRY(header_check_length(length));
    return (int64_t)(sizeof length + length);
}
