// An expression at any place in a nest of loops, through which each input has its own strides. That is all
// that slices and broadcasting are to a kernel. Besides what gpufs_inputs.cuh needs, the source defines:
//   GPUFS_AXES   how many loops there are. The first is the innermost, and a channel is a step like any other
//   GPUFS_GROUP  the number of values for which the inputs' readings hold
//   GPUFS_DENSE  whether a group may run on into the next row. An input is then ADJACENT only if its rows adjoin
#pragma once

#include "gpufs_inputs.cuh"

namespace gpufs {

constexpr int AXES = GPUFS_AXES, GROUP = GPUFS_GROUP;

// A number for each loop. It travels in parts, since an argument has at most 32 bytes.
struct steps {
    struct part {
        index_t words[3];
    } parts[3];

    GPUFS_INLINE coordinate_t operator[](int axis) const { return parts[axis / 3].words[axis % 3]; }

    // Where a track with these strides is.
    GPUFS_INLINE coordinate_t to(const index_t (&at)[AXES]) const
    {
        coordinate_t sum = 0;
#pragma unroll
        for (int axis = 0; axis < AXES; axis++)
            sum += (coordinate_t)at[axis] * (*this)[axis];
        return sum;
    }
};
#define GPUFS_STEPS_PARAMETERS(name) steps::part name##_0, steps::part name##_1, steps::part name##_2
#define GPUFS_STEPS(name) steps{{name##_0, name##_1, name##_2}}

// `Count` is 1, or a group that starts at a multiple of itself.
template <class T, int Reading, int Count> GPUFS_INLINE pack<T, Count> fetch(const char *address, coordinate_t stride)
{
    pack<T, Count> all;
    if constexpr (Reading == ADJACENT || Count == 1) {
        all.load(address);
    } else {
        pack<T, 1> one;
#pragma unroll
        for (int i = 0; i < Count; i++) {
            if (i == 0 || Reading == SCATTERED)
                one.load(address + i * stride);
            all.values[i] = one.values[0];
        }
    }
    return all;
}

template <class T, int Count>
GPUFS_INLINE pack<T, Count> gather(const char *base, const steps &strides, const index_t (&places)[Count][AXES])
{
    pack<T, Count> all;
#pragma unroll
    for (int i = 0; i < Count; i++)
        all.values[i] = fetch<T, SCATTERED, 1>(base + strides.to(places[i]), 0).values[0];
    return all;
}

#define GPUFS_NESTED_PARAMETERS(n, ...) GPUFS_PARAMETERS(n, ) GPUFS_STEPS_PARAMETERS(strides##n),
#define GPUFS_NESTED_MEMBER(n, ...) GPUFS_MEMBER(n, __VA_ARGS__) steps strides##n;
#define GPUFS_NESTED_FIELDS(n, ...) GPUFS_FIELDS(n, ) GPUFS_STEPS(strides##n),
#define GPUFS_FETCH(n, reading, T, ...)                                                                      \
    pack<T, Count> pack##n;                                                                                  \
    if constexpr (GPUFS_DENSE && reading == SCATTERED)                                                       \
        pack##n = gather<T>(in##n.base, strides##n, each);                                                   \
    else if constexpr (reading != NOT_IN_STEP)                                                               \
        pack##n = fetch<T, reading, Count>(in##n.base + strides##n.to(at), strides##n[0]);
#define GPUFS_FETCHED(n, reading, T, ...)                                                                    \
    reading != NOT_IN_STEP ? widen(pack##n.values[e]) : widen(T()), {in##n, here, c},

// A kernel starts its parameters with the first, which evaluation_pass() fills, and makes a nest by the second.
#define GPUFS_NEST_PARAMETERS                                                                                \
    GPUFS_INPUTS(GPUFS_NESTED_PARAMETERS)                                                                    \
    index_t width, index_t height, index_t depth, GPUFS_STEPS_PARAMETERS(indices),                           \
        GPUFS_STEPS_PARAMETERS(channels), GPUFS_STEPS_PARAMETERS(sizes), literals numbers
#define GPUFS_NEST                                                                                           \
    nest{GPUFS_INPUTS(GPUFS_NESTED_FIELDS) width, height, depth, GPUFS_STEPS(indices), GPUFS_STEPS(channels), \
         GPUFS_STEPS(sizes), numbers}

struct nest {
    GPUFS_INPUTS(GPUFS_NESTED_MEMBER)
    index_t width, height, depth;
    steps indices, channels, sizes; // the tracks of @i and @c, and each loop's length
    literals numbers;

    // Finds a group of `Count` by its number. Each row starts a new one, and the values that are left of it have a
    // number each. False past the last.
    template <int Count> GPUFS_INLINE bool locate(coordinate_t number, index_t (&at)[AXES]) const
    {
        const coordinate_t whole = (u64_t)sizes[0] / Count, saved = whole * (Count - 1);
#pragma unroll
        for (int axis = 0; axis + 1 < AXES; axis++) {
            const coordinate_t size = axis == 0 ? sizes[0] - saved : sizes[axis], above = quotient(number, size);
            at[axis] = number - above * size;
            number = above;
        }
        at[AXES - 1] = number;
        at[0] = min((coordinate_t)at[0] * Count, (coordinate_t)at[0] + saved);
        return at[AXES - 1] < sizes[AXES - 1];
    }

    // The places of `Count` values from `at` on, through the ends of rows.
    template <int Count> GPUFS_INLINE void follow(const index_t (&at)[AXES], index_t (&each)[Count][AXES]) const
    {
#pragma unroll
        for (int e = 0; e < Count; e++) {
            bool carry = e > 0;
#pragma unroll
            for (int axis = 0; axis < AXES; axis++) {
                const coordinate_t next = (coordinate_t)(e > 0 ? each[e - 1][axis] : at[axis]) + carry;
                carry = e > 0 && axis + 1 < AXES && next == sizes[axis];
                each[e][axis] = carry ? 0 : next;
            }
        }
    }

    // Hands `take` the number and the value of each of `Count` steps of the innermost loop.
    template <int Count, class F> GPUFS_INLINE void compute(const index_t (&at)[AXES], F take) const
    {
        [[maybe_unused]] index_t each[Count][AXES];
        if constexpr (GPUFS_DENSE)
            follow(at, each);
        GPUFS_INPUTS(GPUFS_FETCH)
#pragma unroll
        for (int e = 0; e < Count; e++) {
            const index_t index = GPUFS_DENSE ? indices.to(each[e]) : indices.to(at) + e * indices[0];
            const int c = result::channels == 1 ? 0 : GPUFS_DENSE ? channels.to(each[e]) : channels.to(at) + e * channels[0];
            const place here = place_of(index, width, height);
            take(e, gpufs_value(GPUFS_INPUTS(GPUFS_FETCHED) here, index, c, width, height, depth, numbers));
        }
    }
};

} // namespace gpufs
