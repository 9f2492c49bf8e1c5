/* Planning `cumsum` and `sort`: cutting the lines along an axis into tiles, and the launches over those. */
#include "gpu/operations/lines.h"

#include "gpu/kernels/gpufs_lines.h"
#include "gpu/operations/copy.h"
#include "gpu/operations/reduce.h"
#include "gpu/shape/slice.h"

static_assert(LINE_LOOPS == NEST_AXES - 1, "all loops but one may be across the lines");

/* With this many, the device is full though each block takes whole lines. */
#define BLOCKS_ENOUGH 512
#define LINES_ENOUGH (BLOCKS_ENOUGH * (long long)TILE_LINES)
#define ROWS_WORTH_A_LOAD 32
#define LANES_WORTH_A_LOAD 8
#define SORT_LENGTH_MAX UINT32_MAX

/* Lines in one buffer. */
struct side {
    struct content content;
    struct line_strides strides;
};

/* Gives all but the tiles. */
static struct lines find_lines(struct side *in, struct side *out, unsigned axis)
{
    struct side *sides[] = {in, out};
    struct nest nest = nest_over(&in->content.form);
    unsigned along = axis + (in->content.form.type.channels == 1);
    for (size_t i = 0; i < COUNT(sides); i++)
        sides[i]->strides.along = nest.stride[nest_add(&nest, &sides[i]->content.form)][along];
    struct lines lines = {.count = 1, .length = (long long)nest.size[along]};
    nest.size[along] = 1;
    nest_merge(&nest);
    for (; lines.loops < (int)nest.axes; lines.loops++) {
        lines.count *= lines.sizes[lines.loops] = (long long)nest.size[lines.loops];
        for (size_t i = 0; i < COUNT(sides); i++)
            sides[i]->strides.across[lines.loops] = nest.stride[i][lines.loops];
    }
    lines.crosswise = lines.count > 1 && llabs(in->strides.across[0]) < llabs(in->strides.along);
    return lines;
}

static void cut_tiles(struct lines *lines, int rows, int slots)
{
    lines->rows = rows;
    lines->span = (int)MIN(lines->length, slots / rows);
    lines->parts = (lines->length + lines->span - 1) / lines->span;
}

static uint64_t tiles_across(const struct lines *lines)
{
    return divide_up((uint64_t)lines->count, (uint64_t)lines->rows);
}

static struct launch launch_of_tiles(const struct job *job, uint64_t tiles)
{
    uint32_t threads = job->requester.stream->device->backend->host ? 1 : TILE_LINES;
    return (struct launch){{(uint32_t)tiles, 1, 1}, {threads, 1, 1}, 0};
}

static void pass_side(struct job *job, const struct side *side, enum access access)
{
    job_address(job, ARG_POINTER, &side->content, access);
    job_record(job, &side->strides, sizeof side->strides);
}

/* With `in_place`, the kernel may write each value where it read it. */
static int begin_result(struct job *job, const struct content *out, const struct content *in, bool in_place,
                        struct side *target)
{
    bool aside = contents_overlap(in, out) && !(in_place && forms_coincide(&in->form, &out->form));
    return job_begin_result(job, out, aside, &target->content);
}

static struct form form_like(const struct form *in, enum scalar scalar)
{
    struct form form = form_compact(in);
    return form_make((struct type){(uint8_t)scalar, in->type.channels}, &in->shape, form.layout);
}

int cumsum_form(const struct form *in, struct form *out)
{
    TRY(type_check_unpacked(in->type, "cumsum"));
    *out = form_like(in, scalar_of_sum(in->type.scalar));
    return 0;
}

/* A tile's rows share its threads evenly, so they are a power of two. It takes several threads side by side
 * to make a whole load, whether that is along a row or across the rows. */
static int rows_to_sum(const struct lines *lines, int slots)
{
    long long wanted = slots / lines->length;
    if (lines->crosswise)
        wanted = MAX(wanted, MIN(2 * lines->sizes[0] - 1, ROWS_WORTH_A_LOAD));
    else
        wanted = MIN(wanted, TILE_LINES / MIN(lines->length / 4 + 1, LANES_WORTH_A_LOAD));
    int rows = 1;
    while (rows < TILE_LINES && rows < lines->count && rows * 2LL <= wanted)
        rows *= 2;
    return rows;
}

static void pass_lines(struct job *job, const struct lines *lines, const struct side *source,
                       const struct side *target)
{
    job_record(job, lines, sizeof *lines);
    pass_side(job, source, READ);
    pass_side(job, target, WRITE);
}

static int sum_in_tiles(struct job *job, struct lines lines, const struct side *source,
                        const struct side *target)
{
    const struct scalar_facts *sum = &scalars[target->content.form.type.scalar];
    int slots = CUMSUM_SLOTS((int)sum->size);
    cut_tiles(&lines, rows_to_sum(&lines, slots), slots);

    uint64_t blocks = tiles_across(&lines);
    struct content messages = {0};
    if (lines.parts > 1 && blocks < BLOCKS_ENOUGH) {
        /* The count of tickets, and then a word for each 32 bits of a sum. */
        uint64_t words = 1 + (uint64_t)(lines.count * lines.parts) * (sum->family == COMPLEX ? 4 : 2);
        TRY(job_spare(job, U64, words, &messages));
        TRY(fill_plan(job, &messages, &(uint64_t){0}));
        blocks *= (uint64_t)lines.parts;
    }
    TRY(job_builtin(job, launch_of_tiles(job, blocks), "gpufs_cumsum.cuh",
                    "gpufs::summing::cumsum<gpufs::%s_t, gpufs::%s_t, %d>",
                    scalars[source->content.form.type.scalar].name, sum->name, lines.rows == 1));
    pass_lines(job, &lines, source, target);
    job_address_or_null(job, &messages, UPDATE);
    return 0;
}

static int sum_by_threads(struct job *job, struct lines lines, const struct side *source,
                          const struct side *target)
{
    lines.rows = TILE_LINES;
    TRY(job_builtin(job, launch_of_tiles(job, tiles_across(&lines)), "gpufs_cumsum.cuh",
                    "gpufs::summing::cumsum_by_threads<gpufs::%s_t, gpufs::%s_t>",
                    scalars[source->content.form.type.scalar].name,
                    scalars[target->content.form.type.scalar].name));
    pass_lines(job, &lines, source, target);
    return 0;
}

static int sum_on_cpu(struct job *job, struct lines lines, const struct side *source,
                      const struct side *target)
{
    lines.rows = lines.crosswise || lines.length < TILE_LINES ? TILE_LINES : 1;
    TRY(job_builtin(job, launch_of_tiles(job, tiles_across(&lines)), "gpufs_cpu_cumsum.cuh",
                    "gpufs::summing::cpu_cumsum<gpufs::%s_t, gpufs::%s_t>",
                    scalars[source->content.form.type.scalar].name,
                    scalars[target->content.form.type.scalar].name));
    pass_lines(job, &lines, source, target);
    return 0;
}

int cumsum_plan(struct job *job, const struct content *out, const struct content *in, unsigned axis)
{
    if (form_bytes(&in->form) == 0)
        return 0;
    struct side source = {.content = *in}, target;
    TRY(begin_result(job, out, in, true, &target));
    struct lines lines = find_lines(&source, &target, axis);
    if (job->requester.stream->device->backend->host)
        TRY(sum_on_cpu(job, lines, &source, &target));
    else if (lines.crosswise && lines.count >= LINES_ENOUGH && lines.sizes[0] >= ROWS_WORTH_A_LOAD)
        TRY(sum_by_threads(job, lines, &source, &target));
    else
        TRY(sum_in_tiles(job, lines, &source, &target));
    return job_end_result(job, out, &target.content);
}

int sort_form(const struct form *in, unsigned axis, bool indices, struct form *out)
{
    uint64_t sizes[AXES_MAX + 1];
    TRY(type_check_computable(in->type, "sort"));
    form_sizes(in, sizes);
    if (sizes[axis] > SORT_LENGTH_MAX)
        return fail(EFBIG, "sort is limited to %u values along its axis, and the shape is %s",
                    SORT_LENGTH_MAX, form_axes_name(in).text);
    *out = form_like(in, indices ? I64 : in->type.scalar);
    return 0;
}

struct sorting {
    struct job *job;
    struct lines lines;
    struct sort_pass pass;
    enum scalar scalar;
    bool tagged;
    struct content table;
};

/* Values between two passes. Their tags have no storage at either end, or if there are none. */
struct station {
    struct side values;
    struct content tags;
};

static int add_sort_stage(struct sorting *sorting, enum sort_stage stage, const struct station *from,
                          const struct station *to)
{
    struct job *job = sorting->job;
    uint64_t tiles = tiles_across(&sorting->lines) * (uint64_t)sorting->lines.parts;
    TRY(job_builtin(job, launch_of_tiles(job, tiles), "gpufs_sort.cuh",
                    "gpufs::sorting::sort<gpufs::%s_t, %d, %d, %d>", scalars[sorting->scalar].name,
                    sorting->tagged && stage != SORT_COUNT, sorting->lines.rows == 1, stage));
    job_record(job, &sorting->lines, sizeof sorting->lines);
    job_value(job, &sorting->pass, sizeof sorting->pass);
    pass_side(job, &from->values, READ);
    pass_side(job, &to->values, WRITE);
    job_address_or_null(job, &from->tags, READ);
    job_address_or_null(job, &to->tags, WRITE);
    job_address_or_null(job, &sorting->table, UPDATE);
    return 0;
}

/* Its values lie line after line. */
static int make_station(const struct sorting *sorting, struct station *station)
{
    const struct lines *lines = &sorting->lines;
    uint64_t count = (uint64_t)(lines->count * lines->length);
    struct line_strides *strides = &station->values.strides;
    strides->along = scalars[sorting->scalar].size;
    strides->across[0] = strides->along * lines->length;
    for (int loop = 1; loop < lines->loops; loop++)
        strides->across[loop] = strides->across[loop - 1] * lines->sizes[loop - 1];
    TRY(job_spare(sorting->job, sorting->scalar, count, &station->values.content));
    return sorting->tagged ? job_spare(sorting->job, U32, count, &station->tags) : 0;
}

/* Each pass deals the values by one byte, to and fro between two stations. */
static int sort_long_lines(struct sorting *sorting, const struct station *source,
                           const struct station *target)
{
    struct station between[2] = {0};
    unsigned passes = scalars[sorting->scalar].size;
    for (unsigned i = 0; i < MIN(passes - 1, COUNT(between)); i++)
        TRY(make_station(sorting, &between[i]));
    struct shape shape = shape_of(
        2, (uint64_t[]){SORT_DIGITS * (uint64_t)sorting->lines.parts, (uint64_t)sorting->lines.count});
    TRY(job_spare(sorting->job, U32, shape_count(&shape), &sorting->table));
    sorting->table.form = form_make(sorting->table.form.type, &shape, LINEAR);
    for (unsigned pass = 0; pass < passes; pass++) {
        const struct station *to = pass + 1 < passes ? &between[pass % 2] : target;
        sorting->pass.shift = 8 * (int)pass;
        sorting->pass.gives_indices = sorting->tagged && to == target;
        TRY(add_sort_stage(sorting, SORT_COUNT, source, to));
        TRY(cumsum_plan(sorting->job, &sorting->table, &sorting->table, 0));
        TRY(add_sort_stage(sorting, SORT_DEAL, source, to));
        source = to;
    }
    return 0;
}

int sort_plan(struct job *job, const struct content *out, const struct content *in, unsigned axis,
              bool descending, bool indices)
{
    if (form_bytes(&in->form) == 0)
        return 0;
    enum scalar scalar = in->form.type.scalar;
    struct station source = {.values.content = *in}, target = {0};
    TRY(begin_result(job, out, in, scalars[scalar].size > 1, &target.values));
    struct sorting sorting = {.job = job,
                              .lines = find_lines(&source.values, &target.values, axis),
                              .pass = {.descending = descending, .gives_indices = indices},
                              .scalar = scalar};
    struct lines *lines = &sorting.lines;
    int slots = SORT_SLOTS(scalars[scalar].size);
    cut_tiles(lines, (int)MAX(MIN(slots / lines->length, MIN(lines->count, TILE_LINES)), 1), slots);
    sorting.tagged = indices || lines->rows > 1;
    if (lines->parts == 1)
        TRY(add_sort_stage(&sorting, SORT_ALL, &source, &target));
    else
        TRY(sort_long_lines(&sorting, &source, &target));
    return job_end_result(job, out, &target.values.content);
}
