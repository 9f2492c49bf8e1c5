// What an expression can name. The source that includes it defines:
//   GPUFS_INPUTS(X)  X(number, reading, scalar, channels, axes) for each input
//   GPUFS_OUT        scalar, channels, axes
//   GPUFS_REAL       the type of decimal literals
//   GPUFS_SMALL      the type that integers of 8 and 16 bits load as
//   GPUFS_COORDINATE int if no count passes 2^30 and no buffer spans 2 GiB, or else index_t
//   GPUFS_HUGE_BITS  the size of integers past 128 bits, or 0 if there are none
//   GPUFS_CALLS(X)   X(name, v) or X(name, vv) for each function that the cpu device takes from libmvec
//   GPUFS_NUMBERS    how many literals the kernel takes as an argument, and at least 1
#pragma once

#include "gpufs_functions.cuh"
#include "gpufs_number.h"

namespace gpufs {

// How an input's values for one group of elements lie. gpu/operations/evaluation.h has the same list.
enum reading { NOT_IN_STEP, ADJACENT, REPEATED, SCATTERED };

GPUFS_INLINE coordinate_t within(index_t given, coordinate_t size)
{
    if constexpr (same<coordinate_t, int>)
        return clamp(saturate<int>(given), 0, size - 1);
    else
        return clamp(given, 0, size - 1);
}

template <class T, int Channels, int Axes> struct buffer {
    typedef T scalar;
    static constexpr int channels = Channels, axes = Axes;
    char *base;
    index_t pitch, slice, width, height, depth;

    GPUFS_INLINE char *address(place at) const
    {
        return base + (at.z * (coordinate_t)slice + at.y * (coordinate_t)pitch + at.x * (coordinate_t)(sizeof(T) * Channels));
    }

    GPUFS_INLINE auto clamped(index_t x, index_t y, index_t z, index_t c) const
    {
        place at = {within(x, width), Axes > 1 ? within(y, height) : 0, Axes > 2 ? within(z, depth) : 0};
        return widen(((const T *)address(at))[clamp(c, 0, Channels - 1)]);
    }
};

template <class V> GPUFS_INLINE index_t whole(V value)
{
    if constexpr (floating<V>)
        return saturate<i64_t>(max(min(floor(value), 1e18f), -1e18f));
    else
        return saturate<i64_t>(+value);
}

typedef buffer<GPUFS_OUT> result;

// A buffer as a function of coordinates. Those left out are the element's own; one more is the channel.
template <class Buffer> struct lookup {
    Buffer from;
    place here;
    int channel;
#ifdef GPUFS_CPU
    int clearance; // any element that is less far than this along x is in the buffer
#endif

    template <int Count> GPUFS_INLINE index_t channel_among(const index_t *given) const
    {
        static_assert(Count > Buffer::axes || Buffer::channels == 1 || Buffer::channels == result::channels,
                      "this buffer has other channels than the result: name one, as in img(X,Y,0)");
        return Count > Buffer::axes ? given[Count - 1] : channel;
    }

    template <class... V> GPUFS_INLINE auto operator()(V... coordinates) const
    {
        constexpr int count = sizeof...(V);
        const index_t given[4] = {whole(coordinates)...};
#ifdef GPUFS_CPU
        // With no clamp on x, the neighbours of a strip of elements are a strip too.
        const index_t aside = count > 0 ? given[0] - here.x : 0;
        if (__builtin_constant_p(aside) && aside > -clearance && aside < clearance) {
            Buffer column = {from.address({here.x + aside, 0, 0}), from.pitch, from.slice, 1, from.height, from.depth};
            return column.clamped(0, count > 1 ? given[1] : here.y, count > 2 ? given[2] : here.z, channel_among<count>(given));
        }
#endif
        return from.clamped(count > 0 ? given[0] : here.x, count > 1 ? given[1] : here.y,
                            count > 2 ? given[2] : here.z, channel_among<count>(given));
    }
};

template <bool Double> struct precision { typedef real type; };
template <> struct precision<true> { typedef double type; };

// An exact coordinate takes nothing from its neighbour, which may be NaN or infinite.
template <class R, class F> GPUFS_INLINE auto blend(R fraction, F value_at)
{
    const auto first = value_at(0);
    return fraction > 0 ? first * (1 - fraction) + value_at(1) * fraction : first;
}

template <class Buffer, class... V> GPUFS_INLINE auto sample(const lookup<Buffer> &in, V... coordinates)
{
    // A float cannot hold every integer of 32 bits.
    typedef typename Buffer::scalar T;
    typedef typename precision<sizeof(T) >= 4 && !same<T, float> && !same<T, c64_t>>::type R;
    constexpr int count = sizeof...(V);
    const index_t given[4] = {whole(coordinates)...};
    const R past[4] = {(R)(as_float(coordinates) - floor(coordinates))...};
    const index_t y = count > 1 ? given[1] : in.here.y, z = count > 2 ? given[2] : in.here.z;
    const index_t c = in.template channel_among<count>(given);
    return blend(Buffer::axes > 2 ? past[2] : 0, [&](int k) {
        return blend(Buffer::axes > 1 ? past[1] : 0, [&](int j) {
            return blend(past[0], [&](int i) {
                const auto value = in.from.clamped(given[0] + i, y + j, z + k, c);
                if constexpr (is_complex<T>)
                    return complex<R>(value);
                else
                    return (R)value;
            });
        });
    });
}

// For `points`. The list is a count, and then records of a dense index and an element.
GPUFS_INLINE void list_match(u64_t *list, u64_t room, index_t index, const pack<result::scalar, result::channels> &element)
{
    const u64_t turn = atomicAdd(list, 1ULL);
    if (turn < room) {
        u64_t *record = list + 1 + turn * (1 + (element.bytes + 7) / 8);
        record[0] = index;
        memcpy(record + 1, element.values, element.bytes);
    }
}

struct literals {
    gpufs_number all[GPUFS_NUMBERS];

    template <class T, int N> GPUFS_INLINE T get() const
    {
        if constexpr (floating<T>)
            return same<T, float> ? all[N].f32 : (T)all[N].f64;
        else
            return same<T, int> ? all[N].i32 : (T)all[N].i64;
    }
};

// A compiler that knew both factors would round their product, where a GPU would fuse it with a sum. So such an
// `a * b` reaches the compiler as `a * gpufs_unfused{} * b`.
struct gpufs_unfused {};
template <class A> struct factor {
    A a;
    template <class B> GPUFS_INLINE auto operator*(B b) const
    {
#ifdef __CUDA_ARCH__
        if constexpr (same<decltype(a * b), float>)
            return __fmul_rn((float)a, (float)b);
        else
            return __dmul_rn((double)a, (double)b);
#else
        return a * b;
#endif
    }
};
template <class A> GPUFS_INLINE factor<A> operator*(A a, gpufs_unfused) { return {a}; }

#define GPUFS_PARAMETERS(n, ...)                                                                             \
    char *base##n, index_t pitch##n, index_t slice##n, index_t width##n, index_t height##n, index_t depth##n,
#define GPUFS_MEMBER(n, reading, ...) buffer<__VA_ARGS__> in##n;
#define GPUFS_FIELDS(n, ...) {base##n, pitch##n, slice##n, width##n, height##n, depth##n},
#define GPUFS_NAMES(n, reading, T, ...)                                                                      \
    const decltype(widen(T())) gpufs_##n, const lookup<buffer<T, __VA_ARGS__>> &gpufs_##n##_at,

// Shows the compiler how small a coordinate is, so that it finds its neighbours in 32 bits.
GPUFS_INLINE index_t ranged(coordinate_t value)
{
    return same<coordinate_t, int> ? value & ((1 << 30) - 1) : value;
}

// The expression has a function to itself, so that a name which is no buffer's is never one of a kernel's own.
GPUFS_INLINE auto gpufs_value(GPUFS_INPUTS(GPUFS_NAMES) const place gpufs_place, const index_t gpufs_i,
                              const int gpufs_c, const index_t gpufs_w, const index_t gpufs_h, const index_t gpufs_d,
                              const literals &gpufs_numbers)
{
    [[maybe_unused]] const index_t gpufs_x = ranged(gpufs_place.x), gpufs_y = ranged(gpufs_place.y), gpufs_z = ranged(gpufs_place.z);
    [[maybe_unused]] const random_at<false> uniform = {gpufs_i};
    [[maybe_unused]] const random_at<true> normal = {gpufs_i};
    return +(
#include "gpufs_expression"
    );
}

} // namespace gpufs
