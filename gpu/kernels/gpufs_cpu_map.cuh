// `map` on the cpu device, for an expression that does not ask where it is. A tile is one strip of values, through the
// ends of rows, and readings hold for all of it. Besides what gpufs_cpu_tiles.cuh needs, the source defines:
//   GPUFS_TILE  the most values in a tile
#include "gpufs_cpu_tiles.cuh"

namespace gpufs {

template <class T> __attribute__((noinline)) static void repeat(T *to, T value, index_t count)
{
    for (index_t i = 0; i < count; i++)
        to[i] = value;
}

constexpr index_t SHORT_ROW = 4096, CACHE_LINE = 64, ROWS_AHEAD = 4;

struct box {
    index_t strides[DOWN + 1], counts[DOWN + 1];
};

// Moves the values of loops `Axis` to 0 between a buffer and its stage, and gives the end of those in the stage.
template <bool Stores, int Axis, class T> GPUFS_INLINE T *exchange_loop(T *stage, char *start, const box &tile)
{
    // The compiler makes no vectors of structs.
    typedef typename either<sizeof(T) <= 2, typename word_of<sizeof(T)>::type, T>::type word;
    constexpr index_t WORTH_A_CALL = 8;
    const index_t count = tile.counts[Axis], stride = tile.strides[Axis];
    if constexpr (Axis > 0) {
        for (index_t i = 0; i < count; i++)
            stage = exchange_loop<Stores, Axis - 1>(stage, start + i * stride, tile);
        return stage;
    } else {
        const auto move = [&](index_t i, size_t size) GPUFS_INLINE_LAMBDA {
            void *near = stage + i, *far = start + i * stride;
            memcpy(Stores ? far : near, Stores ? near : far, size);
        };
        if (count >= WORTH_A_CALL && stride == sizeof(T))
            move(0, count * sizeof(T));
        else if (count >= 2 * WORTH_A_CALL && stride == 0 && !Stores)
            repeat((word *)stage, *(word *)start, count);
        else
            do_singly(0, count, [&](index_t i) GPUFS_INLINE_LAMBDA { move(i, sizeof(T)); });
        return stage + count;
    }
}

template <bool Stores, class T> __attribute__((noinline)) static void exchange(T *stage, char *start, box tile)
{
    exchange_loop<Stores, DOWN>(stage, start, tile);
}

// One buffer's values in a tile. If they are scattered, the expression gets a copy in which they lie side by side.
template <class T, int Reading> struct tile_values {
    T *first;
    box tile;

    GPUFS_INLINE tile_values(const operands &given, char *base, const steps &strides, const index_t (&corner)[AXES])
        : first((T *)(base + strides.to(corner)))
    {
#pragma GCC unroll 9
        for (int axis = 0; axis <= DOWN; axis++) {
            tile.strides[axis] = strides[axis];
            tile.counts[axis] = given.extent(axis, corner);
        }
        // A processor does not look ahead past the gaps between short rows.
        if constexpr (Reading == ADJACENT && DOWN == 0 && AXES > 1)
            if (const index_t bytes = given.all.sizes[0] * (index_t)sizeof(T); bytes < SHORT_ROW)
                for (index_t at = 0; at < bytes; at += CACHE_LINE)
                    __builtin_prefetch((char *)first + ROWS_AHEAD * strides[1] + at);
    }

    template <bool Stores> GPUFS_INLINE void exchange_with(T *stage) const
    {
        if constexpr (Reading == SCATTERED)
            exchange<Stores>(stage, (char *)first, tile);
    }

    GPUFS_INLINE strip<T, Reading> as_strip(T *stage) const
    {
        return {(char *)(Reading == SCATTERED ? stage : first), Reading == REPEATED ? 0 : (index_t)sizeof(T), 0};
    }
};

#define GPUFS_TILE_STRIP(n, reading, T, ...)                                                                 \
    alignas(64) T stage##n[reading == SCATTERED ? GPUFS_TILE : 1];                                           \
    tile_values<T, reading> values##n(given, all.in##n.base, all.strides##n, corner);                        \
    values##n.exchange_with<false>(stage##n);                                                                \
    auto strip##n = values##n.as_strip(stage##n);

GPUFS_INLINE void do_tile(const operands &given, const index_t (&corner)[AXES])
{
    const nest &all = given.all;
    GPUFS_INPUTS(GPUFS_TILE_STRIP)
    alignas(64) scalar stage[GPUFS_WRITING == SCATTERED ? GPUFS_TILE : 1];
    tile_values<scalar, GPUFS_WRITING> results(given, given.base, given.strides, corner);
    auto out = results.as_strip(stage);
    index_t count = 1;
    for (int axis = 0; axis <= DOWN; axis++)
        count *= given.extent(axis, corner);
    do_steps(given, count, [&](index_t e) GPUFS_INLINE_LAMBDA {
        place here = {};
        const int c = 0;
        out.at(e, 0) = narrow<scalar>(
            gpufs_value(GPUFS_INPUTS(GPUFS_FROM_VALUE_STRIP) here, 0, c, all.width, all.height, all.depth, all.numbers));
    });
    results.exchange_with<true>(stage);
}

} // namespace gpufs
