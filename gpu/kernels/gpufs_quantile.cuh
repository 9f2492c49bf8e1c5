// What a quantile is, for the kernels that find one. Each value has a key in the same order. Besides what
// gpufs_sweep.cuh needs, the source defines:
//   GPUFS_RESULT   the type that is stored
#pragma once

#include "gpufs_select.h"
#include "gpufs_sweep.cuh"

namespace gpufs::reducing {

// A wide integer is keyed as the double that the result would round it to anyway.
typedef either<sizeof(value_t) == 4, u32_t, u64_t>::type key_t;
typedef either<sizeof(value_t) == 4, float, double>::type float_t;
constexpr bool KEYED_AS_FLOAT = floating<value_t> || sizeof(value_t) > 4;
constexpr key_t SIGN = (key_t)1 << (8 * sizeof(key_t) - 1);

GPUFS_INLINE key_t key_of(value_t value, index_t least)
{
    if constexpr (!KEYED_AS_FLOAT)
        return (key_t)value - (key_t)least;
    const key_t bits = bits_as<key_t>((float_t)value);
    return bits & SIGN ? ~bits : bits | SIGN;
}

GPUFS_INLINE double value_of(key_t key, index_t least)
{
    return KEYED_AS_FLOAT ? bits_as<float_t>(key & SIGN ? key ^ SIGN : ~key) : (double)(least + (index_t)key);
}

// Of the lower of the two values that the quantile lies between, when `numbers` of `count` are not NaN. `part` is
// how far it lies towards the upper one, or NaN if the result is.
GPUFS_INLINE index_t rank_wanted(const selection &wish, index_t numbers, index_t count, double &part)
{
    const double place = numbers ? wish.share * (double)(numbers - 1) : 0;
    const index_t rank = (index_t)place;
    part = numbers == 0 || (numbers < count && !wish.skips_nan) ? not_a_number() : place - (double)rank;
    return rank;
}

GPUFS_INLINE void store_quantile(char *out, const selection &wish, key_t lower, key_t upper, double part)
{
    const double a = value_of(lower, wish.least), b = value_of(upper, wish.least);
    const bool is_a = part == 0 || (a == b && part == part);
    *(GPUFS_RESULT *)out = narrow<GPUFS_RESULT>(is_a ? a : a * (1 - part) + b * part);
}

} // namespace gpufs::reducing
