// The kernel of `label`. Each run of ones in a word of the mask is a node, numbered in the mask's order, and runs that
// touch are joined in a tree. A parent comes before its child. So a root is its region's first run, and the region's
// label is the count of roots up to it.
#include "gpufs_complex.cuh"
#include "gpufs_label.h"

namespace gpufs::labels {

GPUFS_INLINE u32_t starts_of(u32_t bits) { return bits & ~(bits << 1); }

// The run that has the lowest of some of a word's ones.
GPUFS_INLINE u32_t node_at(index_t word, u32_t bits, u32_t some)
{
    return (u32_t)word * LABEL_RUNS + __popc(starts_of(bits) & (some ^ (some - 1))) - 1;
}

GPUFS_INLINE u32_t lowest_run(u32_t bits) { return bits & ~(bits + (bits & -bits)); }

struct forest {
    u32_t *arrays;
    index_t words;

    GPUFS_INLINE u32_t &of(int array, index_t word) const { return arrays[array * words + word]; }
    GPUFS_INLINE u32_t &parent(u32_t node) const { return of(LABEL_PARENTS + node % LABEL_RUNS, node / LABEL_RUNS); }

    // Shortens the path on its way. A parent only ever gets less, and one read from a stale cache is still an ancestor.
    GPUFS_INLINE u32_t root(u32_t node) const
    {
        u32_t above = parent(node);
        for (u32_t next; (next = parent(above)) != above; node = above, above = next)
            atomicMin(&parent(node), next);
        return above;
    }

    GPUFS_INLINE void join(u32_t a, u32_t b) const
    {
        for (a = root(a), b = root(b); a != b;) {
            const u32_t later = ::max(a, b);
            b = ::min(a, b);
            a = atomicCAS(&parent(later), later, b);
            a = a == later ? b : root(a);
        }
    }

    // Once the counts are summed, a root's label is its word's count less the later roots in that word.
    GPUFS_INLINE u32_t later_roots(u32_t root) const { return of(LABEL_ROOTS, root / LABEL_RUNS) >> root % LABEL_RUNS >> 1; }
    GPUFS_INLINE int label_of(u32_t root, u32_t later) const { return of(LABEL_COUNTS, root / LABEL_RUNS) - __popc(later); }

    // `other` is `dx` words along from `word`, in a row that touches its own.
    GPUFS_INLINE void join_words(index_t word, index_t other, int dx, bool diagonal) const
    {
        const u32_t bits = of(LABEL_BITS, word), theirs = of(LABEL_BITS, other);
        for (u32_t left = theirs ? bits : 0; left;) {
            const u32_t run = lowest_run(left);
            u32_t reach = diagonal ? run | run << 1 | run >> 1 : run;
            if (dx != 0)
                reach = dx < 0 ? run << (LABEL_WORD - 1) : run >> (LABEL_WORD - 1);
            for (u32_t met = starts_of(theirs & reach); met; met &= met - 1)
                join(node_at(word, bits, run), node_at(other, theirs, met));
            left ^= run;
        }
    }
};

template <class T> GPUFS_INLINE void pack_word(const forest &all, const labelling &job, index_t word, place at, const char *mask)
{
    const char *first = mask + at.x * LABEL_WORD * job.mask[0] + at.y * job.mask[1] + at.z * job.mask[2];
    const int count = (int)::min(job.width - at.x * LABEL_WORD, (index_t)LABEL_WORD);
    u32_t bits = 0;
#ifdef GPUFS_CPU
    const index_t step = job.mask[0];
    for (int bit = 0; bit < count; bit++)
        bits |= (u32_t)(widen(*(const T *)(first + bit * step)) != 0) << bit;
#else
#pragma unroll
    for (int bit = 0; bit < LABEL_WORD; bit++)
        bits |= (u32_t)(widen(*(const T *)(first + ::min(bit, count - 1) * job.mask[0])) != 0) << bit;
#endif
    all.of(LABEL_BITS, word) = bits &= ~0U >> (LABEL_WORD - count);
    for (int run = 0; run < __popc(starts_of(bits)); run++)
        all.of(LABEL_PARENTS + run, word) = (u32_t)word * LABEL_RUNS + run;
}

// Of the 26 words around it, with the 13 that come before it.
GPUFS_INLINE void join_neighbours(const forest &all, const labelling &job, index_t word, place at)
{
#ifdef GPUFS_CPU
    // From a known start, each turn's direction is a constant.
    if (!all.of(LABEL_BITS, word))
        return;
#pragma GCC unroll 13
#endif
    for (int number = all.of(LABEL_BITS, word) ? 12 : -1; number >= 0; number--) {
        const int dx = number % 3 - 1, dy = number / 3 % 3 - 1, dz = number / 9 - 1;
        const bool inside = at.x + dx >= 0 && at.x + dx < job.across && at.y + dy >= 0 && at.y + dy < job.height && at.z + dz >= 0;
        if (inside && (job.diagonal || dx * dx + dy * dy + dz * dz == 1))
            all.join_words(word, word + (dz * job.height + dy) * job.across + dx, dx, job.diagonal);
    }
}

// Makes each run's root its parent.
GPUFS_INLINE void count_roots(const forest &all, index_t word)
{
    u32_t roots = 0;
    for (int run = __popc(starts_of(all.of(LABEL_BITS, word))); run-- > 0;) {
        const u32_t node = (u32_t)word * LABEL_RUNS + run, root = all.root(node);
        atomicMin(&all.parent(node), root);
        roots |= (u32_t)(root == node) << run;
    }
    all.of(LABEL_ROOTS, word) = roots;
    all.of(LABEL_COUNTS, word) = __popc(roots);
}

#ifdef GPUFS_CPU
constexpr int WRITERS = 1;

GPUFS_INLINE void write_labels(const forest &all, const labelling &job, index_t word, place at, char *labels)
{
    const u32_t bits = all.of(LABEL_BITS, word), starts = starts_of(bits);
    int of_run[1 + LABEL_RUNS] = {};
    for (int run = 0; run < __popc(starts); run++) {
        const u32_t root = all.of(LABEL_PARENTS + run, word);
        of_run[1 + run] = all.label_of(root, all.later_roots(root));
    }
    const index_t step = job.labels[0], count = ::min(job.width - at.x * LABEL_WORD, LABEL_WORD);
    labels += at.x * LABEL_WORD * step + at.y * job.labels[1] + at.z * job.labels[2];
    for (int bit = 0, runs = 0; bit < count; bit++) {
        runs += starts >> bit & 1;
        *(int *)(labels + bit * step) = of_run[runs] & -(bits >> bit & 1);
    }
}
#else
constexpr int WRITERS = LABEL_WRITERS;

// Its loads come first, so that they are all under way together.
GPUFS_INLINE void write_labels(const forest &all, const labelling &job, index_t word, place at, char *labels)
{
    const u32_t bits = all.of(LABEL_BITS, word);
    int found[LABEL_WORD / LABEL_WRITERS];
#pragma unroll
    for (int i = 0; i < LABEL_WORD / LABEL_WRITERS; i++) {
        const u32_t one = bits & 1U << (i * LABEL_WRITERS + threadIdx.x % LABEL_WRITERS);
        const u32_t root = one ? all.parent(node_at(word, bits, one)) : 0;
        const u32_t later_roots = all.later_roots(root);
        found[i] = one ? all.label_of(root, later_roots) : 0;
    }
#pragma unroll
    for (int i = 0; i < LABEL_WORD / LABEL_WRITERS; i++) {
        const index_t x = at.x * LABEL_WORD + i * LABEL_WRITERS + threadIdx.x % LABEL_WRITERS;
        if (x < job.width)
            *(int *)(labels + x * job.labels[0] + at.y * job.labels[1] + at.z * job.labels[2]) = found[i];
    }
}
#endif

// A word has one thread, or WRITERS for the last pass.
template <class T> __global__ void label(labelling job, index_t pass, const char *mask, u32_t *arrays, char *labels)
{
    const forest all = {arrays, job.words};
    const index_t word = pass == LABEL_WRITE ? thread_index() / WRITERS : thread_index();
    if (pass == LABEL_WRITE && thread_index() == 0)
        printf("regions %u\n", job.words ? all.of(LABEL_COUNTS, job.words - 1) : 0);
    if (word >= job.words)
        return;
    const place at = place_of(word, job.across, job.height);
    if (pass == LABEL_PACK)
        pack_word<T>(all, job, word, at, mask);
    else if (pass == LABEL_JOIN)
        join_neighbours(all, job, word, at);
    else if (pass == LABEL_COUNT)
        count_roots(all, word);
    else
        write_labels(all, job, word, at, labels);
}

} // namespace gpufs::labels
