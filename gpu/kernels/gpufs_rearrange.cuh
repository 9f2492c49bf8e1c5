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

// Divides by multiplying, which is exact for numbers under 2^15.
struct tile_side {
    u32_t inverse;

    GPUFS_INLINE explicit tile_side(u32_t by) : inverse(0x7fffffff / by + 1) {}
    friend GPUFS_INLINE u32_t operator/(u32_t number, tile_side by) { return __umulhi(2 * number, by.inverse); }
};

// A block turns a tile in shared memory, so that it both reads and writes along rows. A tile is part of one matrix, or
// several whole ones whose rows are evenly spaced. It has at most `Slots` elements, within 4 GiB of either buffer.
template <int Size, int Slots>
__global__ void __launch_bounds__(256)
    transpose(const char *in, index_t in_pitch, index_t in_slice, char *out, index_t out_pitch, index_t out_slice,
              index_t width, index_t height, index_t depth, place tile, place tiles)
{
    // Rows of an odd length keep a column's elements out of each other's banks. That adds most to rows of two.
    __shared__ pack<u8_t, Size> held[Slots * 3 / 2];

    const place which = place_of((index_t)blockIdx.y * gridDim.x + blockIdx.x, tiles.x, tiles.y);
    if (which.z >= tiles.z)
        return;
    const place corner = {which.x * tile.x, which.y * tile.y, which.z * tile.z};
    const u32_t wide = ::min(tile.x, width - corner.x), high = ::min(tile.y, height - corner.y), spaced = wide | 1;
    const u32_t last = wide * high * (u32_t)::min(tile.z, depth - corner.z) - 1;
    const tile_side by_wide(wide), by_high(high);
    in += corner.z * in_slice + corner.y * in_pitch + corner.x * Size;
    out += corner.z * out_slice + corner.x * out_pitch + corner.y * Size;
    const u32_t in_gap = in_pitch - wide * Size, out_gap = out_pitch - high * Size;

    // A slot that is left over repeats the last element. With no branches, a thread has many loads in flight.
#pragma unroll
    for (int k = 0; k < Slots / 256; k++) {
        const u32_t i = ::min(threadIdx.x + k * 256, last), row = i / by_wide;
        held[i + row * (spaced - wide)].load(in + (i * Size + row * in_gap));
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < Slots / 256; k++) {
        const u32_t i = ::min(threadIdx.x + k * 256, last), row = i / by_high, z = row / by_wide;
        const u32_t y = i - row * high, x = row - z * wide;
        held[(z * high + y) * spaced + x].store(out + (i * Size + row * out_gap));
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
// second half of each row, in which `inner` transforms lie side by side.
template <class F>
__global__ void mirror(complex<F> *values, index_t count, index_t inner, index_t width, index_t height, index_t depth)
{
    if (thread_index() >= count)
        return;
    const index_t number = quotient(thread_index(), inner);
    values += thread_index() - number * inner;
    const place at = place_of(number, (width - 1) / 2, height);
    const index_t first = quotient(at.z, depth) * depth;
    const place opposite = {width - 1 - at.x, at.y ? height - at.y : 0, at.z > first ? 2 * first + depth - at.z : first};
    pack<complex<F>, 1> z;
    z.load((const char *)(values + ((at.z * height + at.y) * width + at.x + 1) * inner));
    z.values[0].im = -z.values[0].im;
    z.store((char *)(values + ((opposite.z * height + opposite.y) * width + opposite.x) * inner));
}

} // namespace gpufs
