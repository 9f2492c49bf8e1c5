// The means of gpufs_shrink.cuh on the cpu device, where a block takes a row of the result. It goes down a strip
// of columns with vector instructions, and then joins the columns into boxes.
#include "gpufs_elements.cuh"

namespace gpufs {

constexpr int COLUMNS_AT_ONCE = 256;

struct column_means {
    double mean[COLUMNS_AT_ONCE], low[COLUMNS_AT_ONCE], high[COLUMNS_AT_ONCE], counted[COLUMNS_AT_ONCE];

    template <class T>
    GPUFS_INLINE void find(const char *top, index_t x_stride, index_t y_stride, int count, index_t down, double ignored)
    {
        const double weight = 1 / (double)down;
        for (int x = 0; x < count; x++) {
            mean[x] = counted[x] = 0;
            low[x] = INFINITY;
            high[x] = -INFINITY;
        }
        for (index_t y = 0; y < down; y++)
#pragma omp simd
            for (int x = 0; x < count; x++) {
                const double value = double_at<T>(top + x * x_stride + y * y_stride);
                const bool counts = value != ignored;
                counted[x] += counts ? 1 : 0;
                mean[x] += counts ? value * weight : 0;
                low[x] = counts && value < low[x] ? value : low[x];
                high[x] = counts && value > high[x] ? value : high[x];
            }
    }
};

template <class T, class Result>
__global__ void cpu_shrink(const char *origin, index_t channel_stride, index_t x_stride, index_t y_stride,
                           index_t channels, index_t width, index_t height, Result *out, index_t columns, index_t rows,
                           double ignored)
{
    const index_t row = blockIdx.x / channels, channel = blockIdx.x % channels;
    const index_t top = row * height / rows, down = (row + 1) * height / rows - top;
    const char *start = origin + channel * channel_stride + top * y_stride;
    column_means strip;
    for (index_t column = 0, x = 0; column < columns; column++) {
        const index_t across = quotient((column + 1) * width, columns) - x;
        const double weight = 1 / (double)across;
        double mean = 0, counted = 0, low = INFINITY, high = -INFINITY;
        for (const index_t right = x + across; x < right; x++) {
            const int at = x % COLUMNS_AT_ONCE;
            if (at == 0) {
                const int count = (int)::min(width - x, (index_t)COLUMNS_AT_ONCE);
                if (x_stride == sizeof(T))
                    strip.find<T>(start + x * x_stride, sizeof(T), y_stride, count, down, ignored);
                else
                    strip.find<T>(start + x * x_stride, x_stride, y_stride, count, down, ignored);
            }
            mean += strip.mean[at] * weight;
            counted += strip.counted[at];
            low = strip.low[at] < low ? strip.low[at] : low;
            high = strip.high[at] > high ? strip.high[at] : high;
        }
        if (counted < across * down)
            mean = counted ? mean * (across * down / counted) : NAN;
        // Rounding would make noise of a flat picture. No comparison holds for a NaN, which therefore stays.
        mean = mean < low ? low : mean;
        out[(row * columns + column) * channels + channel] = (Result)(mean > high ? high : mean);
    }
}

} // namespace gpufs
