// The loops of `cumsum` on the cpu device, where a block takes whole lines.
#include "gpufs_cumsum.cuh"

namespace gpufs::summing {

// Lines that are evenly spaced. For steps that count values, the compiler makes a version of a loop in which they are 1.
template <class T> struct spaced_lines {
    T *first;
    index_t along, across;

    GPUFS_INLINE spaced_lines(char *start, const line_strides &strides)
        : first((T *)start), along(strides.along / (index_t)sizeof(T)), across(strides.across[0] / (index_t)sizeof(T)) {}

    GPUFS_INLINE T &at(index_t line, index_t place) const { return first[line * across + place * along]; }
};

template <class In, class Out>
GPUFS_INLINE void add_up(const lines &all, spaced_lines<In> in, spaced_lines<Out> out, index_t count)
{
    typedef decltype(as_sum(Out())) sum_t;
    const auto add = [&](sum_t &sum, index_t line, index_t place) {
        sum += as_sum((Out)widen(in.at(line, place)));
        out.at(line, place) = narrow<Out>(sum);
    };
    sum_t sums[TILE_LINES];
    for (index_t line = 0; line < count; line++) {
        sum_t sum = sums[line] = 0;
        for (index_t place = 0; !all.crosswise && place < all.length; place++)
            add(sum, line, place);
    }
    for (index_t place = 0; all.crosswise && place < all.length; place++)
#pragma GCC ivdep
        for (index_t line = 0; line < count; line++)
            add(sums[line], line, place);
}

template <class In, class Out>
__global__ void cpu_cumsum(lines all, char *in, line_strides in_strides, char *out, line_strides out_strides)
{
    const tile<false> here(all, blockIdx.x, 0);
    for (index_t row = 0, count; row < here.rows; row += count) {
        count = ::min(here.rows - row, all.sizes[0] - (here.first_line + row) % all.sizes[0]);
        add_up<In, Out>(all, {in + here.offset_of(all, in_strides, row), in_strides},
                        {out + here.offset_of(all, out_strides, row), out_strides}, count);
    }
}

} // namespace gpufs::summing
