// The kernel of `map` and `points` over slices and broadcasts. Besides what gpufs_nest.cuh needs, the source
// that includes it defines:
//   GPUFS_BATCH   how many groups a thread takes
//   GPUFS_SEARCH  whether to list the elements where the expression holds, and store nothing
#include "gpufs_nest.cuh"

namespace gpufs {

typedef result::scalar scalar;

// Every load comes before the first store, which the compiler could not move them past.
template <int Count, int Batch>
GPUFS_INLINE void store(const nest &all, const index_t (&at)[Batch][AXES], char *base, const steps &strides)
{
    pack<scalar, Count> out[Batch];
#pragma unroll
    for (int i = 0; i < Batch; i++)
        all.compute<Count>(at[i], [&](int slot, auto value) { out[i].values[slot] = narrow<scalar>(value); });
#pragma unroll
    for (int i = 0; i < Batch; i++)
        out[i].store(base + strides.to(at[i]));
}

#if GPUFS_SEARCH
// A thread takes an element, whose channels are the innermost loop if there are several.
__global__ void __launch_bounds__(256)
    evaluate(GPUFS_NEST_PARAMETERS, char *base, GPUFS_STEPS_PARAMETERS(out), u64_t *list, u64_t room)
{
    const nest all = GPUFS_NEST;
    index_t at[AXES];
    if (!all.locate<result::channels>(thread_index(), at))
        return;
    const char *address = base + GPUFS_STEPS(out).to(at);
    bool holds = false;
    for (int channel = 0; channel < result::channels; channel++, at[0]++)
        all.compute<1>(at, [&](int, auto value) { holds |= value != 0; });
    if (holds)
        list_match(list, room, thread_index(), fetch<scalar, SCATTERED, result::channels>(address, GPUFS_STEPS(out)[0]));
}
#elif GPUFS_DENSE
__global__ void __launch_bounds__(256) evaluate(GPUFS_NEST_PARAMETERS, char *base, GPUFS_STEPS_PARAMETERS(out))
{
    const nest all = GPUFS_NEST;
    coordinate_t count = 1, number = thread_index() * GROUP;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++)
        count *= all.sizes[axis];
    index_t at[1][AXES];
    if (number + GROUP <= count) {
        all.locate<1>(number, at[0]);
        return store<GROUP>(all, at, base, GPUFS_STEPS(out));
    }
#pragma unroll 1
    for (; all.locate<1>(number, at[0]); number++)
        store<1>(all, at, base, GPUFS_STEPS(out));
}
#else
__global__ void __launch_bounds__(256) evaluate(GPUFS_NEST_PARAMETERS, char *base, GPUFS_STEPS_PARAMETERS(out))
{
    const nest all = GPUFS_NEST;
    const coordinate_t first = (index_t)blockIdx.x * blockDim.x * GPUFS_BATCH + threadIdx.x;
    const auto is_whole = [&](const index_t (&at)[AXES]) { return (coordinate_t)at[0] + GROUP <= all.sizes[0]; };
    index_t at[GPUFS_BATCH][AXES], single[1][AXES];
    bool full = true;
#pragma unroll
    for (int i = 0; i < GPUFS_BATCH; i++)
        full &= all.locate<GROUP>(first + i * blockDim.x, at[i]) && is_whole(at[i]);
    if (full) {
        store<GROUP>(all, at, base, GPUFS_STEPS(out));
    } else if constexpr (GROUP * GPUFS_BATCH > 1) {
#pragma unroll 1
        for (int i = 0; i < GPUFS_BATCH && all.locate<GROUP>(first + i * blockDim.x, single[0]); i++)
#pragma unroll 1
            for (int left = is_whole(single[0]) ? GROUP : 1; left > 0; left--, single[0][0]++)
                store<1>(all, single, base, GPUFS_STEPS(out));
    }
}
#endif

} // namespace gpufs
