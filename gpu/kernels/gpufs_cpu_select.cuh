// Quantiles of up to KEYS_HELD values on the cpu device. It keeps their keys, and finds the wanted one a bit at a
// time, by counting those that are less. That takes no branch, and the same time for any values. The source defines:
//   GPUFS_TOGETHER  how many neighbouring results are found at once
#include "gpufs_cpu_sweep.cuh"
#include "gpufs_quantile.cuh"

namespace gpufs::reducing {

constexpr int TOGETHER = GPUFS_TOGETHER;
constexpr key_t LAST_KEY = (key_t)-1;

// Loops over the results are not unrolled, or g++ would not make one vector instruction of each. There is a
// column for each result. NaN has the last key.
struct held_keys {
    key_t keys[KEYS_HELD / TOGETHER][TOGETHER];
    index_t count;

    // For each result, folds `step` over its keys.
    template <class F> GPUFS_INLINE void fold(key_t (&totals)[TOGETHER], key_t start, F step) const
    {
        key_t sofar[TOGETHER];
        for (int k = 0; k < TOGETHER; k++)
            sofar[k] = start;
        for (index_t position = 0; position < count; position++)
#pragma GCC unroll 1
            for (int k = 0; k < TOGETHER; k++)
                sofar[k] = step(sofar[k], keys[position][k], k);
        memcpy(totals, sofar, sizeof sofar);
    }

    // Gives the keys of the two values that each quantile lies between.
    GPUFS_INLINE void find(const key_t (&ranks)[TOGETHER], int bits, key_t (&lower)[TOGETHER], key_t (&upper)[TOGETHER]) const
    {
        key_t less[TOGETHER];
        for (key_t bit = (key_t)1 << (bits - 1); bit; bit /= 2) {
            fold(less, 0, [&](key_t sum, key_t key, int k) { return sum + (key < (lower[k] | bit)); });
#pragma GCC unroll 1
            for (int k = 0; k < TOGETHER; k++)
                lower[k] |= less[k] <= ranks[k] ? bit : 0;
        }
        fold(less, 0, [&](key_t sum, key_t key, int k) { return sum + (key <= lower[k]); });
        fold(upper, LAST_KEY, [&](key_t least, key_t key, int k) { return min(least, key > lower[k] ? key : LAST_KEY); });
        for (int k = 0; k < TOGETHER; k++)
            upper[k] = less[k] > ranks[k] + 1 ? lower[k] : upper[k];
    }
};

__global__ void cpu_select(GPUFS_NEST_PARAMETERS, GPUFS_STEPS_PARAMETERS(out), selection wish, index_t bits, char *out)
{
    nest all = GPUFS_NEST;
    steps strides = GPUFS_STEPS(out);
    space<KEPT, 1> kept = {all.sizes, 0, all.sizes[0]};
    const stretch results(kept.size(), blockIdx.x, gridDim.x);
    const auto key_for = [&](value_t value) { return value == value ? key_of(value, wish.least) : LAST_KEY; };
    held_keys held;
    held.count = values_for_a_result(all);
    memset(held.keys, 0, held.count * sizeof *held.keys);
    for (index_t number = results.begin, width; number < results.end; number += width) {
        index_t at[AXES] = {};
        kept.locate(number, at);
        strips_of values = {all, number};
#if GPUFS_TOGETHER > 1
        width = min(min(results.end - number, TOGETHER), all.sizes[FIRST_KEPT] - at[FIRST_KEPT]);
        for (index_t position = 0; position < held.count; position++) {
            auto row = values.row_at(position);
            for (index_t k = 0; k < width; k++)
                held.keys[position][k] = key_for(row(k));
        }
#else
        width = 1;
        values.each_strip(0, held.count, KEYS_HELD, [&](auto strip, index_t count, index_t first) GPUFS_INLINE_LAMBDA {
            for (index_t e = 0; e < count; e++)
                held.keys[first + e][0] = key_for(strip(e));
        });
#endif
        key_t numbers[TOGETHER], ranks[TOGETHER], lower[TOGETHER] = {}, upper[TOGETHER];
        double parts[TOGETHER];
        held.fold(numbers, 0, [](key_t sum, key_t key, int) { return sum + (!floating<value_t> || key != LAST_KEY); });
        for (int k = 0; k < TOGETHER; k++)
            ranks[k] = (key_t)rank_wanted(wish, (index_t)numbers[k], held.count, parts[k]);
        held.find(ranks, (int)bits, lower, upper);
        for (index_t k = 0; k < width; k++)
            store_quantile(out + strides.to(at) + k * strides[FIRST_KEPT], wish, lower[k], upper[k], parts[k]);
    }
}

} // namespace gpufs::reducing
