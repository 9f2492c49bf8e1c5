/* `diff`: one sweep counts the values that differ, and finds the largest error. */
#include "gpu/operations/difference.h"

#include "gpu/kernels/gpufs_summary.h"
#include "gpu/operations/copy.h"
#include "gpu/operations/sweep.h"

#include <math.h>

/* 0 where numpy.isclose holds, with NaN equal to NaN. An infinite b would allow any error, but the
 * subtraction then gives NaN. */
#define ERROR_OF                                                                                             \
    "a == b || (a != a && b != b) || abs(a - b) - (%.17e + %.17e * abs(b)) <= 0 ? 0.0 : 1.0 * abs(a - b)"

int tolerance_parse(const char *what, const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    if (end == text || *end || signbit(*value) || !isfinite(*value))
        return fail(EINVAL, "bad %s \"%s\": expected a finite number, 0 or more", what, text);
    return 0;
}

static bool is_packed(const struct form *form)
{
    return scalars[form->type.scalar].packed > 0;
}

bool difference_comparable(const struct form *a, const struct form *b, FILE *out)
{
    uint64_t sizes[2][AXES_MAX + 1];
    if ((is_packed(a) || is_packed(b)) && !type_equal(a->type, b->type))
        fprintf(out, "the types are %s and %s", type_name(a->type).text, type_name(b->type).text);
    else if (form_sizes(a, sizes[0]) != form_sizes(b, sizes[1]) ||
             memcmp(sizes[0], sizes[1], sizeof *sizes) != 0)
        fprintf(out, "the shapes are %s and %s", form_axes_name(a).text, form_axes_name(b).text);
    else
        return true;
    return false;
}

/* For a form that has room for another axis. */
static void make_channels_an_axis(struct form *form)
{
    uint64_t sizes[AXES_MAX + 1];
    struct slice slice = form_slice(form);
    memmove(slice.stride + 1, slice.stride, sizeof slice.stride - sizeof *slice.stride);
    slice.stride[0] = slice.channel;
    unsigned axes = form_sizes(form, sizes);
    form->shape = shape_of(axes, sizes);
    form->type.channels = 1;
    form->slice = slice;
    form->sliced = true;
}

/* Gives both the same shape and channels. The values keep their order. */
static void align(struct content both[2])
{
    struct form *a = &both[0].form, *b = &both[1].form;
    for (size_t i = 0; i < 2; i++)
        if (is_packed(&both[i].form))
            both[i] = content_as_bits(&both[i]);
    if (sweep_can_flatten(a) && sweep_can_flatten(b)) {
        *a = sweep_flatten(a);
        *b = sweep_flatten(b);
    } else if (a->type.channels != b->type.channels) {
        make_channels_an_axis(a->type.channels > 1 ? a : b);
    }
}

static int plan(struct job *job, const struct content given[2], struct tolerance tolerance)
{
    struct content both[] = {given[0], given[1]};
    align(both);
    struct form over = form_make((struct type){F64, both[0].form.type.channels}, &both[0].form.shape, LINEAR);
    AUTO_FREE char *text = format(ERROR_OF, tolerance.absolute, tolerance.relative);
    AUTO(expression_clear) struct expression error = {0};
    struct sweep sweep = {
        .reducer = "differing<value_t>", .result = "difference", .reducer_bytes = sizeof(struct difference)};
    TRY(expression_of(&error, text, &both[0].form, &both[1].form, &over));
    TRY(evaluation_begin(&sweep.evaluation, job, &error, both, &over, NULL));
    sweep_arrange(&sweep, job->requester.stream->device, ALL_AXES, NULL);
    TRY(sweep_reduce(&sweep, job));
    job_result(job, sizeof(struct difference));
    return 0;
}

/* As an index that gives that value. */
static void print_place(const struct form *form, uint64_t position, FILE *out)
{
    uint64_t sizes[AXES_MAX + 1], index[AXES_MAX + 1];
    unsigned axes = form_sizes(form, sizes);
    for (unsigned axis = 0; axis < axes; position /= sizes[axis++])
        index[axis] = position % sizes[axis];
    for (unsigned axis = axes; axis-- > 0;)
        fprintf(out, "%s%" PRIu64 "%s", axis == axes - 1 ? " at [" : ",", index[axis], axis == 0 ? "]" : "");
}

int difference_print(struct requester requester, struct stream *own, const struct content both[2],
                     struct tolerance tolerance, FILE *out)
{
    const struct form *form = &both[0].form;
    if (form_bytes(form) == 0)
        return 0;
    if (is_packed(form))
        tolerance = (struct tolerance){0, 0};
    struct job *job = job_new(requester);
    TRY(job_run(job, own, plan(job, both, tolerance)));
    if (own->result.size != sizeof(struct difference))
        return fail(EIO, "a reset dropped the work");
    const struct difference *found = (const struct difference *)own->result.bytes;
    if (found->count > 0 && is_packed(form)) {
        fprintf(out, "%lld of %" PRIu64 " bytes", found->count, form_bytes(form));
    } else if (found->count > 0) {
        fprintf(out, "%lld of %" PRIu64 " values, by up to %g", found->count,
                shape_count(&form->shape) * form->type.channels, found->largest);
        print_place(form, (uint64_t)found->position, out);
    }
    return 0;
}
