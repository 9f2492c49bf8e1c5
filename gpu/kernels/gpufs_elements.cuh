// Loading and storing elements, for gpufs's own kernels on every device. It includes no CUDA header, since
// parsing one would take longer than compiling the kernel.
#pragma once

#include "minifloat.h"

#define GPUFS_INLINE __device__ __forceinline__

#ifndef GPUFS_SMALL
#define GPUFS_SMALL int
#endif
#ifndef GPUFS_COORDINATE
#define GPUFS_COORDINATE index_t
#endif

namespace gpufs {

typedef long long index_t;
// Holds any size, offset in bytes or element's number in this kernel. A GPU takes two to four instructions for 64 bits.
typedef GPUFS_COORDINATE coordinate_t;

typedef unsigned char u8_t;
typedef signed char i8_t;
typedef unsigned short u16_t;
typedef short i16_t;
typedef unsigned int u32_t;
typedef int i32_t;
typedef unsigned long long u64_t;
typedef long long i64_t;
typedef __int128 i128_t;
typedef float f32_t;
typedef double f64_t;
struct f16_t { u16_t bits; };
struct bf16_t { u16_t bits; };
struct bool_t { u8_t byte; };

template <int Exponent, int Style> struct float8 {
    static constexpr int exponent = Exponent, style = Style;
    u8_t bits;
};
typedef float8<4, MINIFLOAT_FINITE> f8e4m3_t;
typedef float8<5, MINIFLOAT_IEEE> f8e5m2_t;
typedef float8<4, MINIFLOAT_FNUZ> f8e4m3z_t;
typedef float8<5, MINIFLOAT_FNUZ> f8e5m2z_t;
typedef float8<8, MINIFLOAT_POWER> f8e8m0_t;

template <bool Condition> struct only_if {};
template <> struct only_if<true> { typedef void type; };
template <bool First, class A, class B> struct either { typedef A type; };
template <class A, class B> struct either<false, A, B> { typedef B type; };

// gpufs_complex.cuh has its arithmetic. A cast gives the real part, as in C, which is also how real(z) works.
template <class F> struct complex {
    F re, im;
    complex() = default;
    GPUFS_INLINE constexpr complex(F re, F im) : re(re), im(im) {}
    template <class V, class = decltype(V() < V())> GPUFS_INLINE constexpr complex(V value) : re((F)value), im(0) {}
    template <class G, class = typename only_if<(sizeof(G) < sizeof(F))>::type>
    GPUFS_INLINE constexpr complex(complex<G> z) : re(z.re), im(z.im) {}
    GPUFS_INLINE explicit operator float() const { return (float)re; }
    GPUFS_INLINE explicit operator double() const { return re; }
    GPUFS_INLINE explicit operator bool() const { return re != 0 || im != 0; }
};
typedef complex<float> c64_t;
typedef complex<double> c128_t;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool floating = same<T, float> || same<T, double>;
template <class T> constexpr bool is_complex = same<T, c64_t> || same<T, c128_t>;
template <class T> constexpr bool is_float8 = false;
template <int Exponent, int Style> constexpr bool is_float8<float8<Exponent, Style>> = true;

template <class To, class From> GPUFS_INLINE To bits_as(const From &from)
{
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// The value that an expression sees: a signed integer too wide to wrap, a float, or a complex number.
template <class T> GPUFS_INLINE auto widen(T value)
{
    if constexpr (same<T, f16_t>) {
#ifndef __CUDA_ARCH__
        return gpufs_half_value(value.bits);
#else
        float wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
        return wide;
#endif
    } else if constexpr (same<T, bf16_t>)
        return bits_as<float>((u32_t)value.bits << 16);
    else if constexpr (same<T, bool_t>)
        return (GPUFS_SMALL)(value.byte != 0);
    else if constexpr (is_float8<T>)
        return minifloat_load(value.bits, T::exponent, 7 - T::exponent, T::style);
    else if constexpr (floating<T> || is_complex<T>)
        return value;
    else if constexpr (sizeof(T) == 8)
        return (i128_t)value;
    else if constexpr (sizeof(T) == 4)
        return (i64_t)value;
    else
        return (GPUFS_SMALL)value;
}

template <class T> GPUFS_INLINE double double_at(const char *address)
{
    if constexpr (sizeof(T) == 8)
        return (double)*(const T *)address;
    else
        return (double)widen(*(const T *)address);
}

template <class T> constexpr T highest = (T)-1 > 0 ? (T)-1 : (T)((1ULL << (8 * sizeof(T) - 1)) - 1);
template <class T> constexpr T lowest = (T)-1 > 0 ? 0 : (T)(-highest<T> - 1);

template <class T, class V> GPUFS_INLINE T saturate(V value)
{
    if constexpr (floating<V>) {
#ifdef __CUDA_ARCH__
        if constexpr (same<V, float> && (sizeof(T) < 4 || same<T, int>))
            return (T)::min(::max(__float2int_rn(value), (int)lowest<T>), (int)highest<T>);
#endif
        V whole = ::rint(value);
        return whole != whole ? 0 : whole <= (V)lowest<T> ? lowest<T> : whole >= (V)highest<T> ? highest<T> : (T)whole;
    } else if constexpr (sizeof(T) == 8 || sizeof(V) > 8 || (sizeof(V) == 8 && (V)-1 > 0)) {
        const auto wide = value + (i128_t)0;
        return wide < lowest<T> ? lowest<T> : wide > highest<T> ? highest<T> : (T)wide;
    } else if constexpr (same<V, int> && sizeof(T) < 4) {
        return (T)::min(::max(value, (int)lowest<T>), (int)highest<T>);
    } else {
        i64_t wide = value;
        wide = wide < lowest<T> ? lowest<T> : wide;
        return (T)(wide > highest<T> ? highest<T> : wide);
    }
}

// Cuts off an integer's last `count` bits, and leaves the next one set if any of them was.
template <class V> GPUFS_INLINE V cut_to_odd(V value, int count)
{
    const V cut = ((V)1 << count) - 1;
    return (value | ((value & cut) + cut)) & ~cut;
}

// A float that rounds to a half as the value itself would. Rounding to nearest twice could land on a tie that
// the value is not on. A float holds the 14 digits or more that are left here, unless any half would be 0.
template <class V> GPUFS_INLINE float toward_half(V value)
{
    if constexpr (same<V, double>) {
        value = bits_as<double>(cut_to_odd(bits_as<u64_t>(value), 53 - 14));
    } else if constexpr (!same<V, float>) {
        // The largest sizes come first, so that the compiler can leave out those that the value never has.
#pragma unroll
        for (int size = 122; size >= 24; size -= 14)
            if (size < 8 * (int)sizeof(V) && value >> size != 0 && value >> size != (V)-1)
                value = cut_to_odd(value, size - 10);
    }
    return (float)value;
}

template <class T, class V> GPUFS_INLINE T narrow(V value)
{
    if constexpr (is_complex<V>) {
        static_assert(is_complex<T>, "the value is complex and the result is not: use abs, real, imag or arg, or write OUT:c64");
        if constexpr (is_complex<T>)
            return T(value.re, value.im);
        else
            return T();
    } else if constexpr (is_float8<T>) {
        return {(u8_t)minifloat_store((double)value, T::exponent, 7 - T::exponent, T::style)};
    } else if constexpr (same<T, f16_t>) {
        // An integer that a float cannot hold is far past the largest f16.
        const float single = floating<V> ? toward_half(+value) : (float)value;
#ifndef __CUDA_ARCH__
        return {gpufs_half_bits(single)};
#else
        T half;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(single));
        return half;
#endif
    } else if constexpr (same<T, bf16_t>) {
        float single = toward_half(+value);
#if __CUDA_ARCH__ >= 800
        T half;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(single));
        return half;
#else
        u32_t bits = bits_as<u32_t>(single);
        return {(u16_t)(single != single ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
    } else if constexpr (same<T, bool_t>)
        return {(u8_t)(value < 0 || value > 0)};
    else if constexpr (floating<T> || is_complex<T>)
        return (T)value;
    else
        return saturate<T>(+value);
}

template <int Bytes> struct word_of { typedef uint4 type; };
template <> struct word_of<8> { typedef uint2 type; };
template <> struct word_of<4> { typedef u32_t type; };
template <> struct word_of<2> { typedef u16_t type; };
template <> struct word_of<1> { typedef u8_t type; };

// Adjacent values, moved in the widest words that their size allows. On a GPU, their address is aligned to match.
template <class T, int N> struct pack {
    static constexpr int bytes = sizeof(T) * N;
#ifdef GPUFS_CPU
    struct word { T values[N]; };
#else
    typedef typename word_of<(bytes & -bytes)>::type word;
#endif
    union {
        word words[bytes / sizeof(word)];
        T values[N];
        typename word_of<bytes % 4 ? 1 : 4>::type quads[bytes % 4 ? 1 : bytes / 4];
    };

    GPUFS_INLINE auto widened(int i) const
    {
#ifdef __CUDA_ARCH__
        // The compiler would take two instructions to pick a byte out.
        if constexpr (same<T, u8_t> && same<GPUFS_SMALL, int> && bytes % 4 == 0)
            return (int)__byte_perm(quads[i / 4], 0, 0x4440 + i % 4);
        else
#endif
            return widen(values[i]);
    }

    GPUFS_INLINE void load(const char *from)
    {
#pragma unroll
        for (unsigned i = 0; i < bytes / sizeof(word); i++)
            words[i] = ((const word *)from)[i];
    }

    GPUFS_INLINE void store(char *to) const
    {
#pragma unroll
        for (unsigned i = 0; i < bytes / sizeof(word); i++)
            ((word *)to)[i] = words[i];
    }
};

struct place {
    coordinate_t x, y, z;
};

// Dividing in 32 bits is several times faster, and nearly always enough.
GPUFS_INLINE index_t quotient(index_t a, index_t b)
{
    return sizeof(coordinate_t) > 4 && (a | b) >> 32 ? a / b : (u32_t)a / (u32_t)b;
}

GPUFS_INLINE place place_of(coordinate_t index, coordinate_t width, coordinate_t height)
{
    coordinate_t row = quotient(index, width), z = row < height ? 0 : quotient(row, height);
    return {index - row * width, row - z * height, z};
}

#ifdef GPUFS_CPU
// This block's part of `count` things, which `blocks` share.
struct stretch {
    index_t begin, end;

    GPUFS_INLINE stretch(index_t count, unsigned block, unsigned blocks)
    {
        const index_t each = (count + blocks - 1) / blocks;
        begin = min(each * block, count);
        end = min(begin + each, count);
    }
};
#endif

GPUFS_INLINE index_t thread_index()
{
    return (index_t)blockIdx.x * blockDim.x + threadIdx.x;
}

} // namespace gpufs
