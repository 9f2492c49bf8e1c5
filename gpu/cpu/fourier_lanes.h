// Makes KISS FFT transform several lines at once, one in each lane of the host's vectors. Its template works
// on std::complex<T>, so this gives it a T whose complex numbers are vectors. The includer defines
// VECTOR_BYTES.
#pragma once

namespace
{

template <class F> constexpr uint64_t LANES = VECTOR_BYTES / sizeof(F);

// KISS FFT takes this for a real number, and uses it only for constants.
template <class F> struct in_lanes {
    typedef F vector __attribute__((vector_size(VECTOR_BYTES)));
    double constant;

    in_lanes(double constant) : constant(constant)
    {
    }

    operator double() const
    {
        return constant;
    }
};

template <class F> auto operator*(typename in_lanes<F>::vector values, in_lanes<F> factor)
{
    return values * (F)factor.constant;
}

// A complex number in each lane.
template <class F> using bundle = std::complex<in_lanes<F>>;

} // namespace

// clang-format off
template <class F> struct alignas(VECTOR_BYTES) std::complex<in_lanes<F>> {
    typedef typename in_lanes<F>::vector vector;
    vector re, im;

    complex() = default;
    complex(vector re, vector im) : re(re), im(im) {}
    // KISS FFT makes a twiddle as exp(complex(0, angle)). A float would lose digits of the angle, so this
    // takes the exponential, and exp() below does nothing.
    complex(int, double angle) : re(vector{} + (F)std::cos(angle)), im(vector{} + (F)std::sin(angle)) {}

    vector real() const { return re; }
    vector imag() const { return im; }
    vector *part(uint64_t number) { return number ? &im : &re; }
    complex conjugate() const { return {re, -im}; }
    complex<F> get(uint64_t lane) const { return {re[lane], im[lane]}; }
    void set(uint64_t lane, complex<F> z) { re[lane] = z.real(), im[lane] = z.imag(); }

    complex operator+(const complex &z) const { return {re + z.re, im + z.im}; }
    complex operator-(const complex &z) const { return {re - z.re, im - z.im}; }
    complex operator*(const complex &z) const { return {re * z.re - im * z.im, re * z.im + im * z.re}; }
    complex operator*(in_lanes<F> factor) const { return {re * factor, im * factor}; }
    void operator+=(const complex &z) { *this = *this + z; }
    void operator*=(vector factors) { *this = {re * factors, im * factors}; }
};
// clang-format on

namespace
{

template <class F> using vector_of = typename in_lanes<F>::vector;
template <class F> using each_lane = std::make_index_sequence<LANES<F>>;

// Alternates the values of the first halves of two vectors, or of their second halves.
template <int Half, class V, size_t... Lane> V zip(V a, V b, std::index_sequence<Lane...>)
{
    constexpr size_t COUNT = sizeof...(Lane);
    return __builtin_shufflevector(a, b, (Half * COUNT / 2 + Lane / 2 + Lane % 2 * COUNT)...);
}

// Turns a square of values, whose rows are at from(row) and to(row).
template <class F, class From, class To> void transpose(From from, To to)
{
    vector_of<F> rows[LANES<F>], next[LANES<F>];
#pragma GCC unroll 16
    for (uint64_t row = 0; row < LANES<F>; row++)
        memcpy(&rows[row], from(row), VECTOR_BYTES);
#pragma GCC unroll 4
    for (uint64_t round = 1; round < LANES<F>; round *= 2) {
#pragma GCC unroll 8
        for (uint64_t row = 0; row < LANES<F> / 2; row++) {
            next[2 * row] = zip<0>(rows[row], rows[row + LANES<F> / 2], each_lane<F>());
            next[2 * row + 1] = zip<1>(rows[row], rows[row + LANES<F> / 2], each_lane<F>());
        }
#pragma GCC unroll 16
        for (uint64_t row = 0; row < LANES<F>; row++)
            rows[row] = next[row];
    }
#pragma GCC unroll 16
    for (uint64_t row = 0; row < LANES<F>; row++)
        memcpy((void *)to(row), &rows[row], VECTOR_BYTES);
}

// These move a bundle's worth of consecutive values.
template <class F, size_t... Lane> bundle<F> load(const F *from, std::index_sequence<Lane...>)
{
    return {vector_of<F>{from[Lane]...}, vector_of<F>{}};
}

template <class F, size_t... Lane> bundle<F> load(const std::complex<F> *from, std::index_sequence<Lane...>)
{
    vector_of<F> a, b;
    memcpy(&a, from, VECTOR_BYTES);
    memcpy(&b, from + LANES<F> / 2, VECTOR_BYTES);
    return {__builtin_shufflevector(a, b, (2 * Lane)...), __builtin_shufflevector(a, b, (2 * Lane + 1)...)};
}

template <class F> void store(std::complex<F> *to, const bundle<F> &values)
{
    const vector_of<F> a = zip<0>(values.re, values.im, each_lane<F>());
    const vector_of<F> b = zip<1>(values.re, values.im, each_lane<F>());
    memcpy((void *)to, &a, VECTOR_BYTES);
    memcpy((void *)(to + LANES<F> / 2), &b, VECTOR_BYTES);
}

} // namespace

namespace std
{
template <class F> bundle<F> exp(const bundle<F> &twiddle)
{
    return twiddle;
}
} // namespace std

#include <kissfft/kissfft.hh>
