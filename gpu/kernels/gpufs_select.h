/* What the server tells the kernels that find quantiles. */
#pragma once

struct selection {
    double share;    /* of the values that lie below the result: 0.5 for the median */
    long long least; /* that an integer of 32 bits can be */
    long long skips_nan;
};

/* A block that has all of its results' values does it all. Otherwise the stages are launches of their own. */
enum select_stage { SELECT_ALL, SELECT_START, SELECT_COUNT, SELECT_END_PASS };

/* On cpu, gpufs_cpu_select.cuh takes results of up to so many values, if need be several at once. */
#define KEYS_HELD 65536

/* The most workspace that a result then takes. */
#define SEARCH_BYTES (260 * 8)
