// The kernels of `cumsum`. They read and write each value once, and the order of additions follows from the shape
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
    static constexpr int BATCH = sizeof(In) > 4 ? 128 / sizeof(In) : 32;

    held_t values[CUMSUM_SLOTS(sizeof(held_t)) + TURNS];
    sums<sum_t> runs, earlier;
    sum_t carries[Single ? 1 : TURNS]; // of each row, what its line has before this tile

    // One turn's share of a row. Runs of an odd length, and a gap between rows, keep turns out of each other's banks.
    struct lane {
        int row, number, first, end; // the last two bound its run
        held_t *values;
        int step;

        GPUFS_INLINE held_t &operator[](int place) const { return values[place * step]; }
    };

    static GPUFS_INLINE int lanes_of(const lines &all) { return Single ? TURNS : TURNS >> (__ffs(all.rows) - 1); }

    template <class F> GPUFS_INLINE void each_lane(const lines &all, const tile<Single> &here, F work)
    {
        const int lanes = lanes_of(all), faster = here.crosswise ? all.rows : lanes;
        const int length = (here.span + lanes - 1) >> (__ffs(lanes) - 1) | 1;
        each_turn([&](int turn) {
            const int slow = Single ? 0 : turn >> (__ffs(faster) - 1), fast = turn & (faster - 1);
            const int row = here.crosswise ? fast : slow, number = here.crosswise ? slow : fast;
            if (row < here.rows)
                work(lane{row, number, number * length, ::min((number + 1) * length, here.span),
                          values + row * (here.crosswise ? 1 : here.span + lanes), here.crosswise ? all.rows : 1});
        });
    }

    // Copies the tile in or out. Where a row lies in one piece, its lanes take turns along it, so that a GPU's threads
    // touch neighbouring words.
    template <bool Loads>
    GPUFS_INLINE void move(const lines &all, const tile<Single> &here, char *base, const line_strides &strides)
    {
        each_lane(all, here, [&](lane mine) {
            const bool alternates = THREADS > 1 && !here.crosswise;
            const int step = alternates ? lanes_of(all) : 1, end = alternates ? here.span : mine.end;
            int place = alternates ? mine.number : mine.first;
            char *at = base + here.offset_of(all, strides, mine.row) + (here.begin + place) * strides.along;
            for (const index_t stride = step * strides.along; place < end; place += BATCH * step) {
                In loaded[BATCH] = {};
#pragma unroll
                for (int i = 0; i < BATCH; i++, at += stride)
                    if (place + i * step < end && Loads)
                        loaded[i] = *(const In *)at;
                    else if (place + i * step < end)
                        *(Out *)at = narrow<Out>(mine[place + i * step]);
#pragma unroll
                for (int i = 0; i < BATCH; i++)
                    if (place + i * step < end && Loads)
                        mine[place + i * step] = (held_t)widen(loaded[i]);
            }
        });
    }

    // Adds a lane's run to `sum`. With `Keeps`, the values are replaced by the sums so far.
    template <bool Keeps> static GPUFS_INLINE sum_t add_run(lane mine, sum_t sum)
    {
#pragma unroll 8
        for (int place = mine.first; place < mine.end; place++) {
            sum += as_sum(mine[place]);
            if constexpr (Keeps)
                mine[place] = narrow<held_t>(sum);
        }
        return sum;
    }

    // A line's parts come in groups of as many as it has lanes. The last of a group sends the sum of all the line so
    // far, and each other part its own. So no lane waits for more than one message.
    GPUFS_INLINE void take_carries(const lines &all, const tile<Single> &here, message<sum_t> *messages)
    {
        const int lanes = lanes_of(all), within = (int)here.part & (lanes - 1);
        const auto of_row = [&](int row) { return messages + (here.first_line + row) * all.parts; };
        each_lane(all, here, [&](lane mine) {
            const index_t sender = here.part - within - 1 + mine.number;
            if (mine.number == 0 && within < lanes - 1)
                of_row(mine.row)[here.part].send(runs.of(mine.row * lanes, lanes));
            const bool awaits = mine.number <= within && sender >= 0;
            earlier.terms[mine.row * lanes + mine.number] = awaits ? of_row(mine.row)[sender].await() : 0;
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
__global__ void __launch_bounds__(THREADS, Single ? 5 : 4)
    cumsum(lines all, char *in, line_strides in_strides, char *out, line_strides out_strides, u64_t *tickets)
{
    typedef block<In, Out, Single> block_t;
    typedef typename block_t::sum_t sum_t;
    __shared__ block_t own;
    __shared__ index_t ticket;
    const int lanes = own.lanes_of(all);
    each_turn([&](int turn) {
        if (turn == 0 && tickets)
            ticket = (index_t)atomicAdd(tickets, 1ULL);
        if (turn < all.rows)
            own.carries[turn] = 0;
    });
    for (index_t part = 0;; part++) {
        const tile<Single> here = tickets ? tile<Single>::numbered(all, ticket) : tile<Single>(all, blockIdx.x, part);
        own.template move<true>(all, here, in, in_strides);
        own.each_lane(all, here, [&](auto mine) {
            own.runs.terms[mine.row * lanes + mine.number] = own.template add_run<false>(mine, 0);
        });
        own.runs.gather();
        if (tickets)
            own.take_carries(all, here, (message<sum_t> *)(tickets + 1));
        own.each_lane(all, here, [&](auto mine) {
            own.template add_run<true>(mine, own.carries[mine.row] + own.runs.of(mine.row * lanes, mine.number));
        });
        own.template move<false>(all, here, out, out_strides);
        if (tickets || part + 1 == all.parts)
            return;
        each_turn([&](int row) {
            if (row < here.rows)
                own.carries[row] += own.runs.of(row * lanes, lanes);
        });
    }
}

// Where enough lines lie side by side to fill the device, a thread takes a whole one, and needs nothing of the others.
template <class In, class Out>
__global__ void __launch_bounds__(THREADS)
    cumsum_by_threads(lines all, char *in, line_strides in_strides, char *out, line_strides out_strides)
{
    typedef decltype(as_held(Out())) held_t;
    constexpr int BATCH = sizeof(In) > 4 ? 64 / sizeof(In) : 16;
    const tile<false> here(all, blockIdx.x, 0);
    if ((int)threadIdx.x >= here.rows)
        return;
    in += here.offset_of(all, in_strides, threadIdx.x);
    out += here.offset_of(all, out_strides, threadIdx.x);
    decltype(as_sum(held_t())) sum = 0;
    for (index_t left = all.length; left > 0; left -= BATCH) {
        const int count = (int)::min(left, (index_t)BATCH);
        In loaded[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH; i++, in += in_strides.along)
            if (i < count)
                loaded[i] = *(const In *)in;
#pragma unroll
        for (int i = 0; i < BATCH; i++, out += out_strides.along) {
            sum += as_sum((held_t)widen(loaded[i]));
            if (i < count)
                *(Out *)out = narrow<Out>(narrow<held_t>(sum));
        }
    }
}

} // namespace gpufs::summing
