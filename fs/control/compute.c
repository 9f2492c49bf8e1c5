/* The commands that take an expression: `map`, `reduce`, `print` and `points`. */
#include "fs/control/commands.h"

#include "fs/views/view.h"
#include "gpu/expression/result.h"
#include "gpu/operations/builtin.h"
#include "gpu/operations/reduce.h"
#include "gpu/shape/print.h"

#include <ctype.h>

#define BLANKS " \t"
#define PRINTED_VALUES_MAX 1000
/* A longer row goes on in the next line, since the log would cut it. */
#define PRINTED_LINE_BYTES 1900

static int is_buffer(void *call, const char *name)
{
    return call_names_slice(call, name);
}

static int refuse_inner_reduction(void)
{
    return fail(EINVAL, "a reduction cannot be part of an expression: reduce it into a buffer first");
}

/* `min` and `max` are also functions, of two values. */
static bool calls_a_reduction(const struct expression *expression)
{
    for (const struct token *token = expression->tokens; token->kind != END && !expression->statements;
         token++)
        if (token->kind == NAME && token_among(token + 1, "(") &&
            (token_among(token, "min max") ? token[2].kind == INPUT && token_among(token + 3, ")")
                                           : reducer_named(token->text, (size_t)token->length) != NULL))
            return true;
    return false;
}

/* Parses an expression, and finds its inputs. */
static int find_inputs(struct call *call, const char *text, struct expression *expression,
                       struct operand *inputs[INPUTS_MAX])
{
    TRY(expression_parse(text, is_buffer, call, expression));
    expression->for_gpu = !call->stream->device->backend->host;
    if (calls_a_reduction(expression))
        return refuse_inner_reduction();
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

/* `OP(EXPR)` and the options after it, as they were typed. */
struct reduction_words {
    char *expression;
    const char *axes, *q;
};

static int take_reduction_option(struct call *call, const char *word, struct reduction *reduction,
                                 struct reduction_words *words)
{
    const char *axes = after_prefix(word, "axis=");
    const char *q = reducer_takes_q(reduction->reducer) ? after_prefix(word, "q=") : NULL;
    bool keepdims = strcmp(word, "keepdims") == 0;
    if (strchr("+-*/%<>=&|?", *word))
        return refuse_inner_reduction();
    if (!axes && !q && !keepdims)
        return call_misused(call, "unexpected word", word);
    if ((axes && words->axes) || (q && words->q) || (keepdims && reduction->keepdims))
        return call_misused(call, "repeated option", word);
    words->axes = axes ?: words->axes;
    words->q = q ?: words->q;
    reduction->keepdims |= keepdims;
    return 0;
}

static int parse_q(const char *text, double *q)
{
    char *end;
    if (!text)
        return fail(EINVAL, "a quantile needs q=Q, from 0 to 1, after the closing bracket");
    *q = strtod(text, &end);
    if (end == text || *end || !(*q >= 0 && *q <= 1))
        return fail(EINVAL, "bad q \"%s\": expected one number from 0 to 1", text);
    return 0;
}

/* Takes `OP(EXPR)`, and gives what follows it. */
static int take_operation(struct call *call, struct reduction *reduction, char **expression,
                          const char **rest)
{
    const char *cursor = call->rest;
    while (isalnum((unsigned char)*cursor))
        cursor++;
    *rest = cursor + strspn(cursor, BLANKS);
    if (**rest != '(')
        return fail(EINVAL, "usage: reduce %s", call->command->usage);
    TRY(reducer_find(call->rest, (size_t)(cursor - call->rest), &reduction->reducer));
    TRY(take_argument(rest, expression));
    call_keep(call, *expression);
    return 0;
}

static int take_reduction(struct call *call, struct reduction *reduction, struct reduction_words *words)
{
    const char *cursor;
    TRY(take_operation(call, reduction, &words->expression, &cursor));
    while (*cursor) {
        struct word word;
        TRY(call_next_word(call, &cursor, "", &word));
        if (!word.text)
            break;
        TRY(take_reduction_option(call, word.text, reduction, words));
    }
    return reducer_takes_q(reduction->reducer) ? parse_q(words->q, &reduction->q) : 0;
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

/* Takes the rest of the line as a reduction, finds its inputs, and gives the form of a missing result. */
static int find_reduction(struct call *call, struct reduction *reduction, struct expression *expression,
                          struct operand **inputs, struct form *made)
{
    struct reduction_words words = {0};
    *reduction = (struct reduction){.expression = expression};
    TRY(take_reduction(call, reduction, &words));
    TRY(find_inputs(call, words.expression, expression, inputs));
    int result = describe_values(expression, &reduction->over);
    if (result == 0)
        result = parse_axes(words.axes, &reduction->over, &reduction->axes) ?: reduce_form(reduction, made);
    return expression_blame_name(expression, result);
}

/* As in `map`, a result of doubles makes doubles of the literals. */
static int fit_to_result(struct reduction *reduction, struct expression *expression, struct type result)
{
    if (!type_has_doubles(result))
        return 0;
    reduction->over.type.scalar = F64;
    return expression_fit(expression, &reduction->over, false);
}

static int find_reduced(struct call *call, const struct reduction *reduction, struct form made, char *name,
                        struct operand **out)
{
    bool typed;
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
    AUTO(expression_clear) struct expression expression = {0};
    struct reduction reduction;
    struct operand *operands[INPUTS_MAX + 1];
    struct content contents[INPUTS_MAX + 1];
    struct form made;
    char *name;
    TRY(take_assignment(call, &name));
    TRY(find_reduction(call, &reduction, &expression, operands, &made));
    size_t count = expression.input_count;
    TRY(expression_blame_name(&expression, find_reduced(call, &reduction, made, name, &operands[count])));
    TRY(fit_to_result(&reduction, &expression, operands[count]->content.form.type));
    TRY(lend_all(call, &expression, operands, contents));
    return reduce_plan(call_job(call), &contents[count], &reduction, contents);
}

static int check_printable(const struct form *form)
{
    TRY(type_check_unpacked(form->type, "print"));
    if (size_mul(shape_count(&form->shape), form->type.channels) > PRINTED_VALUES_MAX)
        return fail(EFBIG,
                    "print is limited to %d values, and the shape is %s: take a slice, or read a .txt view",
                    PRINTED_VALUES_MAX, form_axes_name(form).text);
    return 0;
}

/* In rows, as NAME.txt has them. */
static int log_values(struct call *call, const struct content *content)
{
    const struct form *form = &content->form;
    AUTO_FREE char *values = must(malloc(form_bytes(form) + 1));
    AUTO(blob_clear) struct blob text = {0};
    TRY(content_read(content, 0, form_bytes(form), values));
    FILE *out = blob_open(&text);
    values_print(form->type.scalar, values, shape_count(&form->shape) * form->type.channels,
                 form->shape.size[0] * form->type.channels, out);
    fclose(out);
    for (size_t at = 0, line = 0; at < text.size; at++) {
        if (text.bytes[at] == ' ' && at - line > PRINTED_LINE_BYTES)
            text.bytes[at] = '\n';
        if (text.bytes[at] == '\n')
            line = at;
    }
    log_output(&call->stream->log, call->reply_to, text.bytes, text.size);
    return 0;
}

/* With two arguments, `min` and `max` are the functions. */
static bool starts_with_reduction(struct call *call)
{
    struct reduction reduction = {0};
    char *expression;
    const char *rest;
    if (take_operation(call, &reduction, &expression, &rest) == 0)
        return true;
    return reduction.reducer && !after_prefix(call->rest, "min") && !after_prefix(call->rest, "max");
}

/* The value has its own type, so that nothing saturates. */
static int find_printed_values(struct call *call, struct expression *expression, struct operand **inputs,
                               struct form *form)
{
    TRY(find_inputs(call, call->rest, expression, inputs));
    struct shape none = shape_of(0, NULL);
    *form = form_make((struct type){F64, 1}, &none, LINEAR);
    TRY(expression->input_count ? describe_values(expression, form)
                                : expression_fit(expression, form, false));
    *form = form_make((struct type){expression->value.natural, form->type.channels}, &form->shape, LINEAR);
    return 0;
}

/* `reduction` is NULL for the expression's own values. Gives a reference, even if it then fails. */
static int plan_printed(struct job *job, const struct expression *expression,
                        const struct reduction *reduction, const struct content *inputs, struct form form,
                        struct content *result)
{
    TRY(job_answer(job, form, result));
    return reduction ? reduce_plan(job, result, reduction, inputs)
                     : map_plan(job, result, expression, inputs, false);
}

int command_print(struct call *call)
{
    AUTO(expression_clear) struct expression expression = {0};
    AUTO(content_clear) struct content result = {0};
    struct reduction reduction;
    struct operand *operands[INPUTS_MAX];
    struct content contents[INPUTS_MAX];
    struct form form = {0};
    bool reduces = starts_with_reduction(call);
    if (reduces) {
        TRY(find_reduction(call, &reduction, &expression, operands, &form));
        TRY(fit_to_result(&reduction, &expression, form.type));
    } else {
        TRY(find_printed_values(call, &expression, operands, &form));
    }
    TRY(check_printable(&form));
    if (!reduces && expression.token_count == 2 && expression.input_count == 1)
        return log_values(call, &operands[0]->content);
    struct stream *own;
    TRY(call_lend(call, operands, expression.input_count, contents));
    TRY(call_own_stream(call, &own));
    struct job *job = job_new(call_requester(call));
    int ran = job_run(job, own,
                      plan_printed(job, &expression, reduces ? &reduction : NULL, contents, form, &result));
    stream_unref(own);
    return ran ?: log_values(call, &result);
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
