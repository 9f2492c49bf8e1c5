/* The commands that take an expression: `map`, `reduce` and `points`. */
#include "fs/control/commands.h"

#include "gpu/expression/result.h"
#include "gpu/operations/builtin.h"
#include "gpu/operations/reduce.h"

#include <ctype.h>

#define BLANKS " \t"

static int is_buffer(void *call, const char *name)
{
    return call_names_slice(call, name);
}

/* Parses an expression, and finds its inputs. */
static int find_inputs(struct call *call, const char *text, struct expression *expression,
                       struct operand *inputs[INPUTS_MAX])
{
    TRY(expression_parse(text, is_buffer, call, expression));
    for (size_t i = 0; i < expression->input_count; i++) {
        TRY(call_slice(call, expression->inputs[i].name, READ, &inputs[i]));
        expression->inputs[i].form = &inputs[i]->content.form;
    }
    return 0;
}

/* Once the expression is fitted. The command's own operand follows the inputs. */
static int lend_all(struct call *call, const struct expression *expression, struct operand *const *operands,
                    struct content *contents)
{
    if (expression->warning)
        call_log(call, "warning: %.200s: %s", call->line, expression->warning);
    return call_lend(call, operands, expression->input_count + 1, contents);
}

/* Takes `OUT[:TYPE] =` off the call's text. The name may be in backticks, as in an expression. */
static int take_assignment(struct call *call, char **out)
{
    char quoted[INPUT_NAME_MAX];
    const char **rest = &call->rest;
    struct word word;
    bool has_quote = **rest == '`';
    if (has_quote)
        TRY(expression_unquote(rest, quoted));
    TRY(call_next_word(call, rest, "=", &word));
    *out = has_quote ? call_keep(call, format("%s%s", quoted, word.text ?: "")) : word.text;
    /* `a+= b` would otherwise make a buffer named "a+". */
    if (!*out || (*rest)[0] != '=' || (*rest)[1] == '=' || strchr("+-*/%&|^<>", (*rest)[-1]))
        return fail(EINVAL, "usage: %s %s", call->command->verb, call->command->usage);
    *rest += 1 + strspn(*rest + 1, BLANKS);
    return 0;
}

/* As call_result_slice(), for `OUT[:TYPE]`, which it cuts at the colon. A missing one takes after `model`.
 * `typed` is whether TYPE is there. */
static int find_result(struct call *call, char *name, const struct form *model, struct operand **out,
                       bool *typed)
{
    struct type type = model ? model->type : (struct type){0};
    char *colon = strrchr(name, ':');
    *typed = colon && !strchr(colon, ']') && !call_names_buffer(call, name);
    if (*typed) {
        TRY(type_parse(colon + 1, &type));
        *colon = '\0';
    }
    struct form form;
    if (model) {
        form = form_make(type, &model->shape, model->layout);
        if (form.layout == ARRAY && device_check_form(call->stream->device, &form) < 0)
            form = form_make(type, &model->shape, PITCHED);
        form.inferred = !*typed;
    }
    TRY(call_result_slice(call, name, model ? &form : NULL, out));
    if (*out && *typed && !type_equal(type, (*out)->content.form.type))
        return fail(EINVAL, "\"%s\" is %s, not %s", name, type_name((*out)->content.form.type).text,
                    type_name(type).text);
    return 0;
}

/* Gives the form of a missing result, and leaves the expression fitted to `fitted`, which is the same but for
 * what the value adds to the inputs' type. */
static int infer_result(struct expression *expression, struct form *fitted, struct form *model)
{
    const struct form *first = expression->inputs[0].form;
    struct shape shape;
    uint8_t channels;
    TRY(inputs_broadcast(expression, &shape, &channels));
    struct type type = {inputs_promote(expression), MAX(first->type.channels, channels)};
    *fitted = form_make(type, &shape, first->layout);
    TRY(expression_fit(expression, fitted, false));
    *model = *fitted;
    model->type.scalar = result_of_map(expression);
    return 0;
}

/* A type that someone named is a choice to round and saturate. One that nobody named must suit the value. */
static int check_inferred(const struct call *call, const struct expression *expression,
                          const struct operand *out)
{
    struct type type = out->content.form.type;
    const struct input_use *first = expression->inputs;
    enum scalar promoted = inputs_promote(expression);
    if (expression->value.foreign && (promoted == U64 || promoted == I64))
        return fail(EINVAL,
                    "the value may be a float or a 64-bit integer, and no type holds both: write %s:%s or "
                    "%s:f64",
                    out->name, scalars[promoted].name, out->name);
    TRY(result_check_sign(expression, expression->value.bounds, out->name));
    TRY(result_check(type, out->name, result_of_map(expression), expression->value.bounds));
    if (!call->strict || expression->input_count == 0 || type.scalar == first->form->type.scalar)
        return 0;
    struct type kept = {first->form->type.scalar, type.channels};
    return fail(EINVAL, "the result is %s, and %s is %s: write %s:%s to round and saturate, or %s:%s",
                type_name(type).text, first->name, type_name(first->form->type).text, out->name,
                type_name(kept).text, out->name, type_name(type).text);
}

int command_map(struct call *call)
{
    AUTO(expression_clear) struct expression expression = {0};
    struct operand *operands[INPUTS_MAX + 1];
    struct content contents[INPUTS_MAX + 1];
    struct form fitted, model;
    char *name;
    bool typed;
    TRY(take_assignment(call, &name));
    TRY(find_inputs(call, call->rest, &expression, operands));
    size_t count = expression.input_count;
    if (count > 0)
        TRY(infer_result(&expression, &fitted, &model));
    TRY(find_result(call, name, count ? &model : NULL, &operands[count], &typed));
    if (!operands[count])
        return expression_blame_name(
            &expression,
            fail(ENOENT, "no buffer \"%s\", and none in the expression to take a shape from: alloc it first",
                 name));
    const struct form *out = &operands[count]->content.form;
    if (count == 0 || !type_equal(out->type, fitted.type) || !shape_equal(&out->shape, &fitted.shape))
        TRY(expression_fit(&expression, out, false));
    if (out->inferred && !typed)
        TRY(expression_blame_name(&expression, check_inferred(call, &expression, operands[count])));
    TRY(lend_all(call, &expression, operands, contents));
    return map_plan(call_job(call), &contents[count], &expression, contents, false);
}

/* Takes "(EXPR)". As C's operator, a comma would silently drop what is before it. */
static int take_argument(const char **cursor, char **text)
{
    const char *start = ++*cursor;
    for (int depth = 0; depth > 0 || **cursor != ')';) {
        char mark = **cursor, name[INPUT_NAME_MAX];
        if (!mark)
            return fail(EINVAL, "the reduction lacks a closing \")\"");
        if (mark == ',' && depth == 0)
            return fail(EINVAL,
                        "a reduction takes one expression, and its options go after the closing bracket");
        depth += !!strchr("([{", mark) - !!strchr(")]}", mark);
        if (mark == '`')
            TRY(expression_unquote(cursor, name));
        else
            ++*cursor;
    }
    *text = format("%.*s", (int)((*cursor)++ - start), start);
    return 0;
}

/* Takes `OP(EXPR)` and the options after it. The caller frees `text`. */
static int take_reduction(struct call *call, struct reduction *reduction, char **text, const char **axes)
{
    const char *cursor = call->rest;
    while (isalnum((unsigned char)*cursor))
        cursor++;
    size_t length = (size_t)(cursor - call->rest);
    cursor += strspn(cursor, BLANKS);
    if (*cursor != '(')
        return fail(EINVAL, "usage: reduce %s", call->command->usage);
    TRY(reducer_find(call->rest, length, &reduction->reducer));
    TRY(take_argument(&cursor, text));
    while (*cursor) {
        struct word word;
        TRY(call_next_word(call, &cursor, "", &word));
        if (!word.text)
            break;
        const char *given = after_prefix(word.text, "axis=");
        if (!given && strcmp(word.text, "keepdims") != 0)
            return call_misused(call, "unexpected word", word.text);
        if (given ? *axes != NULL : reduction->keepdims)
            return call_misused(call, "repeated option", word.text);
        if (given)
            *axes = given;
        else
            reduction->keepdims = true;
    }
    return 0;
}

/* The values have the shape and the channels that the inputs broadcast to. The fit that gives a missing
 * result its type is for f32. */
static int describe_values(struct expression *expression, struct form *over)
{
    struct shape shape;
    struct type type = {F32, 1};
    if (expression->input_count == 0)
        return fail(EINVAL, "the expression names no buffer to take a shape from");
    for (size_t i = 0; i < expression->input_count; i++)
        TRY(type_check_unpacked(expression->inputs[i].form->type, "reduce"));
    TRY(inputs_broadcast(expression, &shape, &type.channels));
    *over = form_make(type, &shape, LINEAR);
    return expression_fit(expression, over, false);
}

static int find_reduced(struct call *call, struct reduction *reduction, const char *axes, char *name,
                        struct operand **out)
{
    struct form made;
    bool typed;
    TRY(parse_axes(axes, &reduction->over, &reduction->axes));
    TRY(reduce_form(reduction, &made));
    TRY(find_result(call, name, &made, out, &typed));
    assert(*out);
    const struct form *found = &(*out)->content.form;
    TRY(reduce_check_shape(&made, found, name));
    if (typed && scalars[made.type.scalar].family != COMPLEX)
        return 0;
    struct bounds bounds = reduce_bounds(reduction);
    if (found->inferred)
        TRY(result_check_sign(reduction->expression, bounds, name));
    /* An f32 only rounds an average or a sum of floats. */
    enum scalar single = scalars[made.type.scalar].family == COMPLEX ? C64 : F32;
    bool only_rounds = !bounds.whole && (found->type.scalar == single || found->type.scalar == C64);
    return only_rounds ? 0 : result_check(found->type, name, made.type.scalar, bounds);
}

int command_reduce(struct call *call)
{
    AUTO_FREE char *text = NULL;
    AUTO(expression_clear) struct expression expression = {0};
    struct reduction reduction = {.expression = &expression};
    struct operand *operands[INPUTS_MAX + 1];
    struct content contents[INPUTS_MAX + 1];
    const char *axes = NULL;
    char *name;
    TRY(take_assignment(call, &name));
    TRY(take_reduction(call, &reduction, &text, &axes));
    TRY(find_inputs(call, text, &expression, operands));
    size_t count = expression.input_count;
    TRY(expression_blame_name(&expression, describe_values(&expression, &reduction.over)));
    TRY(expression_blame_name(&expression, find_reduced(call, &reduction, axes, name, &operands[count])));
    /* As in `map`, a result of doubles makes doubles of the literals. */
    if (type_has_doubles(operands[count]->content.form.type)) {
        reduction.over.type.scalar = F64;
        TRY(expression_fit(&expression, &reduction.over, false));
    }
    TRY(lend_all(call, &expression, operands, contents));
    return reduce_plan(call_job(call), &contents[count], &reduction, contents);
}

int command_points(struct call *call)
{
    AUTO(expression_clear) struct expression expression = {0};
    AUTO(blob_clear) struct blob text = {0};
    struct operand *operands[INPUTS_MAX + 1];
    struct content contents[INPUTS_MAX + 1];
    struct stream *own;
    if (strcmp(call->words[2], "where") != 0)
        return fail(EINVAL, "usage: points NAME FILE where EXPR");
    TRY(call_check_output(call, call->words[1]));
    TRY(find_inputs(call, call->rest, &expression, operands));
    size_t count = expression.input_count;
    TRY(call_slice(call, call->words[0], READ, &operands[count]));
    TRY(expression_fit(&expression, &operands[count]->content.form, true));
    TRY(lend_all(call, &expression, operands, contents));
    TRY(call_own_stream(call, &own));
    FILE *out = blob_open(&text);
    int result = points_print(call_requester(call), own, &contents[count], &expression, contents, out);
    stream_unref(own);
    TRY(blob_close(out) ?: result);
    return call_output(call, call->words[1], &text);
}
