/* The commands that compute with gpufs's own kernels. */
#include "fs/control/compute.h"

#include "fs/control/commands.h"
#include "gpu/operations/builtin.h"
#include "gpu/operations/evaluation.h"

static int is_buffer(void *call, const char *name)
{
    return call_names_slice(call, name);
}

int call_expression(struct call *call, const char *text, struct expression *expression,
                    struct operand **inputs)
{
    TRY(expression_parse(text, is_buffer, call, expression));
    for (size_t i = 0; i < expression->input_count; i++)
        TRY(call_slice(call, expression->inputs[i].name, READ, &inputs[i]));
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

int call_fit(struct call *call, struct expression *expression, struct operand **inputs,
             const struct form *out, bool search)
{
    const struct form *forms[INPUTS_MAX];
    for (size_t i = 0; i < expression->input_count; i++)
        forms[i] = &inputs[i]->content.form;
    TRY(expression_fit(expression, forms, out, search));
    if (*expression->warning)
        log_line(&call->stream->log, call->origin, "warning: %.200s: %s", call->line, expression->warning);
    return 0;
}

int call_typed_result(struct call *call, char *name, const struct form *model, struct operand **out)
{
    struct type type = model ? model->type : (struct type){0};
    char *colon = strrchr(name, ':');
    bool typed = colon && !strchr(colon, ']') && !call_names_buffer(call, name);
    if (typed) {
        TRY(type_parse(colon + 1, &type));
        *colon = '\0';
    }
    struct form form;
    if (model) {
        form = form_make(type, &model->shape, model->layout);
        if (form.layout == ARRAY && device_check_form(call->stream->device, &form) < 0)
            form = form_make(type, &model->shape, PITCHED);
    }
    TRY(call_result_slice(call, name, model ? &form : NULL, out));
    if (*out && typed && !type_equal(type, (*out)->content.form.type))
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
    TRY(has_quote ? expression_unquote(rest, quoted) : 0);
    TRY(word_next(rest, "=", &word));
    *out = has_quote ? format("%s%s", quoted, word.text ?: "") : word.text;
    if (has_quote)
        free(word.text);
    if (!*out || (*rest)[0] != '=' || (*rest)[1] == '=')
        return fail(EINVAL, "usage: %s %s", call->command->verb, call->command->usage);
    *rest += 1 + strspn(*rest + 1, " \t");
    return 0;
}

/* A missing result takes after the first input, in the shape that the inputs broadcast to. */
static int plan_map(struct call *call, char *name, const char *text, struct expression *expression)
{
    struct operand *operands[INPUTS_MAX + 1];
    struct content contents[INPUTS_MAX + 1];
    const struct form *forms[INPUTS_MAX];
    TRY(call_expression(call, text, expression, operands));
    size_t count = expression->input_count;
    for (size_t i = 0; i < count; i++)
        forms[i] = &operands[i]->content.form;
    struct form model = count ? *forms[0] : (struct form){0};
    TRY(count ? expression_shape(expression, forms, &model.shape) : 0);
    TRY(call_typed_result(call, name, count ? &model : NULL, &operands[count]));
    if (!operands[count])
        return fail(ENOENT,
                    "no buffer \"%s\", and none in the expression to take a shape from: alloc it first",
                    name);
    TRY(call_lend_all(call, operands, count + 1, contents));
    TRY(call_fit(call, expression, operands, &contents[count].form, false));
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
    TRY(call_expression(call, call->rest, expression, operands));
    size_t count = expression->input_count;
    TRY(call_slice(call, call->words[0], READ, &operands[count]));
    TRY(call_lend_all(call, operands, count + 1, contents));
    TRY(call_fit(call, expression, operands, &contents[count].form, true));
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
    result = result < 0 ? result : call_output(call, call->words[1], &text);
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
