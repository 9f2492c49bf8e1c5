/* Floats of 16 and 8 bits, by their field widths. The server and the cpu device's kernels share this. */
#pragma once

#include <math.h>
#include <string.h>

/* `finite` is for formats with no infinity, whose only NaN has every bit set. */
static inline float minifloat_load(unsigned bits, int exponent_bits, int fraction_bits, int finite)
{
    unsigned sign = 1U << (exponent_bits + fraction_bits), size = bits & (sign - 1);
    unsigned infinity = sign - (1U << fraction_bits);
    float value;
    if (finite ? size == sign - 1 : size >= infinity) {
        value = size == infinity ? INFINITY : NAN;
    } else {
        unsigned wide = size << (23 - fraction_bits), rebias = (255U - (1U << (exponent_bits - 1))) << 23;
        float scale;
        memcpy(&value, &wide, sizeof value);
        memcpy(&scale, &rebias, sizeof scale);
        value *= scale;
    }
    return bits & sign ? -value : value;
}

/* Rounds to nearest, ties to even. */
static inline unsigned minifloat_store(double value, int exponent_bits, int fraction_bits, int finite)
{
    unsigned sign = 1U << (exponent_bits + fraction_bits);
    unsigned overflow = finite ? sign - 1 : sign - (1U << fraction_bits), size = overflow;
    if (isnan(value))
        return sign - 1;
    if (!isinf(value)) {
        int lowest = 2 - (1 << (exponent_bits - 1));
        int exponent = value == 0 || ilogb(value) < lowest ? lowest : ilogb(value);
        size = ((unsigned)(exponent - lowest) << fraction_bits) +
               (unsigned)rint(ldexp(fabs(value), fraction_bits - exponent));
    }
    return (signbit(value) ? sign : 0) | (size < overflow ? size : overflow);
}
