// The loops of `reduce` on the cpu device. It takes the macros and arguments of gpufs_reduce.cuh, and also:
//   GPUFS_BY_COLUMNS  whether strips run across neighbouring results, and not along the values of one
#include "gpufs_cpu_reducers.cuh"

namespace gpufs::reducing {

typedef GPUFS_REDUCER reducer;
static_assert(sizeof(reducer) <= GPUFS_REDUCER_BYTES);

// As on a GPU, short runs keep the error of a sum of doubles small.
constexpr int STRIP_OF_VALUES = sizeof(value_t) > 4 ? RUN : STRIP;

struct values_of : strips_of {
    GPUFS_INLINE void add_strips(reducer &total, index_t begin, index_t end) const
    {
        each_strip(begin, end, STRIP_OF_VALUES,
                   [&](auto strip, index_t count, index_t position) GPUFS_INLINE_LAMBDA { add_strip(total, strip, count, position); });
    }

    // Seldom needed, so it is compiled only once.
    __attribute__((noinline)) static reducer by_strips(nest all, index_t result, index_t begin, index_t end)
    {
        reducer total = {};
        values_of{all, result}.add_strips(total, begin, end);
        return total;
    }

    // Taking several rows at once has the memory fetch them all together.
    template <bool First, class... Row> static GPUFS_INLINE void add_rows(columns<reducer> &run, index_t width, int row, Row... rows)
    {
#pragma GCC ivdep
        for (index_t k = 0; k < width; k++) {
            int next = row;
            (run.add<First>(k, rows, next++), ...);
        }
    }

    // Hands `finish` the number and the total of each of `width` results.
    template <class F> GPUFS_INLINE void add_columns(index_t width, index_t begin, index_t end, F finish) const
    {
        columns<reducer> run;
        reducer totals[COLUMNS];
        const bool one_run = end - begin <= RUN;
        for (index_t k = 0; !one_run && k < width; k++)
            totals[k] = {};
        for (int rows; begin < end; begin += rows) {
            rows = (int)min(end - begin, RUN);
            add_rows<true>(run, width, 0, row_at(begin));
            int row = 1;
            for (index_t at = begin + 1; row + 4 <= rows; row += 4, at += 4)
                add_rows<false>(run, width, row, row_at(at), row_at(at + 1), row_at(at + 2), row_at(at + 3));
            for (; row < rows; row++)
                add_rows<false>(run, width, row, row_at(begin + row));
            const auto with_run = [&](index_t k, reducer total) GPUFS_INLINE_LAMBDA {
                if (!run.hand_over(k, total, begin, rows))
                    total.merge(by_strips(all, result + k, begin, begin + rows));
                return total;
            };
            for (index_t k = 0; one_run && k < width; k++)
                finish(k, with_run(k, {}));
            for (index_t k = 0; !one_run && k < width; k++)
                totals[k] = with_run(k, totals[k]);
        }
        for (index_t k = 0; !one_run && k < width; k++)
            finish(k, totals[k]);
    }
};

__global__ void cpu_reduce(GPUFS_NEST_PARAMETERS, GPUFS_STEPS_PARAMETERS(positions), GPUFS_STEPS_PARAMETERS(out),
                           reducer *parts, index_t part_count, char *out)
{
    nest all = GPUFS_NEST;
    steps strides = GPUFS_STEPS(out);
    space<KEPT, 1> kept = {all.sizes, 0, all.sizes[0]};
    const index_t count = values_for_a_result(all);
    const stretch results(kept.size(), blockIdx.x, gridDim.x), values(count, blockIdx.y, gridDim.y);
    // For a step that counts values, the compiler makes a version of a loop in which it is 1.
    const index_t step = strides[FIRST_KEPT] / (index_t)sizeof(GPUFS_RESULT);
    reducer *const my_parts = gridDim.y > 1 ? parts + blockIdx.y * kept.size() : nullptr;
    for (index_t number = results.begin, width; number < results.end; number += width) {
        index_t at[AXES] = {};
        kept.locate(number, at);
        GPUFS_RESULT *const first = (GPUFS_RESULT *)(out + strides.to(at));
        const auto finish = [&](index_t k, const reducer &total) GPUFS_INLINE_LAMBDA {
            if (my_parts)
                my_parts[number + k] = total;
            else
                first[k * step] = total.result<GPUFS_RESULT>(count);
        };
#if GPUFS_BY_COLUMNS
        if (part_count == 0 && values.begin < values.end) {
            width = min(min(results.end - number, COLUMNS), all.sizes[FIRST_KEPT] - at[FIRST_KEPT]);
            values_of{all, number}.add_columns(width, values.begin, values.end, finish);
            continue;
        }
#endif
        reducer total = {};
        if (!GPUFS_BY_COLUMNS && part_count == 0)
            values_of{all, number}.add_strips(total, values.begin, values.end);
        for (index_t part = 0; part < part_count; part++)
            total.merge(parts[part * kept.size() + number]);
        finish(0, total);
        width = 1;
    }
}

} // namespace gpufs::reducing
