// The kernel of `map` and `points` over whole buffers of one shape. Besides what gpufs_inputs.cuh needs, the
// source that includes it defines:
//   GPUFS_GROUP      how many adjacent elements a thread takes
//   GPUFS_BATCH      how many such groups it takes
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

struct group {
    place first;
    coordinate_t index, left; // the second counts the elements up to the end of the row, or if dense of the buffer
};

// One of this thread's groups. Neighbouring threads take neighbouring ones.
GPUFS_INLINE group find_group(int number, coordinate_t width, coordinate_t height, coordinate_t depth)
{
    coordinate_t x, row, index, left;
    if (GPUFS_DENSE) {
        index = (((index_t)blockIdx.x * GPUFS_BATCH + number) * blockDim.x + threadIdx.x) * GPUFS_GROUP;
        row = result::axes < 2 ? 0 : quotient(index, width);
        x = index - row * width;
        left = width * height * depth - index;
    } else {
        // The grid's x runs along a row, and its y and z count rows, which spares each thread a division.
        x = thread_index() * GPUFS_GROUP;
        row = ((index_t)(blockIdx.z * gridDim.y + blockIdx.y) * blockDim.y + threadIdx.y) * GPUFS_BATCH + number;
        index = (index_t)row * width + x;
        left = row < height * depth ? width - x : 0;
    }
    const coordinate_t z = result::axes < 3 ? 0 : quotient(row, height);
    return {{x, row - z * height, z}, index, left};
}

struct operands {
    GPUFS_INPUTS(GPUFS_MEMBER)
    result target;
    literals numbers;

    // Hands `take` each value of `Count` elements.
    template <int Count, class F> GPUFS_INLINE void compute(place first, index_t index, F take) const
    {
        GPUFS_INPUTS(GPUFS_LOAD)
        const coordinate_t width = target.width, height = target.height, depth = target.depth;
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

    template <int Count> GPUFS_INLINE auto elements(place first, index_t index) const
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
        return out;
    }

    // Every load comes before the first store, which the compiler could not move them past.
    template <int Count, int Batch> GPUFS_INLINE void store(const group *groups) const
    {
        pack<result::scalar, result::channels * Count> out[Batch];
#pragma unroll
        for (int i = 0; i < Batch; i++)
            out[i] = elements<Count>(groups[i].first, groups[i].index);
#pragma unroll
        for (int i = 0; i < Batch; i++)
            out[i].store(address_in(target, groups[i].first, groups[i].index));
    }

    // What is left of a row after its whole groups goes to the next threads, an element each, so that none waits
    // for one load after another.
    GPUFS_INLINE void store_singly(group rest) const
    {
        if (!GPUFS_DENSE && rest.left < GPUFS_GROUP) {
            const coordinate_t back = (rest.first.x / GPUFS_GROUP - target.width / GPUFS_GROUP) * (GPUFS_GROUP - 1);
            rest.first.x -= back;
            rest.index -= back;
            rest.left = rest.first.x < target.width && rest.first.y < target.height && rest.first.z < target.depth;
        }
#pragma unroll 1
        for (int count = min(rest.left, GPUFS_GROUP); count > 0; count--, rest.index++, rest.first.x++) {
            if (GPUFS_DENSE)
                rest.first = place_of(rest.index, target.width, target.height);
            store<1, 1>(&rest);
        }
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
    group groups[GPUFS_BATCH];
#pragma unroll
    for (int i = 0; i < GPUFS_BATCH; i++)
        groups[i] = find_group(i, width, height, depth);
#if GPUFS_SEARCH
    bool holds = false;
    if (groups->left > 0)
        all.compute<1>(groups->first, groups->index, [&](int, auto value) { holds |= value != 0; });
    if (holds) {
        pack<result::scalar, result::channels> element;
        element.load(all.target.address(groups->first));
        list_match(list, room, groups->index, element);
    }
#else
    if (groups[GPUFS_BATCH - 1].left >= GPUFS_GROUP)
        return all.store<GPUFS_GROUP, GPUFS_BATCH>(groups);
    if constexpr (GPUFS_GROUP * GPUFS_BATCH > 1)
#pragma unroll 1
        for (int i = 0; i < GPUFS_BATCH; i++)
            all.store_singly(find_group(i, width, height, depth));
#endif
}

} // namespace gpufs
