/* Planning the kernels of `map` and `points`. A source depends on types, layouts and alignments but not on
 * sizes up to SMALL_COUNT, so one program serves buffers of many shapes. */
#include "gpu/operations/builtin.h"

#include "gpu/operations/map_tiles.h"

/* The most that a thread should hold of one buffer. */
#define THREAD_BYTES_MAX 64
#define BATCH_MAX 4
#define SMALL_COUNT (UINT64_C(1) << 30)
#define MANY_TOKENS 64

struct load {
    unsigned group, batch;
};

/* How many adjacent values a thread should take, or with `whole_elements` how many elements, and how many
 * such groups. Many bytes in flight pay where memory is the limit; elsewhere the unrolled code only compiles
 * for longer. Values that are read by coordinates come one at a time, so there the groups are narrow and
 * several. A group is stored as one word, or neighbouring threads would each store part of a sector. */
static struct load load_wanted(const struct evaluation *evaluation, bool whole_elements)
{
    const struct expression *expression = evaluation->expression;
    if (evaluation->search || expression->statements || expression->huge_bits)
        return (struct load){1, 1};
    unsigned narrowest = VECTOR, widest = 1, stored = 1;
    bool gathers = false;
    for (size_t i = 0; i <= expression->input_count; i++) {
        bool is_out = i == expression->input_count;
        gathers |= !is_out && expression->inputs[i].elsewhere;
        if (!is_out && !expression->inputs[i].here)
            continue;
        struct type type = is_out ? evaluation->over.type : evaluation->inputs[i].form.type;
        unsigned size = whole_elements ? type_size(type) : scalars[type.scalar].size;
        narrowest = MIN(narrowest, size & -size);
        widest = MAX(widest, size);
        if (is_out)
            stored = MAX(stored, size & -size);
    }
    unsigned group = MIN((gathers ? 4 : VECTOR) / narrowest, VECTOR / stored), batch = 1;
    if (expression->token_count > MANY_TOKENS)
        group = MIN(group, 4);
    else if (expression->heavy)
        group = MIN(group, widest <= 4 ? 8 : 4);
    else if (gathers)
        batch = BATCH_MAX;
    while (group * widest > THREAD_BYTES_MAX)
        group /= 2;
    group = MAX(group, 1);
    while (batch > 1 && batch * group * widest > VECTOR * 2)
        batch /= 2;
    return (struct load){group, batch};
}

/* A row's whole groups have a thread each, and so do the values that are left. */
static uint64_t threads_for_a_row(uint64_t width, unsigned group)
{
    return width / group + width % group;
}

static int add_kernel(struct job *job, const struct evaluation *evaluation, const char *include,
                      struct launch launch)
{
    struct program *program;
    TRY(evaluation_compile(evaluation, job->requester, include, "gpufs::evaluate", &program));
    job_kernel(job, program, launch);
    return 0;
}

static struct launch launch_over_rows(struct grid grid, struct load load)
{
    uint64_t rows = divide_up(grid.height * grid.depth, load.batch);
    uint64_t across = threads_for_a_row(grid.width, load.group);
    uint32_t wide = BLOCK_THREADS;
    while (wide > 1 && wide / 2 >= across)
        wide /= 2;
    uint64_t down = divide_up(rows, BLOCK_THREADS / wide), layers = divide_up(down, UINT16_MAX);
    return (struct launch){
        {(uint32_t)divide_up(across, wide), (uint32_t)divide_up(down, MAX(layers, 1)), (uint32_t)layers},
        {wide, BLOCK_THREADS / wide, 1},
        0};
}

/* Where no value cares which channel it is, channels are just a longer row, which threads load in step. */
static void merge_channels(const struct expression *expression, struct content *out, struct content *inputs)
{
    uint8_t channels = out->form.type.channels;
    for (size_t i = 0; i < expression->input_count; i++)
        if (inputs[i].form.type.channels != channels)
            return;
    for (size_t i = 0; !expression->placed && i <= expression->input_count; i++) {
        struct form *form = i < expression->input_count ? &inputs[i].form : &out->form;
        form->type.channels = 1;
        form->shape.size[0] *= channels;
        form->room.size[0] *= channels;
    }
}

/* For whole buffers of one shape, whose rows all start on a word. */
static int add_plain_launch(struct job *job, struct evaluation *evaluation, struct content target)
{
    const struct form *out = &target.form;
    if (!evaluation->search)
        merge_channels(evaluation->expression, &target, evaluation->inputs);
    evaluation->over = *out;
    struct grid grid = form_grid(out);
    /* With no padding in anything that is read in step, rows do not matter. */
    bool dense = form_is_dense(out), aligned = grid.pitch % VECTOR == 0;
    for (size_t i = 0; i < evaluation->expression->input_count; i++) {
        if (!evaluation->expression->inputs[i].here)
            continue;
        if (!form_is_dense(&evaluation->inputs[i].form))
            dense = false;
        if (form_grid(&evaluation->inputs[i].form).pitch % VECTOR != 0)
            aligned = false;
    }
    struct load load = load_wanted(evaluation, true);
    if (!dense && !aligned)
        load.group = 1;
    evaluation->group = load.group;
    evaluation->batch = load.batch;
    evaluation->dense = dense;
    TRY(add_kernel(job, evaluation, "#include \"gpufs_map.cuh\"\n",
                   dense ? launch_for(divide_up(shape_count(&out->shape), (uint64_t)load.group * load.batch))
                         : launch_over_rows(grid, load)));
    for (size_t i = 0; i < evaluation->expression->input_count; i++)
        job_buffer(job, &evaluation->inputs[i], READ);
    job_buffer(job, &target, evaluation->search ? READ : WRITE);
    job_literals(job, evaluation->expression);
    return 0;
}

/* A thread stores a group as one word. Where rows are too short or too ragged for that, a group runs on into
 * the next row if that adjoins. If not, a thread takes a batch of narrower ones, each beside the next
 * thread's, so that as many loads are in flight. Returns how many threads that takes. */
static uint64_t share_nest(struct evaluation *evaluation, unsigned track, const struct form *out)
{
    const struct nest *nest = &evaluation->nest;
    struct load wanted = load_wanted(evaluation, false);
    uint64_t width = nest->size[0], rows = 1;
    for (unsigned axis = 1; axis < nest->axes; axis++)
        rows *= nest->size[axis];
    unsigned group = wanted.group;
    while (group > 1 && (nest_reading(nest, track, out, group) != ADJACENT ||
                         (width % group && width < UINT64_C(8) * group)))
        group /= 2;
    assert(group > 0);
    evaluation->dense = group * 4 <= wanted.group && rows > 1 && nest_adjoins(nest, track, out, wanted.group);
    if (evaluation->dense) {
        evaluation->group = wanted.group;
        return divide_up(width * rows, wanted.group);
    }
    evaluation->group = group;
    evaluation->batch = MIN(wanted.group / group * wanted.batch, BATCH_MAX);
    return divide_up(threads_for_a_row(width, group) * rows, evaluation->batch);
}

static int add_nested_launch(struct job *job, struct evaluation *evaluation, struct content target)
{
    struct nest *nest = &evaluation->nest;
    evaluation_nest(evaluation, evaluation->search);
    unsigned track = nest_add(nest, &target.form);
    nest_merge(nest);
    uint64_t threads = share_nest(evaluation, track, &target.form);
    if (evaluation->search)
        threads = shape_count(&target.form.shape);
    TRY(add_kernel(job, evaluation, "#include \"gpufs_map_nest.cuh\"\n", launch_for(threads)));
    evaluation_pass(evaluation, job);
    job_address(job, ARG_POINTER, &target, evaluation->search ? READ : WRITE);
    job_steps(job, nest->stride[track]);
    return 0;
}

static bool is_small(const struct form *form)
{
    return size_mul(shape_count(&form->shape), form->type.channels) <= SMALL_COUNT &&
           form_span(form) <= INT32_MAX;
}

int map_plan(struct job *job, const struct content *out, const struct expression *expression,
             const struct content *inputs, bool search)
{
    struct evaluation evaluation;
    TRY(evaluation_begin(&evaluation, job, expression, inputs, &out->form, search ? NULL : out));
    evaluation.search = search;
    if (evaluation.on_cpu)
        return map_in_tiles(job, &evaluation, out);
    bool plain = !out->form.sliced;
    evaluation.small = is_small(&out->form);
    for (size_t i = 0; i < expression->input_count; i++) {
        const struct form *form = &evaluation.inputs[i].form;
        if (expression->inputs[i].here && (form->sliced || !shape_equal(&form->shape, &out->form.shape)))
            plain = false;
        if (!is_small(form))
            evaluation.small = false;
    }
    return plain ? add_plain_launch(job, &evaluation, *out) : add_nested_launch(job, &evaluation, *out);
}
