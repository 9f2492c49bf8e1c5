// Tiles of lines, as gpufs_lines.h describes them. A GPU's block has a thread for each of 256 *turns*, and the cpu's
// one thread takes them all in order.
#pragma once

#include "gpufs_complex.cuh"
#include "gpufs_lines.h"

namespace gpufs {

constexpr int TURNS = TILE_LINES;
#ifdef GPUFS_CPU
constexpr int THREADS = 1;
#else
constexpr int THREADS = TURNS;
#endif

// Returns when the whole block has had its turns.
template <class F> GPUFS_INLINE void each_turn(F work)
{
    for (int i = 0; i < TURNS / THREADS; i++)
        work((int)threadIdx.x + i * THREADS);
    __syncthreads();
}

// With `Single`, a tile has one row.
template <bool Single> struct tile {
    index_t first_line, part, begin;
    int rows, span;
    bool crosswise;

    GPUFS_INLINE tile(const lines &all, index_t number, index_t of_part)
        : first_line(number * all.rows), part(of_part), begin(of_part * all.span), crosswise(!Single && all.crosswise)
    {
        rows = Single ? 1 : (int)::min((index_t)all.rows, all.count - first_line);
        span = (int)::min((index_t)all.span, all.length - begin);
    }

    // Tiles that are neighbours in memory get neighbouring numbers. Either way, a line's parts come in order.
    static GPUFS_INLINE tile numbered(const lines &all, index_t number)
    {
        const index_t faster = all.crosswise ? quotient(all.count + all.rows - 1, all.rows) : all.parts;
        const index_t above = quotient(number, faster), within = number - above * faster;
        return tile(all, all.crosswise ? within : above, all.crosswise ? above : within);
    }

    // Where a row's whole line starts. Indexing a parameter by a variable would have each thread copy it to memory.
    GPUFS_INLINE index_t offset_of(const lines &all, const line_strides &strides, int row) const
    {
        index_t offset = 0, line = first_line + row;
#pragma unroll
        for (int loop = 0; loop < LINE_LOOPS; loop++) {
            if (line < all.sizes[loop])
                return offset + line * strides.across[loop];
            const index_t above = quotient(line, all.sizes[loop]);
            offset += (line - above * all.sizes[loop]) * strides.across[loop];
            line = above;
        }
        return offset;
    }
};

// In shared memory: sums of a term for each turn, within runs whose length is a power of two. They are always
// added in one order.
template <class T> struct sums {
    static constexpr int BUNCH = 16;
    T terms[TURNS], bunches[TURNS / BUNCH];

    // All threads call this once the terms are there.
    GPUFS_INLINE void gather()
    {
        each_turn([&](int turn) {
            if (turn < TURNS / BUNCH)
                bunches[turn] = add(terms, turn * BUNCH, (turn + 1) * BUNCH);
        });
    }

    static GPUFS_INLINE T add(const T *from, int begin, int end)
    {
        T sum = 0;
#pragma unroll 4
        for (int i = begin; i < end; i++)
            sum += from[i];
        return sum;
    }

    // Of the first `count` terms of the run that starts at `first`.
    GPUFS_INLINE T of(int first, int count) const
    {
        const int whole = count / BUNCH;
        return add(bunches, first / BUNCH, first / BUNCH + whole) + add(terms, first + whole * BUNCH, first + count);
    }
};

} // namespace gpufs
