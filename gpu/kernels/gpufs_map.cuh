// The kernel of `map` and `points` over whole buffers of one shape. Besides what gpufs_inputs.cuh needs, the
// source that includes it defines:
//   GPUFS_GROUP      how many adjacent elements a thread takes
//   GPUFS_DENSE      whether a group may run on into the next row
//   GPUFS_SEARCH     whether to list the elements where the expression holds, and store nothing
#include "gpufs_inputs.cuh"

namespace gpufs {

template <class Buffer> GPUFS_INLINE char *address_in(const Buffer &in, place at, index_t index)
{
    return GPUFS_DENSE ? in.base + index * (index_t)(sizeof(typename Buffer::scalar) * Buffer::channels) : in.address(at);
}

#define GPUFS_LOAD(n, in_step, T, channels, axes)                                                            \
    pack<T, channels * Count> pack##n;                                                                       \
    if (in_step)                                                                                             \
        pack##n.load(address_in(in##n, first, index));
#define GPUFS_LOADED(n, in_step, T, channels, axes)                                                          \
    in_step ? pack##n.widened(channels == 1 ? e : e * channels + c) : widen(T()), {in##n, here, c},

struct operands {
    GPUFS_INPUTS(GPUFS_MEMBER)
    result target;
    literals numbers;

    // Hands `take` each value of `Count` elements.
    template <int Count, class F> GPUFS_INLINE void compute(place first, index_t index, F take) const
    {
        GPUFS_INPUTS(GPUFS_LOAD)
        const index_t width = target.width, height = target.height, depth = target.depth;
        place here = first;
#pragma unroll
        for (int e = 0; e < Count; e++) {
#pragma unroll
            for (int c = 0; c < result::channels; c++)
                take(e * result::channels + c,
                     gpufs_value(GPUFS_INPUTS(GPUFS_LOADED) here, index + e, c, width, height, depth, numbers));
            if (++here.x == width && GPUFS_DENSE)
                here = here.y + 1 == height ? place{0, 0, here.z + 1} : place{0, here.y + 1, here.z};
        }
    }

    template <int Count> GPUFS_INLINE void store(place first, index_t index) const
    {
        pack<result::scalar, result::channels * Count> out;
#if __CUDA_ARCH__ >= 720
        // One instruction saturates two bytes and packs them.
        if constexpr (same<result::scalar, u8_t> && sizeof out % 4 == 0) {
            int wide[sizeof out];
            compute<Count>(first, index, [&](int slot, auto value) { wide[slot] = narrow<int>(value); });
#pragma unroll
            for (unsigned i = 0; i < sizeof out; i += 4)
                asm("{ .reg .b32 high; cvt.pack.sat.u8.s32.b32 high, %4, %3, 0; cvt.pack.sat.u8.s32.b32 %0, %2, %1, high; }"
                    : "=r"(out.quads[i / 4])
                    : "r"(wide[i]), "r"(wide[i + 1]), "r"(wide[i + 2]), "r"(wide[i + 3]));
        } else
#endif
            compute<Count>(first, index, [&](int slot, auto value) { out.values[slot] = narrow<result::scalar>(value); });
        out.store(address_in(target, first, index));
    }
};

__global__ void __launch_bounds__(256)
    evaluate(GPUFS_INPUTS(GPUFS_PARAMETERS) char *base, index_t pitch, index_t slice, index_t width, index_t height,
             index_t depth, literals numbers
#if GPUFS_SEARCH
             , u64_t *list, u64_t room
#endif
    )
{
    const operands all = {GPUFS_INPUTS(GPUFS_FIELDS){base, pitch, slice, width, height, depth}, numbers};
    index_t index = thread_index() * GPUFS_GROUP, left = width * height * depth - index;
    place first;
    if (GPUFS_DENSE) {
        first = place_of(index, width, height);
    } else {
        // The grid's x runs along a row, and its y and z count rows, which spares each thread a division.
        const index_t row = (index_t)(blockIdx.z * gridDim.y + blockIdx.y) * blockDim.y + threadIdx.y;
        const index_t z = result::axes < 3 ? 0 : quotient(row, height);
        first = {index, row - z * height, z};
        left = row < height * depth ? width - index : 0;
        index += row * width;
    }
#if GPUFS_SEARCH
    bool holds = false;
    if (left > 0)
        all.compute<1>(first, index, [&](int, auto value) { holds |= value != 0; });
    if (holds) {
        pack<result::scalar, result::channels> element;
        element.load(all.target.address(first));
        list_match(list, room, index, element);
    }
#else
    if (left >= GPUFS_GROUP) {
        all.store<GPUFS_GROUP>(first, index);
    } else if constexpr (GPUFS_GROUP > 1) {
#pragma unroll 1
        for (; left > 0; left--, index++, first.x++)
            all.store<1>(GPUFS_DENSE ? place_of(index, width, height) : first, index);
    }
#endif
}

} // namespace gpufs
