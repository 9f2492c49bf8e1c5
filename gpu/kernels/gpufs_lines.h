/* What the server tells the kernels that work along one axis: gpufs_cumsum.cuh and gpufs_sort.cuh. A *line*
 * is the values along that axis at one place of the others. */
#pragma once

#define LINE_LOOPS 8
#define TILE_LINES 256

/* A block takes a *tile* at a time: `span` values of each of `rows` lines. */
struct lines {
    long long count, length, parts; /* the last is how many spans make a line */
    long long sizes[LINE_LOOPS];    /* of the loops through the other axes, innermost first */
    int loops, rows, span;
    int crosswise; /* neighbours in memory are in neighbouring lines */
};

/* Where one buffer's values lie, in bytes. */
struct line_strides {
    long long along, across[LINE_LOOPS];
};

/* The most values in a tile, by their size. */
#define CUMSUM_SLOTS(size) ((size) > 8 ? 1024 : 32768 / ((size) < 4 ? 4 : (size)))
#define SORT_SLOTS(size) ((size) < 8 ? 4096 : 2048)

#define SORT_DIGITS 256
/* Lines that fit in a tile are sorted there. Longer ones are counted and then dealt, for each digit. */
enum sort_stage { SORT_ALL, SORT_COUNT, SORT_DEAL };

struct sort_pass {
    int shift, descending;
    int gives_indices; /* as i64, in place of the values */
};
