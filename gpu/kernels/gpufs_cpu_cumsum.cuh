// The loops of `cumsum` on the cpu device, where a block takes whole lines.
#include "gpufs_cumsum.cuh"

namespace gpufs::summing {

template <class In, class Out>
__global__ void cpu_cumsum(lines all, char *in, line_strides in_strides, char *out, line_strides out_strides)
{
    typedef decltype(as_held(Out())) held_t;
    typedef decltype(as_sum(held_t())) sum_t;
    const tile<false> here(all, blockIdx.x, 0);
    const auto add = [&](sum_t &sum, const char *from, char *to, index_t place) {
        sum += as_sum((held_t)widen(*(const In *)(from + place * in_strides.along)));
        *(Out *)(to + place * out_strides.along) = narrow<Out>(narrow<held_t>(sum));
    };
    char *from[TILE_LINES], *to[TILE_LINES];
    sum_t sums[TILE_LINES];
    for (int row = 0; row < here.rows; row++) {
        from[row] = in + here.offset_of(all, in_strides, row);
        to[row] = out + here.offset_of(all, out_strides, row);
        sum_t sum = sums[row] = 0;
        for (index_t place = 0; !here.crosswise && place < all.length; place++)
            add(sum, from[row], to[row], place);
    }
    for (index_t place = 0; here.crosswise && place < all.length; place++)
        for (int row = 0; row < here.rows; row++)
            add(sums[row], from[row], to[row], place);
}

} // namespace gpufs::summing
