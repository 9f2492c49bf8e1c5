/* The commands that compute with gpufs's own kernels. */
#include "fs/control/compute.h"

#include "fs/control/commands.h"
#include "gpu/expression/result.h"
#include "gpu/operations/builtin.h"
#include "gpu/operations/evaluation.h"

static int is_buffer(void *call, const char *name)
{
    return call_names_slice(call, name);
}

int call_expression(struct call *call, const char *text, struct expression *expression,
                    struct operand **inputs, const struct form **forms)
{
    TRY(expression_parse(text, is_buffer, call, expression));
    for (size_t i = 0; i < expression->input_count; i++) {
        TRY(call_slice(call, expression->inputs[i].name, READ, &inputs[i]));
        forms[i] = &inputs[i]->content.form;
    }
    return 0;
}

int call_lend_all(struct call *call, struct operand **operands, size_t count, struct content *contents)
{
    for (size_t i = 0; i < count; i++) {
        const struct content *content;
        TRY(call_lend(call, operands[i], &content));
        contents[i] = *content;
    }
    return 0;
}

void call_log_warning(struct call *call, const struct expression *expression)
{
    if (expression->warning)
        log_line(&call->stream->log, call->origin, "warning: %.200s: %s", call->line, expression->warning);
}

int call_typed_result(struct call *call, char *name, const struct form *model, struct operand **out,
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

/* The name may be in backticks, as in an expression. */
int call_take_assignment(const struct call *call, char **out, const char **rest)
{
    char quoted[INPUT_NAME_MAX] = "";
    struct word word;
    *rest = call->rest;
    bool has_quote = **rest == '`';
    if (has_quote)
        TRY(expression_unquote(rest, quoted));
    TRY(word_next(rest, "=", &word));
    *out = word.text;
    if (has_quote) {
        *out = format("%s%s", quoted, word.text ?: "");
        free(word.text);
    }
    /* `a+= b` would otherwise make a buffer named "a+". */
    if (!*out || (*rest)[0] != '=' || (*rest)[1] == '=' || strchr("+-*/%&|^<>", (*rest)[-1]))
        return fail(EINVAL, "usage: %s %s", call->command->verb, call->command->usage);
    *rest += 1 + strspn(*rest + 1, " \t");
    return 0;
}

/* Gives the form of a missing result, and leaves the expression fitted to `fitted`, which is the same but for
 * what the value adds to the inputs' type. */
static int infer_result(struct expression *expression, const struct form *const *inputs, struct form *fitted,
                        struct form *model)
{
    struct shape shape;
    TRY(expression_shape(expression, inputs, &shape));
    struct type type = {inputs_promote(inputs, expression->input_count),
                        MAX(inputs[0]->type.channels, expression_channels(expression, inputs))};
    *fitted = form_make(type, &shape, inputs[0]->layout);
    TRY(expression_fit(expression, inputs, fitted, false));
    *model = *fitted;
    model->type.scalar = result_of_map(expression, inputs);
    return 0;
}

/* A type that someone named is a choice to round and saturate. One that nobody named must suit the value. */
static int check_inferred(const struct expression *expression, const struct form *const *inputs,
                          const struct operand *out)
{
    struct type type = out->content.form.type;
    enum scalar promoted = inputs_promote(inputs, expression->input_count);
    if (expression->value.foreign && (promoted == U64 || promoted == I64))
        return fail(EINVAL,
                    "the value may be a float or a 64-bit integer, and no type holds both: write %s:%s or "
                    "%s:f64",
                    out->name, scalars[promoted].name, out->name);
    TRY(result_check(type, out->name, result_of_map(expression, inputs), expression->value.bounds));
    if (!command_is_strict() || expression->input_count == 0 || type.scalar == inputs[0]->type.scalar)
        return 0;
    struct type first = {inputs[0]->type.scalar, type.channels};
    return fail(EINVAL, "the result is %s, and %s is %s: write %s:%s to round and saturate, or %s:%s",
                type_name(type).text, expression->inputs[0].name, type_name(inputs[0]->type).text, out->name,
                type_name(first).text, out->name, type_name(type).text);
}

static int plan_map(struct call *call, char *name, const char *text, struct expression *expression)
{
    struct operand *operands[INPUTS_MAX + 1];
    struct content contents[INPUTS_MAX + 1];
    const struct form *forms[INPUTS_MAX];
    struct form fitted, model;
    bool typed;
    TRY(call_expression(call, text, expression, operands, forms));
    size_t count = expression->input_count;
    if (count > 0)
        TRY(infer_result(expression, forms, &fitted, &model));
    TRY(call_typed_result(call, name, count ? &model : NULL, &operands[count], &typed));
    if (!operands[count])
        return fail(ENOENT,
                    "no buffer \"%s\", and none in the expression to take a shape from: alloc it first",
                    name);
    const struct form *out = &operands[count]->content.form;
    if (count == 0 || !type_equal(out->type, fitted.type) || !shape_equal(&out->shape, &fitted.shape))
        TRY(expression_fit(expression, forms, out, false));
    if (out->inferred && !typed)
        TRY(expression_blame_name(expression, check_inferred(expression, forms, operands[count])));
    call_log_warning(call, expression);
    TRY(call_lend_all(call, operands, count + 1, contents));
    return map_plan(call_job(call), &contents[count], expression, contents);
}

int command_map(struct call *call)
{
    const char *text;
    char *out = NULL;
    int result = call_take_assignment(call, &out, &text);
    if (result == 0) {
        struct expression expression;
        result = plan_map(call, out, text, &expression);
        expression_clear(&expression);
    }
    free(out);
    return result;
}

/* The search has a stream of its own, so that it waits only for the work that its buffers depend on. */
static int list_points(struct call *call, struct expression *expression, FILE *out)
{
    struct operand *operands[INPUTS_MAX + 1];
    struct content contents[INPUTS_MAX + 1];
    const struct form *forms[INPUTS_MAX];
    TRY(call_expression(call, call->rest, expression, operands, forms));
    size_t count = expression->input_count;
    TRY(call_slice(call, call->words[0], READ, &operands[count]));
    TRY(call_lend_all(call, operands, count + 1, contents));
    TRY(expression_fit(expression, forms, &contents[count].form, true));
    call_log_warning(call, expression);
    TRY(call_check_unchanged(call));
    struct stream *own = stream_new(call->stream->device, call->user);
    call_copy_lent(call, own);
    int result = points_print(call_requester(call), own, &contents[count], expression, contents, out);
    stream_unref(own);
    return result;
}

int command_points(struct call *call)
{
    if (strcmp(call->words[2], "where") != 0)
        return fail(EINVAL, "usage: points NAME FILE where EXPR");
    TRY(call_check_output(call, call->words[1]));
    struct expression *expression = NEW(struct expression);
    struct blob text;
    FILE *out = blob_open(&text);
    int result = list_points(call, expression, out);
    result = blob_close(out) ?: result;
    if (result == 0)
        result = call_output(call, call->words[1], &text);
    blob_clear(&text);
    expression_clear(expression);
    free(expression);
    return result;
}

int command_matmul(struct call *call)
{
    struct operand *operands[3];
    struct content contents[3];
    struct form form;
    TRY(call_slice(call, call->words[0], READ, &operands[0]));
    TRY(call_slice(call, call->words[1], READ, &operands[1]));
    TRY(matmul_form(&operands[0]->content.form, &operands[1]->content.form, &form));
    TRY(call_result_slice(call, call->words[2], &form, &operands[2]));
    TRY(call_lend_all(call, operands, 3, contents));
    return matmul_plan(call_job(call), &contents[2], &contents[0], &contents[1]);
}

int command_transpose(struct call *call)
{
    struct operand *operands[2];
    struct content contents[2];
    struct form form;
    TRY(call_slice(call, call->words[0], READ, &operands[0]));
    TRY(transpose_form(&operands[0]->content.form, &form));
    TRY(call_result_slice(call, call->words[1], &form, &operands[1]));
    TRY(call_lend_all(call, operands, 2, contents));
    return transpose_plan(call_job(call), &contents[1], &contents[0]);
}
