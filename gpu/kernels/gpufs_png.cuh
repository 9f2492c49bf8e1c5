// Making the IDAT chunks of a PNG file from its pixels, in four passes. They are one kernel, which is compiled and
// loaded once. The bytes depend on the pixels alone, and not on the device.
#include "gpufs_deflate.cuh"

namespace gpufs {

// Sub, Up, Average and Paeth, which the format numbers from 1.
constexpr int FILTERS = 4;

struct neighbours {
    int own, left, up, corner;

    GPUFS_INLINE neighbours(const u8_t *row, index_t at, index_t size, index_t pixel)
        : own(row[at]), left(at >= pixel ? row[at - pixel] : 0), up(blockIdx.x ? row[at - size] : 0),
          corner(blockIdx.x && at >= pixel ? row[at - size - pixel] : 0)
    {
    }

    GPUFS_INLINE int paeth() const
    {
        const int to_left = ::abs(up - corner), to_up = ::abs(left - corner), to_corner = ::abs(left + up - 2 * corner);
        return to_left <= to_up && to_left <= to_corner ? left : to_up <= to_corner ? up : corner;
    }

    GPUFS_INLINE int filtered(int filter) const
    {
        return (i8_t)(own - (filter == 0 ? left : filter == 1 ? up : filter == 2 ? (left + up) / 2 : paeth()));
    }
};

// A block for each row. It takes the filter whose bytes look cheapest: a repeat is free, and any other costs by
// the number of its digits.
GPUFS_INLINE void filter_row(const u8_t *pixels, index_t size, index_t pixel, u8_t *filtered)
{
    constexpr int GROUP = 8;
    __shared__ u32_t costs[FILTERS];
    const u8_t *row = pixels + blockIdx.x * size;
    // Judging by no more than this keeps a cost within 32 bits.
    const int judged = size < 1 << 24 ? (int)size : 1 << 24;
    round_of(FILTERS, [&](int filter) { costs[filter] = 0; });
    round_of(::min((judged + GROUP - 1) / GROUP, (int)PNG_THREADS), [&](int thread) {
        u32_t cost[FILTERS] = {};
        for (int group = thread * GROUP; group < judged; group += PNG_THREADS * GROUP) {
            int last[FILTERS] = {};
            for (int at = group; at < ::min(group + GROUP, judged); at++) {
                const neighbours near(row, at, size, pixel);
#pragma unroll
                for (int filter = 0; filter < FILTERS; filter++) {
                    const int byte = near.filtered(filter);
                    cost[filter] += byte == last[filter] ? 0 : 33 - __clz(::abs(byte));
                    last[filter] = byte;
                }
            }
        }
#pragma unroll
        for (int filter = 0; filter < FILTERS; filter++)
            atomicAdd(&costs[filter], cost[filter]);
    });
    int best = 0;
    for (int filter = 1; filter < FILTERS; filter++)
        best = costs[filter] < costs[best] ? filter : best;
    u8_t *out = filtered + blockIdx.x * (size + 1);
    for (index_t at = threadIdx.x; at <= size; at += blockDim.x)
        out[at] = (u8_t)(at ? neighbours(row, at - 1, size, pixel).filtered(best) : best + 1);
}

constexpr u32_t ADLER_PRIME = 65521;

// Adler-32 is a sum of the bytes, and a sum of each times its distance from the end, so pieces add in any order.
// `rest` counts from the strip's start to that end.
GPUFS_INLINE void add_to_adler(strip in, u64_t rest, png_totals &totals)
{
    __shared__ u32_t sums[2];
    round_of(2, [&](int i) { sums[i] = 0; });
    round_of((in.size + PNG_PIECE - 1) / PNG_PIECE, [&](int piece) {
        u32_t sum = 0, weighted = 0;
        u64_t word = 0;
        for (int at = piece * PNG_PIECE; at < in.end_of(piece); at++, word >>= 8) {
            if (at % 8 == 0)
                word = *(const u64_t *)(in.bytes + at);
            weighted += sum += word & 255;
        }
        atomicAdd(&sums[0], sum);
        atomicAdd(&sums[1], (u32_t)((weighted + sum * (rest - in.end_of(piece))) % ADLER_PRIME));
    });
    round_of(2, [&](int i) { atomicAdd(i ? &totals.weighted_sum : &totals.sum, (u64_t)sums[i]); });
}

GPUFS_INLINE u32_t big_endian(u32_t word)
{
    return word << 24 | (word & 0xFF00) << 8 | (word >> 8 & 0xFF00) | word >> 24;
}

// A block for each strip. The first also begins the zlib stream, and the last ends it.
GPUFS_INLINE void write_strip(strip in, const png_strip *plans, u64_t filtered_size, png_totals &totals, u32_t *words,
                              u64_t room)
{
    __shared__ u64_t earlier[PNG_THREADS];
    round_of(PNG_THREADS, [&](int thread) {
        u64_t bits = 0;
        for (u32_t other = thread; other < blockIdx.x; other += PNG_THREADS)
            bits += plans[other].bits;
        earlier[thread] = bits;
    });
    u64_t first_bit = 16;
    for (int thread = 0; thread < PNG_THREADS; thread++)
        first_bit += earlier[thread];
    const u64_t end = (first_bit + plans[blockIdx.x].bits + 7) / 8;
    if (end + 4 > room)
        return;
    write_block(in, plans[blockIdx.x], words, first_bit);
    if (threadIdx.x == 0 && blockIdx.x == 0)
        atomicOr(words, 0x0178U);
    if (threadIdx.x == 0 && blockIdx.x == gridDim.x - 1) {
        bit_writer out = {words, 8 * end};
        out.put(big_endian((totals.weighted_sum + filtered_size) % ADLER_PRIME << 16 | (totals.sum + 1) % ADLER_PRIME), 32);
        out.flush();
        totals.size = end + 4;
    }
}

// A CRC is a polynomial over GF(2), with 1 in its top bit.
constexpr u32_t CRC_ONE = 1U << 31, CRC_MODULUS = 0xEDB88320;

GPUFS_INLINE u32_t crc_product(u32_t a, u32_t b)
{
    u32_t product = 0;
    for (; a; a <<= 1, b = b >> 1 ^ (b & 1 ? CRC_MODULUS : 0))
        product ^= a & CRC_ONE ? b : 0;
    return product;
}

// What a remainder becomes when so many bytes of zeros follow.
GPUFS_INLINE u32_t crc_advance(u32_t crc, u32_t bytes)
{
    for (u32_t power = CRC_ONE >> 8; bytes; bytes >>= 1, power = crc_product(power, power))
        crc = bytes & 1 ? crc_product(power, crc) : crc;
    return crc;
}

// A block for each chunk that there could be. The remainders of its parts, each advanced to the end, add up.
GPUFS_INLINE void seal_chunk(u8_t *chunks, u64_t stream_size)
{
    constexpr int PART = PNG_CHUNK / PNG_THREADS;
    constexpr u32_t NAME = 'I' | 'D' << 8 | 'A' << 16 | 'T' << 24;
    __shared__ u32_t table[256], whole;
    const u64_t before = (u64_t)blockIdx.x * PNG_CHUNK;
    if (before >= stream_size)
        return;
    const int size = stream_size - before < PNG_CHUNK ? (int)(stream_size - before) : (int)PNG_CHUNK;
    u8_t *chunk = chunks + (u64_t)blockIdx.x * (PNG_CHUNK + PNG_FRAME), *data = chunk + 8;
    round_of(256, [&](int byte) { table[byte] = crc_advance(byte, 1); });
    round_of(1, [&](int) {
        ((u32_t *)chunk)[0] = big_endian(size);
        ((u32_t *)chunk)[1] = NAME;
        whole = ~crc_advance(~NAME, 4 + size);
    });
    round_of((size + PART - 1) / PART, [&](int part) {
        const int end = ::min((part + 1) * PART, size);
        u32_t crc = 0;
        for (int at = part * PART; at < end; at++)
            crc = crc >> 8 ^ table[(crc ^ data[at]) & 255];
        atomicXor(&whole, crc_advance(crc, size - end));
    });
    round_of(4, [&](int i) { data[size + i] = (u8_t)(whole >> (24 - 8 * i)); });
}

// The last pass gives the size of the zlib stream, which is 0 if it had no room.
__global__ void __launch_bounds__(PNG_THREADS)
    png(index_t pass, u8_t *memory, png_layout layout, u64_t *size)
{
    png_totals &totals = *(png_totals *)memory;
    png_strip *plans = (png_strip *)(memory + layout.strips);
    if (pass == PNG_FILTER) {
        filter_row(memory + layout.pixels, layout.row, layout.pixel, memory + layout.filtered);
    } else if (pass == PNG_SEAL) {
        seal_chunk(memory + layout.chunks, totals.size);
        if (thread_index() == 0)
            *size = totals.size;
    } else {
        const u64_t all = layout.rows * (layout.row + 1), before = (u64_t)blockIdx.x * PNG_STRIP, rest = all - before;
        const strip in = {memory + layout.filtered + before, rest < PNG_STRIP ? (int)rest : (int)PNG_STRIP};
        if (pass == PNG_PLAN) {
            add_to_adler(in, rest, totals);
            plan_block(in, rest <= PNG_STRIP, plans[blockIdx.x]);
        } else {
            write_strip(in, plans, all, totals, (u32_t *)(memory + layout.chunks + 8), layout.room);
        }
    }
}

} // namespace gpufs
