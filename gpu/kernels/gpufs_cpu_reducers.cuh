// How the cpu device feeds many values at once to the reducers of gpufs_reducers.cuh. There are two ways:
//   add_strip   takes up to STRIP values of one result, in order
//   columns     takes rows with a value for each of up to COLUMNS results, and keeps each field in an array
#pragma once

#include "gpufs_cpu_sweep.cuh"

namespace gpufs::reducing {

constexpr int STRIP = 2048, COLUMNS = 2048;

template <class V> constexpr bool is_plain = !is_complex<V> && sizeof(V) <= 8;

template <class Reducer, class F> GPUFS_INLINE void add_each(Reducer &total, F value, index_t count, index_t position)
{
    typename Reducer::run run;
    for (index_t e = 0; e < count; e++) {
        const value_t one[] = {value(e)};
        run.add(one, [&](int) { return position + e; }, total);
    }
    run.hand_over(total);
}

// Where hand_over() fails, that result is worked out by strips.
template <class Reducer, class = void> struct columns {
    template <bool First, class F> GPUFS_INLINE void add(index_t, F, int) {}
    GPUFS_INLINE bool hand_over(index_t, Reducer &, index_t, int) const { return false; }
};

template <class Reducer, class F> GPUFS_INLINE void add_strip(Reducer &total, F value, index_t count, index_t position)
{
    add_each(total, value, count, position);
}

// Sums and means. The compiler will not reorder a sum of floats, so each lane of a few vectors has a sum of its own.

constexpr int LANES = 32;

template <class V, bool SkipsNan> struct lane_sums {
    double sums[LANES];
    int skipped[LANES];

    // The first `known` of these values have been added already.
    template <class F> GPUFS_INLINE void add(F value, index_t first, int known)
    {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++) {
            const V one = value(first + lane), fresh = lane < known ? 0 : one;
            const bool skips = SkipsNan && fresh != fresh;
            sums[lane] += skips ? 0 : fresh;
            if (SkipsNan)
                skipped[lane] += skips;
        }
    }
};

template <int Count, class T> GPUFS_INLINE T folded(T *terms)
{
#pragma GCC unroll 1
    for (int i = 0; i < Count / 2; i++)
        terms[i] += terms[i + Count / 2];
    if constexpr (Count > 2)
        return folded<Count / 2>(terms);
    else
        return terms[0];
}

template <class V, bool SkipsNan, bool Mean, class F>
GPUFS_INLINE void add_strip(adding<V, SkipsNan, Mean> &total, F value, index_t count, index_t position)
{
    if constexpr (floating<V>) {
        if (count >= LANES) {
            lane_sums<V, SkipsNan> lanes = {};
            index_t done = 0;
            for (; done + LANES <= count; done += LANES)
                lanes.add(value, done, 0);
            if (done < count)
                lanes.add(value, count - LANES, LANES - (int)(count - done));
            return total.merge({folded<LANES>(lanes.sums), SkipsNan ? folded<LANES>(lanes.skipped) : 0});
        }
    }
    add_each(total, value, count, position);
}

template <class V, bool SkipsNan, bool Mean> struct columns<adding<V, SkipsNan, Mean>> {
    typedef typename adding<V, SkipsNan, Mean>::run::enough enough;
    enough sums[COLUMNS];
    int skipped[COLUMNS];

    template <bool First, class F> GPUFS_INLINE void add(index_t k, F value, int)
    {
        const V one = value(k);
        const bool skips = SkipsNan && one != one;
        sums[k] = (First ? enough(0) : sums[k]) + (enough)(skips ? V(0) : one);
        if (SkipsNan)
            skipped[k] = (First ? 0 : skipped[k]) + skips;
    }

    GPUFS_INLINE bool hand_over(index_t k, adding<V, SkipsNan, Mean> &total, index_t, int) const
    {
        total.merge({sums[k], SkipsNan ? skipped[k] : 0});
        return true;
    }
};

// Extremes. The compiler will reorder comparisons of integers, but not of floats.

// An integer that is greater for a value that beats another.
template <bool SkipsNan, bool Greatest, class V> GPUFS_INLINE auto merit(V value)
{
    if constexpr (floating<V>) {
        typedef typename either<sizeof(V) == 4, i32_t, i64_t>::type I;
        const I bits = bits_as<I>(value), size = bits & highest<I>;
        const I of_number = (bits < 0) == Greatest ? -size : size;
        return value != value ? (SkipsNan ? lowest<I> : highest<I>) : of_number;
    } else {
        return (V)(Greatest ? value : ~value);
    }
}

// Saturating keeps integers in their order, so the extreme can be sought in the result's type, where a vector holds more.
template <class T> constexpr bool is_short = same<T, u8_t> || same<T, i8_t> || same<T, u16_t> || same<T, i16_t>;
template <class V, bool Position>
using contender = typename either<!floating<V> && !Position && is_short<GPUFS_RESULT>, GPUFS_RESULT, V>::type;

template <class C, class V> GPUFS_INLINE C contend(V value)
{
    if constexpr (same<C, V>)
        return value;
    else
        return saturate<C>(value);
}

template <bool SkipsNan, bool Greatest, class F> GPUFS_INLINE auto best_merit(F value, index_t count)
{
    auto best = lowest<decltype(merit<SkipsNan, Greatest>(value(0)))>;
#pragma GCC unroll 4
    for (index_t e = 0; e < count; e++) {
        const auto mine = merit<SkipsNan, Greatest>(value(e));
        best = mine > best ? mine : best;
    }
    return best;
}

// Most strips of a long run have no winner, and only one that does is kept to be searched.
template <class V, bool SkipsNan, bool Greatest, bool Position, class F, class = typename only_if<is_plain<V>>::type>
GPUFS_INLINE void add_strip(extreme<V, SkipsNan, Greatest, Position> &total, F value, index_t count, index_t position)
{
    if constexpr (!floating<V> && !Position) {
        const auto narrowed = [&](index_t e) GPUFS_INLINE_LAMBDA { return contend<contender<V, Position>>(value(e)); };
        total.add(merit<SkipsNan, Greatest>(best_merit<SkipsNan, Greatest>(narrowed, count)), position);
    } else if (!total.after || best_merit<SkipsNan, Greatest>(value, count) > merit<SkipsNan, Greatest>(total.best)) {
        V values[STRIP];
        const auto best = best_merit<SkipsNan, Greatest>([&](index_t e) GPUFS_INLINE_LAMBDA { return values[e] = value(e); }, count);
        int first = STRIP;
        for (int e = 0; e < (int)count; e++) {
            const int found = merit<SkipsNan, Greatest>(values[e]) == best ? e : STRIP;
            first = found < first ? found : first;
        }
        total.add(values[first], position + first);
    }
}

template <class V, bool SkipsNan, bool Greatest, bool Position>
struct columns<extreme<V, SkipsNan, Greatest, Position>, typename only_if<is_plain<V>>::type> {
    typedef contender<V, Position> C;
    C best[COLUMNS];
    int rows[COLUMNS];

    template <bool First, class F> GPUFS_INLINE void add(index_t k, F value, int row)
    {
        const C one = contend<C>(value(k)), old = First ? one : best[k];
        const bool better = Greatest ? one > old : one < old;
        const bool wins = better | (SkipsNan ? (old != old) & (one == one) : (one != one) & (old == old));
        best[k] = wins ? one : old;
        if (Position) {
            const int old_row = First ? row : rows[k];
            rows[k] = wins ? row : old_row;
        }
    }

    GPUFS_INLINE bool hand_over(index_t k, extreme<V, SkipsNan, Greatest, Position> &total, index_t position, int) const
    {
        total.add(best[k], position + (Position ? rows[k] : 0));
        return true;
    }
};

template <class V, class F, class = typename only_if<is_plain<V>>::type>
GPUFS_INLINE void add_strip(differing<V> &total, F value, index_t count, index_t position)
{
    V errors[STRIP];
    index_t found = 0;
    for (index_t e = 0; e < count; e++)
        found += (errors[e] = value(e)) != 0;
    total.count += found;
    if (found > 0)
        add_strip(total.worst, [&](index_t e) GPUFS_INLINE_LAMBDA { return errors[e]; }, count, position);
}

// `any` and `all`.

template <class V, bool Sought, class F> GPUFS_INLINE void add_strip(seeking<V, Sought> &total, F value, index_t count, index_t)
{
    int found = 0;
    for (index_t e = 0; e < count; e++)
        found |= (value(e) != V(0)) == Sought ? 1 : 0;
    total.found |= found;
}

template <class V, bool Sought> struct columns<seeking<V, Sought>> {
    int found[COLUMNS];

    template <bool First, class F> GPUFS_INLINE void add(index_t k, F value, int)
    {
        found[k] = (First ? 0 : found[k]) | ((value(k) != V(0)) == Sought ? 1 : 0);
    }

    GPUFS_INLINE bool hand_over(index_t k, seeking<V, Sought> &total, index_t, int) const
    {
        total.found |= found[k];
        return true;
    }
};

// Deviations and summaries. As in tally::add(), any value that is not finite shows in the squares.

template <class V, class F> GPUFS_INLINE void add_strip(summarising<V> &total, F value, index_t count, index_t position)
{
    if constexpr (is_plain<V>) {
        V low = value(0), high = low;
        const double origin = (double)low;
        double sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum, squares) reduction(min : low) reduction(max : high)
        for (index_t e = 0; e < count; e++) {
            const V one = value(e);
            const double distance = (double)one - origin;
            sum += distance;
            squares += distance * distance;
            low = one < low ? one : low;
            high = one > high ? one : high;
        }
        if (squares - squares == 0)
            return tally<V>{(int)count, 0, 0, origin, sum, squares, low, high}.hand_over(total);
    }
    add_each(total, value, count, position);
}

template <class V, bool SkipsNan, class F, class = typename only_if<is_plain<V>>::type>
GPUFS_INLINE void add_strip(deviation<V, SkipsNan> &total, F value, index_t count, index_t position)
{
    add_strip((summarising<V> &)total, value, count, position);
}

template <class V, bool SkipsNan> struct columns<deviation<V, SkipsNan>, typename only_if<is_plain<V>>::type> {
    double origins[COLUMNS], sums[COLUMNS], squares[COLUMNS];

    template <bool First, class F> GPUFS_INLINE void add(index_t k, F value, int)
    {
        const double one = (double)value(k);
        if (First)
            origins[k] = one;
        const double distance = one - origins[k];
        sums[k] = (First ? 0 : sums[k]) + distance;
        squares[k] = (First ? 0 : squares[k]) + distance * distance;
    }

    GPUFS_INLINE bool hand_over(index_t k, deviation<V, SkipsNan> &total, index_t, int rows) const
    {
        if (squares[k] - squares[k] != 0)
            return false;
        tally<V>{rows, 0, 0, origins[k], sums[k], squares[k]}.hand_over(total);
        return true;
    }
};

} // namespace gpufs::reducing
