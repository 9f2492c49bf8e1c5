/* What the server tells the kernel in gpufs_label.cuh. */
#pragma once

/* The mask becomes bits, in words that each start within a row. A word has at most so many runs of ones. */
#define LABEL_WORD 32
#define LABEL_RUNS 16
/* On a GPU, the threads that share the writing of a word's labels. */
#define LABEL_WRITERS 8

struct labelling {
    long long width, height;
    long long across, words;      /* in a row, and in all */
    long long mask[3], labels[3]; /* strides, in bytes */
    long long diagonal;
};

/* Between the last two, the counts of roots become their cumulative sums. */
enum label_pass { LABEL_PACK, LABEL_JOIN, LABEL_COUNT, LABEL_WRITE };

/* The passes work in these arrays, end to end, each of a u32 for every word. */
enum label_array {
    LABEL_COUNTS,
    LABEL_BITS,
    LABEL_ROOTS,
    LABEL_PARENTS,
    LABEL_ARRAYS = LABEL_PARENTS + LABEL_RUNS
};
