/* A kernel's parameters, from the text of their types. */
#include "gpu/compute/signature.h"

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
    param->type = type_named(text);
    param->size = stars ? sizeof(uint64_t) : type_size(param->type);
    if (stars == 0 && strstr(text, "(*) [")) {
        *param = (struct param){PARAM_POINTER, {0}, sizeof(uint64_t), strstr(text, " const (*)") != NULL, ""};
        snprintf(param->text, sizeof param->text, "%s", text);
    } else if (stars == 0) {
        param->kind = param->type.channels ? PARAM_NUMBER : PARAM_OTHER;
    } else {
        param->kind = stars == 1 ? PARAM_POINTER : PARAM_LIST;
    }
}

struct param *signature_parse(const char *text, size_t *count)
{
    struct param *params = NULL;
    char *copy = COPY_TEXT(text), *start = copy;
    *count = 0;
    int depth = 0;
    for (char *at = copy; *start; at++) {
        depth += (*at == '<' || *at == '(') - (*at == '>' || *at == ')');
        bool last = !*at;
        if (!last && (*at != ',' || depth > 0))
            continue;
        *at = '\0';
        classify(APPEND(params, *count), trim(start));
        start = last ? at : at + 1;
    }
    free(copy);
    return params;
}
