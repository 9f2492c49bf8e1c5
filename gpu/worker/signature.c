/* A kernel's parameters, from the text of their types. */
#include "gpu/worker/signature.h"

#include "gpu/base/text.h"

static const struct {
    const char *name, *vector;
    enum scalar scalar;
} c_types[] = {
    {"unsigned char", "uchar", U8},
    {"signed char", "char", I8},
    {"char", "char", I8},
    {"unsigned short", "ushort", U16},
    {"short", "short", I16},
    {"unsigned int", "uint", U32},
    {"int", "int", I32},
    {"unsigned long", "ulong", U64},
    {"long", "long", I64},
    {"unsigned long long", "ulonglong", U64},
    {"long long", "longlong", I64},
    {"float", "float", F32},
    {"double", "double", F64},
    {"bool", "bool", BOOL},
    {"__half", "__half", F16},
    {"__nv_bfloat16", "__nv_bfloat16", BF16},
};

/* Gives no channels for a type that is not a number. */
static struct type type_named(const char *name)
{
    for (size_t i = 0; i < COUNT(c_types); i++) {
        const char *count = after_prefix(name, c_types[i].vector);
        if (strcmp(name, c_types[i].name) == 0)
            return (struct type){(uint8_t)c_types[i].scalar, 1};
        if (count && count[0] >= '1' && count[0] <= '4' && !count[1])
            return (struct type){(uint8_t)c_types[i].scalar, (uint8_t)(count[0] - '0')};
    }
    return (struct type){0};
}

bool signature_knows(const char *name)
{
    return type_named(name).channels > 0 || strcmp(name, "dim3") == 0;
}

static bool strip_suffix(char *text, const char *suffix)
{
    size_t length = strlen(text), cut = strlen(suffix);
    bool found = length >= cut && strcmp(text + length - cut, suffix) == 0;
    if (found)
        text[length - cut] = '\0';
    return found;
}

static void classify(struct param *param, char *text)
{
    snprintf(param->text, sizeof param->text, "%s", text);
    const char *cursor = text;
    uint64_t size;
    if (scan_count(&cursor, &size)) {
        param->kind = PARAM_UNTYPED;
        param->size = (unsigned)MIN(size, UINT16_MAX);
        return;
    }
    unsigned stars = 0;
    for (;;) {
        if (strip_suffix(text, "*")) {
            stars++;
            param->constant = false;
        } else if (strip_suffix(text, " const")) {
            param->constant = true;
        } else if (!strip_suffix(text, " volatile") && !strip_suffix(text, " restrict")) {
            break;
        }
    }
    param->type = stars == 0 && strcmp(text, "dim3") == 0 ? (struct type){U32, 3} : type_named(text);
    param->size = stars ? sizeof(uint64_t) : type_size(param->type);
    if (stars == 0 && strstr(text, "(*) [")) {
        *param = (struct param){
            .kind = PARAM_POINTER, .size = sizeof(uint64_t), .constant = strstr(text, " const (*)") != NULL};
        snprintf(param->text, sizeof param->text, "%s", text);
    } else if (stars == 0) {
        param->kind = param->type.channels ? PARAM_NUMBER : PARAM_OTHER;
    } else {
        param->kind = stars == 1 ? PARAM_POINTER : PARAM_LIST;
    }
}

/* From "SIZEull, ELEMENT*>*". */
static void classify_variable(struct param *param, char *text)
{
    uint64_t size = strtoull(text, NULL, 10);
    strip_suffix(text, ">*");
    classify(param, trim(text + strcspn(text, " ")));
    param->kind = PARAM_VARIABLE;
    param->size = (unsigned)MIN(size, UINT32_MAX);
}

struct signature signature_parse(const char *text)
{
    struct signature signature = {0};
    AUTO_FREE char *copy = copy_text(text);
    char *start = copy;
    int depth = 0;
    for (char *at = copy; *start; at++) {
        depth += (*at == '<' || *at == '(') - (*at == '>' || *at == ')');
        bool last = !*at;
        if (!last && (*at != ',' || depth > 0))
            continue;
        *at = '\0';
        char *type = trim(start);
        struct param *part = APPEND(signature.parts, signature.part_count);
        if (after_prefix(type, VARIABLE_PREFIX)) {
            classify_variable(part, type + strlen(VARIABLE_PREFIX));
            signature.variable_count++;
        } else {
            classify(part, type);
            signature.param_count++;
        }
        start = last ? at : at + 1;
    }
    return signature;
}

bool signature_lacks_layout(const struct signature *signature)
{
    for (size_t i = 0; i < signature->param_count; i++)
        if (signature->parts[i].kind == PARAM_OTHER)
            return true;
    return false;
}

/* `next` is the place of the first part that no line has counted yet. */
static struct param parse_part(const char *line, unsigned *next)
{
    uint64_t numbers[3] = {0};
    const char *cursor = line + (*line != '\0');
    for (size_t i = 0; i < COUNT(numbers) && *cursor == ' '; i++) {
        cursor++;
        scan_count(&cursor, &numbers[i]);
        numbers[i] = MIN(numbers[i], UINT16_MAX);
    }
    struct param part = {0};
    AUTO_FREE char *type = format("%.*s", (int)strcspn(cursor, "\n"), cursor);
    classify(&part, trim(type));
    part.offset = (unsigned)numbers[0];
    if (*line == LAID_OUT_VALUE)
        return part;
    part.size = (unsigned)numbers[1];
    part.kind = *line == LAID_OUT_ARRAY ? PARAM_ARRAY : PARAM_STRUCT;
    if (*line == LAID_OUT_ENUM)
        part.kind = PARAM_ENUM;
    part.count = (unsigned)numbers[2];
    part.first = *next;
    *next += part.kind == PARAM_ARRAY ? 1 : part.count;
    return part;
}

void signature_lay_out(struct signature *signature, const char *lines)
{
    size_t named = signature->part_count;
    unsigned next = (unsigned)named;
    for (size_t i = 0; i < MIN(next, LAID_OUT_MAX) && (lines = strchr(lines, '\n')); i++) {
        struct param part = parse_part(++lines, &next);
        if (i >= named) {
            *APPEND(signature->parts, signature->part_count) = part;
        } else if (signature->parts[i].kind == PARAM_OTHER && *lines != LAID_OUT_VALUE) {
            memcpy(part.text, signature->parts[i].text, sizeof part.text);
            signature->parts[i] = part;
        }
    }
    /* The lines may have been cut short, and are a worker's. */
    for (struct param *part = signature->parts; part && part < signature->parts + signature->part_count;
         part++)
        if ((part->kind == PARAM_STRUCT || part->kind == PARAM_ARRAY) &&
            part->first + (part->kind == PARAM_ARRAY ? 1 : part->count) > signature->part_count)
            part->kind = PARAM_OTHER;
}
