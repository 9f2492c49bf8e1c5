/* Sharing a reduction out among threads. No choice here depends on which GPU it is, so neither does the order
 * of a sum. */
#include "gpu/operations/sweep.h"

#define BLOCKS_WANTED 2048
#define VALUES_WORTH_A_BLOCK 16384
/* Along a row, and down a column, where lanes do not help to coalesce loads. */
#define GROUPS_WORTH_A_THREAD(along) ((along) ? 32 : 128)
#define WARP 32
#define RESULTS_WORTH_A_ROW 2048
#define ROWS_WORTH_A_PART 256
#define VALUES_WORTH_A_STRIP 32
#define RESULTS_WORTH_A_STRIP 6

/* The nest's last two tracks. */
#define POSITIONS(nest) ((nest)->stride[(nest)->tracks - 2])
#define RESULTS(nest) ((nest)->stride[(nest)->tracks - 1])

bool sweep_can_flatten(const struct form *form)
{
    return !form->sliced && form_is_dense(form);
}

struct form sweep_flatten(const struct form *form)
{
    uint64_t count = shape_count(&form->shape) * form->type.channels;
    struct shape row = shape_of(1, &count);
    return form_make((struct type){form->type.scalar, 1}, &row, LINEAR);
}

/* A position counts through the reduced loops, and a result's address through the others. So merging never
 * joins a loop of one kind to one of the other. */
static void add_tracks(struct nest *nest, unsigned loops, const struct form *out)
{
    struct nest results = {0};
    if (out) {
        results = nest_over(out);
        nest_add(&results, out);
    }
    nest->tracks += 2;
    assert(nest->tracks <= NEST_TRACKS);
    for (uint64_t loop = 0, position = 1, next = 0; loop < nest->axes; loop++) {
        if (loops >> loop & 1) {
            POSITIONS(nest)[loop] = (int64_t)position;
            position *= MAX(nest->size[loop], 1);
        } else if (nest->size[loop] > 1) {
            while (results.size[next] == 1)
                next++;
            RESULTS(nest)[loop] = results.stride[0][next++];
        }
    }
}

static bool group_suits(const struct sweep *sweep, unsigned group)
{
    const struct evaluation *evaluation = &sweep->evaluation;
    const struct nest *nest = &evaluation->nest;
    for (unsigned i = 0; i < evaluation->expression->input_count; i++) {
        const struct form *form = &evaluation->inputs[i].form;
        if (group * scalars[form->type.scalar].size > VECTOR ||
            nest_reading(nest, i, form, group) == SCATTERED)
            return false;
    }
    if (sweep->reduced & 1)
        return nest->size[0] % group == 0 || nest->axes == 1 || nest->size[0] >= UINT64_C(8) * group;
    bool may_run_on =
        !evaluation->on_cpu && !evaluation->expression->placed && nest->size[0] >= UINT64_C(8) * group;
    return (nest->size[0] % group == 0 || may_run_on) && group * sweep->reducer_bytes <= THREAD_BYTES;
}

/* Many wide loads pay where memory is the limit; elsewhere the unrolled code only compiles for longer. */
static void choose_loads(struct sweep *sweep)
{
    const struct expression *expression = sweep->evaluation.expression;
    bool heavy = expression->heavy || expression->placed || expression->token_count > 64;
    unsigned group = heavy ? 4 : VECTOR, most = 8;
    if (expression->statements || expression->huge_bits)
        group = most = 1;
    else if (expression->token_count > 64)
        most = 2;
    else if (heavy || expression->input_count > 1)
        most = 4;
    while (group > 1 && !group_suits(sweep, group))
        group /= 2;
    sweep->evaluation.group = group;
    sweep->evaluation.batch = MIN(MAX(THREAD_BYTES / (group * expression->value.bytes), 1), most);
}

/* Of a block's threads, how many share the values of one result. The rest take other results. */
static uint32_t choose_lanes(uint32_t threads, bool along, uint64_t results, uint64_t groups)
{
    uint32_t lanes = threads;
    uint64_t fewest = along ? MIN(groups / 2, WARP) : 1;
    while (lanes > 1 && lanes / 2 >= fewest && threads / lanes < results &&
           (groups < (uint64_t)lanes * GROUPS_WORTH_A_THREAD(along) || (!along && threads / lanes < WARP)))
        lanes /= 2;
    return lanes;
}

struct sweep_size sweep_size(const struct sweep *sweep)
{
    const struct nest *nest = &sweep->evaluation.nest;
    struct sweep_size size = {1, 1};
    for (unsigned loop = 0; loop < nest->axes; loop++)
        *(sweep->reduced >> loop & 1 ? &size.values : &size.results) *= nest->size[loop];
    return size;
}

struct launch sweep_grid(const struct sweep *sweep, uint32_t threads, uint32_t lanes, uint64_t results)
{
    bool along = sweep->reduced & 1;
    uint32_t others = threads / lanes;
    uint64_t tiles = divide_up(results, others), layers = divide_up(tiles, INT32_MAX);
    assert(tiles > 0);
    return (struct launch){{(uint32_t)divide_up(tiles, layers), 1, (uint32_t)layers},
                           {along ? lanes : others, along ? others : lanes, 1},
                           0};
}

static void choose_launch(struct sweep *sweep, uint32_t threads)
{
    struct sweep_size size = sweep_size(sweep);
    bool along = sweep->reduced & 1;
    uint64_t group = sweep->evaluation.group, width = sweep->evaluation.nest.size[0];
    uint64_t kept = along ? size.results : size.results / width * divide_up(width, group);
    uint32_t lanes = choose_lanes(threads, along, kept, along ? size.values / group : size.values);
    sweep->launch = sweep_grid(sweep, threads, lanes, kept);
    uint64_t blocks = MIN(BLOCKS_WANTED, size.results * size.values / VALUES_WORTH_A_BLOCK);
    uint64_t part_bytes = kept * (along ? 1 : group) * sweep->reducer_bytes;
    uint64_t parts = MIN(blocks / sweep->launch.grid[0], WORKSPACE_BYTES / part_bytes);
    sweep->launch.grid[1] = (uint32_t)MAX(parts, 1);
}

void sweep_arrange(struct sweep *sweep, const struct device *device, unsigned axes, const struct form *out)
{
    struct nest *nest = &sweep->evaluation.nest;
    evaluation_nest(&sweep->evaluation, false);
    /* The first loop is the channel's, even where that is no axis. */
    add_tracks(nest, sweep->evaluation.over.type.channels > 1 ? axes : axes << 1 | 1, out);
    nest_merge(nest);
    for (unsigned loop = 0; loop < nest->axes; loop++)
        sweep->reduced |= (unsigned)(POSITIONS(nest)[loop] != 0) << loop;
    choose_loads(sweep);
    choose_launch(sweep, device->backend->host ? 1 : BLOCK_THREADS);
}

void sweep_pass_results(const struct sweep *sweep, struct job *job)
{
    job_steps(job, RESULTS(&sweep->evaluation.nest));
}

int sweep_launch(const struct sweep *sweep, struct job *job, const char *kernel, const char *macros,
                 struct launch launch)
{
    const struct evaluation *evaluation = &sweep->evaluation;
    AUTO_FREE char *name = format("gpufs::reducing::%s", kernel);
    uint32_t threads = launch.block[0] * launch.block[1];
    AUTO_FREE char *rest =
        format("#define GPUFS_VALUE %s_t\n#define GPUFS_REDUCED %u\n#define GPUFS_THREADS %u\n"
               "#define GPUFS_BARRIER %s\n%s#include \"gpufs_%s.cuh\"\n",
               evaluation->expression->value.holder, sweep->reduced, threads,
               threads > 1 ? "__syncthreads" : "void", macros, kernel);
    struct program *program;
    TRY(evaluation_compile(evaluation, job->requester, rest, name, &program));
    job_kernel(job, program, launch);
    evaluation_pass(evaluation, job);
    return 0;
}

/* Strips run along the innermost loop, unless it is short and the first of the other kind is longer. */
bool sweep_goes_by_columns(const struct sweep *sweep)
{
    const struct nest *nest = &sweep->evaluation.nest;
    bool along = sweep->reduced & 1;
    for (unsigned loop = 1; loop < nest->axes; loop++)
        if ((sweep->reduced >> loop & 1) != along) {
            bool turns = nest->size[0] < (along ? VALUES_WORTH_A_STRIP : RESULTS_WORTH_A_STRIP) &&
                         nest->size[loop] > nest->size[0];
            return along == turns;
        }
    return !along;
}

/* No choice here depends on how many cores there are. */
static struct launch launch_on_cpu(const struct sweep *sweep)
{
    struct sweep_size size = sweep_size(sweep);
    uint64_t blocks = MIN(size.results * size.values / VALUES_WORTH_A_CORE + 1, BLOCKS_WANTED);
    bool along = sweep->reduced & 1;
    uint64_t tiles = MIN(blocks, along ? size.results : divide_up(size.results, RESULTS_WORTH_A_ROW));
    assert(tiles > 0);
    uint64_t parts = MIN(blocks / tiles, WORKSPACE_BYTES / (size.results * sweep->reducer_bytes));
    parts = MIN(parts, size.values / ROWS_WORTH_A_PART);
    return (struct launch){{(uint32_t)tiles, (uint32_t)MAX(parts, 1), 1}, {1, 1, 1}, 0};
}

static int add_pass(const struct sweep *sweep, struct job *job, struct launch launch, uint32_t parts_merged)
{
    bool on_cpu = sweep->evaluation.on_cpu;
    AUTO_FREE char *macros =
        format("#define GPUFS_REDUCER %s\n#define GPUFS_REDUCER_BYTES %u\n"
               "#define GPUFS_RESULT %s\n#define GPUFS_BY_COLUMNS %d\n",
               sweep->reducer, sweep->reducer_bytes, sweep->result, on_cpu && sweep_goes_by_columns(sweep));
    TRY(sweep_launch(sweep, job, on_cpu ? "cpu_reduce" : "reduce", macros, launch));
    job_steps(job, POSITIONS(&sweep->evaluation.nest));
    sweep_pass_results(sweep, job);
    if (launch.grid[1] > 1 || parts_merged > 0)
        job_workspace(job);
    else
        job_number(job, 0);
    job_number(job, parts_merged);
    return 0;
}

int sweep_reduce(const struct sweep *sweep, struct job *job)
{
    struct launch launch = sweep->evaluation.on_cpu ? launch_on_cpu(sweep) : sweep->launch;
    uint32_t parts = launch.grid[1];
    TRY(add_pass(sweep, job, launch, 0));
    if (parts == 1)
        return 0;
    job_number(job, 0);
    launch.grid[1] = 1;
    return add_pass(sweep, job, launch, parts);
}
