// The commonest math functions of an expression, for the cpu device. A call to the C library keeps a loop from using
// vector instructions, so these have no calls and no branches. They work in doubles, which leaves a float within
// one unit of its last place.
#pragma once

namespace gpufs {

GPUFS_INLINE float fmin(float a, float b) { return a < b || b != b ? a : b; }
GPUFS_INLINE float fmax(float a, float b) { return a > b || b != b ? a : b; }
GPUFS_INLINE double fmin(double a, double b) { return a < b || b != b ? a : b; }
GPUFS_INLINE double fmax(double a, double b) { return a > b || b != b ? a : b; }

namespace series {

// The lowest power's coefficient comes first.
template <class... C> GPUFS_INLINE double polynomial(double x, double first, C... rest)
{
    if constexpr (sizeof...(C) == 0)
        return first;
    else
        return first + x * polynomial(x, rest...);
}

// e^x is power * (1 + excess), with a power of two. Adding ROUNDER leaves a whole number in a double's last bits.
struct exponential {
    double power, excess;

    GPUFS_INLINE explicit exponential(float x)
    {
        constexpr double ROUNDER = 0x1.8p52 + 1023;
        const double bounded = x < -200 ? -200 : x > 200 ? 200 : x, rounded = bounded * M_LOG2E + ROUNDER;
        const double rest = bounded - (rounded - ROUNDER) * M_LN2;
        power = bits_as<double>(bits_as<u64_t>(rounded) << 52);
        excess = rest * polynomial(rest, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320);
    }
};

// x is a power of two times a number near 1, whose logarithm is twice the atanh of a small ratio.
GPUFS_INLINE double logarithm(float x)
{
    const u64_t bits = bits_as<u64_t>((double)x);
    const u64_t exponent = (bits + bits_as<u64_t>(1.0) - bits_as<u64_t>(M_SQRT1_2)) >> 52;
    const double near = bits_as<double>(bits - ((exponent - 1023) << 52)), ratio = (near - 1) / (near + 1);
    const double value = ((int)exponent - 1023) * M_LN2 + ratio * polynomial(ratio * ratio, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11);
    return x == 0 ? -INFINITY : x < 0 ? NAN : x < INFINITY ? value : x;
}

// An angle in half turns, as a whole number and what is left.
struct angle {
    double whole, rest;

    GPUFS_INLINE void add(double half_turns)
    {
        rest += half_turns - 2 * ::rint(half_turns / 2);
        whole += ::rint(rest);
        rest -= ::rint(rest);
    }

    // A float times each 29 bits of 1/pi is exact, so even the largest keeps its fraction.
    GPUFS_INLINE void add_radians(double x)
    {
        constexpr double PARTS[] = {0xa2f9836p-29, 0x1c9c882ap-58, 0xa7f09d5p-87, 0x1e8fa9a6p-116,
                                  0x1dc0db62p-145, 0x12b32788p-174, 0xe4107f9p-203};
#pragma GCC unroll 7
        for (const double part : PARTS)
            add(x * part);
    }

    GPUFS_INLINE float sine() const
    {
        const double x = M_PI * (whole == 2 * ::rint(whole / 2) ? rest : 0 - rest);
        return x * polynomial(x * x, 1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800, 1. / 6227020800);
    }
};

} // namespace series

GPUFS_INLINE float exp(float x)
{
    series::exponential parts(x);
    return parts.power * (1 + parts.excess);
}

GPUFS_INLINE float tanh(float x)
{
    series::exponential parts(2 * ::fabs(x));
    const double less_one = parts.power * parts.excess + (parts.power - 1);
    return ::copysign((float)(less_one / (less_one + 2)), x);
}

GPUFS_INLINE float log(float x) { return series::logarithm(x); }
GPUFS_INLINE float log2(float x) { return series::logarithm(x) * M_LOG2E; }
GPUFS_INLINE float log10(float x) { return series::logarithm(x) * M_LOG10E; }

GPUFS_INLINE float sin(float x)
{
    series::angle angle = {0, 0};
    angle.add_radians(x);
    return x == 0 ? x : angle.sine();
}

GPUFS_INLINE float cos(float x)
{
    series::angle angle = {0, 0.5};
    angle.add_radians(x);
    return angle.sine();
}

GPUFS_INLINE float cospi(float x)
{
    series::angle angle = {0, 0.5};
    angle.add(x);
    return angle.sine();
}

} // namespace gpufs
