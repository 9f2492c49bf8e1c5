// CUDA's math functions for mixed types. Inside the namespace, these hide the originals.
#pragma once

#include "gpufs_complex.cuh"
#include "gpufs_function_names.h"
#if GPUFS_HUGE_BITS
#include "gpufs_huge.cuh"
#endif
#ifdef GPUFS_CPU
#include "gpufs_cpu_math.cuh"
#endif

namespace gpufs {

typedef GPUFS_REAL real;

template <class T> GPUFS_INLINE auto as_float(T value)
{
    static_assert(!is_complex<T>, "this function takes no complex value: use abs, real, imag or arg first");
    if constexpr (floating<T>)
        return value;
    else
        return (real)value;
}

template <class T> GPUFS_INLINE constexpr double as_double(T value) { return (double)value; }
template <class F> GPUFS_INLINE constexpr c128_t as_double(complex<F> z) { return z; }

template <class A> GPUFS_INLINE auto conj(A a) { return a; }
template <class A> GPUFS_INLINE int imag(A) { return 0; }
template <class A> GPUFS_INLINE auto arg(A a) { return arg(complex<decltype(as_float(a))>(a)); }

// Once its arguments are floats, a call finds any overload in gpufs_cpu_math.cuh.
#define GPUFS_ONE(name)                                                                                      \
    template <class A> GPUFS_INLINE auto name(A a)                                                           \
    {                                                                                                        \
        if constexpr (floating<A>)                                                                           \
            return ::name(a);                                                                                \
        else                                                                                                 \
            return name(as_float(a));                                                                        \
    }
#define GPUFS_TWO(name)                                                                                      \
    template <class A, class B> GPUFS_INLINE auto name(A a, B b)                                             \
    {                                                                                                        \
        typedef decltype(as_float(a + b)) F;                                                                 \
        if constexpr (same<A, F> && same<B, F>)                                                              \
            return ::name(a, b);                                                                             \
        else                                                                                                 \
            return name((F)a, (F)b);                                                                         \
    }

GPUFS_UNARY_FUNCTIONS(GPUFS_ONE)
GPUFS_BINARY_FUNCTIONS(GPUFS_TWO)

// A GPU's pow may miss a whole power by its last digit. Multiplying is exact for as long as a double is.
template <class A, class B> GPUFS_INLINE auto pow(A a, B b)
{
    typedef decltype(a + b) F;
    if constexpr (is_complex<F>) {
        return complex_power(F(a), F(b));
    } else if constexpr (floating<F>) {
        return ::pow((F)a, (F)b);
    } else {
        if (b >= 0 && b < 64) {
            double power = 1, square = (double)a;
            for (int rest = (int)b; rest > 0; rest /= 2, square *= square)
                power *= rest % 2 ? square : 1;
            if (b <= 2 || ::fabs(power) <= 0x1p53)
                return power;
        }
        return ::pow((double)a, (double)b);
    }
}

#define GPUFS_TO_WHOLE(name)                                                                                 \
    template <class A> GPUFS_INLINE auto name(A a)                                                           \
    {                                                                                                        \
        if constexpr (floating<A>)                                                                           \
            return ::name(a);                                                                                \
        else                                                                                                 \
            return a + 0LL;                                                                                  \
    }
GPUFS_TO_WHOLE(lrint) GPUFS_TO_WHOLE(llrint) GPUFS_TO_WHOLE(lround) GPUFS_TO_WHOLE(llround)

template <class A> GPUFS_INLINE bool isnan(A a) { return ::isnan(as_float(a)); }
template <class A> GPUFS_INLINE bool isinf(A a) { return ::isinf(as_float(a)); }
template <class A> GPUFS_INLINE bool isfinite(A a) { return ::isfinite(as_float(a)); }
template <class A> GPUFS_INLINE bool signbit(A a) { return ::signbit(as_float(a)); }

template <class A, class B> GPUFS_INLINE auto ldexp(A a, B power)
{
    return ::ldexp(as_float(a), power < -9999 ? -9999 : power > 9999 ? 9999 : (int)power);
}

template <class A, class B, class C> GPUFS_INLINE auto fma(A a, B b, C c)
{
    typedef decltype(as_float(a + b + c)) F;
    return ::fma((F)a, (F)b, (F)c);
}

#define GPUFS_MANY(name)                                                                                     \
    template <class... A> GPUFS_INLINE auto name(A... a) { return (decltype(as_float((a + ...))))::name((double)a...); }
GPUFS_NORM_FUNCTIONS(GPUFS_MANY)

// An integer divided by zero traps on a CPU, and is arbitrary on a GPU. So `a / b` reaches the compiler as
// `a / gpufs_by{} * b`, which groups in the same way, and gives 0. Likewise `a /= gpufs_by{} = b`.
template <class B> struct divisor { B b; };
struct gpufs_by {
    template <class B> GPUFS_INLINE constexpr divisor<B> operator=(B b) const { return {b}; }
};
template <class A, bool Remainder> struct dividend {
    A a;
    template <class B> GPUFS_INLINE constexpr auto operator*(B b) const
    {
        typedef decltype(a + b) R;
        if constexpr ((floating<R> || is_complex<R>) && Remainder)
            return fmod(a, b);
        else if constexpr (floating<R> || is_complex<R>)
            return a / b;
        else if ((R)b == 0 || ((R)-1 < 1 && (R)b == (R)-1))
            return Remainder ? (R)0 : (R)a * (R)b;
        else
            return Remainder ? a % b : a / b;
    }
};
template <class A> GPUFS_INLINE constexpr dividend<A, false> operator/(A a, gpufs_by) { return {a}; }
template <class A> GPUFS_INLINE constexpr dividend<A, true> operator%(A a, gpufs_by) { return {a}; }
template <class A, class B> GPUFS_INLINE A &operator/=(A &a, divisor<B> by) { return a = a / gpufs_by{} * by.b; }
template <class A, class B> GPUFS_INLINE A &operator%=(A &a, divisor<B> by) { return a = a % gpufs_by{} * by.b; }

// Each device has its own way with a count past the width. So `a << n` may reach the compiler as
// `a << shift<T, Most>{} << n`, which works in T and takes a count past Most for Most. A negative count shifts
// everything out, as in NumPy.
template <class T, int Most = 8 * sizeof(T) - 1> struct shift {
    T a;
    template <class N> GPUFS_INLINE T operator<<(N n) const { return n < 0 ? (T)0 : a << (n > Most ? Most : (int)n); }
    template <class N> GPUFS_INLINE T operator>>(N n) const { return a >> (n < 0 || n > Most ? Most : (int)n); }
    template <class A> friend GPUFS_INLINE shift operator<<(A a, shift) { return {(T)a}; }
    template <class A> friend GPUFS_INLINE shift operator>>(A a, shift) { return {(T)a}; }
};

template <class A> GPUFS_INLINE auto abs(A a)
{
    if constexpr (floating<A>)
        return fabs(a);
    else
        return a < 0 ? -a : +a;
}

template <class A, class B> GPUFS_INLINE auto min(A a, B b)
{
    typedef decltype(a + b) R;
    if constexpr (floating<R>)
        return fmin(a, b);
    else
        return a < b ? (R)a : (R)b;
}

template <class A, class B> GPUFS_INLINE auto max(A a, B b)
{
    typedef decltype(a + b) R;
    if constexpr (floating<R>)
        return fmax(a, b);
    else
        return a > b ? (R)a : (R)b;
}

template <class A, class B, class C> GPUFS_INLINE auto clamp(A a, B low, C high)
{
    return min(max(a, low), high);
}

// Unlike clamp, it lets a NaN spread.
template <class A, class B, class C> GPUFS_INLINE auto clip(A a, B low, C high)
{
    const auto clamped = clamp(a, low, high);
    if constexpr (floating<decltype(clamp(a, low, high))>)
        return a != a || low != low || high != high ? a + clamped + low + high : clamped;
    else
        return clamped;
}

template <class C, class A, class B> GPUFS_INLINE auto where(C condition, A a, B b)
{
    typedef decltype(a + b) R;
    return condition != 0 ? R(a) : R(b);
}

// SplitMix64's output function.
GPUFS_INLINE u64_t scramble(u64_t bits)
{
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

// `uniform` and `normal` for one element. The seed picks a sequence, and the index a place in it.
template <bool Normal> struct random_at {
    index_t index;

    template <class S> GPUFS_INLINE real operator()(S seed) const
    {
        constexpr u64_t STEP = 0x9e3779b97f4a7c15;
        u64_t key;
        if constexpr (floating<S>)
            key = ::fabs(seed) < 0x1p63 && seed == ::trunc(seed) ? (i64_t)seed : bits_as<i64_t>((double)seed);
        else
            key = (u64_t)seed;
        const u64_t bits = scramble(scramble(scramble(key + STEP) + Normal) + index * STEP);
        const real unit = fmin((real)(bits >> 11) * (real)0x1p-53, (real)(same<real, float> ? 1 - 0x1p-24 : 1));
        if constexpr (Normal)
            return ::sqrt(-2 * log(unit + (real)0x1p-54)) * cospi((real)(scramble(bits) >> 11) * (real)0x1p-52);
        else
            return unit;
    }
};

} // namespace gpufs

#include "gpufs_constants.cuh"
