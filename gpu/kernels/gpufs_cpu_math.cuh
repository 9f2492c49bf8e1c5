// The commonest math functions of an expression, for the cpu device. A call to the C library keeps a loop from using
// vector instructions, so these have no calls and no branches. They work in doubles, which leaves a float within
// one unit of its last place. So is a double's exp, and its tanh is within three.
#pragma once

namespace gpufs {

// As on a GPU, a NaN loses, and -0 is less than 0. Equal values differ at most in the bit of their sign.
template <bool Greater, class Bits, class F> GPUFS_INLINE F min_or_max(F a, F b)
{
    const F tie = bits_as<F>(Greater ? bits_as<Bits>(a) & bits_as<Bits>(b) : bits_as<Bits>(a) | bits_as<Bits>(b));
    const F winner = (Greater ? a > b : a < b) || b != b ? a : b;
    return a == b ? tie : winner;
}

GPUFS_INLINE float fmin(float a, float b) { return min_or_max<false, u32_t>(a, b); }
GPUFS_INLINE float fmax(float a, float b) { return min_or_max<true, u32_t>(a, b); }
GPUFS_INLINE double fmin(double a, double b) { return min_or_max<false, u64_t>(a, b); }
GPUFS_INLINE double fmax(double a, double b) { return min_or_max<true, u64_t>(a, b); }

namespace series {

GPUFS_INLINE double multiply_add(double a, double b, double c)
{
#ifdef FP_FAST_FMA
    return ::fma(a, b, c);
#else
    return a * b + c;
#endif
}

// The lowest power's coefficient comes first.
template <class... C> GPUFS_INLINE double polynomial(double x, double first, C... rest)
{
    if constexpr (sizeof...(C) == 0)
        return first;
    else
        return multiply_add(x, polynomial(x, rest...), first);
}

// e^x is (1 + excess) times a power of two, which comes in two factors since it may be past a double's range.
template <class F> struct exponential {
    double excess, first, second;

    GPUFS_INLINE explicit exponential(F x)
    {
        // Adding ROUNDER leaves a whole number in a double's last bits, and that times LN2_HIGH is exact.
        constexpr double ROUNDER = 0x1.8p52 + 2 * 1023, LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;
        const double bounded = x < -750 ? -750 : x > 750 ? 750 : x, rounded = multiply_add(bounded, M_LOG2E, ROUNDER);
        const double rest = multiply_add(ROUNDER - rounded, LN2_LOW, multiply_add(ROUNDER - rounded, LN2_HIGH, bounded));
        const u64_t exponents = bits_as<u64_t>(rounded);
        first = bits_as<double>(exponents / 2 << 52);
        second = bits_as<double>((exponents - exponents / 2) << 52);
        const double tail = same<F, float> ? 1. / 40320
                                           : polynomial(rest, 1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800,
                                                        1. / 479001600, 1. / 6227020800);
        excess = multiply_add(rest * rest, polynomial(rest, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, tail), rest);
    }

    GPUFS_INLINE F value() const { return (1 + excess) * first * second; }
};

template <class F> GPUFS_INLINE F hyperbolic_tangent(F x)
{
    exponential<F> parts(::fabs(x) > 20 ? 40 : 2 * ::fabs(x));
    const double power = parts.first * parts.second, less_one = multiply_add(power, parts.excess, power - 1);
    return ::copysign((F)(less_one / (less_one + 2)), x);
}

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
        rest += multiply_add(::rint(half_turns / 2), -2, half_turns);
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

GPUFS_INLINE float exp(float x) { return series::exponential<float>(x).value(); }
GPUFS_INLINE double exp(double x) { return series::exponential<double>(x).value(); }
GPUFS_INLINE float tanh(float x) { return series::hyperbolic_tangent(x); }
GPUFS_INLINE double tanh(double x) { return series::hyperbolic_tangent(x); }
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
