// Shrinking a picture. Each value of the result stands for a box of elements, and has a team of neighbouring
// threads, which share the box's columns. A team is a power of two, at most a warp, and on cpu one thread.
#include "gpufs_elements.cuh"

namespace gpufs {

// As in gpu/operations/shrink.h.
enum { SHRINK_MEAN, SHRINK_SAMPLE, SHRINK_OUTLINE };

// Strides are in bytes, and may be negative. `out` is dense.
template <class T, class Result>
__global__ void shrink(const char *origin, index_t channel_stride, index_t x_stride, index_t y_stride,
                       index_t channels, index_t width, index_t height, Result *out, index_t columns, index_t rows,
                       index_t mode, index_t team_bits, double ignored)
{
    // Threads past the end repeat the last value, since a shuffle needs its whole warp.
    const index_t count = channels * columns * rows, wanted = thread_index() >> team_bits;
    const index_t index = wanted < count ? wanted : count - 1, team = 1 << team_bits, member = thread_index() & (team - 1);
    const place at = place_of(index, channels, columns);
    const index_t left = quotient(at.y * width, columns), across = quotient((at.y + 1) * width, columns) - left;
    const index_t top = quotient(at.z * height, rows), down = quotient((at.z + 1) * height, rows) - top;
    const char *box = origin + at.x * channel_stride + left * x_stride + top * y_stride;
    const bool stores = wanted < count && member == 0;
    const double infinity = bits_as<double>(0x7FFULL << 52), nan = bits_as<double>(0xFFFULL << 51);

    // The same place in every box would see only one phase of a pattern.
    if (mode == SHRINK_SAMPLE) {
        u64_t mixed = (u64_t)(index - at.x + 1) * 0x9E3779B97F4A7C15ULL;
        mixed = (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9ULL;
        const place pick = place_of((index_t)(mixed >> 16) % (across * down), across, down);
        const double value = double_at<T>(box + pick.x * x_stride + pick.y * y_stride);
        if (stores)
            out[index] = (Result)(value == ignored ? nan : value);
        return;
    }

    // Weighing each value keeps the largest doubles from overflowing.
    const double weight = 1 / (double)(across * down);
    double mean = 0, low = infinity, high = -infinity;
    index_t left_out = 0;
    for (index_t y = 0; y < down; y++)
#pragma unroll 4
        for (index_t x = member; x < across; x += team) {
            const double value = double_at<T>(box + x * x_stride + y * y_stride);
            const bool counts = value != ignored, finite = counts && value - value == 0;
            left_out += !counts;
            mean += counts ? value * weight : 0;
            low = finite && value < low ? value : low;
            high = finite && value > high ? value : high;
        }
#ifdef __CUDA_ARCH__
    for (int distance = (int)team / 2; distance > 0; distance /= 2) {
        mean += __shfl_xor_sync(~0U, mean, distance);
        left_out += __shfl_xor_sync(~0U, left_out, distance);
        low = ::fmin(low, __shfl_xor_sync(~0U, low, distance));
        high = ::fmax(high, __shfl_xor_sync(~0U, high, distance));
    }
#endif
    if (left_out > 0)
        mean = left_out < across * down ? mean / ((double)(across * down - left_out) * weight) : nan;
    // Rounding would make noise of a flat picture, which an automatic range would then stretch.
    if (mean - mean == 0)
        mean = mean < low ? low : mean > high ? high : mean;
    if (stores && mode == SHRINK_OUTLINE) {
        out[index] = (Result)low;
        out[index + count] = (Result)high;
    }
    if (stores)
        out[mode == SHRINK_OUTLINE ? index + 2 * count : index] = (Result)mean;
}

} // namespace gpufs
