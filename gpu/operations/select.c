/* Launching gpufs_select.cuh and gpufs_cpu_select.cuh, for medians and quantiles. */
#include "gpu/operations/sweep.h"

#include "gpu/kernels/gpufs_select.h"

#include <math.h>

/* With fewer, a search would spend longer on 256 bins than on its values. */
#define VALUES_WORTH_A_BYTE 1024
#define VALUES_WORTH_A_LANE 16
#define VALUES_WORTH_A_PART 16384
#define PARTS_WORTH_THE_LAUNCHES 8
#define BLOCKS_WANTED 1024
/* As many searches by bytes as fit in shared memory, and fill a warp. */
#define WARP 32
#define JOINT_MAX (WORKSPACE_BYTES / SEARCH_BYTES)
/* On cpu, as many as fill its widest vectors. */
#define RESULTS_TOGETHER 16

/* Few results to a block keep their values in its cache from pass to pass. But where the results lie side by
 * side, it takes several to make a whole load. */
static struct launch choose_launch(const struct sweep *sweep, uint32_t threads, struct sweep_size size)
{
    bool along = sweep->reduced & 1;
    uint64_t wanted = along ? 1 : MIN(size.results, size.results > WARP * BLOCKS_WANTED ? WARP : WARP / 4);
    uint32_t lanes = threads;
    while (lanes > 1 && (size.values < (uint64_t)lanes * VALUES_WORTH_A_LANE || threads / lanes < wanted))
        lanes /= 2;
    struct launch launch = sweep_grid(sweep, threads, lanes, size.results);
    uint64_t worth = size.values * (threads / lanes) / VALUES_WORTH_A_PART;
    if (size.results <= JOINT_MAX && worth >= PARTS_WORTH_THE_LAUNCHES) {
        uint64_t parts = MIN(BLOCKS_WANTED / launch.grid[0], worth);
        /* A block counts in 32 bits. */
        launch.grid[1] = (uint32_t)MIN(MAX(parts, size.values / INT32_MAX + 1), UINT16_MAX);
    }
    return launch;
}

/* Keys count from the least value that an integer can have, so that a narrow one takes fewer passes. */
static int key_bits(const struct expression *expression, struct selection *wish)
{
    struct bounds bounds = expression->value.bounds;
    if (expression->value.bytes > 4)
        return 64;
    if (!bounds.whole)
        return 32;
    wish->least = (long long)bounds.low;
    return ilogbl(fmaxl(bounds.high - bounds.low, 1)) + 1;
}

struct search {
    const struct sweep *sweep;
    struct launch launch;
    const char *macros;
    struct selection wish;
    const struct content *out;
};

static void pass_result(struct job *job, const struct content *out)
{
    if (out)
        job_address(job, ARG_POINTER, out, WRITE);
    else
        job_result(job, sizeof(double));
}

static int add_stage(struct job *job, const struct search *search, enum select_stage stage, int shift)
{
    struct launch launch = search->launch;
    if (stage != SELECT_COUNT)
        launch.grid[1] = 1;
    TRY(sweep_launch(search->sweep, job, "select", search->macros, launch));
    sweep_pass_results(search->sweep, job);
    job_value(job, &search->wish, sizeof search->wish);
    job_number(job, stage);
    job_number(job, (uint64_t)shift);
    if (stage == SELECT_ALL)
        job_number(job, 0);
    else
        job_workspace(job);
    pass_result(job, search->out);
    return 0;
}

static int select_from_held_keys(const struct sweep *sweep, struct job *job, struct selection wish,
                                 const struct content *out)
{
    struct sweep_size size = sweep_size(sweep);
    bool together = sweep_goes_by_columns(sweep) && size.values * RESULTS_TOGETHER <= KEYS_HELD;
    unsigned width = together ? RESULTS_TOGETHER : 1;
    uint64_t worth = MIN(size.results * size.values / VALUES_WORTH_A_PART + 1, BLOCKS_WANTED);
    struct launch launch = {{(uint32_t)MIN(divide_up(size.results, width), worth), 1, 1}, {1, 1, 1}, 0};
    AUTO_FREE char *macros =
        format("#define GPUFS_TOGETHER %u\n#define GPUFS_RESULT %s\n", width, sweep->result);
    int bits = key_bits(sweep->evaluation.expression, &wish);
    TRY(sweep_launch(sweep, job, "cpu_select", macros, launch));
    sweep_pass_results(sweep, job);
    job_value(job, &wish, sizeof wish);
    job_number(job, (uint64_t)bits);
    pass_result(job, out);
    return 0;
}

int sweep_select(const struct sweep *sweep, struct job *job, double share, bool skips_nan,
                 const struct content *out)
{
    struct sweep_size size = sweep_size(sweep);
    struct selection wish = {share, 0, skips_nan};
    if (sweep->evaluation.on_cpu && size.values <= KEYS_HELD)
        return select_from_held_keys(sweep, job, wish, out);
    uint32_t threads = sweep->launch.block[0] * sweep->launch.block[1];
    int digit = size.values < VALUES_WORTH_A_BYTE ? 4 : 8;
    AUTO_FREE char *macros =
        format("#define GPUFS_DIGIT_BITS %d\n#define GPUFS_OTHERS %u\n#define GPUFS_RESULT %s\n", digit,
               digit == 8 ? MIN(threads, WARP) : threads, sweep->result);
    struct search search = {sweep, choose_launch(sweep, threads, size), macros, wish, out};
    if (size.values / search.launch.grid[1] > INT32_MAX)
        return fail(EFBIG, "%" PRIu64 " quantiles of %" PRIu64 " values each are too many", size.results,
                    size.values);
    int shift = (key_bits(sweep->evaluation.expression, &search.wish) - 1) / digit * digit;
    if (search.launch.grid[1] == 1)
        return add_stage(job, &search, SELECT_ALL, shift);
    TRY(add_stage(job, &search, SELECT_START, shift));
    for (; shift >= 0; shift -= digit) {
        TRY(add_stage(job, &search, SELECT_COUNT, shift));
        TRY(add_stage(job, &search, SELECT_END_PASS, shift));
    }
    return 0;
}
