/* The reductions: what each one gives, and the steps of `reduce`, `hist` and `.stats`. */
#include "gpu/operations/reduce.h"

#include "gpu/expression/result.h"
#include "gpu/kernels/gpufs_summary.h"
#include "gpu/operations/copy.h"
#include "gpu/operations/sweep.h"

#define VALUES_WORTH_A_BIN 32
#define SMALL_REDUCER_BYTES 32

/* What NumPy makes the result's type from. */
enum outcome { TOTAL, AVERAGE, SPREAD, ONE_OF_THEM, POSITION, TRUTH, MEDIAN, QUANTILE };

static const struct reducer {
    const char *name;
    enum outcome outcome;
    const char *code; /* from gpufs_reducers.cuh, or NULL for a quantile */
} reducers[] = {
    {"sum", TOTAL, "adding<value_t, false, false>"},
    {"mean", AVERAGE, "adding<value_t, false, true>"},
    {"std", SPREAD, "deviation<value_t, false>"},
    {"min", ONE_OF_THEM, "extreme<value_t, false, false, false>"},
    {"max", ONE_OF_THEM, "extreme<value_t, false, true, false>"},
    {"argmin", POSITION, "extreme<value_t, false, false, true>"},
    {"argmax", POSITION, "extreme<value_t, false, true, true>"},
    {"any", TRUTH, "seeking<value_t, true>"},
    {"all", TRUTH, "seeking<value_t, false>"},
    {"nansum", TOTAL, "adding<value_t, true, false>"},
    {"nanmean", AVERAGE, "adding<value_t, true, true>"},
    {"nanstd", SPREAD, "deviation<value_t, true>"},
    {"nanmin", ONE_OF_THEM, "extreme<value_t, true, false, false>"},
    {"nanmax", ONE_OF_THEM, "extreme<value_t, true, true, false>"},
    {"median", MEDIAN, NULL},
    {"quantile", QUANTILE, NULL},
    {"nanmedian", MEDIAN, NULL},
    {"nanquantile", QUANTILE, NULL},
};

const struct reducer *reducer_named(const char *name, size_t length)
{
    for (const struct reducer *reducer = reducers; reducer < reducers + COUNT(reducers); reducer++)
        if (strlen(reducer->name) == length && memcmp(reducer->name, name, length) == 0)
            return reducer;
    return NULL;
}

int reducer_find(const char *name, size_t length, const struct reducer **reducer)
{
    char known[192] = "";
    *reducer = reducer_named(name, length);
    if (*reducer)
        return 0;
    for (size_t i = 0; i < COUNT(reducers); i++)
        snprintf(known + strlen(known), sizeof known - strlen(known), " %s", reducers[i].name);
    return fail(EINVAL, "unknown reduction \"%.*s\": expected one of%s", (int)MIN(length, 100), name, known);
}

bool reducer_takes_q(const struct reducer *reducer)
{
    return reducer->outcome == QUANTILE;
}

/* NumPy has no floats of 8 bits and no bf16, and sees them as f32. A sum soon outgrows an f16. */
static enum scalar result_scalar(enum outcome outcome, enum scalar of)
{
    enum family family = scalars[of].family;
    if (outcome == ONE_OF_THEM)
        return of;
    if (outcome == POSITION || outcome == TRUTH)
        return outcome == TRUTH ? BOOL : I64;
    if (family == COMPLEX && outcome == SPREAD)
        return of == C64 ? F32 : F64;
    if (family == COMPLEX || (of == F16 && outcome != TOTAL) || of == F64)
        return of;
    if (family == FLOATING)
        return F32;
    if (outcome == TOTAL)
        return family == UNSIGNED ? U64 : I64;
    return F64;
}

enum scalar scalar_of_sum(enum scalar of)
{
    return result_scalar(TOTAL, of);
}

int reduce_form(const struct reduction *reduction, struct form *out)
{
    const struct form *over = &reduction->over;
    const struct reducer *reducer = reduction->reducer;
    uint64_t sizes[AXES_MAX + 1], kept[AXES_MAX + 1];
    unsigned count = form_sizes(over, sizes), axes = 0;
    bool keeps_channels = over->type.channels > 1 && !(reduction->axes & 1);
    if (size_mul(shape_count(&over->shape), over->type.channels) > BYTES_MAX)
        return fail(EFBIG, "a reduction is limited to 2^48 values, and the shape is %s",
                    form_axes_name(over).text);
    for (unsigned axis = keeps_channels; axis < count; axis++) {
        bool reduced = reduction->axes >> axis & 1;
        if (reduced && sizes[axis] == 0 && (reducer->outcome == ONE_OF_THEM || reducer->outcome == POSITION))
            return fail(EINVAL, "%s has no values to choose from in the shape %s", reducer->name,
                        form_axes_name(over).text);
        if (!reduced || reduction->keepdims)
            kept[axes++] = reduced ? 1 : sizes[axis];
    }
    if (axes > AXES_MAX)
        return fail(EINVAL, "the result would have more than %d axes: leave keepdims out", AXES_MAX);
    const struct expression *expression = reduction->expression;
    bool bare = expression->token_count == 2;
    enum scalar scalar = result_scalar(reducer->outcome, bare ? expression->inputs[0].form->type.scalar
                                                              : expression->value.natural);
    if (!reducer->code && scalars[scalar].family == COMPLEX)
        return fail(EINVAL, "%s takes no complex values: use abs, real, imag or arg first", reducer->name);
    struct shape shape = shape_of(axes, kept);
    shape.as_extent = over->shape.as_extent && axes > 1;
    *out =
        form_make((struct type){(uint8_t)scalar, keeps_channels ? over->type.channels : 1}, &shape, LINEAR);
    return 0;
}

/* As in an assignment in NumPy, leading axes of one element do not count. */
int reduce_check_shape(const struct form *made, const struct form *out, const char *name)
{
    uint64_t wanted[AXES_MAX + 1], found[AXES_MAX + 1];
    form_sizes(made, wanted);
    form_sizes(out, found);
    TRY(type_check_unpacked(out->type, "reduce"));
    if (memcmp(wanted, found, sizeof wanted) != 0)
        return fail(EINVAL, "the result has the shape %s, but \"%s\" has %s", form_axes_name(made).text, name,
                    form_axes_name(out).text);
    return 0;
}

struct bounds reduce_bounds(const struct reduction *reduction)
{
    enum outcome outcome = reduction->reducer->outcome;
    struct bounds values = reduction->expression->value.bounds;
    uint64_t sizes[AXES_MAX + 1];
    long double count = 1;
    for (unsigned axis = form_sizes(&reduction->over, sizes); axis-- > 0;)
        if (reduction->axes >> axis & 1)
            count *= sizes[axis];
    if (outcome == TOTAL)
        return (struct bounds){values.whole, values.low * count, values.high * count};
    if (outcome == POSITION)
        return (struct bounds){true, 0, count - 1};
    return outcome == ONE_OF_THEM ? values : (struct bounds){.whole = false};
}

static bool overlaps_any(const struct content *out, const struct content *inputs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (contents_overlap(&inputs[i], out))
            return true;
    return false;
}

int reduce_plan(struct job *job, const struct content *out, const struct reduction *reduction,
                const struct content *inputs)
{
    AUTO_FREE char *stored = format("%s_t", scalars[out->form.type.scalar].name);
    bool complex = scalars[reduction->expression->value.natural].family == COMPLEX;
    const struct reducer *reducer = reduction->reducer;
    struct sweep sweep = {.reducer = reducer->code, .result = stored, .reducer_bytes = SMALL_REDUCER_BYTES};
    if (reducer->outcome == SPREAD)
        sweep.reducer_bytes = sizeof(struct summary) << complex;
    if (!reducer->code)
        sweep.reducer_bytes = THREAD_BYTES;
    TRY(evaluation_begin(&sweep.evaluation, job, reduction->expression, inputs, &reduction->over, NULL));
    if (shape_count(&out->form.shape) == 0)
        return 0;
    struct content target;
    TRY(job_begin_result(job, out, overlaps_any(out, inputs, reduction->expression->input_count), &target));
    sweep_arrange(&sweep, job->requester.stream->device, reduction->axes, &target.form);
    if (reducer->code) {
        TRY(sweep_reduce(&sweep, job));
        job_address(job, ARG_POINTER, &target, WRITE);
    } else {
        TRY(sweep_select(&sweep, job, reducer_takes_q(reducer) ? reduction->q : 0.5,
                         after_prefix(reducer->name, "nan") != NULL, &target));
    }
    return job_end_result(job, out, &target);
}

/* A sweep of `text`, an expression of all of one content's values. The caller clears `values`, even on
 * failure. */
static int begin_survey(struct sweep *sweep, struct expression *values, const char *text, struct job *job,
                        struct content of)
{
    if (sweep_can_flatten(&of.form))
        of.form = sweep_flatten(&of.form);
    *sweep = (struct sweep){
        .reducer = "summarising<value_t>", .result = "summary", .reducer_bytes = sizeof(struct summary)};
    TRY(expression_of(values, text, &of.form, NULL, &of.form));
    TRY(evaluation_begin(&sweep->evaluation, job, values, &of, &of.form, NULL));
    sweep_arrange(sweep, job->requester.stream->device, ALL_AXES, NULL);
    return 0;
}

int summary_plan(struct job *job, const struct content *of, const char *values)
{
    AUTO(expression_clear) struct expression expression = {0};
    struct sweep sweep;
    TRY(type_check_computable(of->form.type, "stats"));
    TRY(begin_survey(&sweep, &expression, values, job, *of));
    TRY(sweep_reduce(&sweep, job));
    job_result(job, sizeof(struct summary));
    return 0;
}

int quantile_plan(struct job *job, const struct content *of, const char *values, double q)
{
    AUTO(expression_clear) struct expression expression = {0};
    struct sweep sweep;
    TRY(begin_survey(&sweep, &expression, values, job, *of));
    sweep.result = "f64_t";
    return sweep_select(&sweep, job, q, true, NULL);
}

/* Likewise, for a sweep whose values are pairs of a value and its weight. */
static int begin_weighing(struct sweep *sweep, struct expression *pairs, struct job *job,
                          const struct content both[2])
{
    struct form over = form_make((struct type){F64, 1}, &both[0].form.shape, LINEAR);
    TRY(type_check_computable(both[1].form.type, "hist"));
    TRY(expression_of(pairs, "gpufs::c128_t(a, b)", &both[0].form, &both[1].form, &over));
    if (inputs_broadcast(pairs, &over.shape, &over.type.channels) < 0 ||
        (both[0].form.type.channels != both[1].form.type.channels && both[0].form.type.channels > 1 &&
         both[1].form.type.channels > 1))
        return fail(EINVAL, "the values have the shape %s and the weights %s, which do not broadcast",
                    form_axes_name(&both[0].form).text, form_axes_name(&both[1].form).text);
    pairs->value.holder = scalars[C128].name;
    pairs->value.bytes = scalars[C128].size;
    *sweep = (struct sweep){.reducer_bytes = SMALL_REDUCER_BYTES};
    TRY(evaluation_begin(&sweep->evaluation, job, pairs, both, &over, NULL));
    sweep_arrange(sweep, job->requester.stream->device, ALL_AXES, NULL);
    return 0;
}

/* Each block adds all of its bins to the result, which on cpu takes as long as counting many values. */
static struct launch launch_of_hist(const struct sweep *sweep, uint64_t bins)
{
    struct launch launch = sweep->launch;
    uint64_t each = VALUES_WORTH_A_CORE + VALUES_WORTH_A_BIN * MIN(bins, VALUES_WORTH_A_CORE);
    if (sweep->evaluation.on_cpu)
        launch.grid[1] = (uint32_t)MIN(launch.grid[1], sweep_size(sweep).values / each + 1);
    return launch;
}

/* With no range, a summary goes first, and stays in the workspace. */
int hist_plan(struct job *job, const struct content *out, const struct content *in,
              const struct content *weights, const double range[2])
{
    static const double no_range[2] = {1, 0};
    AUTO(expression_clear) struct expression values = {0};
    AUTO(expression_clear) struct expression pairs = {0};
    struct content both[] = {*in, weights ? *weights : *in}, target;
    struct sweep survey, weighing;
    TRY(type_check_computable(in->form.type, "hist"));
    TRY(begin_survey(&survey, &values, "a", job, *in));
    if (weights)
        TRY(begin_weighing(&weighing, &pairs, job, both));
    TRY(job_begin_result(job, out, overlaps_any(out, both, COUNT(both)), &target));
    TRY(fill_plan(job, &target, &(uint64_t){0}));
    if (!range) {
        TRY(sweep_reduce(&survey, job));
        job_workspace(job);
    }
    enum scalar edge = values.value.natural == F32 ? F32 : F64;
    AUTO_FREE char *macros =
        format("#define GPUFS_BINNED %s_t\n#define GPUFS_EDGE %s_t\n", values.value.holder,
               scalars[in->form.type.scalar == F16 ? F16 : edge].name);
    const struct sweep *sweep = weights ? &weighing : &survey;
    TRY(sweep_launch(sweep, job, "hist", macros, launch_of_hist(sweep, target.form.shape.size[0])));
    if (range)
        job_number(job, 0);
    else
        job_workspace(job);
    for (size_t i = 0; i < 2; i++)
        job_value(job, &(range ?: no_range)[i], sizeof *range);
    job_number(job, target.form.shape.size[0]);
    job_address(job, ARG_POINTER, &target, WRITE);
    job_number(job, (uint64_t)form_slice(&target.form).stride[0]);
    return job_end_result(job, out, &target);
}
