// The math functions of an expression, for the cpu device, in forms that let a loop use vector instructions.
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

} // namespace gpufs

// glibc's libmvec has versions of most functions for whole vectors, which are within 4 units of the last place.
#if defined __AVX2__ && __GLIBC_PREREQ(2, 35)

namespace gpufs::libmvec {

template <class T, int Bytes> struct vector_of {
    typedef T type __attribute__((vector_size(Bytes)));
};

template <class Whole, class Part> GPUFS_INLINE Whole repeated(Part part)
{
    Whole whole;
    for (size_t at = 0; at < sizeof whole; at += sizeof part)
        memcpy((char *)&whole + at, &part, sizeof part);
    return whole;
}

} // namespace gpufs::libmvec

// The library names a version by its instructions, its number of lanes, and a "v" for each parameter.
#define GPUFS_LANES_float_16 "_ZGVbN4"
#define GPUFS_LANES_float_32 "_ZGVdN8"
#define GPUFS_LANES_float_64 "_ZGVeN16"
#define GPUFS_LANES_double_16 "_ZGVbN2"
#define GPUFS_LANES_double_32 "_ZGVdN4"
#define GPUFS_LANES_double_64 "_ZGVeN8"
#define GPUFS_SYMBOL(T, bytes, name, v) GPUFS_LANES_##T##_##bytes #v "_" #name
#define GPUFS_TAKES_v(T) T
#define GPUFS_TAKES_vv(T) T, T

// Each version rounds in its own way. So this kernel has its own narrower ones, which call the widest, and a value's
// result does not depend on where in a row it lies. A function of one parameter ignores `y`.
#define GPUFS_BY_WIDEST(symbol, ...)                                                                         \
    static __VA_ARGS__ part(__VA_ARGS__ x, __VA_ARGS__ y) asm(symbol);                                       \
    [[gnu::used]] static __VA_ARGS__ part(__VA_ARGS__ x, __VA_ARGS__ y)                                      \
    {                                                                                                        \
        return bits_as<__VA_ARGS__>(widest(repeated<whole>(x), repeated<whole>(y)));                         \
    }
#define GPUFS_NARROWER(T, bytes, name, v) GPUFS_BY_WIDEST(GPUFS_SYMBOL(T, bytes, name, v), vector_of<T, bytes>::type)
#define GPUFS_WIDEST(T, bytes, name, v)                                                                      \
    typedef vector_of<T, bytes>::type whole;                                                                 \
    whole widest(whole x, whole y) asm(GPUFS_SYMBOL(T, bytes, name, v));
#ifdef __AVX512F__
#define GPUFS_VERSIONS(T, name, v) GPUFS_WIDEST(T, 64, name, v) GPUFS_NARROWER(T, 32, name, v) GPUFS_NARROWER(T, 16, name, v)
#else
#define GPUFS_VERSIONS(T, name, v) GPUFS_WIDEST(T, 32, name, v) GPUFS_NARROWER(T, 16, name, v)
#endif

#define GPUFS_VECTORISE(T, name, v)                                                                          \
    extern "C" [[gnu::simd("notinbranch")]] T name(GPUFS_TAKES_##v(T)) noexcept;                             \
    namespace gpufs::libmvec::of_##name {                                                                    \
    GPUFS_VERSIONS(T, name, v) GPUFS_BY_WIDEST(#name, T)                                                     \
    }
#define GPUFS_VECTORISE_BOTH(name, v) GPUFS_VECTORISE(float, name##f, v) GPUFS_VECTORISE(double, name, v)
GPUFS_CALLS(GPUFS_VECTORISE_BOTH)

#endif

namespace gpufs {

// The library's floats miss whole results such as log10(1000).
GPUFS_INLINE float log10(float x) { return (float)::log10((double)x); }
GPUFS_INLINE float exp10(float x) { return (float)::exp10((double)x); }

// The sum keeps the compiler from joining sin(x) and cos(x) in a call to sincos, which it cannot vectorise.
GPUFS_INLINE float cos(float x) { return ::cos(x + 0.0f); }
GPUFS_INLINE double cos(double x) { return ::cos(x + 0.0); }

} // namespace gpufs
