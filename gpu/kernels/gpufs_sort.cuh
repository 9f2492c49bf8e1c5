// The kernel of `sort`: a stable radix sort, by a byte of each value's key at a time, lowest first. The values
// themselves move, so they keep their bits. With `Tagged`, each takes along a tag that says where it came from.
#include "gpufs_lines.cuh"

namespace gpufs::sorting {

#ifdef __CUDA_ARCH__
constexpr int WARP = 32;
#else
constexpr int WARP = 1;
#endif
constexpr int WARPS = THREADS / WARP, LAST_DIGIT = SORT_DIGITS - 1;
static_assert(SORT_DIGITS == TURNS);

// As in NumPy, -0 equals 0, and NaN comes last in either order.
template <class T> GPUFS_INLINE unsigned digit_of(T value, const sort_pass &pass, int shift)
{
    typedef typename either<sizeof(T) == 8, u64_t, u32_t>::type key_t;
    constexpr key_t SIGN = (key_t)1 << (8 * sizeof(T) - 1);
    const auto wide = widen(value);
    key_t key = 0;
    if constexpr (floating<decltype(widen(value))>) {
        memcpy(&key, &value, sizeof value);
        if (!same<T, f8e8m0_t>)
            key = wide < 0 ? ~key : key | SIGN;
    } else if constexpr (same<T, bool_t>) {
        key = wide;
    } else {
        key = (key_t)value ^ (lowest<T> ? SIGN : 0);
    }
    return wide != wide ? LAST_DIGIT : (unsigned)((pass.descending ? ~key : key) >> shift) & LAST_DIGIT;
}

// Takes the next places of a warp's count of each digit, in the order of its threads.
GPUFS_INLINE unsigned take_place(u16_t *counts, unsigned digit)
{
#ifdef __CUDA_ARCH__
    unsigned peers = ~0U;
#pragma unroll
    for (int bit = 0; bit < 8; bit++) {
        // The compiler would take twice the instructions to find the threads whose bit is the same.
        unsigned alike;
        asm volatile("{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1; @!set not.b32 %0, %0; }"
                     : "=r"(alike)
                     : "r"(digit & 1 << bit));
        peers &= alike;
    }
    const unsigned place = counts[digit] + __popc(peers & ((1U << threadIdx.x % WARP) - 1));
    __syncwarp();
    if (peers >> threadIdx.x % WARP == 1)
        counts[digit] = (u16_t)(place + 1);
    __syncwarp();
    return place;
#else
    return counts[digit]++;
#endif
}

template <class T, bool Tagged> struct block {
    static constexpr int SLOTS = SORT_SLOTS(sizeof(T));
    T values[SLOTS];
    u32_t tags[Tagged ? SLOTS : 1];
    u16_t counts[WARPS][SORT_DIGITS];
    sums<u32_t> digits;
    u32_t moves[SORT_DIGITS]; // from a slot of the sorted tile to its place in the line
    index_t starts[2][TURNS]; // of each row's line, in and out
};

// A thread's items. Each warp has a stretch of the tile's slots, in which its threads alternate.
template <class T, bool Tagged, bool Single> struct hand {
    static constexpr int ITEMS = SORT_SLOTS(sizeof(T)) / THREADS;
    block<T, Tagged> &shared;
    const int slots, items = Single && THREADS > 1 ? ITEMS : (slots + THREADS - 1) / THREADS, warp = threadIdx.x / WARP;
    T values[ITEMS];
    u32_t tags[ITEMS];

    GPUFS_INLINE hand(block<T, Tagged> &of, int count) : shared(of), slots(count) {}

    // The last warps may get slots past the tile's.
    template <class F> GPUFS_INLINE void each(F work) const
    {
        const int first = warp * items * WARP + threadIdx.x % WARP;
#pragma unroll
        for (int item = 0; item < (THREADS > 1 ? ITEMS : items); item++)
            if (item < items)
                work(item, first + item * WARP);
    }

    // Leaves the tile in shared memory, in the order of digit(item). What is past its slots stays past them.
    template <class F> GPUFS_INLINE void deal(F digit)
    {
        unsigned places[ITEMS];
        each_turn([&](int turn) {
            for (int other = 0; other < WARPS; other++)
                shared.counts[other][turn] = 0;
        });
        each([&](int item, int slot) {
            const unsigned mine = slot < slots ? digit(item) : LAST_DIGIT;
            places[item] = take_place(shared.counts[warp], mine) << 8 | mine;
        });
#ifdef GPUFS_CPU
        for (unsigned digit = 0, start = 0; digit < SORT_DIGITS; digit++) {
            start += shared.counts[0][digit];
            shared.counts[0][digit] = (u16_t)(start - shared.counts[0][digit]);
        }
#else
        __syncthreads();
        each_turn([&](int turn) {
            shared.digits.terms[turn] = 0;
            for (int other = 0; other < WARPS; other++)
                shared.digits.terms[turn] += shared.counts[other][turn];
        });
        shared.digits.gather();
        each_turn([&](int turn) {
            for (unsigned other = 0, start = shared.digits.of(0, turn); other < WARPS; other++) {
                const unsigned count = shared.counts[other][turn];
                shared.counts[other][turn] = (u16_t)start;
                start += count;
            }
        });
#endif
        each([&](int item, int) {
            const unsigned slot = shared.counts[warp][places[item] & LAST_DIGIT] + (places[item] >> 8);
            shared.values[slot] = values[item];
            if constexpr (Tagged)
                shared.tags[slot] = tags[item];
        });
        __syncthreads();
    }

    GPUFS_INLINE void pick_up()
    {
        each([&](int item, int slot) {
            values[item] = shared.values[slot];
            if constexpr (Tagged)
                tags[item] = shared.tags[slot];
        });
    }
};

// A tile's slots number its values in the order that they have in memory.
template <bool Single> struct slotted : tile<Single> {
    const int slots = this->rows * this->span, faster = this->crosswise ? this->rows : this->span;
    const unsigned inverse = 0x7fffffffU / faster + 1; // so that a multiplication divides

    struct spot {
        int row, place;
    };

    GPUFS_INLINE spot spot_of(int slot) const
    {
        const int slow = Single ? 0 : (int)((u64_t)(unsigned)slot * inverse >> 31), fast = slot - slow * faster;
        return this->crosswise ? spot{fast, slow} : spot{slow, fast};
    }
};

// Stores a value that has `place` in its line. Its line's tags start at `first_tag`.
template <class T, bool Tagged, bool Deals>
GPUFS_INLINE void put(const lines &all, const sort_pass &pass, char *to, u32_t *tags, index_t first_tag, u32_t place, T value, u32_t tag)
{
    // A program that has the buffer attached may have changed it since it was counted.
    if (place >= all.length)
        return;
    if (Tagged && pass.gives_indices)
        *(i64_t *)to = tag;
    else
        *(T *)to = value;
    if (Tagged && Deals && tags)
        tags[first_tag + place] = tag;
}

// `table` has, for each line, digit and part in that order, how many such values there are; or for SORT_DEAL, the
// cumulative sums of those. Tags lie line after line, and with no `tags_in` they start as the values' places.
template <class T, bool Tagged, bool Single, int Stage>
__global__ void __launch_bounds__(THREADS, Stage == SORT_COUNT ? 6 : Tagged ? 3 : 4)
    sort(lines all, sort_pass pass, const char *in, line_strides in_strides, char *out, line_strides out_strides,
         const u32_t *tags_in, u32_t *tags_out, u32_t *table)
{
    __shared__ block<T, Tagged> shared;
    const slotted<Single> here = {tile<Single>::numbered(all, blockIdx.x)};
    constexpr bool DEALS = Stage == SORT_DEAL;
    const auto entry = [&](int digit) { return table + (here.first_line * SORT_DIGITS + digit) * all.parts + here.part; };
    each_turn([&](int turn) {
        shared.digits.terms[turn] = 0;
        if (DEALS)
            shared.moves[turn] = turn == 0 && here.part == 0 ? 0 : entry(turn)[-1];
        if (turn < here.rows) {
            shared.starts[0][turn] = here.offset_of(all, in_strides, turn) + here.begin * in_strides.along;
            shared.starts[1][turn] = here.offset_of(all, out_strides, turn);
        }
    });
#ifdef GPUFS_CPU
    // A core's cache gathers the writes to each digit's place, so a part of a long line needs no sorting of its own.
    if constexpr (DEALS) {
        const index_t first_tag = here.first_line * all.length;
        const char *from = in + shared.starts[0][0];
        char *line = out + shared.starts[1][0];
        for (index_t i = 0; i < here.span; i++) {
            const T value = *(const T *)(from + i * in_strides.along);
            const u32_t tag = Tagged && tags_in ? tags_in[first_tag + here.begin + i] : (u32_t)(here.begin + i);
            const u32_t place = shared.moves[digit_of(value, pass, pass.shift)]++;
            put<T, Tagged, DEALS>(all, pass, line + place * out_strides.along, tags_out, first_tag, place, value, tag);
        }
        return;
    }
#endif
    hand<T, Tagged, Single> mine(shared, here.slots);
    mine.each([&](int item, int slot) {
        const auto at = here.spot_of(slot < here.slots ? slot : 0);
        mine.values[item] = *(const T *)(in + shared.starts[0][at.row] + at.place * in_strides.along);
        const u32_t place = (u32_t)here.begin + at.place;
        mine.tags[item] = Tagged && DEALS && tags_in ? tags_in[here.first_line * all.length + place] : at.row << 16 | place;
    });

    if (Stage == SORT_COUNT) {
        mine.each([&](int item, int slot) {
            u32_t &count = shared.digits.terms[digit_of(mine.values[item], pass, pass.shift)];
            if (THREADS == 1)
                count++;
            else if (slot < here.slots)
                atomicAdd(&count, 1U);
        });
        __syncthreads();
        each_turn([&](int digit) { *entry(digit) = shared.digits.terms[digit]; });
        return;
    }

    // Several rows are sorted as one, and then by their numbers, as if those were one more digit.
    constexpr int BITS = 8 * sizeof(T);
    const int last = here.rows > 1 ? BITS : BITS - 8;
    for (int shift = pass.shift;; shift += 8, mine.pick_up()) {
        mine.deal([&](int item) { return !Single && shift == BITS ? mine.tags[item] >> 16 : digit_of(mine.values[item], pass, shift); });
        if (DEALS || shift == last)
            break;
    }

    if (DEALS)
        each_turn([&](int digit) { shared.moves[digit] -= shared.counts[0][digit]; });
#pragma unroll 4
    for (int turn = threadIdx.x; turn < here.slots; turn += THREADS) {
        const auto at = here.spot_of(turn);
        const int slot = at.row * here.span + at.place;
        const T value = shared.values[slot];
        const u32_t place = at.place + (DEALS ? shared.moves[digit_of(value, pass, pass.shift)] : 0);
        const u32_t tag = shared.tags[Tagged ? slot : 0] & (DEALS ? ~0U : 0xffff);
        char *to = out + shared.starts[1][at.row] + place * out_strides.along;
        put<T, Tagged, DEALS>(all, pass, to, tags_out, here.first_line * all.length, place, value, tag);
    }
}

} // namespace gpufs::sorting
