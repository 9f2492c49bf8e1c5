// CUDA's math functions for mixed types. Inside the namespace, these hide the originals.
#pragma once

#include "gpufs_elements.cuh"

namespace gpufs {

typedef GPUFS_REAL real;

template <class T> GPUFS_INLINE auto as_float(T value)
{
    if constexpr (floating<T>)
        return value;
    else
        return (real)value;
}

#define GPUFS_ONE(name)                                                                                      \
    template <class A> GPUFS_INLINE auto name(A a) { return ::name(as_float(a)); }
#define GPUFS_TWO(name)                                                                                      \
    template <class A, class B> GPUFS_INLINE auto name(A a, B b)                                             \
    {                                                                                                        \
        typedef decltype(as_float(a + b)) F;                                                                 \
        return ::name((F)a, (F)b);                                                                           \
    }

GPUFS_ONE(sqrt) GPUFS_ONE(rsqrt) GPUFS_ONE(cbrt) GPUFS_ONE(rcbrt) GPUFS_ONE(fabs)
GPUFS_ONE(exp) GPUFS_ONE(exp2) GPUFS_ONE(expm1)
GPUFS_ONE(log) GPUFS_ONE(log2) GPUFS_ONE(log10) GPUFS_ONE(log1p) GPUFS_ONE(logb)
GPUFS_ONE(sin) GPUFS_ONE(cos) GPUFS_ONE(tan) GPUFS_ONE(asin) GPUFS_ONE(acos) GPUFS_ONE(atan)
GPUFS_ONE(sinh) GPUFS_ONE(cosh) GPUFS_ONE(tanh) GPUFS_ONE(asinh) GPUFS_ONE(acosh) GPUFS_ONE(atanh)
GPUFS_ONE(sinpi) GPUFS_ONE(cospi) GPUFS_ONE(exp10) GPUFS_ONE(normcdf) GPUFS_ONE(normcdfinv)
GPUFS_ONE(erf) GPUFS_ONE(erfc) GPUFS_ONE(erfinv) GPUFS_ONE(erfcinv) GPUFS_ONE(erfcx)
GPUFS_ONE(tgamma) GPUFS_ONE(lgamma) GPUFS_ONE(j0) GPUFS_ONE(j1) GPUFS_ONE(y0) GPUFS_ONE(y1)
GPUFS_ONE(floor) GPUFS_ONE(ceil) GPUFS_ONE(trunc) GPUFS_ONE(round) GPUFS_ONE(rint) GPUFS_ONE(nearbyint)
GPUFS_ONE(lrint) GPUFS_ONE(llrint) GPUFS_ONE(lround) GPUFS_ONE(llround)
GPUFS_TWO(pow) GPUFS_TWO(atan2) GPUFS_TWO(hypot) GPUFS_TWO(fmod) GPUFS_TWO(remainder)
GPUFS_TWO(fmin) GPUFS_TWO(fmax) GPUFS_TWO(fdim) GPUFS_TWO(copysign) GPUFS_TWO(nextafter)

template <class A> GPUFS_INLINE bool isnan(A a) { return ::isnan(as_float(a)); }
template <class A> GPUFS_INLINE bool isinf(A a) { return ::isinf(as_float(a)); }
template <class A> GPUFS_INLINE bool isfinite(A a) { return ::isfinite(as_float(a)); }
template <class A> GPUFS_INLINE bool signbit(A a) { return ::signbit(as_float(a)); }
template <class A> GPUFS_INLINE auto ldexp(A a, int power) { return ::ldexp(as_float(a), power); }

template <class A, class B, class C> GPUFS_INLINE auto fma(A a, B b, C c)
{
    typedef decltype(as_float(a + b + c)) F;
    return ::fma((F)a, (F)b, (F)c);
}

#define GPUFS_MANY(name)                                                                                     \
    template <class... A> GPUFS_INLINE auto name(A... a) { return (decltype(as_float((a + ...))))::name((double)a...); }
GPUFS_MANY(rhypot) GPUFS_MANY(norm3d) GPUFS_MANY(rnorm3d) GPUFS_MANY(norm4d) GPUFS_MANY(rnorm4d)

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
        if constexpr (floating<R> && Remainder)
            return fmod(a, b);
        else if constexpr (floating<R>)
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

template <class A> GPUFS_INLINE auto abs(A a)
{
    if constexpr (floating<A>)
        return fabs(a);
    else
        return a < 0 ? -a : +a;
}

template <class A, class B> GPUFS_INLINE auto min(A a, B b)
{
    if constexpr (floating<decltype(a + b)>)
        return fmin(a, b);
    else
        return a < b ? +a : +b;
}

template <class A, class B> GPUFS_INLINE auto max(A a, B b)
{
    if constexpr (floating<decltype(a + b)>)
        return fmax(a, b);
    else
        return a > b ? +a : +b;
}

template <class A, class B, class C> GPUFS_INLINE auto clamp(A a, B low, C high)
{
    return min(max(a, low), high);
}

} // namespace gpufs

#include "gpufs_constants.cuh"
