/* The commands that compute from buffers alone, with no expression. */
#include "fs/control/commands.h"

#include "fs/views/shown.h"
#include "gpu/operations/builtin.h"
#include "gpu/operations/difference.h"
#include "gpu/operations/lines.h"
#include "gpu/operations/reduce.h"

#include <math.h>

#define DEFAULT_BINS 256

int parse_axes(const char *text, const struct form *form, unsigned *axes)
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

int find_exact_result(struct call *call, const char *name, const struct form *form, struct operand **operand)
{
    TRY(call_result_slice(call, name, form, operand));
    const struct form *found = &(*operand)->content.form;
    if (!type_equal(found->type, form->type) || !shape_equal(&found->shape, &form->shape))
        return fail(EINVAL, "the result is %s of shape %s, but \"%s\" is %s of shape %s",
                    type_name(form->type).text, shape_numpy(&form->shape).text, name,
                    type_name(found->type).text, shape_numpy(&found->shape).text);
    return 0;
}

/* The last of `count` operands is the result, which is the last word that the command must have. */
static int lend_with_result(struct call *call, struct operand **operands, size_t count,
                            const struct form *form, struct content *contents)
{
    TRY(find_exact_result(call, call->words[call->command->least - 1], form, &operands[count - 1]));
    return call_lend(call, operands, count, contents);
}

/* Gives a bit for each of `flags` that is among the words past those that the command must have. */
static int parse_flags(const struct call *call, const char *const *flags, unsigned *given)
{
    *given = 0;
    for (size_t i = (size_t)call->command->least; i < call->word_count; i++) {
        unsigned flag = 0;
        while (flags[flag] && strcmp(flags[flag], call->words[i]) != 0)
            flag++;
        if (!flags[flag] || *given >> flag & 1)
            return call_misused(call, "unexpected word", call->words[i]);
        *given |= 1U << flag;
    }
    return 0;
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
    const char *weights = call_option(call, "weights");
    struct form form = form_make((struct type){weights ? F64 : U64, 1}, &shape, LINEAR);
    struct operand *operands[3];
    struct content contents[3];
    size_t count = 0;
    TRY(call_slice(call, call->words[0], READ, &operands[count++]));
    if (weights)
        TRY(call_slice(call, weights, READ, &operands[count++]));
    TRY(lend_with_result(call, operands, count + 1, &form, contents));
    return hist_plan(call_job(call), &contents[count], &contents[0], weights ? &contents[1] : NULL,
                     range_text ? range : NULL);
}

/* Finds the source of a command that works along one axis, which defaults to the last. */
static int find_lines(struct call *call, struct operand **source, unsigned *axis)
{
    const char *text = call_option(call, "axis") ?: "-1";
    unsigned axes;
    TRY(call_slice(call, call->words[0], READ, source));
    TRY(parse_axes(text, &(*source)->content.form, &axes));
    if (axes & (axes - 1))
        return fail(EINVAL, "bad axis \"%s\": %s works along one", text, call->command->verb);
    *axis = (unsigned)__builtin_ctz(axes);
    return 0;
}

int command_sort(struct call *call)
{
    enum { DESCENDING = 1, INDICES = 2 };
    struct operand *operands[2];
    struct content contents[2];
    struct form form;
    unsigned flags, axis;
    TRY(parse_flags(call, (const char *[]){"descending", "indices", NULL}, &flags));
    TRY(find_lines(call, &operands[0], &axis));
    TRY(sort_form(&operands[0]->content.form, axis, flags & INDICES, &form));
    TRY(lend_with_result(call, operands, 2, &form, contents));
    return sort_plan(call_job(call), &contents[1], &contents[0], axis, flags & DESCENDING, flags & INDICES);
}

int command_cumsum(struct call *call)
{
    struct operand *operands[2];
    struct content contents[2];
    struct form form;
    unsigned axis;
    TRY(find_lines(call, &operands[0], &axis));
    TRY(cumsum_form(&operands[0]->content.form, &form));
    TRY(lend_with_result(call, operands, 2, &form, contents));
    return cumsum_plan(call_job(call), &contents[1], &contents[0], axis);
}

int command_label(struct call *call)
{
    struct operand *operands[2];
    struct content contents[2];
    struct form form;
    unsigned diagonal;
    TRY(parse_flags(call, (const char *[]){"diagonal", NULL}, &diagonal));
    TRY(call_slice(call, call->words[0], READ, &operands[0]));
    TRY(label_form(&operands[0]->content.form, &form));
    TRY(lend_with_result(call, operands, 2, &form, contents));
    return label_plan(call_job(call), &contents[1], &contents[0], diagonal);
}

int command_fft(struct call *call)
{
    unsigned inverse;
    TRY(parse_flags(call, (const char *[]){"inverse", NULL}, &inverse));
    struct operand *operands[2];
    struct content contents[2];
    struct form made;
    unsigned axes;
    TRY(call_slice(call, call->words[0], READ, &operands[0]));
    TRY(parse_axes(call_option(call, "axis"), &operands[0]->content.form, &axes));
    TRY(fft_form(&operands[0]->content.form, axes, &made));
    bool widens = made.type.scalar == C128 && !type_has_doubles(operands[0]->content.form.type);
    if (widens && call->strict && !call_names_slice(call, call->words[1]))
        return fail(EINVAL, "the result is c128: alloc \"%s\" first, as c64 or c128", call->words[1]);
    TRY(call_result_slice(call, call->words[1], &made, &operands[1]));
    const struct form *out = &operands[1]->content.form;
    if (scalars[out->type.scalar].family != COMPLEX)
        return fail(EINVAL, "a transform goes into c64 or c128, and \"%s\" is %s", call->words[1],
                    type_name(out->type).text);
    if (out->type.channels != made.type.channels || !shape_equal(&out->shape, &made.shape))
        return fail(EINVAL, "the result has the shape %s, but \"%s\" has %s", form_axes_name(&made).text,
                    call->words[1], form_axes_name(out).text);
    TRY(call_lend(call, operands, 2, contents));
    return fft_plan(call_job(call), &contents[1], &contents[0], axes, inverse);
}

int command_matmul(struct call *call)
{
    struct operand *operands[3];
    struct content contents[3];
    struct form form;
    TRY(call_slice(call, call->words[0], READ, &operands[0]));
    TRY(call_slice(call, call->words[1], READ, &operands[1]));
    TRY(matmul_form(&operands[0]->content.form, &operands[1]->content.form, &form));
    TRY(lend_with_result(call, operands, 3, &form, contents));
    return matmul_plan(call_job(call), &contents[2], &contents[0], &contents[1]);
}

int command_transpose(struct call *call)
{
    struct operand *operands[2];
    struct content contents[2];
    struct form form;
    TRY(call_slice(call, call->words[0], READ, &operands[0]));
    TRY(transpose_form(&operands[0]->content.form, &form));
    TRY(lend_with_result(call, operands, 2, &form, contents));
    return transpose_plan(call_job(call), &contents[1], &contents[0]);
}

/* What is on another device comes over as a private copy. */
static int bring(struct call *call, struct operand *operand, struct content *content)
{
    if (path_device(operand_path(operand)) == call->stream->device)
        return call_lend(call, &operand, 1, content);
    struct form form = form_make(operand->content.form.type, &operand->content.form.shape, LINEAR);
    if (!operand->lent.storage)
        TRY(content_create(call->stream->device, call->user->uid, &form, &operand->lent));
    *content = operand->lent;
    return 0;
}

static int compare(struct call *call, FILE *out)
{
    struct tolerance tolerance;
    struct operand *operands[2];
    struct content both[2];
    TRY(tolerance_parse("rtol", call_option(call, "rtol") ?: "0", &tolerance.relative));
    TRY(tolerance_parse("atol", call_option(call, "atol") ?: "0", &tolerance.absolute));
    for (size_t i = 0; i < 2; i++)
        TRY(call_slice(call, call->words[i], READ, &operands[i]));
    if (!difference_comparable(&operands[0]->content.form, &operands[1]->content.form, out))
        return 0;
    for (size_t i = 0; i < 2; i++)
        TRY(bring(call, operands[i], &both[i]));
    struct stream *own;
    TRY(call_own_stream(call, &own));
    int result = difference_print(call_requester(call), own, both, tolerance, out);
    stream_unref(own);
    return result;
}

int command_diff(struct call *call)
{
    AUTO(blob_clear) struct blob text = {0};
    FILE *out = blob_open(&text);
    int result = compare(call, out);
    fclose(out);
    if (result == 0 && text.size > 0)
        call_log(call, "diff %.200s %.200s: %s", call->words[0], call->words[1], text.bytes);
    return result;
}

int command_png(struct call *call)
{
    struct picture_options options = {0};
    struct operand *operand;
    AUTO(blob_clear) struct blob png = {0};
    for (size_t i = 0; i < OPTIONS_MAX; i++)
        if (call->options[i])
            TRY(picture_option_parse(call->command->options[i], call->options[i], &options));
    if (call->word_count > 2)
        TRY(picture_option_parse(call->words[2], NULL, &options));
    TRY(call_slice(call, call->words[0], READ, &operand));
    TRY(call_check_output(call, call->words[1]));
    TRY(shown_make(operand_path(operand)->node, call->user, &operand->content, &options, GPUFS_LOOK_PNG,
                   &png));
    return call_output(call, call->words[1], &png);
}
