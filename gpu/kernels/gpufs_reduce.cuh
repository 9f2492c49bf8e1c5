// The kernel that reduces an expression. Besides what gpufs_sweep.cuh needs, the source that includes it defines:
//   GPUFS_REDUCER      one of gpufs_reducers.cuh, of at most GPUFS_REDUCER_BYTES
//   GPUFS_RESULT       the type that is stored
//
// The order of the additions follows from the launch alone, so a result is the same from run to run.
#include "gpufs_sweep.cuh"

namespace gpufs::reducing {

typedef GPUFS_REDUCER reducer;
static_assert(sizeof(reducer) <= GPUFS_REDUCER_BYTES);
// With many results a thread has few values, so the last of them are a large part of its time.
constexpr int REST = KEPT ? GPUFS_BATCH / 2 : 1;

// A thread's totals take an odd number of words, which keeps threads out of each other's banks.
constexpr int WORD = alignof(reducer) < 4 ? 4 : alignof(reducer);
union thread_totals {
    reducer each[RESULTS];
    char room[((sizeof each + WORD - 1) / WORD | 1) * WORD];
};

// With more than one block down the grid, each leaves parts. A second launch is told how many, and merges them.
__global__ void __launch_bounds__(GPUFS_THREADS, 2)
    reduce(GPUFS_NEST_PARAMETERS, GPUFS_STEPS_PARAMETERS(positions), GPUFS_STEPS_PARAMETERS(out), reducer *parts,
           index_t part_count, char *out)
{
    const nest all = GPUFS_NEST;
    const seat me(all);

    __shared__ thread_totals totals[GPUFS_THREADS];
    auto *mine = totals + threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
    for (int k = 0; k < RESULTS; k++)
        mine->each[k] = reducer();
    if (me.wanted && part_count == 0) {
        reducer::run runs[RESULTS];
        share{all, GPUFS_STEPS(positions), me.at, me.lane, me.lanes}.sweep<REST>(runs, mine->each);
    }
    for (index_t part = me.lane; me.wanted && part < part_count; part += me.lanes)
        for (int k = 0; k < RESULTS; k++)
            mine->each[k].merge(parts[(part * me.results + me.number) * RESULTS + k]);
    for (unsigned half = me.lanes / 2; half > 0; half /= 2) {
        GPUFS_BARRIER();
        for (int k = 0; me.lane < half && k < RESULTS; k++)
            mine->each[k].merge(mine[ALONG ? half : half * blockDim.x].each[k]);
    }

    const steps strides = GPUFS_STEPS(out);
    const index_t count = values_for_a_result(all);
    for (int k = 0; me.wanted && me.lane == 0 && k < RESULTS; k++)
        if (gridDim.y > 1)
            parts[(blockIdx.y * me.results + me.number) * RESULTS + k] = mine->each[k];
        else if (k == 0 || me.at[0] + k < all.sizes[0])
            *(GPUFS_RESULT *)(out + strides.to(me.at) + k * strides[0]) = mine->each[k].result<GPUFS_RESULT>(count);
}

} // namespace gpufs::reducing
