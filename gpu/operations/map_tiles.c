/* Planning `map` and `points` on cpu, whose kernel takes a tile of a nest's inner loops at a time. */
#include "gpu/operations/map_tiles.h"

#define HOST_VECTOR 64
#define TILE_VALUES 2048
/* A tile of fewer values goes on into the next loop. */
#define FEW_VALUES 128
#define ROW_ELEMENTS 16384

static uint64_t narrowest_lookup(const struct evaluation *evaluation)
{
    uint64_t width = INT64_MAX;
    for (size_t i = 0; i < evaluation->expression->input_count; i++)
        if (evaluation->expression->inputs[i].elsewhere)
            width = MIN(width, evaluation->inputs[i].form.shape.size[0]);
    return width;
}

/* Each gives the tile's steps of each loop, and the macros that only its header takes. */
static char *tile_values(struct evaluation *evaluation, int64_t tile[NEST_AXES])
{
    struct nest *nest = &evaluation->nest;
    nest_merge(nest);
    unsigned down = 0;
    uint64_t inside = 1;
    for (; down + 1 < nest->axes && inside * nest->size[down] < FEW_VALUES; down++) {
        tile[down] = (int64_t)MAX(nest->size[down], 1);
        inside *= (uint64_t)tile[down];
    }
    tile[down] = (int64_t)(TILE_VALUES / inside);
    evaluation->last_in_strip = down;
    return format("#define GPUFS_DOWN %u\n#define GPUFS_TILE %d\n#include \"gpufs_cpu_map.cuh\"\n", down,
                  TILE_VALUES);
}

/* Where rows are short, a tile has enough of them for a column to fill vectors. */
static char *tile_elements(struct evaluation *evaluation, int64_t tile[NEST_AXES])
{
    struct nest *nest = &evaluation->nest;
    nest->axes = MAX(evaluation->over.shape.axes, 1) + 1;
    tile[0] = (int64_t)nest->size[0];
    tile[1] = ROW_ELEMENTS;
    tile[2] = nest->size[1] < FEW_VALUES ? 2 * HOST_VECTOR : (int64_t)divide_up(ROW_ELEMENTS, nest->size[1]);
    evaluation->by_element = true;
    return format("#define GPUFS_DOWN %u\n#define GPUFS_LOOKS_UP %d\n#define GPUFS_MARGIN %u\n"
                  "#include \"gpufs_cpu_map_placed.cuh\"\n",
                  MIN(nest->axes - 1, 2), narrowest_lookup(evaluation) < INT64_MAX,
                  evaluation->expression->margin);
}

static unsigned narrowest_scalar(const struct evaluation *evaluation)
{
    unsigned size = scalars[evaluation->over.type.scalar].size;
    for (size_t i = 0; i < evaluation->expression->input_count; i++)
        size = MIN(size, scalars[evaluation->inputs[i].form.type.scalar].size);
    return size;
}

/* A second time, a step would list a match again, repeat what a lambda does, or read its own result. */
static bool may_repeat_a_step(const struct evaluation *evaluation, const struct content *out)
{
    for (size_t i = 0; i < evaluation->expression->input_count; i++)
        if (evaluation->inputs[i].storage == out->storage)
            return false;
    return !evaluation->search && !evaluation->expression->statements;
}

int map_in_tiles(struct job *job, struct evaluation *evaluation, const struct content *out)
{
    evaluation_nest(evaluation, false);
    unsigned track = nest_add(&evaluation->nest, &out->form);
    int64_t tile[NEST_AXES];
    for (unsigned loop = 0; loop < NEST_AXES; loop++)
        tile[loop] = 1;
    bool placed = evaluation->expression->placed || evaluation->search;
    AUTO_FREE char *header = placed ? tile_elements(evaluation, tile) : tile_values(evaluation, tile);
    AUTO_FREE char *rest =
        format("#define GPUFS_WRITING %d\n%s", strip_reading(evaluation, track, &out->form), header);
    evaluation->group = HOST_VECTOR / narrowest_scalar(evaluation);

    struct program *program;
    TRY(evaluation_compile(evaluation, job->requester, rest, "gpufs::evaluate", &program));
    uint32_t blocks = (uint32_t)divide_up(shape_count(&out->form.shape), VALUES_WORTH_A_CORE);
    job_kernel(job, program, (struct launch){{blocks, 1, 1}, {1, 1, 1}, 0});
    evaluation_pass(evaluation, job);
    job_address(job, ARG_POINTER, out, evaluation->search ? READ : WRITE);
    job_steps(job, evaluation->nest.stride[track]);
    job_steps(job, tile);
    job_number(job, narrowest_lookup(evaluation));
    job_number(job, may_repeat_a_step(evaluation, out));
    return 0;
}
