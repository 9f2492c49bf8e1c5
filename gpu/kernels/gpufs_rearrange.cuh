// Kernels with no expression in them: transpose, a graph's fill and append, and what finishes a Fourier transform.
#include "gpufs_elements.cuh"

namespace gpufs {

struct four {
    index_t words[4];
};

__global__ void fill(char *base, index_t pitch, index_t slice, index_t width, index_t height, index_t depth,
                     index_t size, four first, four second)
{
    if (thread_index() >= width * height * depth)
        return;
    const four pattern[2] = {first, second};
    const place at = place_of(thread_index(), width, height);
    char *to = base + at.z * slice + at.y * pitch + at.x * size;
    if (size % 4 == 0)
        for (int i = 0; i < size / 4; i++)
            ((u32_t *)to)[i] = ((const u32_t *)pattern)[i];
    else
        for (int i = 0; i < size; i++)
            to[i] = ((const char *)pattern)[i];
}

// Each launch puts `count` more elements after the `first` that `out` had. A thread keeps its own count of them.
template <int Size>
__global__ void append(const char *in, u32_t *rounds, index_t count, index_t first, char *out, index_t pitch,
                       index_t slice, index_t width, index_t height, index_t)
{
    if (thread_index() >= count)
        return;
    const place at = place_of(first + rounds[thread_index()]++ * count + thread_index(), width, height);
    pack<u8_t, Size> element;
    element.load(in + thread_index() * Size);
    element.store(out + at.z * slice + at.y * pitch + at.x * Size);
}

// A block turns a tile in shared memory, so that it both reads and writes along rows. A core's cache does
// that by itself.
template <int Size>
__global__ void transpose(const char *in, index_t in_pitch, index_t in_slice, char *out, index_t out_pitch,
                          index_t out_slice, index_t width, index_t height, index_t depth)
{
    constexpr int SIDE = Size > 16 ? 16 : 32;
#ifndef GPUFS_CPU
    __shared__ pack<u8_t, Size> tile[SIDE][SIDE + 1];
#endif
    const index_t across = (width + SIDE - 1) / SIDE, down = (height + SIDE - 1) / SIDE;
    for (index_t number = blockIdx.x; number < across * down * depth; number += gridDim.x) {
        const place at = place_of(number, across, down);
#ifdef GPUFS_CPU
        const index_t right = ::min((at.x + 1) * SIDE, width), bottom = ::min((at.y + 1) * SIDE, height);
        for (index_t x = at.x * SIDE; x < right; x++)
#pragma GCC unroll 4
            for (index_t y = at.y * SIDE; y < bottom; y++)
                memcpy(out + at.z * out_slice + x * out_pitch + y * Size, in + at.z * in_slice + y * in_pitch + x * Size, Size);
#else
        for (int i = threadIdx.x; i < SIDE * SIDE; i += blockDim.x) {
            index_t x = at.x * SIDE + i % SIDE, y = at.y * SIDE + i / SIDE;
            if (x < width && y < height)
                tile[i / SIDE][i % SIDE].load(in + at.z * in_slice + y * in_pitch + x * Size);
        }
        __syncthreads();
        for (int i = threadIdx.x; i < SIDE * SIDE; i += blockDim.x) {
            index_t x = at.x * SIDE + i / SIDE, y = at.y * SIDE + i % SIDE;
            if (x < width && y < height)
                tile[i % SIDE][i / SIDE].store(out + at.z * out_slice + x * out_pitch + y * Size);
        }
        __syncthreads();
#endif
    }
}

template <class F> __global__ void scale(complex<F> *values, index_t count, double factor)
{
    if (thread_index() >= count)
        return;
    pack<complex<F>, 1> z;
    z.load((const char *)(values + thread_index()));
    z.values[0] = {z.values[0].re * (F)factor, z.values[0].im * (F)factor};
    z.store((char *)(values + thread_index()));
}

// In the transform of real values, each is the conjugate of the one at the opposite frequency. That gives the
// second half of each row.
template <class F>
__global__ void mirror(complex<F> *values, index_t count, index_t width, index_t height, index_t depth)
{
    if (thread_index() >= count)
        return;
    const place at = place_of(thread_index(), (width - 1) / 2, height);
    const index_t first = quotient(at.z, depth) * depth;
    const place opposite = {width - 1 - at.x, at.y ? height - at.y : 0, at.z > first ? 2 * first + depth - at.z : first};
    pack<complex<F>, 1> z;
    z.load((const char *)(values + (at.z * height + at.y) * width + at.x + 1));
    z.values[0].im = -z.values[0].im;
    z.store((char *)(values + (opposite.z * height + opposite.y) * width + opposite.x));
}

} // namespace gpufs
