// One pass over a buffer, leaving a summary for each block. Blocks have one thread, or 256.
#include "gpufs_elements.cuh"

#define GPUFS_SHARED GPUFS_INLINE
#include "gpufs_summary.h"

namespace gpufs {

// A scalar's value, in the cheapest type that holds it.
template <class T> GPUFS_INLINE auto exact(T value)
{
    if constexpr (floating<decltype(widen(value))>)
        return widen(value);
    else if constexpr (same<T, i8_t> || same<T, i16_t>)
        return (int)value;
    else if constexpr (sizeof(T) < 4)
        return (unsigned)widen(value);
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

// Sums distances from the first value, which keeps them small far from zero. It hands over to `total` every
// so often, so that an outlier costs few other values their digits.
template <class V> struct tally {
    static constexpr int HAND_OVER_AT = 512;
    summary *total;
    int count = 0;
    double origin = 0, sum = 0, squares = 0;
    V low = 0, high = 0;

    GPUFS_INLINE void hand_over()
    {
        const double offset = count ? sum / count : 0, spread = squares - sum * offset;
        const summary part = {count, 0, 0, origin * count + sum, origin + offset, spread < 0 ? 0 : spread,
                              rank_of(low), rank_of(high)};
        summary_merge(total, &part);
        count = 0;
        sum = squares = 0;
    }

    GPUFS_INLINE void accumulate(V value)
    {
        double distance = (double)value - origin;
        sum += distance;
        squares += distance * distance;
        low = ::min(low, value);
        high = ::max(high, value);
    }

    GPUFS_INLINE void add(V value)
    {
        if (value - value != 0) {
            (value != value ? total->nans : total->infinities)++;
            return;
        }
        if constexpr (same<V, double>)
            if (fabs(value - origin) > 1e150)
                hand_over();
        if (count++ == 0)
            origin = (double)(low = high = value);
        accumulate(value);
    }

    // Any value that is not finite shows in the squares, so one test serves for all. False adds nothing.
    template <class T, int N, int Groups> GPUFS_INLINE bool add_if_finite(const pack<T, N> (&groups)[Groups])
    {
        tally next = *this;
        if (count == 0)
            next.origin = (double)(next.low = next.high = exact(groups[0].values[0]));
#pragma unroll
        for (int i = 0; i < N * Groups; i++)
            next.accumulate(exact(groups[i / N].values[i % N]));
        next.count += N * Groups;
        const bool finite = next.squares - next.squares == 0;
        if (finite)
            *this = next;
        return finite;
    }
};

#ifdef __CUDA_ARCH__
constexpr int THREADS = 256;
#else
constexpr int THREADS = 1;
#endif

// A buffer as groups of 16 bytes, of which the last in each row may be only partly used.
template <class T> struct rows {
    static constexpr int N = 16 / sizeof(T), AT_ONCE = sizeof(T) < 4 ? 4 : 8;
    const char *base;
    index_t pitch, slice, width, height, row;

    template <bool OneRow> GPUFS_INLINE const char *find(index_t group, index_t &left) const
    {
        const place at = OneRow ? place{group, 0, 0} : place_of(group, row, height);
        left = width - at.x * N;
        return base + at.z * slice + at.y * pitch + at.x * 16;
    }

    template <bool OneRow, class Tally> GPUFS_INLINE void tally_up(index_t first, index_t end, Tally &mine) const
    {
        for (index_t left; first < end; first += AT_ONCE * THREADS) {
            if (mine.count >= mine.HAND_OVER_AT)
                mine.hand_over();
            pack<T, N> loaded[AT_ONCE];
            bool whole = first + (AT_ONCE - 1) * THREADS < end;
            if (whole) {
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++) {
                    loaded[i].load(find<OneRow>(first + i * THREADS, left));
                    whole &= left >= N || (OneRow && i + 1 < AT_ONCE);
                }
            }
            if (whole && mine.add_if_finite(loaded))
                continue;
#pragma unroll 1
            for (index_t group = first; group < end && group < first + AT_ONCE * THREADS; group += THREADS) {
                const T *values = (const T *)find<OneRow>(group, left);
#pragma unroll 1
                for (int i = 0; i < N && i < left; i++)
                    mine.add(exact(values[i]));
            }
        }
    }
};

// `width` counts scalars. Rows start on 16 bytes, and so does the end of the memory.
template <class T>
__global__ void __launch_bounds__(256, 2) stats(const char *base, index_t pitch, index_t slice, index_t width,
                                                index_t height, index_t depth, summary *summaries)
{
    constexpr int N = rows<T>::N, STRIDE = rows<T>::AT_ONCE * THREADS;
    const rows<T> all = {base, pitch, slice, width, height, (width + N - 1) / N};
    const index_t groups = all.row * height * depth;
    const index_t share = ((groups + gridDim.x - 1) / gridDim.x + STRIDE - 1) / STRIDE * STRIDE;
    const index_t begin = share * blockIdx.x, end = begin + share < groups ? begin + share : groups;
    __shared__ summary parts[256];
    parts[threadIdx.x] = {};
    tally<decltype(exact(T()))> mine = {&parts[threadIdx.x]};
    if (groups == all.row)
        all.template tally_up<true>(begin + threadIdx.x, end, mine);
    else
        all.template tally_up<false>(begin + threadIdx.x, end, mine);

    mine.hand_over();
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            summary_merge(&parts[threadIdx.x], &parts[threadIdx.x + half]);
    }
    if (threadIdx.x == 0)
        summaries[blockIdx.x] = parts[0];
}

} // namespace gpufs
