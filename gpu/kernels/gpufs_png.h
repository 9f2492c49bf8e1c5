/* The memory in which a device encodes a PNG file: the server lays it out, and gpufs_png.cuh fills it. */
#pragma once

enum png_pass { PNG_FILTER, PNG_PLAN, PNG_WRITE, PNG_SEAL };

enum {
    PNG_THREADS = 1024,
    /* A strip of the filtered bytes is a deflate block, and a thread codes a piece of it. In a shorter strip
     * the list of codes would be a large share of a flat drawing. */
    PNG_PIECE = 256,
    PNG_STRIP = PNG_THREADS * PNG_PIECE,
    PNG_SYMBOLS = 286,
    PNG_PREAMBLE_WORDS = 72,
    /* The data of each IDAT chunk but the last, and its length, name and CRC. */
    PNG_CHUNK = 65536,
    PNG_FRAME = 12,
};

struct png_strip {
    unsigned bits, preamble_bits, preamble[PNG_PREAMBLE_WORDS];
    unsigned codes[PNG_SYMBOLS];
    /* For each piece: its first bit in the block, and the repeats before it that no match covers yet. */
    unsigned starts[PNG_THREADS], repeats[PNG_THREADS];
};

/* At the start of the memory, which is all zero at first. */
struct png_totals {
    unsigned long long sum, weighted_sum; /* for Adler-32 */
    unsigned long long size;              /* of the zlib stream */
};

struct png_layout {
    unsigned long long rows, row, pixel;                 /* a count, and the bytes of each */
    unsigned long long pixels, filtered, strips, chunks; /* offsets in that memory */
    unsigned long long room;                             /* the most that the zlib stream may take */
};
