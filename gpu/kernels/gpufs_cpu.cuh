// CUDA's language for the cpu device: keywords, vector types, intrinsics, atomics and halves.
#pragma once

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "minifloat.h"

// Built-in kernels choose the cpu's own loops by this, and PTX by __CUDA_ARCH__. Tests run them with neither.
#ifndef GPUFS_EMULATED
#define GPUFS_CPU 1
#endif
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __global__ __attribute__((visibility("protected")))
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#if defined GPUFS_BUILT_IN && !GPUFS_BARRIERS
// Those that share memory have blocks of one thread here, and finding a thread-local variable takes a call.
#define __shared__
#else
#define __shared__ thread_local
#endif
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define GPUFS_VECTORS(name, T)                                                                               \
    struct name##1 { T x; };                                                                                 \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                                       \
    struct name##3 { T x, y, z; };                                                                           \
    struct alignas(sizeof(T) < 8 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                            \
    inline name##1 make_##name##1(T x) { return {x}; }                                                       \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                               \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                                       \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
GPUFS_VECTORS(char, signed char) GPUFS_VECTORS(uchar, unsigned char)
GPUFS_VECTORS(short, short) GPUFS_VECTORS(ushort, unsigned short)
GPUFS_VECTORS(int, int) GPUFS_VECTORS(uint, unsigned)
GPUFS_VECTORS(long, long) GPUFS_VECTORS(ulong, unsigned long)
GPUFS_VECTORS(longlong, long long) GPUFS_VECTORS(ulonglong, unsigned long long)
GPUFS_VECTORS(float, float) GPUFS_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
};

static thread_local uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

// What only a GPU can do fails to compile, by name.
#define GPUFS_GPU_ONLY(name)                                                                                 \
    template <class... A> int name(A...)                                                                     \
    {                                                                                                        \
        static_assert(sizeof...(A) > 99, "the cpu device cannot run " #name);                                \
        return 0;                                                                                            \
    }
GPUFS_GPU_ONLY(__shfl_sync) GPUFS_GPU_ONLY(__shfl_up_sync) GPUFS_GPU_ONLY(__shfl_down_sync)
GPUFS_GPU_ONLY(__shfl_xor_sync) GPUFS_GPU_ONLY(__ballot_sync) GPUFS_GPU_ONLY(__any_sync)
GPUFS_GPU_ONLY(__all_sync) GPUFS_GPU_ONLY(__match_any_sync) GPUFS_GPU_ONLY(__reduce_add_sync)
GPUFS_GPU_ONLY(__activemask) GPUFS_GPU_ONLY(__syncwarp) GPUFS_GPU_ONLY(erfinv) GPUFS_GPU_ONLY(erfcinv)
GPUFS_GPU_ONLY(erfcx) GPUFS_GPU_ONLY(normcdfinv)

template <class A, class B> inline auto min(A a, B b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <class A, class B> inline auto max(A a, B b) -> decltype(a + b) { return b > a || a != a ? b : a; }

// Whole turns come off first, and then the angle is folded into a quarter of one. That keeps the zeros exact.
inline double gpufs_sinpi(double x)
{
    const double rest = x - 2 * rint(x / 2), folded = fabs(rest) > 0.5 ? 1 - fabs(rest) : fabs(rest);
    return copysign(sin(M_PI * folded), folded == 0 ? x : rest);
}

inline double gpufs_cospi(double x) { return sin(M_PI * (0.5 - fabs(x - 2 * rint(x / 2)))); }

#define GPUFS_MATH(name, formula)                                                                            \
    template <class = void> inline double name(double x) { return formula; }                                 \
    template <class = void> inline float name(float x) { return (float)(formula); }                          \
    template <class = void> inline float name##f(float x) { return (float)(formula); }
GPUFS_MATH(rsqrt, 1 / sqrt(x)) GPUFS_MATH(rcbrt, 1 / cbrt(x)) GPUFS_MATH(normcdf, erfc(-x / M_SQRT2) / 2)
GPUFS_MATH(sinpi, gpufs_sinpi(x)) GPUFS_MATH(cospi, gpufs_cospi(x))
#define GPUFS_NORM(name, formula)                                                                            \
    template <class... A> inline double name(A... x) { return formula; }                                     \
    template <class... A> inline float name##f(A... x) { return (float)name(x...); }
template <class... A> inline double gpufs_norm(A... x) { return (double)sqrtl((((long double)x * x) + ...)); }
GPUFS_NORM(norm3d, gpufs_norm(x...)) GPUFS_NORM(norm4d, gpufs_norm(x...))
GPUFS_NORM(rhypot, 1 / gpufs_norm(x...)) GPUFS_NORM(rnorm3d, 1 / gpufs_norm(x...))
GPUFS_NORM(rnorm4d, 1 / gpufs_norm(x...))

#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
#define __trap __builtin_trap

template <class To, class From> inline To gpufs_bits(From from)
{
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
inline float __int_as_float(int x) { return gpufs_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return gpufs_bits<float>(x); }
inline int __float_as_int(float x) { return gpufs_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return gpufs_bits<unsigned>(x); }
inline double __longlong_as_double(long long x) { return gpufs_bits<double>(x); }
inline long long __double_as_longlong(double x) { return gpufs_bits<long long>(x); }
inline int __float2int_rz(float x) { return x != x ? 0 : (int)fmin(fmax((double)x, INT_MIN), INT_MAX); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }
inline unsigned __float2uint_rn(float x) { return (unsigned)fmin(fmax(rint((double)x), 0.0), UINT_MAX); }
inline float __int2float_rn(int x) { return (float)x; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __mul24(int a, int b) { return a * b; }
inline unsigned __umul24(unsigned a, unsigned b) { return a * b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned)((uint64_t)a * b >> 32); }
inline unsigned __brev(unsigned x)
{
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++)
        reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
template <class T> inline T __ldg(const T *from) { return *from; }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() {}
inline void __threadfence_system() { __threadfence(); }

#include <time.h>
// Counts nanoseconds, like a clock of 1 GHz.
inline long long clock64()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}
inline void __nanosleep(unsigned nanoseconds)
{
    const timespec pause = {0, nanoseconds < 1000000 ? nanoseconds : 1000000};
    nanosleep(&pause, nullptr);
}

template <class T, class F> inline T gpufs_atomic(T *at, F change)
{
#ifdef GPUFS_TRACE
    asm(" atom.");
#endif
    T old, next;
    __atomic_load(at, &old, __ATOMIC_SEQ_CST);
    do
        next = change(old);
    while (memcmp(&next, &old, sizeof old) != 0 &&
           !__atomic_compare_exchange(at, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    return old;
}
#define GPUFS_ATOMIC(name, formula)                                                                          \
    template <class T, class V> inline T name(T *at, V given)                                                \
    {                                                                                                        \
        return gpufs_atomic(at, [value = (T)given]([[maybe_unused]] T old) { return (T)(formula); });        \
    }                                                                                                        \
    template <class T, class V> inline T name##_block(T *at, V given) { return name(at, given); }            \
    template <class T, class V> inline T name##_system(T *at, V given) { return name(at, given); }
GPUFS_ATOMIC(atomicAdd, old + value) GPUFS_ATOMIC(atomicSub, old - value) GPUFS_ATOMIC(atomicExch, value)
GPUFS_ATOMIC(atomicMin, min(old, value)) GPUFS_ATOMIC(atomicMax, max(old, value))
GPUFS_ATOMIC(atomicAnd, old & value) GPUFS_ATOMIC(atomicOr, old | value) GPUFS_ATOMIC(atomicXor, old ^ value)
GPUFS_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
GPUFS_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
template <class T, class A, class B> inline T atomicCAS(T *at, A expected, B value)
{
    return gpufs_atomic(at, [&](T old) { return old == (T)expected ? (T)value : old; });
}
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS

// These give what minifloat.h does for an f16, in a few vector instructions. A NaN that is loaded keeps its digits.
__forceinline__ float gpufs_half_value(short bits)
{
    const int moved = bits * (1 << 13);
    const float finite = __int_as_float(moved & 0x8fffe000) * 0x1p112f;
    return (bits & 0x7c00) == 0x7c00 ? __int_as_float(moved | 0x7f800000) : finite;
}

// Adding 2^13 times the value's power of two rounds it, and leaves the half's digits at the end of the sum.
__forceinline__ unsigned short gpufs_half_bits(float value)
{
    constexpr int LEAST_NORMAL = (127 - 14) << 23, TOO_LARGE = (127 + 16) << 23;
    const int bits = __float_as_int(value), size = min(bits & 0x7fffffff, TOO_LARGE);
    const int power = max(size & 0x7f800000, LEAST_NORMAL);
    const unsigned digits = __float_as_uint(__int_as_float(size) + __int_as_float(power + (13 << 23)));
    const unsigned half = (digits + ((power - LEAST_NORMAL) >> 13)) | (bits >> 16 & 0x8000);
    return value != value ? 0x7fff : half;
}

// Arithmetic on a half goes through float.
#define GPUFS_HALF(name, suffix, exponent_bits, fraction_bits)                                               \
    struct name {                                                                                            \
        unsigned short bits;                                                                                 \
        name() = default;                                                                                    \
        name(double value) : bits(minifloat_store(value, exponent_bits, fraction_bits, 0)) {}                \
        operator float() const { return minifloat_load(bits, exponent_bits, fraction_bits, 0); }             \
        name &operator+=(float other) { return *this = *this + other; }                                      \
        name &operator-=(float other) { return *this = *this - other; }                                      \
        name &operator*=(float other) { return *this = *this * other; }                                      \
        name &operator/=(float other) { return *this = *this / other; }                                      \
    };                                                                                                       \
    inline name __float2##suffix(float x) { return x; }                                                      \
    inline name __float2##suffix##_rn(float x) { return x; }                                                 \
    inline float __##suffix##2float(name x) { return x; }                                                    \
    inline name __hadd(name a, name b) { return a + b; }                                                     \
    inline name __hsub(name a, name b) { return a - b; }                                                     \
    inline name __hmul(name a, name b) { return a * b; }                                                     \
    inline name __hdiv(name a, name b) { return a / b; }                                                     \
    inline name __hfma(name a, name b, name c) { return (double)a * b + c; }
GPUFS_HALF(__half, half, 5, 10) GPUFS_HALF(__nv_bfloat16, bfloat16, 8, 7)

#include "gpufs_cpu_arrays.cuh"
#include "gpufs_cpu_launch.cuh"

// For assembly that is only read. Each index that a kernel goes by shows in it, by the name that PTX has for it.
#ifdef GPUFS_TRACE
#define GPUFS_TRACED(function, name)                                                                         \
    __forceinline__ uint3 function()                                                                         \
    {                                                                                                        \
        uint3 index;                                                                                         \
        asm("%%" name ".x" : "=r"(index.x));                                                                 \
        asm("%%" name ".y" : "=r"(index.y));                                                                 \
        asm("%%" name ".z" : "=r"(index.z));                                                                 \
        return index;                                                                                        \
    }
GPUFS_TRACED(gpufs_thread_index, "tid") GPUFS_TRACED(gpufs_block_index, "ctaid")
#define threadIdx gpufs_thread_index()
#define blockIdx gpufs_block_index()
#endif
