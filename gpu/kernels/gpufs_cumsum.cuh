// The kernel of `cumsum`. It reads and writes each value once, and the order of its additions follows from the shape
// alone. A row of a tile has `lanes` of the block's turns, each of which sums a run of its values.
#include "gpufs_lines.cuh"

namespace gpufs::summing {

// A sum that one block leaves for others, in memory that starts as zeros. Each word says itself that it has come,
// so nothing needs a fence.
template <class Sum> struct message {
    static constexpr int WORDS = sizeof(Sum) / 4;
    struct halves {
        u32_t each[WORDS];
    };
    volatile u64_t words[WORDS];

    GPUFS_INLINE void send(Sum sum)
    {
        const halves split = bits_as<halves>(sum);
        for (int i = 0; i < WORDS; i++)
            words[i] = 1ULL << 32 | split.each[i];
    }

    GPUFS_INLINE Sum await() const
    {
        halves split;
        for (u64_t arrived = 0; !arrived;) {
            arrived = 1;
            for (int i = 0; i < WORDS; i++) {
                const u64_t word = words[i];
                split.each[i] = (u32_t)word;
                arrived &= word >> 32;
            }
        }
        return bits_as<Sum>(split);
    }
};

// Floats add up as doubles, and integers wrap around.
template <class Held> GPUFS_INLINE auto as_sum(Held value)
{
    if constexpr (is_complex<Held>)
        return c128_t(value);
    else if constexpr (floating<Held>)
        return (double)value;
    else
        return value;
}

template <class Out> GPUFS_INLINE auto as_held(Out value)
{
    if constexpr (same<Out, f16_t>)
        return widen(value);
    else
        return value;
}

template <class In, class Out, bool Single> struct block {
    typedef decltype(as_held(Out())) held_t;
    typedef decltype(as_sum(held_t())) sum_t;
    static constexpr int SLOTS = CUMSUM_SLOTS(sizeof(held_t)), BATCH = 16;

    held_t padded[SLOTS + SLOTS / 32];
    sums<sum_t> runs, earlier;
    sum_t carries[Single ? 1 : TURNS]; // of each row, what its line has before this tile
    index_t starts[Single ? 1 : TURNS];

    // The gaps keep runs that start 32 apart out of each other's banks.
    GPUFS_INLINE held_t &value(int slot) { return padded[slot + (slot >> 5)]; }

    GPUFS_INLINE void find_starts(const lines &all, const tile<Single> &here, const line_strides &strides)
    {
        each_turn([&](int row) {
            if (row < here.rows)
                starts[row] = here.offset_of(all, strides, row) + here.begin * strides.along;
        });
    }

    GPUFS_INLINE index_t offset_of(const tile<Single> &here, const line_strides &strides, int slot) const
    {
        const auto at = here.spot_of(slot);
        return starts[at.row] + at.place * strides.along;
    }

    GPUFS_INLINE void load(const tile<Single> &here, const char *in, const line_strides &strides)
    {
        for (int first = threadIdx.x; first < here.slots; first += BATCH * THREADS) {
            In loaded[BATCH] = {};
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first + i * THREADS < here.slots)
                    loaded[i] = *(const In *)(in + offset_of(here, strides, first + i * THREADS));
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first + i * THREADS < here.slots)
                    value(first + i * THREADS) = (held_t)widen(loaded[i]);
        }
        __syncthreads();
    }

    GPUFS_INLINE void store(const tile<Single> &here, char *out, const line_strides &strides)
    {
#pragma unroll 8
        for (int slot = threadIdx.x; slot < here.slots; slot += THREADS)
            *(Out *)(out + offset_of(here, strides, slot)) = narrow<Out>(value(slot));
        __syncthreads();
    }

    // Calls work(row, lane) for each lane of each row.
    template <class F> static GPUFS_INLINE void each_lane(const lines &all, const tile<Single> &here, F work)
    {
        const int rows = Single ? 1 : all.rows, lanes = TURNS / rows;
        each_turn([&](int turn) {
            const int row = here.crosswise ? turn % rows : turn / lanes;
            if (row < here.rows)
                work(row, here.crosswise ? turn / rows : turn % lanes);
        });
    }

    // Adds a lane's run to `sum`. With `Keeps`, the values are replaced by the sums so far.
    template <bool Keeps> GPUFS_INLINE sum_t add_run(const tile<Single> &here, int row, int lane, int lanes, sum_t sum)
    {
        const int length = (here.span + lanes - 1) / lanes, end = ::min((lane + 1) * length, here.span);
#pragma unroll 8
        for (int place = lane * length; place < end; place++) {
            held_t &held = value(here.slot_of(row, place));
            sum += as_sum(held);
            if constexpr (Keeps)
                held = narrow<held_t>(sum);
        }
        return sum;
    }

    // A line's parts come in groups of as many as it has lanes. The last of a group sends the sum of all the line so
    // far, and each other part its own. So no lane waits for more than one message.
    GPUFS_INLINE void take_carries(const lines &all, const tile<Single> &here, message<sum_t> *messages)
    {
        const int lanes = Single ? TURNS : TURNS / all.rows, within = (int)here.part & (lanes - 1);
        const auto of_row = [&](int row) { return messages + (here.first_line + row) * all.parts; };
        each_lane(all, here, [&](int row, int lane) {
            const index_t sender = here.part - within - 1 + lane;
            if (lane == 0 && within < lanes - 1)
                of_row(row)[here.part].send(runs.of(row * lanes, lanes));
            earlier.terms[row * lanes + lane] = lane <= within && sender >= 0 ? of_row(row)[sender].await() : 0;
        });
        earlier.gather();
        each_turn([&](int row) {
            if (row < here.rows)
                carries[row] = earlier.of(row * lanes, lanes);
            if (row < here.rows && within == lanes - 1)
                of_row(row)[here.part].send(carries[row] + runs.of(row * lanes, lanes));
        });
    }
};

// With no `tickets`, a block takes all the parts of its lines, one after another. Otherwise it takes the part that its
// ticket numbers, so the blocks that it waits for have all started. The messages follow the count of tickets.
template <class In, class Out, bool Single>
__global__ void __launch_bounds__(THREADS)
    cumsum(lines all, const char *in, line_strides in_strides, char *out, line_strides out_strides, u64_t *tickets)
{
    typedef block<In, Out, Single> block_t;
    typedef typename block_t::sum_t sum_t;
    __shared__ block_t own;
    __shared__ index_t ticket;
    const int lanes = Single ? TURNS : TURNS / all.rows;
    each_turn([&](int turn) {
        if (turn == 0 && tickets)
            ticket = (index_t)atomicAdd(tickets, 1ULL);
        if (turn < all.rows)
            own.carries[turn] = 0;
    });
    for (index_t part = 0; part < (tickets ? 1 : all.parts); part++) {
        const tile<Single> here = tickets ? tile<Single>::numbered(all, ticket) : tile<Single>(all, blockIdx.x, part);
        own.find_starts(all, here, in_strides);
        own.load(here, in, in_strides);
        own.each_lane(all, here, [&](int row, int lane) {
            own.runs.terms[row * lanes + lane] = own.template add_run<false>(here, row, lane, lanes, 0);
        });
        own.runs.gather();
        if (tickets)
            own.take_carries(all, here, (message<sum_t> *)(tickets + 1));
        own.each_lane(all, here, [&](int row, int lane) {
            own.template add_run<true>(here, row, lane, lanes, own.carries[row] + own.runs.of(row * lanes, lane));
        });
        each_turn([&](int row) {
            if (row < here.rows && !tickets)
                own.carries[row] += own.runs.of(row * lanes, lanes);
        });
        own.find_starts(all, here, out_strides);
        own.store(here, out, out_strides);
    }
}

} // namespace gpufs::summing
