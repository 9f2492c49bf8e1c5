/* A kernel's arguments. */
#include "fs/control/launch.h"

#include "gpu/data/transfer.h"

struct arguments {
    struct call *call;
    const struct param *parts; /* of the signature */
    const struct param *param; /* the one being passed */
    /* Pitched buffers that were passed by name, and the pitches that were passed. */
    const struct operand **pitched;
    uint64_t *pitches;
    size_t pitched_count, pitch_count;
};

static bool is_word_sized(const struct param *param)
{
    return param->kind == PARAM_UNTYPED && param->size == sizeof(uint64_t);
}

/* Cuts the next item off a list with commas, but not at one inside brackets or braces. */
static char *next_item(char **rest)
{
    char *item = *rest, *at = item;
    for (int depth = 0; at && *at && (*at != ',' || depth > 0); at++)
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
    *rest = at && *at ? at + 1 : NULL;
    if (*rest)
        *at = '\0';
    return item;
}

/* A kernel is given only an address, so a slice must have no gaps. */
static int find_contiguous(struct call *call, const char *name, enum access access, struct operand **operand)
{
    TRY(call_slice(call, name, access, operand));
    const struct form *form = &(*operand)->content.form;
    if (form->sliced && !form_is_dense(form))
        return fail(EINVAL, "\"%s\" is not contiguous: copy it to a buffer of its own%s", name,
                    form->layout == PITCHED ? ", or first reshape its buffer with layout=linear" : "");
    return 0;
}

/* Bytes, and types that gpufs does not know, may point to anything. So may whatever has an element's size. */
static int check_pointee(const struct param *param, const struct operand *operand)
{
    const struct form *form = &operand->content.form;
    const struct scalar_facts *wanted = &scalars[param->type.scalar], *held = &scalars[form->type.scalar];
    if (form->plain || !param->type.channels || type_size(param->type) == 1 || held->family == COMPLEX)
        return 0;
    bool agrees = param->type.scalar == form->type.scalar;
    /* An integer also stands for a half's bits, or for all the channels of an element. */
    if (wanted->family != FLOATING && (held->family != FLOATING || held->size < 4))
        agrees = wanted->size == held->size || type_size(param->type) == type_size(form->type);
    if (!agrees)
        return fail(EINVAL, "\"%s\" is %s: to pass it anyway, write ptr:%s", operand->name,
                    type_name(form->type).text, operand->name);
    return 0;
}

/* CUDA's vectors are aligned to their size, up to 16 bytes, but those of three channels to their scalar's. */
static int check_alignment(const struct param *param, const struct operand *operand)
{
    unsigned alignment =
        MIN(param->type.channels == 3 ? scalars[param->type.scalar].size : type_size(param->type), 16);
    uint64_t start = form_slice(&operand->content.form).start;
    if (alignment > 0 && start % alignment != 0)
        return fail(EINVAL, "\"%s\" starts at byte %" PRIu64 ", and that type needs a multiple of %u",
                    operand->name, start, alignment);
    return 0;
}

static int add_buffer(struct arguments *arguments, enum arg_kind kind, const char *name, bool checked)
{
    const struct param *param = arguments->param;
    enum access access = param->constant ? READ : WRITE;
    struct operand *operand;
    struct content content;
    TRY(find_contiguous(arguments->call, name, access, &operand));
    TRY(call_lend(arguments->call, &operand, 1, &content));
    bool whole = !operand->content.form.sliced;
    if (checked && whole && content.form.layout == ARRAY)
        return fail(EINVAL, "\"%s\" is an array: pass tex:%s or surf:%s, or ptr:%s for its dense bytes", name,
                    name, name, name);
    if (checked) {
        TRY(check_pointee(param, operand));
        TRY(check_alignment(param, operand));
    }
    if (checked && whole && content.form.layout == PITCHED)
        *APPEND(arguments->pitched, arguments->pitched_count) = operand;
    /* Nothing tells a kernel that fills a buffer from one that changes it in place, so it needs good bytes.
     */
    job_address(arguments->call->job, kind, &content, access | READ);
    return 0;
}

static int pass_pointer(struct arguments *arguments, const char *name, int unchecked)
{
    const struct param *param = arguments->param;
    if (param->kind != PARAM_POINTER && !is_word_sized(param) && !(unchecked && param->kind == PARAM_LIST))
        return fail(EINVAL, "it is a buffer");
    return add_buffer(arguments, ARG_POINTER, name, !unchecked);
}

static int pass_null(struct arguments *arguments)
{
    const struct param *param = arguments->param;
    if (param->kind != PARAM_POINTER && param->kind != PARAM_LIST && !is_word_sized(param))
        return fail(EINVAL, "it is a null pointer");
    job_number(arguments->call->job, 0);
    return 0;
}

static int pass_list(struct arguments *arguments, const char *names, int unused)
{
    (void)unused;
    if (arguments->param->kind != PARAM_LIST && !is_word_sized(arguments->param))
        return fail(EINVAL, "it is an array of pointers");
    size_t count = 1;
    for (const char *comma = names; (comma = strchr(comma, ',')); comma++)
        count++;
    if (count >= ARGS_MAX)
        return fail(E2BIG, "a launch is limited to %d arguments and list items together", ARGS_MAX);
    struct job *job = arguments->call->job;
    struct content list;
    TRY(job_scratch(job, form_plain(count * sizeof(uint64_t)), &list));
    job_address(job, ARG_LIST, &list, WRITE);
    for (char *rest = call_keep(arguments->call, copy_text(names)); rest;)
        TRY(add_buffer(arguments, ARG_ITEM, next_item(&rest), true));
    return 0;
}

static int pass_array(struct arguments *arguments, const char *name, int object)
{
    const struct param *param = arguments->param;
    if (!is_word_sized(param) &&
        !(param->kind == PARAM_NUMBER && type_equal(param->type, (struct type){U64, 1})))
        return fail(EINVAL, "it is a %s", object == SURFACE ? "cudaSurfaceObject_t" : "cudaTextureObject_t");
    struct operand *operand;
    struct content content;
    TRY(call_operand(arguments->call, name, object == SURFACE ? WRITE : READ, &operand));
    TRY(call_lend(arguments->call, &operand, 1, &content));
    if (content.form.layout != ARRAY)
        return fail(EINVAL, "\"%s\" is not an array: alloc it with layout=array", name);
    if (object & LINEAR_TEXTURE && (content.form.type.scalar == U32 || content.form.type.scalar == I32))
        return fail(EINVAL, "CUDA does not interpolate 32-bit integers");
    job_array(arguments->call->job, &content, (enum array_object)object);
    return 0;
}

/* Takes a texture's settings off the end of NAME:SETTING:SETTING, unless they are part of a buffer's name. */
static int take_settings(const struct call *call, char *text, int *object)
{
    static const struct {
        const char *name;
        int flag;
    } settings[] = {{"normalized", NORMALIZED},
                    {"clamp", 0},
                    {"wrap", WRAPPED},
                    {"mirror", MIRRORED},
                    {"border", BORDERED}};
    unsigned modes = 0;
    for (char *colon; (colon = strrchr(text, ':')) && !strchr(colon, ']') && !call_names_buffer(call, text);
         *colon = '\0') {
        size_t i = 0;
        while (i < COUNT(settings) && strcmp(colon + 1, settings[i].name) != 0)
            i++;
        if (i == COUNT(settings))
            return fail(ENOENT,
                        "no buffer \"%s\", and \"%s\" is not clamp, wrap, mirror, border or normalized", text,
                        colon + 1);
        modes += settings[i].flag != NORMALIZED;
        *object |= settings[i].flag;
    }
    if (modes > 1)
        return fail(EINVAL, "a texture has one address mode");
    /* The driver would clamp, and say nothing. */
    if (*object & (WRAPPED | MIRRORED) && !(*object & NORMALIZED))
        return fail(EINVAL, "CUDA wraps and mirrors only coordinates from 0 to 1: add :normalized");
    return 0;
}

static int pass_texture(struct arguments *arguments, const char *text, int object)
{
    AUTO_FREE char *name = copy_text(text);
    TRY(take_settings(arguments->call, name, &object));
    return pass_array(arguments, name, object);
}

static int pass_value(struct arguments *arguments, struct type type, const char *text)
{
    char value[ELEMENT_MAX];
    if (type_size(type) > sizeof((struct arg *)NULL)->value)
        return fail(EINVAL, "a value is limited to %zu bytes", sizeof((struct arg *)NULL)->value);
    TRY(element_parse(type, text, value));
    job_value(arguments->call->job, value, type_size(type));
    return 0;
}

static int pass_typed(struct arguments *arguments, struct type type, const char *text)
{
    const struct param *param = arguments->param;
    if (param->kind == PARAM_NUMBER && !type_equal(param->type, type))
        return fail(EINVAL, "it is %s: leave the type out to convert it", type_name(type).text);
    if ((param->kind != PARAM_NUMBER && param->kind != PARAM_UNTYPED) || param->size != type_size(type))
        return fail(EINVAL, "it is a number of %u bytes", type_size(type));
    return pass_value(arguments, type, text);
}

/* Compilers do not all say whether an enum is signed. */
static int pass_enum(struct arguments *arguments, const char *text)
{
    for (unsigned scalar = U8; scalar <= I64; scalar++) {
        if (scalars[scalar].size != arguments->param->size ||
            (scalars[scalar].family == SIGNED) != (*text == '-'))
            continue;
        if (pass_value(arguments, (struct type){(uint8_t)scalar, 1}, text) < 0)
            return fail(EINVAL, "an enum takes a number: %s", error_text());
        return 0;
    }
    return fail(EINVAL, "gpufs cannot pass an enum of %u bytes", arguments->param->size);
}

enum measure { PITCH, STRIDE, SLICE_PITCH, WIDTH, HEIGHT, DEPTH, ELEMENTS };

static int pass_measure(struct arguments *arguments, const char *name, int measure)
{
    const struct param *param = arguments->param;
    bool untyped = param->kind == PARAM_UNTYPED && (param->size == 4 || param->size == 8);
    if (!untyped && (param->kind != PARAM_NUMBER || param->type.channels != 1))
        return fail(EINVAL, "it is a number");
    struct operand *operand;
    if (measure < WIDTH)
        TRY(find_contiguous(arguments->call, name, 0, &operand));
    else
        TRY(call_slice(arguments->call, name, 0, &operand));
    struct form form = operand->content.form;
    if (form.sliced)
        form = form_make(form.type, &form.shape, LINEAR);
    struct grid grid = form_grid(&form);
    unsigned element = type_size(form.type);
    if (measure == STRIDE && grid.pitch % element != 0)
        return fail(
            EINVAL,
            "rows of %" PRIu64
            " bytes hold no whole number of elements: pass pitch:%s, or first reshape %s layout=linear",
            grid.pitch, name, name);
    uint64_t values[] = {grid.pitch, grid.pitch / element,    grid.slice, grid.width, grid.height,
                         grid.depth, shape_count(&form.shape)};
    if (measure == PITCH || measure == STRIDE)
        *APPEND(arguments->pitches, arguments->pitch_count) = grid.pitch;
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, values[measure]);
    return pass_value(arguments, untyped ? (struct type){param->size == 4 ? I32 : U64, 1} : param->type,
                      text);
}

static const struct {
    const char *prefix;
    int (*pass)(struct arguments *, const char *, int);
    int detail;
} forms[] = {
    {"ptr:", pass_pointer, true},    {"list:", pass_list, 0},
    {"pitch:", pass_measure, PITCH}, {"slicepitch:", pass_measure, SLICE_PITCH},
    {"width:", pass_measure, WIDTH}, {"height:", pass_measure, HEIGHT},
    {"depth:", pass_measure, DEPTH}, {"count:", pass_measure, ELEMENTS},
    {"tex:", pass_texture, TEXTURE}, {"texlinear:", pass_texture, LINEAR_TEXTURE},
    {"surf:", pass_array, SURFACE},
};

static int pass(struct arguments *arguments, const char *word)
{
    const struct param *param = arguments->param;
    if (param->kind == PARAM_OTHER)
        return fail(EINVAL, "gpufs cannot pass that type, or a struct from a module with no source: put the "
                            "value in a buffer");
    if (param->kind == PARAM_ENUM)
        return pass_enum(arguments, word);
    bool buffer = call_names_slice(arguments->call, word);
    if (!buffer && strcmp(word, "null") == 0)
        return pass_null(arguments);
    if (!buffer && after_prefix(word, "stride:"))
        return pass_measure(arguments, after_prefix(word, "stride:"), STRIDE);
    for (size_t i = 0; i < COUNT(forms); i++)
        if (after_prefix(word, forms[i].prefix))
            return forms[i].pass(arguments, after_prefix(word, forms[i].prefix), forms[i].detail);
    char prefix[sizeof(struct type_name)];
    size_t length = strcspn(word, ":");
    struct type type;
    snprintf(prefix, sizeof prefix, "%.*s", (int)length, word);
    if (word[length] && length < sizeof prefix && type_parse(prefix, &type) == 0)
        return pass_typed(arguments, type, word + length + 1);

    char unused[ELEMENT_MAX];
    bool number = element_parse((struct type){F64, 1}, word, unused) == 0;
    if (param->kind == PARAM_NUMBER && (number || !buffer))
        return pass_value(arguments, param->type, word);
    if (number && !buffer && param->kind == PARAM_UNTYPED)
        return fail(EINVAL, "a module with no source needs the type, as in f32:%s", word);
    if (number && !buffer)
        return fail(EINVAL, "it is a number");
    return pass_pointer(arguments, word, false);
}

static bool is_dim3(const struct param *param)
{
    return strcmp(param->text, "dim3") == 0;
}

static bool takes_members(const struct param *param, const char *word)
{
    return param->kind == PARAM_STRUCT || param->kind == PARAM_ARRAY || is_dim3(param) ||
           (param->kind == PARAM_NUMBER && param->type.channels > 1 && *word == '{');
}

/* A vector's members are its channels. */
static struct param member_of(const struct arguments *arguments, const struct param *whole, unsigned index)
{
    if (whole->kind == PARAM_STRUCT)
        return arguments->parts[whole->first + index];
    struct param member = {PARAM_NUMBER, {whole->type.scalar, 1}, .size = scalars[whole->type.scalar].size};
    snprintf(member.text, sizeof member.text, "%s", scalars[whole->type.scalar].name);
    if (whole->kind == PARAM_ARRAY)
        member = arguments->parts[whole->first];
    member.offset = index * member.size;
    return member;
}

static int pass_members(struct arguments *arguments, const struct param *whole, unsigned start, char *text);

static int pass_member(struct arguments *arguments, const struct param *whole, unsigned start, unsigned index,
                       char *text)
{
    struct param member = member_of(arguments, whole, index);
    if ((uint64_t)member.offset + member.size > whole->size)
        return fail(EPROTO, "the compiler sent a bad layout");
    if (takes_members(&member, text))
        return pass_members(arguments, &member, start + member.offset, text);
    const struct param *outer = arguments->param;
    arguments->param = &member;
    int result = pass(arguments, text);
    arguments->param = outer;
    if (result < 0)
        return fail(-result, "\"%s\", for a member of %s: %s", text, member.text, error_text());
    job_member(arguments->call->job, start + member.offset);
    return 0;
}

/* A struct may have defaults that only its source knows, so it needs every member. Arrays and dim3 may be
 * short, as in C++. */
static int pass_members(struct arguments *arguments, const struct param *whole, unsigned start, char *text)
{
    unsigned count = whole->kind == PARAM_NUMBER ? whole->type.channels : whole->count, given = 0;
    if (*text == '{' && text[strlen(text) - 1] == '}') {
        text[strlen(text) - 1] = '\0';
        text++;
    } else if (!is_dim3(whole)) {
        return fail(EINVAL, "%s takes its %u members in braces, as in {1,2.5}", whole->text, count);
    }
    for (char *item; (item = next_item(&text)) && (*(item = trim(item)) || text); given++)
        if (given < count)
            TRY(pass_member(arguments, whole, start, given, item));
    for (; is_dim3(whole) && given < count; given++)
        TRY(pass_member(arguments, whole, start, given, (char[]){"1"}));
    if (given > count || (given < count && whole->kind != PARAM_ARRAY))
        return fail(EINVAL, "%s has %u members, not %u", whole->text, count, given);
    return 0;
}

static int pass_argument(struct arguments *arguments, const char *word)
{
    const struct param *param = arguments->param;
    if (!takes_members(param, word))
        return pass(arguments, word);
    if (param->size > STRUCT_MAX)
        return fail(E2BIG, "a struct is limited to %" PRIu64 " bytes", STRUCT_MAX);
    job_struct(arguments->call->job, param->size);
    AUTO_FREE char *text = copy_text(word);
    return pass_members(arguments, param, 0, text);
}

static int check_pitches(const struct arguments *arguments)
{
    for (size_t i = 0; i < arguments->pitched_count; i++) {
        const struct operand *operand = arguments->pitched[i];
        bool passed = false;
        for (size_t k = 0; k < arguments->pitch_count; k++)
            passed |= arguments->pitches[k] == form_grid(&operand->content.form).pitch;
        if (!passed)
            return fail(EINVAL,
                        "\"%s\" is pitched, so y*w+x would be wrong: give the kernel the step from row to "
                        "row, as stride:%s in elements or pitch:%s in bytes, "
                        "or first reshape %s layout=linear",
                        operand->name, operand->name, operand->name, operand->name);
    }
    return 0;
}

int arguments_add(struct call *call, const struct program *program, char *const *words, size_t count)
{
    if (count != program->signature.param_count)
        return fail(EINVAL, "the kernel takes %zu arguments, not %zu: (%s)", program->signature.param_count,
                    count, program->types);
    struct arguments arguments = {.call = call, .parts = program->signature.parts};
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        arguments.param = &arguments.parts[i];
        result = pass_argument(&arguments, words[i]);
        if (result < 0)
            error_set("argument %zu, \"%s\", for a parameter of %s: %s", i + 1, words[i],
                      arguments.param->text, error_text());
    }
    if (result == 0)
        result = check_pitches(&arguments);
    free(arguments.pitched);
    free(arguments.pitches);
    return result;
}

int constant_add(struct call *call, const struct program *program, size_t index, const char *word)
{
    const struct param *variable = &program->signature.parts[program->signature.param_count + index];
    const char *unchecked = call_names_slice(call, word) ? NULL : after_prefix(word, "ptr:");
    struct operand *operand;
    struct content content;
    if (variable->constant)
        return fail(EINVAL, "the variable is const, so the kernel may have its values built in");
    TRY(find_contiguous(call, unchecked ?: word, READ, &operand));
    if (!unchecked)
        TRY(check_pointee(variable, operand));
    uint64_t bytes = form_bytes(&operand->content.form);
    if (bytes > variable->size)
        return fail(EINVAL, "\"%s\" has %" PRIu64 " bytes, and the variable only %u", operand->name, bytes,
                    variable->size);
    TRY(call_lend(call, &operand, 1, &content));
    if (bytes > 0)
        job_fill_variable(call_job(call), program, index, &content);
    return 0;
}
