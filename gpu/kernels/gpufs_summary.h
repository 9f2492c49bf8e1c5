/* What the device tells the server of many values. */
#pragma once

#ifndef GPUFS_SHARED
#define GPUFS_SHARED static inline
#endif

struct summary {
    long long count, nans, infinities;
    double sum, mean, squares; /* of the distances from the mean */
    /* A double, or an integer's own value, mapped so that unsigned order is numeric order. */
    unsigned long long low, high;
};

/* Of the errors between two buffers: how many are not 0, and the first of the largest, or else the first NaN.
 */
struct difference {
    long long count, position;
    double largest;
};

/* The rank of a double is an integer in the same order. These take and give its bits. */
GPUFS_SHARED unsigned long long rank_of_double(unsigned long long bits)
{
    return bits >> 63 ? ~bits : bits | 1ULL << 63;
}

GPUFS_SHARED unsigned long long double_of_rank(unsigned long long rank)
{
    return rank >> 63 ? rank ^ 1ULL << 63 : ~rank;
}

/* Merging about the means keeps the deviation accurate far from zero. */
GPUFS_SHARED void summary_merge(struct summary *into, const struct summary *other)
{
    into->nans += other->nans;
    into->infinities += other->infinities;
    if (other->count == 0)
        return;
    double share = (double)other->count / (double)(into->count + other->count);
    double distance = other->mean - into->mean;
    into->low = into->count == 0 || other->low < into->low ? other->low : into->low;
    into->high = into->count == 0 || other->high > into->high ? other->high : into->high;
    into->squares += other->squares + (into->count ? distance * distance * (double)into->count * share : 0);
    /* The distance between two huge means may overflow. */
    into->mean = distance - distance == 0 ? into->mean + distance * share
                                          : into->mean * (1 - share) + other->mean * share;
    into->sum += other->sum;
    into->count += other->count;
}
