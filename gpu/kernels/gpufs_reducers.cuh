// What a reduction works out. Each reducer is plain data, and all zeros for no values. It has:
//   run                  what a thread adds batches of values to, until it hands them over
//   merge(other)         which takes in other values
//   result<T>(count)     for `count` values, of which it may have skipped some
#pragma once

#include "gpufs_complex.cuh"

#define GPUFS_SHARED GPUFS_INLINE
#include "gpufs_summary.h"

// An expression has been compiled by now, so none of these names is in its reach.
namespace gpufs::reducing {

GPUFS_INLINE double not_a_number() { return bits_as<double>(0x7ff8ULL << 48); }

// Floats add up as doubles, and integers exactly.
template <class V, bool SkipsNan, bool Mean> struct adding {
    static constexpr bool whole = !floating<V> && !is_complex<V>;
    typedef typename either<whole, i128_t, typename either<floating<V>, double, c128_t>::type>::type wide;
    wide sum;
    index_t skipped;

    struct run {
        typedef typename either<whole && sizeof(V) <= 4, i64_t, wide>::type enough;
        enough sum = 0;
        int skipped = 0;

        template <int N, class F> GPUFS_INLINE void add(const V (&values)[N], F, adding &)
        {
#pragma unroll
            for (int i = 0; i < N; i++) {
                const bool skips = SkipsNan && values[i] != values[i];
                sum += (enough)(skips ? V(0) : values[i]);
                skipped += skips;
            }
        }

        GPUFS_INLINE void hand_over(adding &total)
        {
            total.merge({sum, skipped});
            *this = {};
        }
    };

    GPUFS_INLINE void merge(const adding &other)
    {
        sum += other.sum;
        skipped += other.skipped;
    }

    template <class T> GPUFS_INLINE T result(index_t count) const
    {
        const double taken = (double)(count - skipped);
        if constexpr (Mean && is_complex<V>)
            return narrow<T>(c128_t(sum.re / taken, sum.im / taken));
        else if constexpr (Mean)
            return narrow<T>((double)sum / taken);
        else if constexpr (whole && (same<T, i64_t> || same<T, u64_t>))
            return (T)sum;
        else
            return narrow<T>(sum);
    }
};

// The run of a reducer that takes values one by one.
template <class Reducer> struct one_by_one {
    Reducer mine = {};

    template <class V, int N, class F> GPUFS_INLINE void add(const V (&values)[N], F position, Reducer &)
    {
#pragma unroll
        for (int i = 0; i < N; i++)
            mine.add(values[i], position(i));
    }

    GPUFS_INLINE void hand_over(Reducer &total)
    {
        total.merge(mine);
        mine = {};
    }
};

// Of equal values the first wins. So does the first NaN, unless NaN is skipped, when it loses to any number.
template <class V, bool SkipsNan, bool Greatest, bool Position> struct extreme {
    V best;
    index_t after; // one more than its position

    // Only the winner of a batch needs its position worked out.
    struct run : one_by_one<extreme> {
        template <int N, class F> GPUFS_INLINE void add(const V (&values)[N], F position, extreme &)
        {
            V best = values[0];
            int winner = 0;
#pragma unroll
            for (int i = 1; i < N; i++) {
                const bool wins = beats(values[i], best);
                best = wins ? values[i] : best;
                winner = wins ? i : winner;
            }
            this->mine.add(best, position(winner));
        }
    };

    // False if either is NaN.
    static GPUFS_INLINE bool at_most(V a, V b)
    {
        if constexpr (is_complex<V>)
            return a == a && b == b && (a.re < b.re || (a.re == b.re && a.im <= b.im));
        else
            return a <= b;
    }

    static GPUFS_INLINE bool beats(V a, V b)
    {
        return (SkipsNan ? a == a : b == b) & !(Greatest ? at_most(a, b) : at_most(b, a));
    }

    GPUFS_INLINE void add(V value, index_t position)
    {
        const bool wins = (after == 0) | beats(value, best);
        best = wins ? value : best;
        after = !Position ? 1 : wins ? position + 1 : after;
    }

    GPUFS_INLINE void merge(const extreme &other)
    {
        if (other.after && (!after || (other.after < after ? !beats(best, other.best) : beats(other.best, best))))
            *this = other;
    }

    template <class T> GPUFS_INLINE T result(index_t) const
    {
        if constexpr (Position)
            return narrow<T>(after - 1);
        else
            return narrow<T>(best);
    }
};

// The values are errors, of which most are 0.
template <class V> struct differing {
    index_t count;
    extreme<V, false, true, true> worst;

    struct run {
        int count = 0;
        typename extreme<V, false, true, true>::run worst;

        template <int N, class F> GPUFS_INLINE void add(const V (&errors)[N], F position, differing &total)
        {
            const int before = count;
#pragma unroll
            for (int i = 0; i < N; i++)
                count += errors[i] != 0;
            if (count > before)
                worst.add(errors, position, total.worst);
        }

        GPUFS_INLINE void hand_over(differing &total)
        {
            total.count += count;
            count = 0;
            worst.hand_over(total.worst);
        }
    };

    GPUFS_INLINE void merge(const differing &other)
    {
        count += other.count;
        worst.merge(other.worst);
    }

    template <class T> GPUFS_INLINE difference result(index_t) const { return {count, worst.after - 1, worst.best}; }
};

// `any` looks for a true value, and `all` for a false one.
template <class V, bool Sought> struct seeking {
    typedef one_by_one<seeking> run;
    bool found;

    GPUFS_INLINE void add(V value, index_t) { found |= (value != V(0)) == Sought; }
    GPUFS_INLINE void merge(const seeking &other) { found |= other.found; }
    template <class T> GPUFS_INLINE T result(index_t) const { return narrow<T>((int)(found == Sought)); }
};

template <class V> GPUFS_INLINE u64_t rank_of(V value)
{
    if constexpr (floating<V>)
        return rank_of_double(bits_as<u64_t>((double)value));
    else
        return (V)-1 > 0 ? (u64_t)value : (u64_t)(i64_t)value ^ 1ULL << 63;
}

template <class V> GPUFS_INLINE double of_rank(u64_t rank)
{
    if constexpr (floating<V>)
        return bits_as<double>(double_of_rank(rank));
    else
        return (V)-1 > 0 ? (double)rank : (double)(i64_t)(rank ^ 1ULL << 63);
}

// Sums distances from the first value, which keeps them small far from zero. A run is short, so an outlier
// costs few other values their digits. One that is `Bare` keeps no bounds, and any value that is not finite makes its
// squares NaN.
template <class V, bool Bare = false> struct tally {
    int count = 0, nans = 0, infinities = 0;
    double origin = 0, sum = 0, squares = 0;
    V low = 0, high = 0;

    GPUFS_INLINE void hand_over(summary &total)
    {
        const double offset = count ? sum / count : 0, spread = squares - sum * offset;
        const summary part = {count, nans, infinities, origin * count + sum, origin + offset,
                              spread < 0 ? 0 : spread, Bare ? 0 : rank_of(low), Bare ? 0 : rank_of(high)};
        summary_merge(&total, &part);
        *this = {};
    }

    GPUFS_INLINE void accumulate(V value)
    {
        double distance = (double)value - origin;
        sum += distance;
        squares += distance * distance;
        if constexpr (sizeof(V) <= 8 && !Bare) {
            low = ::min(low, value);
            high = ::max(high, value);
        }
    }

    GPUFS_INLINE void add_any(V value, summary &total)
    {
        if (value - value != 0) {
            nans += value != value;
            infinities += value == value;
            return;
        }
        if constexpr (same<V, double>)
            if (::fabs(value - origin) > 1e150)
                hand_over(total);
        if (count++ == 0)
            origin = (double)(low = high = value);
        accumulate(value);
    }

    // Any value that is not finite shows in the squares, so one test serves for all.
    template <int N, class F> GPUFS_INLINE void add(const V (&values)[N], F, summary &total)
    {
        const tally before = *this;
        if (count == 0)
            origin = (double)(low = high = values[0]);
#pragma unroll
        for (int i = 0; i < N; i++)
            accumulate(values[i]);
        count += N;
        if (floating<V> && !Bare && squares - squares != 0) {
            *this = before;
#pragma unroll
            for (int i = 0; i < N; i++)
                add_any(values[i], total);
        }
    }
};

template <class V> struct summarising : summary {
    typedef tally<V> run;
    GPUFS_INLINE void merge(const summarising &other) { summary_merge(this, &other); }
    template <class T> GPUFS_INLINE summary result(index_t) const { return *this; }
};

template <class V, bool SkipsNan> struct deviation : summarising<V> {
    // Only the squares of doubles can overflow.
    typedef tally<V, !SkipsNan && !same<V, double>> run;

    GPUFS_INLINE double variance() const
    {
        return this->infinities || (this->nans && !SkipsNan) ? not_a_number() : this->squares / (double)this->count;
    }
    template <class T> GPUFS_INLINE T result(index_t) const { return narrow<T>(::sqrt(variance())); }
};

// The variances of the parts add up.
template <class F, bool SkipsNan> struct deviation<complex<F>, SkipsNan> {
    deviation<F, SkipsNan> re, im;

    struct run {
        tally<F> re, im;

        template <int N, class P> GPUFS_INLINE void add(const complex<F> (&values)[N], P position, deviation &total)
        {
            F parts[2][N];
#pragma unroll
            for (int i = 0; i < N; i++) {
                parts[0][i] = values[i] != values[i] ? (F)not_a_number() : values[i].re;
                parts[1][i] = values[i] != values[i] ? (F)not_a_number() : values[i].im;
            }
            re.add(parts[0], position, total.re);
            im.add(parts[1], position, total.im);
        }

        GPUFS_INLINE void hand_over(deviation &total)
        {
            re.hand_over(total.re);
            im.hand_over(total.im);
        }
    };

    GPUFS_INLINE void merge(const deviation &other)
    {
        re.merge(other.re);
        im.merge(other.im);
    }
    template <class T> GPUFS_INLINE T result(index_t) const { return narrow<T>(::sqrt(re.variance() + im.variance())); }
};

} // namespace gpufs::reducing
