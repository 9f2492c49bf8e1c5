// The kernel that finds a quantile of an expression, with no copy of the values. A pass counts their keys by one
// digit, and the next looks only among those whose digit holds the wanted rank. Besides what gpufs_quantile.cuh
// needs, the source defines:
//   GPUFS_DIGIT_BITS   the size of a digit
//   GPUFS_OTHERS       the most results that a block may have
#include "gpufs_quantile.cuh"
#ifdef GPUFS_CPU
#include "gpufs_cpu_sweep.cuh"
#endif

namespace gpufs::reducing {

constexpr int DIGIT_BITS = GPUFS_DIGIT_BITS, BINS = 1 << DIGIT_BITS;
static_assert(RESULTS == 1);

// The search for one result, among BINS stretches of keys from `low` on.
template <class Count> struct search {
    index_t rank;   // as rank_wanted() gives it, but from `low`; -1 until known
    double part;
    key_t low, gap; // the second is from the end of the last stretch to the next key
    Count bins[BINS];

    GPUFS_INLINE void start(key_t from)
    {
        rank = -1;
        low = from;
        gap = (key_t)-1;
        for (int bin = 0; bin < BINS; bin++)
            bins[bin] = 0;
    }

    GPUFS_INLINE void aim(const selection &wish, index_t count)
    {
        index_t numbers = 0;
#pragma unroll 16
        for (int bin = 0; bin < BINS; bin++)
            numbers += bins[bin];
        rank = rank_wanted(wish, numbers, count, part);
    }

    // Ends a pass whose stretches were of 2^shift keys. After the last, it stores the result.
    GPUFS_INLINE void end_pass(const selection &wish, int shift, index_t count, char *out)
    {
        if (rank < 0)
            aim(wish, count);
        index_t seen = 0, passed = 0;
        key_t lower = 0, upper = 0;
#pragma unroll 16
        for (int bin = 0; bin < BINS; bin++) {
            seen += bins[bin];
            passed = seen <= rank ? seen : passed;
            lower += seen <= rank;
            upper += seen <= rank + 1;
        }
        if (shift == 0)
            store_quantile(out, wish, low + lower, low + upper + (upper == BINS ? gap : 0), part);
        const index_t left = rank - passed;
        start(low + (lower << shift));
        rank = left;
    }
};
static_assert(sizeof(search<u64_t>) <= SEARCH_BYTES);

// Keys below `low` wrap around, to past all that are above it.
struct digit_counter {
    index_t least;
    int shift;
    key_t low, gap;

    template <int N, class F> GPUFS_INLINE void add(const value_t (&values)[N], F, search<unsigned> &into)
    {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const key_t offset = key_of(values[i], least) - low;
            const bool is_number = values[i] == values[i], inside = is_number && offset >> shift < BINS;
            if (inside)
                atomicAdd(&into.bins[offset >> shift], 1U);
            gap = is_number && offset - BINS < gap ? offset - BINS : gap;
        }
    }

#ifdef GPUFS_CPU
    // After a pass or two, few strips have any key in the bins.
    GPUFS_INLINE void add_strips(strips_of values, stretch part, search<unsigned> &into)
    {
        constexpr int LONGEST = 256;
        values.each_strip(part.begin, part.end, LONGEST, [&](auto strip, index_t count, index_t) GPUFS_INLINE_LAMBDA {
            key_t digits[LONGEST], lowest = BINS, nearest = gap;
            for (index_t e = 0; e < count; e++) {
                const value_t value = strip(e);
                const key_t offset = key_of(value, least) - low;
                digits[e] = value == value ? offset >> shift : BINS;
                lowest = min(lowest, digits[e]);
                nearest = min(nearest, value == value ? offset - BINS : (key_t)-1);
            }
            gap = nearest;
            for (index_t e = 0; lowest < BINS && e < count; e++)
                into.bins[digits[e] % BINS] += digits[e] < BINS;
        });
        hand_over(into);
    }
#endif

    GPUFS_INLINE void hand_over(search<unsigned> &into) const
    {
        if (shift == 0)
            atomicMin(&into.gap, gap);
    }
};

// `shift` is that of the pass, or of the first. `joint` has a search for each result whose values several blocks share.
__global__ void __launch_bounds__(GPUFS_THREADS)
    select(GPUFS_NEST_PARAMETERS, GPUFS_STEPS_PARAMETERS(out), selection wish, index_t stage, index_t shift,
           search<u64_t> *joint, char *out)
{
    const nest all = GPUFS_NEST;
    const seat me(all);
    const bool leads = me.wanted && me.lane == 0;
    out += GPUFS_STEPS(out).to(me.at);
    if (leads && stage == SELECT_START)
        joint[me.number].start(0);
    if (leads && stage == SELECT_END_PASS)
        joint[me.number].end_pass(wish, (int)shift, values_for_a_result(all), out);
    if (stage == SELECT_START || stage == SELECT_END_PASS)
        return;

    __shared__ search<unsigned> searches[GPUFS_OTHERS];
    search<unsigned> &mine = searches[me.other];
    if (leads)
        mine.start(stage == SELECT_COUNT ? joint[me.number].low : 0);
    for (; shift >= 0; shift -= DIGIT_BITS) {
        GPUFS_BARRIER();
        if (me.wanted) {
            digit_counter run = {wish.least, (int)shift, mine.low, (key_t)-1};
#ifdef GPUFS_CPU
            run.add_strips({all, me.number}, {values_for_a_result(all), blockIdx.y, gridDim.y}, mine);
#else
            share{all, steps{}, me.at, me.lane, me.lanes}.sweep(&run, &mine);
#endif
        }
        GPUFS_BARRIER();
        if (stage == SELECT_COUNT)
            break;
        if (leads)
            mine.end_pass(wish, (int)shift, values_for_a_result(all), out);
    }
    if (stage != SELECT_COUNT || !me.wanted)
        return;
    for (int bin = me.lane; bin < BINS; bin += me.lanes)
        if (mine.bins[bin])
            atomicAdd(&joint[me.number].bins[bin], (u64_t)mine.bins[bin]);
    if (leads)
        atomicMin(&joint[me.number].gap, mine.gap);
}

} // namespace gpufs::reducing
