// One pass over a buffer, leaving a summary for each block. Blocks have one thread, or 256.
#include "gpufs_elements.cuh"

#define GPUFS_SHARED GPUFS_INLINE
#include "gpufs_summary.h"

namespace gpufs {

// The narrowest type that holds a scalar's value.
template <class T> GPUFS_INLINE auto exact(T value)
{
    if constexpr (floating<decltype(widen(value))>)
        return widen(value);
    else if constexpr (same<T, bool_t>)
        return (u8_t)widen(value);
    else
        return value;
}

template <class V> GPUFS_INLINE u64_t rank_of(V value)
{
    if constexpr (floating<V>) {
        u64_t bits = bits_as<u64_t>((double)value);
        return bits >> 63 ? ~bits : bits | 1ULL << 63;
    } else {
        return (V)-1 > 0 ? (u64_t)value : (u64_t)(i64_t)value ^ 1ULL << 63;
    }
}

// Sums distances from the first value, which is near enough to the mean for them to stay small.
template <class V> struct tally {
    index_t count = 0, nans = 0, infinities = 0;
    double origin = 0, sum = 0, squares = 0;
    V low = 0, high = 0;

    GPUFS_INLINE void add_finite(V value)
    {
        double distance = (double)value - origin;
        sum += distance;
        squares += distance * distance;
        low = value < low ? value : low;
        high = value > high ? value : high;
    }

    GPUFS_INLINE void add(V value)
    {
        if (value - value != 0) {
            nans += value != value;
            infinities += value == value;
            return;
        }
        if (count++ == 0)
            origin = (double)(low = high = value);
        add_finite(value);
    }

    template <class T, int N> GPUFS_INLINE void add(const pack<T, N> &group, index_t valid)
    {
        bool plain = valid >= N && count > 0;
#pragma unroll
        for (int i = 0; i < N; i++)
            plain &= exact(group.values[i]) - exact(group.values[i]) == 0;
        if (plain) {
            count += N;
#pragma unroll
            for (int i = 0; i < N; i++)
                add_finite(exact(group.values[i]));
        } else {
#pragma unroll
            for (int i = 0; i < N; i++)
                if (i < valid)
                    add(exact(group.values[i]));
        }
    }

    GPUFS_INLINE summary finish() const
    {
        double offset = count ? sum / (double)count : 0, spread = squares - sum * offset;
        return {count, nans, infinities, origin * (double)count + sum, origin + offset, spread < 0 ? 0 : spread,
                rank_of(low), rank_of(high)};
    }
};

// `width` counts scalars. Rows start on 16 bytes, and so does the end of the memory.
template <class T>
__global__ void __launch_bounds__(256, 4) stats(const char *base, index_t pitch, index_t slice, index_t width,
                                                index_t height, index_t depth, summary *summaries)
{
    constexpr int N = 16 / sizeof(T), AT_ONCE = sizeof(T) < 4 ? 2 : 4;
    const index_t row = (width + N - 1) / N, groups = row * height * depth;
    const index_t share = ((groups + gridDim.x - 1) / gridDim.x + 31) / 32 * 32, begin = share * blockIdx.x;
    const index_t end = begin + share < groups ? begin + share : groups;
    tally<decltype(exact(T()))> mine;
    for (index_t first = begin + threadIdx.x; first < end; first += AT_ONCE * blockDim.x) {
        pack<T, N> loaded[AT_ONCE];
        int valid[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            index_t group = first + i * blockDim.x;
            group = group < end ? group : first;
            place at = groups == row ? place{group, 0, 0} : place_of(group, row, height);
            valid[i] = i > 0 && group == first ? 0 : at.x + 1 < row ? N : (int)(width - at.x * N);
            loaded[i].load(base + at.z * slice + at.y * pitch + at.x * 16);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            mine.add(loaded[i], valid[i]);
    }

    __shared__ summary parts[256];
    parts[threadIdx.x] = mine.finish();
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            summary_merge(&parts[threadIdx.x], &parts[threadIdx.x + half]);
    }
    if (threadIdx.x == 0)
        summaries[blockIdx.x] = parts[0];
}

} // namespace gpufs
