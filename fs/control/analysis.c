/* The commands that analyse a buffer on its device. */
#include "fs/control/commands.h"

#include "fs/control/compute.h"
#include "gpu/expression/result.h"
#include "gpu/operations/evaluation.h"
#include "gpu/operations/fft.h"
#include "gpu/operations/reduce.h"

#include <ctype.h>
#include <math.h>

#define DEFAULT_BINS 256

#define BLANKS " \t"

/* Gives a bit for each axis, as form_sizes() counts them. With no text, that is all of them. */
static int parse_axes(const char *text, const struct form *form, unsigned *axes)
{
    uint64_t sizes[AXES_MAX + 1], number;
    unsigned count = form_sizes(form, sizes);
    *axes = text ? 0 : (1U << count) - 1;
    for (const char *cursor = text; cursor; cursor = *cursor ? cursor + 1 : NULL) {
        bool negative = *cursor == '-';
        cursor += negative;
        if (!scan_count(&cursor, &number) || (*cursor && *cursor != ','))
            return fail(EINVAL, "bad axis \"%s\": expected N, or N,N and so on", text);
        if (number == 0)
            negative = false;
        if (number - negative >= count)
            return fail(EINVAL, "there is no axis %s%" PRIu64 " in the shape %s", negative ? "-" : "", number,
                        form_axes_name(form).text);
        unsigned bit = 1U << (negative ? number - 1 : count - 1 - number);
        if (*axes & bit)
            return fail(EINVAL, "axis=%s names an axis twice", text);
        *axes |= bit;
    }
    return 0;
}

/* What a line of `reduce` says. */
struct request {
    struct reduction reduction;
    struct expression expression;
    char *out, *text, *axes;
};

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

static int take_option(const struct call *call, const char *word, struct request *request)
{
    const char *axes = after_prefix(word, "axis=");
    bool known = axes || strcmp(word, "keepdims") == 0;
    if (!known || (axes ? request->axes != NULL : request->reduction.keepdims))
        return fail(EINVAL, "%s \"%s\"; usage: reduce %s", known ? "repeated option" : "unexpected word",
                    word, call->command->usage);
    if (axes)
        request->axes = copy_text(axes);
    else
        request->reduction.keepdims = true;
    return 0;
}

static int parse_request(const struct call *call, struct request *request)
{
    const char *name, *cursor;
    TRY(call_take_assignment(call, &request->out, &name));
    for (cursor = name; isalnum((unsigned char)*cursor);)
        cursor++;
    size_t length = (size_t)(cursor - name);
    cursor += strspn(cursor, BLANKS);
    if (*cursor != '(')
        return fail(EINVAL, "usage: reduce %s", call->command->usage);
    TRY(reducer_find(name, length, &request->reduction.reducer));
    TRY(take_argument(&cursor, &request->text));
    while (*cursor) {
        struct word word;
        TRY(word_next(&cursor, "", &word));
        int result = word.text ? take_option(call, word.text, request) : 0;
        free(word.text);
        TRY(result);
    }
    return 0;
}

/* The values have the shape and the channels that the inputs broadcast to. The fit that gives a missing
 * result its type is for f32. */
static int describe_values(struct request *request, const struct form *const *inputs)
{
    struct expression *expression = &request->expression;
    struct shape shape;
    if (expression->input_count == 0)
        return fail(EINVAL, "the expression names no buffer to take a shape from");
    for (size_t i = 0; i < expression->input_count; i++)
        TRY(type_check_unpacked(inputs[i]->type, "reduce"));
    TRY(expression_shape(expression, inputs, &shape));
    struct type type = {F32, expression_channels(expression, inputs)};
    request->reduction.over = form_make(type, &shape, LINEAR);
    request->reduction.expression = expression;
    return expression_fit(expression, inputs, &request->reduction.over, false);
}

static int find_result(struct call *call, struct request *request, const struct form *const *inputs,
                       struct operand **out)
{
    struct reduction *reduction = &request->reduction;
    struct form made;
    bool typed;
    TRY(describe_values(request, inputs));
    TRY(parse_axes(request->axes, &reduction->over, &reduction->axes));
    TRY(reduce_form(reduction, inputs[0], &made));
    TRY(call_typed_result(call, request->out, &made, out, &typed));
    const struct form *found = &(*out)->content.form;
    TRY(reduce_check_shape(&made, found, request->out));
    if (typed && scalars[made.type.scalar].family != COMPLEX)
        return 0;
    return result_check(found->type, request->out, made.type.scalar, reduce_bounds(reduction));
}

static int plan_reduce(struct call *call, struct request *request)
{
    struct reduction *reduction = &request->reduction;
    struct expression *expression = &request->expression;
    struct operand *operands[INPUTS_MAX + 1];
    struct content contents[INPUTS_MAX + 1];
    const struct form *forms[INPUTS_MAX];
    TRY(parse_request(call, request));
    TRY(call_expression(call, request->text, expression, operands, forms));
    size_t count = expression->input_count;
    TRY(expression_blame_name(expression, find_result(call, request, forms, &operands[count])));
    /* As in `map`, a result of doubles makes doubles of the literals. */
    if (type_has_doubles(operands[count]->content.form.type)) {
        reduction->over.type.scalar = F64;
        TRY(expression_fit(expression, forms, &reduction->over, false));
    }
    call_log_warning(call, expression);
    TRY(call_lend_all(call, operands, count + 1, contents));
    return reduce_plan(call_job(call), &contents[count], reduction, contents);
}

int command_reduce(struct call *call)
{
    struct request *request = NEW(struct request);
    int result = plan_reduce(call, request);
    expression_clear(&request->expression);
    free(request->out);
    free(request->text);
    free(request->axes);
    free(request);
    return result;
}

static int parse_limits(const char *text, double range[2])
{
    char *middle, *end = NULL;
    range[0] = strtod(text, &middle);
    if (middle != text && *middle == ':')
        range[1] = strtod(middle + 1, &end);
    if (!end || end == middle + 1 || *end || !isfinite(range[0]) || !isfinite(range[1]) ||
        range[0] > range[1])
        return fail(EINVAL, "bad range \"%s\": expected LO:HI, both finite, with LO at most HI", text);
    return 0;
}

int command_hist(struct call *call)
{
    const char *bins_text = call_option(call, "bins"), *range_text = call_option(call, "range");
    uint64_t bins = DEFAULT_BINS;
    double range[2];
    if (bins_text)
        TRY(parse_count("bins", bins_text, &bins));
    if (bins == 0 || bins > BINS_MAX)
        return fail(EINVAL, "bad bins \"%s\": expected 1 to %" PRIu64, bins_text, BINS_MAX);
    if (range_text)
        TRY(parse_limits(range_text, range));
    struct shape shape = shape_of(1, &bins);
    struct form form = form_make((struct type){U64, 1}, &shape, LINEAR);
    struct operand *operands[2];
    struct content contents[2];
    TRY(call_slice(call, call->words[0], READ, &operands[0]));
    TRY(call_result_slice(call, call->words[1], &form, &operands[1]));
    const struct form *found = &operands[1]->content.form;
    if (!type_equal(found->type, form.type) || !shape_equal(&found->shape, &shape))
        return fail(EINVAL, "the counts are u64 of shape %" PRIu64 ", but \"%s\" is %s of shape %s", bins,
                    call->words[1], type_name(found->type).text, shape_spelled(&found->shape).text);
    TRY(call_lend_all(call, operands, 2, contents));
    return hist_plan(call_job(call), &contents[1], &contents[0], range_text ? range : NULL);
}

int command_fft(struct call *call)
{
    bool inverse = call->word_count > 2;
    if (inverse && strcmp(call->words[2], "inverse") != 0)
        return fail(EINVAL, "unexpected word \"%s\"; usage: fft %s", call->words[2], call->command->usage);
    struct operand *operands[2];
    struct content contents[2];
    struct form made;
    unsigned axes;
    TRY(call_slice(call, call->words[0], READ, &operands[0]));
    TRY(parse_axes(call_option(call, "axis"), &operands[0]->content.form, &axes));
    TRY(fft_form(&operands[0]->content.form, axes, &made));
    bool widens = made.type.scalar == C128 && !type_has_doubles(operands[0]->content.form.type);
    if (widens && command_is_strict() && !call_names_slice(call, call->words[1]))
        return fail(EINVAL, "the result is c128: alloc \"%s\" first, as c64 or c128", call->words[1]);
    TRY(call_result_slice(call, call->words[1], &made, &operands[1]));
    const struct form *out = &operands[1]->content.form;
    if (scalars[out->type.scalar].family != COMPLEX)
        return fail(EINVAL, "a transform goes into c64 or c128, and \"%s\" is %s", call->words[1],
                    type_name(out->type).text);
    if (out->type.channels != made.type.channels || !shape_equal(&out->shape, &made.shape))
        return fail(EINVAL, "the result has the shape %s, but \"%s\" has %s", form_axes_name(&made).text,
                    call->words[1], form_axes_name(out).text);
    TRY(call_lend_all(call, operands, 2, contents));
    return fft_plan(call_job(call), &contents[1], &contents[0], axes, inverse);
}
