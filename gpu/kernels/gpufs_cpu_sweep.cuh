// Walking a sweep's values on the cpu device, in strips.
#pragma once

#include "gpufs_cpu_nest.cuh"
#include "gpufs_sweep.cuh"

namespace gpufs::reducing {

constexpr int FIRST_REDUCED = REDUCED ? __builtin_ctz(REDUCED) : 0, FIRST_KEPT = KEPT ? __builtin_ctz(KEPT) : 0;

// The values of one result, and of the next ones along the first loop that is kept. A value's number among them is
// its position.
struct strips_of {
    const nest &all;
    index_t result;

    GPUFS_INLINE void locate(index_t position, index_t (&at)[AXES]) const
    {
        space<KEPT, 1>{all.sizes, 0, all.sizes[0]}.locate(result, at);
        space<REDUCED, 1>{all.sizes, 0, all.sizes[0]}.locate(position, at);
    }

    template <int Axis> GPUFS_INLINE auto along(const index_t (&at)[AXES]) const
    {
        return [value = values_along<Axis>(all, at)](index_t e) GPUFS_INLINE_LAMBDA { return as_value(value(e)); };
    }

    // Calls visit(strip, count, position) for strips of the one result, of at most `longest` values.
    template <class F> GPUFS_INLINE void each_strip(index_t begin, index_t end, index_t longest, F visit) const
    {
        for (index_t at[AXES], count; begin < end; begin += count) {
            locate(begin, at);
            count = min(min(end - begin, longest), all.sizes[FIRST_REDUCED] - at[FIRST_REDUCED]);
            visit(along<FIRST_REDUCED>(at), count, begin);
        }
    }

    // A strip across the results.
    GPUFS_INLINE auto row_at(index_t position) const
    {
        index_t at[AXES];
        locate(position, at);
        return along<FIRST_KEPT>(at);
    }
};

} // namespace gpufs::reducing
