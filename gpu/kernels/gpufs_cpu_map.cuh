// The loops of `map` on the cpu device. Besides what gpufs_nest.cuh needs, the source that includes it defines:
//   GPUFS_BY_ELEMENT  whether strips run along x, by whole elements, for an expression that asks where it is
//   GPUFS_WRITING     how the result's values lie, as an input's reading says
#include "gpufs_cpu_nest.cuh"

namespace gpufs {

typedef result::scalar scalar;
constexpr int ROW = GPUFS_BY_ELEMENT, MARGIN = lookup<result>::MARGIN;

// No step reads what another writes, since such an input is copied first. `ivdep` tells the compiler so.
#if GPUFS_BY_ELEMENT
#define GPUFS_ELEMENT_STRIP(n, reading, T, channels, axes)                                                   \
    auto strip##n = strip_of_elements<T, reading, channels>(all.in##n.base, all.strides##n, at);
#define GPUFS_FROM_ELEMENT_STRIP(n, ...) strip##n.value(e, c), {all.in##n, here, c, inside},

GPUFS_INLINE void store(const nest &all, const index_t (&at)[AXES], index_t count, char *base, const steps &strides,
                        index_t narrowest)
{
    GPUFS_INPUTS(GPUFS_ELEMENT_STRIP)
    auto out = strip_of_elements<scalar, GPUFS_WRITING, result::channels>(base, strides, at);
    const index_t index = all.indices.to(at);
    place first = place_of(index, all.width, all.height);
    const auto store_one = [&](index_t e, bool inside) GPUFS_INLINE_LAMBDA {
        place here = {first.x + e, first.y, first.z};
#pragma GCC unroll 4
        for (int c = 0; c < result::channels; c++)
            out.at(e, c) = narrow<scalar>(
                gpufs_value(GPUFS_INPUTS(GPUFS_FROM_ELEMENT_STRIP) here, index + e, c, all.width, all.height, all.depth, all.numbers));
    };
    const index_t inside_begin = MARGIN - first.x, inside_end = min(narrowest - MARGIN - first.x, count);
    for (index_t e = 0; e < count;)
        if (e >= inside_begin && e < inside_end) {
#pragma GCC ivdep
            for (; e < inside_end; e++)
                store_one(e, true);
        } else {
            store_one(e++, false);
        }
}
#else
GPUFS_INLINE void store(const nest &all, const index_t (&at)[AXES], index_t count, char *base, const steps &strides, index_t)
{
    auto value = values_along<0>(all, at);
    auto out = strip_of_values<0, scalar, GPUFS_WRITING>(base, strides, at);
#pragma GCC ivdep
    for (index_t e = 0; e < count; e++)
        out.at(e, 0) = narrow<scalar>(value(e));
}
#endif

// `narrowest` is the least width among the inputs that are read by coordinates.
__global__ void evaluate(GPUFS_NEST_PARAMETERS, char *base, GPUFS_STEPS_PARAMETERS(out), index_t narrowest)
{
    nest all = GPUFS_NEST;
    index_t count = 1, at[AXES];
    for (int axis = ROW; axis < AXES; axis++)
        count *= all.sizes[axis];
    const stretch mine(count, blockIdx.x, gridDim.x);
    if (mine.begin == mine.end)
        return;
    all.locate<1>(mine.begin * (ROW ? result::channels : 1), at);
    for (index_t left = mine.end - mine.begin; left > 0;) {
        const index_t length = min(left, all.sizes[ROW] - at[ROW]);
        store(all, at, length, base, GPUFS_STEPS(out), narrowest);
        left -= length;
        at[ROW] += length;
        for (int axis = ROW; axis + 1 < AXES; axis++)
            if (at[axis] == all.sizes[axis]) {
                at[axis] = 0;
                at[axis + 1]++;
            }
    }
}

} // namespace gpufs
