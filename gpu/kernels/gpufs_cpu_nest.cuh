// Walking a nest on the cpu device. A GPU's threads take a few values each. A core takes a *strip* of many along
// one loop, in a plain `for` that the compiler turns into vector instructions. Structs are not `const` here,
// since g++ would then keep them in memory, and lose sight of the constants in them.
#pragma once

#include "gpufs_nest.cuh"

#define GPUFS_INLINE_LAMBDA __attribute__((always_inline))

namespace gpufs {

// A stride that the compiler knows lets it load whole vectors.
template <int Reading> GPUFS_INLINE index_t known_stride(index_t size, index_t stride)
{
    return Reading == ADJACENT ? size : Reading == REPEATED ? 0 : stride;
}

template <class T, int Reading> struct strip {
    char *start;
    index_t step, channel_step;

    GPUFS_INLINE T &at(index_t e, int c) const { return *(T *)(start + e * step + c * channel_step); }

    GPUFS_INLINE auto value(index_t e, int c) const
    {
        if constexpr (Reading == NOT_IN_STEP)
            return widen(T());
        else
            return widen(at(e, c));
    }
};

// Of single values, along any loop. Readings hold for the innermost.
template <int Axis, class T, int Reading>
GPUFS_INLINE strip<T, Reading> strip_of_values(char *base, const steps &strides, const index_t (&at)[AXES])
{
    return {base + strides.to(at), known_stride<Axis == 0 ? Reading : SCATTERED>(sizeof(T), strides[Axis]), 0};
}

#define GPUFS_VALUE_STRIP(n, reading, T, ...)                                                                \
    auto strip##n = strip_of_values<Axis, T, reading>(all.in##n.base, all.strides##n, at);
#define GPUFS_FROM_VALUE_STRIP(n, ...) strip##n.value(e, 0), {all.in##n, here, c},

// The expression as a function of the number of steps from `at`.
template <int Axis> GPUFS_INLINE auto values_along(const nest &all, const index_t (&at)[AXES])
{
    GPUFS_INPUTS(GPUFS_VALUE_STRIP)
    const index_t first = all.indices.to(at), first_channel = all.channels.to(at);
    return [=, &all](index_t e) GPUFS_INLINE_LAMBDA {
        const index_t index = first + e * all.indices[Axis];
        const int c = result::channels > 1 ? (int)(first_channel + e * all.channels[Axis]) : 0;
        place here = place_of(index, all.width, all.height);
        return gpufs_value(GPUFS_INPUTS(GPUFS_FROM_VALUE_STRIP) here, index, c, all.width, all.height, all.depth, all.numbers);
    };
}

} // namespace gpufs
