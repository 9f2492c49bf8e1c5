/* NumPy's file format. Its header is the text of a Python dictionary with three keys. */
#include "fs/formats/manifest.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_SIZE 6
#define HEADER_ALIGNMENT 64

static const char *skip_blanks(const char *text)
{
    while (*(text += strspn(text, " \t\f\r\n")) == '#')
        text += strcspn(text, "\r\n");
    return text;
}

static bool take(const char **cursor, const char *token)
{
    const char *rest = after_prefix(skip_blanks(*cursor), token);
    if (rest)
        *cursor = rest;
    return rest != NULL;
}

static bool take_string(const char **cursor, char *text, size_t room)
{
    take(cursor, "u");
    const char *end = take(cursor, "'") || take(cursor, "\"") ? strchr(*cursor, (*cursor)[-1]) : NULL;
    if (end) {
        snprintf(text, room, "%.*s", (int)(end - *cursor), *cursor);
        *cursor = end + 1;
    }
    return end != NULL;
}

static int malformed(void)
{
    return fail(EINVAL, "the .npy header is not a dictionary of descr, fortran_order and shape");
}

/* NumPy writes a letter and a size, but reads any of a type's names, which other writers use. */
static const char *usual_spelling(const char *code)
{
    static const char *const spellings[][8] = {
        {"b1", "?", "bool", "bool_"},
        {"i1", "b", "int8", "byte"},
        {"u1", "B", "uint8", "ubyte"},
        {"i2", "h", "int16", "short"},
        {"u2", "H", "uint16", "ushort"},
        {"i4", "i", "int32", "intc"},
        {"u4", "I", "uint32", "uintc"},
        {"i8", "l", "q", "p", "int64", "int", "long", "longlong"},
        {"i8", "n", "int_", "intp"},
        {"u8", "L", "Q", "P", "uint64", "uint", "ulong", "ulonglong"},
        {"u8", "N", "uintp"},
        {"f2", "e", "float16", "half"},
        {"f4", "f", "float32", "single"},
        {"f8", "d", "float64", "double", "float"},
        {"c8", "F", "complex64", "csingle"},
        {"c16", "D", "complex128", "cdouble", "complex"},
    };
    for (size_t i = 0; i < COUNT(spellings); i++)
        for (size_t j = 1; j < COUNT(spellings[i]) && spellings[i][j]; j++)
            if (strcmp(code, spellings[i][j]) == 0)
                return spellings[i][0];
    return code;
}

static const char *kind_of(char code)
{
    static const char *const kinds[][2] = {
        {"O", "an object"}, {"SUa", "a string"}, {"V", "a structured or raw"}, {"Mm", "a datetime"}};
    for (size_t i = 0; code && i < COUNT(kinds); i++)
        if (strchr(kinds[i][0], code))
            return kinds[i][1];
    return "an";
}

static int parse_type(const char **cursor, struct part *part, struct type *type)
{
    char descr[32];
    if (take(cursor, "["))
        return fail(EINVAL, "a structured array has no one type: save each field by itself");
    if (!take_string(cursor, descr, sizeof descr) || !*descr)
        return malformed();
    const char *code = usual_spelling(descr + (strchr("<>|=", *descr) != NULL));
    const char *digits = *code ? code + 1 : code;
    uint64_t size = 0;
    bool sized = scan_count(&digits, &size) && !*digits;
    for (unsigned scalar = 0; sized && scalar <= C128; scalar++)
        if (scalar != BF16 && (char)scalars[scalar].family == *code && scalars[scalar].size == size) {
            *type = (struct type){(uint8_t)scalar, 1};
            part->big_endian = *descr == '>' && size > 1;
            return 0;
        }
    return fail(EINVAL,
                "%s array of dtype \"%s\" has no type in gpufs: convert it to numbers of up to 64 bits",
                kind_of(*code), descr);
}

static int parse_shape(const char **cursor, struct shape *shape)
{
    uint64_t sizes[AXES_MAX];
    uint32_t axes = 0;
    if (!take(cursor, "("))
        return malformed();
    for (bool more = true; !take(cursor, ")"); axes++) {
        if (axes == AXES_MAX)
            return fail(EINVAL, "the array has more than %d axes", AXES_MAX);
        if (!more || !take(cursor, "") || !scan_count(cursor, &sizes[axes]))
            return malformed();
        take(cursor, "L");
        more = take(cursor, ",");
    }
    *shape = shape_of(axes, sizes);
    for (uint32_t axis = 0; axis < axes; axis++)
        shape->size[axis] = sizes[axes - 1 - axis];
    return 0;
}

static int parse_dictionary(const char *cursor, struct part *part)
{
    struct type type = {0};
    struct shape shape = {0};
    bool has_order = false, has_shape = false;
    if (!take(&cursor, "{"))
        return malformed();
    while (!take(&cursor, "}")) {
        char key[16];
        if (!take_string(&cursor, key, sizeof key) || !take(&cursor, ":"))
            return malformed();
        if (strcmp(key, "descr") == 0) {
            TRY(parse_type(&cursor, part, &type));
        } else if (strcmp(key, "shape") == 0) {
            TRY(parse_shape(&cursor, &shape));
            has_shape = true;
        } else if (strcmp(key, "fortran_order") == 0) {
            part->column_major = take(&cursor, "True");
            if (!part->column_major && !take(&cursor, "False"))
                return malformed();
            has_order = true;
        } else {
            return malformed();
        }
        take(&cursor, ",");
    }
    if (!type.channels || !has_order || !has_shape)
        return malformed();
    part->content.form = form_make(type, &shape, LINEAR);
    if (shape.axes < 2)
        part->column_major = false;
    part->size = form_bytes(&part->content.form);
    return 0;
}

int64_t npy_parse(const char *bytes, size_t size, struct manifest *manifest)
{
    if (memcmp(bytes, MAGIC, MIN(size, MAGIC_SIZE)) != 0)
        return fail(EINVAL, "this is not a .npy file%s",
                    size > 1 && bytes[0] == 'P' && bytes[1] == 'K' ? ", but a zip such as .npz" : "");
    if (size < MAGIC_SIZE + 2)
        return MAGIC_SIZE + 2;
    int version = (unsigned char)bytes[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return fail(EINVAL, ".npy version %d is unknown: gpufs reads versions 1 to 3", version);
    size_t start = MAGIC_SIZE + 2 + (version == 1 ? 2 : 4);
    uint32_t length = 0;
    if (size < start)
        return (int64_t)start;
    memcpy(&length, bytes + MAGIC_SIZE + 2, start - MAGIC_SIZE - 2);
    if (length > NPY_HEADER_MAX)
        return fail(EFBIG, "a .npy header is limited to %" PRIu64 " bytes, and this one claims %u",
                    NPY_HEADER_MAX, length);
    if (size < start + length)
        return (int64_t)(start + length);
    AUTO_FREE char *text = format("%.*s", (int)length, bytes + start);
    struct part *part = APPEND(manifest->parts, manifest->count);
    TRY(parse_dictionary(text, part));
    part->offset = start + length;
    manifest->size = size_add(part->offset, part->size);
    return 0;
}

int npy_describe(struct manifest *manifest)
{
    struct part *part = manifest->parts;
    const struct form *form = &part->content.form;
    TRY(type_check_unpacked(form->type, ".npy"));
    const struct scalar_facts *scalar = part_widen(part);
    unsigned axes = form->shape.axes + (form->type.channels > 1);
    AUTO_FREE char *text = format("{'descr': '%c%c%u', 'fortran_order': False, 'shape': (%s%s), }",
                                  scalar->size == 1 ? '|' : '<', scalar->family, scalar->size,
                                  part_shape(part).text, axes == 1 ? "," : "");
    size_t start = MAGIC_SIZE + 4, length = round_up(start + strlen(text) + 1, HEADER_ALIGNMENT) - start;
    FILE *out = blob_open(&manifest->header);
    fprintf(out, MAGIC "%c%c%c%c%-*s\n", 1, 0, (int)(length & 255), (int)(length >> 8), (int)length - 1,
            text);
    fclose(out);
    part->offset = manifest->header.size;
    manifest->size = part->offset + part->size;
    return 0;
}
