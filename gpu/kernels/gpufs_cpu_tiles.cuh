// The kernel of `map` and `points` on the cpu device, which cuts a nest into tiles. The header that includes this one
// says what is done with each. Besides what gpufs_nest.cuh needs, the source defines:
//   GPUFS_DOWN     the outermost loop of which a tile takes more than one step
//   GPUFS_WRITING  how the result's values lie, as an input's reading says
//   GPUFS_SEARCH   whether to list the elements where the expression holds, and store nothing
// GPUFS_GROUP is how many of the narrowest values fill the widest vector of any host.
#pragma once

#include "gpufs_cpu_nest.cuh"

namespace gpufs {

typedef result::scalar scalar;
constexpr int DOWN = GPUFS_DOWN;

struct operands {
    nest all;
    char *base;
    steps strides, tile;
    index_t narrowest; // of the widths of the inputs that are read by coordinates
    bool may_repeat;   // whether a step may be taken twice
    u64_t *list, room;

    GPUFS_INLINE index_t extent(int axis, const index_t (&at)[AXES]) const { return min(tile[axis], all.sizes[axis] - at[axis]); }

    // How many of `count` steps pieces of `length` can take. The last piece may overlap the one before it.
    GPUFS_INLINE index_t in_pieces(index_t count, index_t length) const
    {
        if (count < length)
            return 0;
        return may_repeat ? count : count - count % length;
    }
};

// A piece is whole vectors, with no values left over. No step reads what another writes, since such an input is
// copied first. `ivdep` tells the compiler so.
template <int Length, class F> GPUFS_INLINE void do_pieces(index_t count, F work)
{
    for (index_t next = 0; next < count; next += Length) {
        const index_t first = min(next, count - Length);
#pragma GCC ivdep
#pragma GCC unroll 1
        for (index_t e = 0; e < Length; e++)
            work(first + e);
    }
}

template <class F> GPUFS_INLINE void do_singly(index_t begin, index_t end, F work)
{
    for (index_t e = begin; e < end; e++) {
        asm(""); // Keeps the compiler from making vectors of these.
        work(e);
    }
}

template <class F> GPUFS_INLINE void do_steps(const operands &given, index_t count, F work)
{
    const index_t taken = given.in_pieces(count, GROUP);
    do_pieces<GROUP>(taken, work);
    do_singly(taken, count, work);
}

GPUFS_INLINE void do_tile(const operands &given, const index_t (&corner)[AXES]);

__global__ void evaluate(GPUFS_NEST_PARAMETERS, char *base, GPUFS_STEPS_PARAMETERS(out), GPUFS_STEPS_PARAMETERS(tile),
                         index_t narrowest, index_t may_repeat
#if GPUFS_SEARCH
                         , u64_t *list, u64_t room
#endif
)
{
    operands given = {GPUFS_NEST, base, GPUFS_STEPS(out), GPUFS_STEPS(tile), narrowest, may_repeat != 0};
#if GPUFS_SEARCH
    given.list = list;
    given.room = room;
#endif
    index_t counts[AXES], tiles = 1, corner[AXES];
    for (int axis = 0; axis < AXES; axis++)
        tiles *= counts[axis] = (given.all.sizes[axis] + given.tile[axis] - 1) / given.tile[axis];
    const stretch mine(tiles, blockIdx.x, gridDim.x);
    for (index_t axis = 0, number = mine.begin; axis < AXES; number /= counts[axis++])
        corner[axis] = number % counts[axis] * given.tile[axis];
    for (index_t left = mine.end - mine.begin; left > 0; left--) {
        do_tile(given, corner);
        for (int axis = 0; axis < AXES && (corner[axis] += given.tile[axis]) >= given.all.sizes[axis]; axis++)
            corner[axis] = 0;
    }
}

} // namespace gpufs
