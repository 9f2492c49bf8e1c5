// How threads share out the values of an expression that is reduced. Besides what gpufs_nest.cuh needs, the
// source defines:
//   GPUFS_VALUE        the type that holds each value
//   GPUFS_REDUCED      a bit for each loop that is reduced. The others are kept
//   GPUFS_BATCH        how many groups a thread loads before it looks at any
//   GPUFS_THREADS      how many a block has
//   GPUFS_BARRIER      __syncthreads, which the cpu's toolchain must see there to run a block's threads in turns
//
// The grid's x and z share out the results, and its y the values of each. A block's x runs along the innermost
// loop, whether that is reduced or kept, so that neighbours load neighbouring words.
#pragma once

#include "gpufs_nest.cuh"
#include "gpufs_reducers.cuh"

namespace gpufs::reducing {

typedef GPUFS_VALUE value_t;

constexpr unsigned REDUCED = GPUFS_REDUCED, KEPT = ~REDUCED & ((1U << AXES) - 1);
constexpr bool ALONG = REDUCED & 1;
// A group's values go to one result, or each to its own.
constexpr int RESULTS = ALONG ? 1 : GROUP;
// Short runs keep a sum's error small, however many values there are.
constexpr int RUN = 512;

template <class V> GPUFS_INLINE value_t as_value(V value)
{
    if constexpr (is_complex<V> || is_complex<value_t>)
        return narrow<value_t>(value);
    else
        return (value_t)value;
}

// The places that some of the loops make, with the innermost as `across` groups of `Count` from `left`.
template <unsigned Loops, int Count> struct space {
    const steps &sizes;
    index_t left, across;

    GPUFS_INLINE index_t size() const
    {
        index_t product = Loops & 1 ? across : 1;
#pragma unroll
        for (int axis = 1; axis < AXES; axis++)
            product *= Loops >> axis & 1 ? sizes[axis] : 1;
        return product;
    }

    GPUFS_INLINE void locate(index_t number, index_t (&at)[AXES]) const
    {
#pragma unroll
        for (int axis = 0; axis < AXES; axis++)
            if (Loops >> axis & 1) {
                const index_t length = axis == 0 ? across : sizes[axis];
                const index_t above = Loops >> axis > 1 ? quotient(number, length) : 0;
                at[axis] = axis == 0 ? left + (number - above * length) * Count : number - above * length;
                number = above;
            }
    }
};

// One thread's share of the values at the place `kept`: of its block's stretch, every `lanes`th group.
struct share {
    const nest &all;
    const steps &positions;
    const index_t (&kept)[AXES];
    unsigned lane, lanes;

    template <int Batch, int Count, class Run, class Total>
    GPUFS_INLINE void take(const space<REDUCED, Count> &groups, index_t number, Run *runs, Total *totals) const
    {
        // Locating may branch, and no load could be moved past that.
        index_t at[Batch][AXES];
#pragma unroll
        for (int i = 0; i < Batch; i++) {
#pragma unroll
            for (int axis = 0; axis < AXES; axis++)
                at[i][axis] = kept[axis];
            groups.locate(number + i * (index_t)lanes, at[i]);
        }
        constexpr int EACH = ALONG ? Count : 1;
        value_t values[RESULTS][Batch * EACH];
#pragma unroll
        for (int i = 0; i < Batch; i++)
            all.compute<Count>(at[i], [&](int slot, auto value) { values[slot / EACH][i * EACH + slot % EACH] = as_value(value); });
        // An index into `at` that varied would move it from registers to memory.
        const auto position = [&](unsigned i) {
            index_t place[AXES] = {};
            groups.locate(number + i / EACH * lanes, place);
            return positions.to(place) + i % EACH;
        };
#pragma unroll
        for (int k = 0; k < RESULTS; k++)
            runs[k].add(values[k], position, totals[k]);
    }

    // Takes a batch if there is one, and then likewise half of one, down to two groups. Gives the next group.
    template <int Batch, int Count, class Run, class Total>
    GPUFS_INLINE index_t take_halves(const space<REDUCED, Count> &groups, index_t number, index_t end, Run *runs, Total *totals) const
    {
        if (number + (Batch - 1) * lanes < end) {
            take<Batch>(groups, number, runs, totals);
            number += Batch * lanes;
        }
        if constexpr (Batch > 2)
            return take_halves<Batch / 2>(groups, number, end, runs, totals);
        else
            return number;
    }

    template <int Batch, int Rest, int Count, class Run, class Total>
    GPUFS_INLINE void sweep(const space<REDUCED, Count> &groups, Run *runs, Total *totals) const
    {
        const index_t step = (index_t)lanes * Batch, round = step * gridDim.y;
        const index_t stretch = quotient(groups.size() + round - 1, round) * step, begin = stretch * blockIdx.y;
        const index_t end = begin + stretch < groups.size() ? begin + stretch : groups.size();
        for (index_t number = begin + lane; number < end;) {
            int room = RUN / (Batch * Count / RESULTS);
#pragma unroll 1
            for (; room > 0 && number + step - lanes < end; room--, number += step)
                take<Batch>(groups, number, runs, totals);
            if constexpr (Rest > 1)
                if (room > 0)
                    number = take_halves<Rest>(groups, number, end, runs, totals);
            if constexpr (Batch > 1)
#pragma unroll 1
                for (; room > 0 && number < end; number += lanes)
                    take<1>(groups, number, runs, totals);
#pragma unroll
            for (int k = 0; k < RESULTS; k++)
                runs[k].hand_over(totals[k]);
        }
    }

    // The whole groups, and then what is left of each row. A kept row's last group may run on into its padding. What fills
    // no whole batch goes in smaller ones of up to `Rest` groups: each costs a wait for memory, and each size some code.
    template <int Rest = 1, class Run, class Total> GPUFS_INLINE void sweep(Run *runs, Total *totals) const
    {
        const index_t width = all.sizes[0], spare = width % GROUP;
        sweep<GPUFS_BATCH, Rest>(space<REDUCED, GROUP>{all.sizes, 0, width / GROUP}, runs, totals);
        if constexpr (ALONG && GROUP > 1)
            if (spare > 0)
                sweep<1, 1>(space<REDUCED, 1>{all.sizes, width - spare, spare}, runs, totals);
    }
};

// Which result a thread works for, and which of that result's lanes it is.
struct seat {
    unsigned lane, lanes, other; // the last counts the block's results
    index_t number, results;
    bool wanted;
    index_t at[AXES] = {};

    GPUFS_INLINE explicit seat(const nest &all)
        : lane(ALONG ? threadIdx.x : threadIdx.y), lanes(ALONG ? blockDim.x : blockDim.y),
          other(ALONG ? threadIdx.y : threadIdx.x)
    {
        const space<KEPT, GROUP> kept = {all.sizes, 0, (all.sizes[0] + GROUP - 1) / GROUP};
        const index_t tile = (index_t)blockIdx.z * gridDim.x + blockIdx.x;
        number = tile * (ALONG ? blockDim.y : blockDim.x) + other;
        results = kept.size();
        wanted = number < results;
        kept.locate(number, at);
    }
};

GPUFS_INLINE index_t values_for_a_result(const nest &all)
{
    return space<REDUCED, 1>{all.sizes, 0, all.sizes[0]}.size();
}

} // namespace gpufs::reducing
