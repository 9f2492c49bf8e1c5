// The kernel of `hist`, for which every loop is reduced. Besides what gpufs_sweep.cuh needs, the source defines:
//   GPUFS_BINNED   the type in which a summary holds what is binned
//   GPUFS_EDGE     the type that NumPy would give the bins' edges
// A complex value is a pair: what is binned, and its weight.
#ifdef GPUFS_CPU
#include "gpufs_cpu_sweep.cuh"
#else
#include "gpufs_sweep.cuh"
#endif

namespace gpufs::reducing {

constexpr bool WEIGHTED = is_complex<value_t>;
typedef either<WEIGHTED, double, unsigned>::type subtotal_t;
typedef either<WEIGHTED, double, u64_t>::type total_t;

// A block keeps this many bins in shared memory, and adds to any more in the result itself.
#ifdef GPUFS_CPU
constexpr int SHARED_BINS = 65536;
#else
constexpr int SHARED_BINS = 32768 / sizeof(subtotal_t);
#endif

GPUFS_INLINE double as_edge(double value)
{
    return widen(narrow<GPUFS_EDGE>(value));
}

struct binning {
    double low, high, step;
    int bins;
    float rough_low, rough_scale, doubt;

    GPUFS_INLINE binning(double from, double to, int count) : low(from), high(to), bins(count)
    {
        if (low == high)
            low -= 0.5, high += 0.5;
        step = (high - low) / bins;
        if (step - step != 0)
            step = high / bins - low / bins;
        // Whole edges lie half-way between whole values that are shifted by a half.
        const bool whole = !floating<GPUFS_BINNED> && low == ::floor(low) && step == ::floor(step);
        rough_low = (float)(whole ? low - 0.5 : low);
        rough_scale = (float)(1 / step);
        // How far, in bins, a float's guess and an edge's rounding may be out together.
        const double size = ::fmax(::fabs(low), ::fabs(high));
        doubt = (float)((size * 0x1p-20 + (same<GPUFS_EDGE, f16_t> ? size * 0x1p-10 + 0x1p-24 : 0x1p-120)) / step);
    }

    // A bin's lower edge, as numpy.linspace has it, which rounds the product before it adds.
    // Halving keeps the widest ranges finite.
    GPUFS_INLINE double edge(int number) const
    {
#ifdef __CUDA_ARCH__
        const double offset = __dmul_rn(number, step / 2);
#else
        const double offset = number * (step / 2);
#endif
        return as_edge(2 * (low / 2 + offset));
    }

    // Gives -1 for a value that is in no bin.
    template <class V> GPUFS_INLINE int bin_of(V value) const
    {
        const float guess = ((float)value - rough_low) * rough_scale, whole = ::floorf(guess);
        // The last bin has its upper edge too.
        if (guess - whole > doubt && guess - whole < 1 - doubt && (floating<GPUFS_BINNED> || whole != bins))
            return whole >= 0 && whole < bins ? (int)whole : -1;
        return bin_near_edge(*this, (double)value);
    }

    static __device__ __attribute__((noinline)) int bin_near_edge(binning by, double value) { return exact_bin(by, value); }

    // It has no branch, so that the cpu can take a vector of values.
    static GPUFS_INLINE int exact_bin(const binning &by, double value)
    {
        const bool inside = (value >= by.edge(0)) & (value <= as_edge(by.high)) & (value - value == 0);
        const int near = (int)::min(::max((value / 2 - by.low / 2) / by.step * 2, 0.0), by.bins - 1.0);
        const int below = value < by.edge(near), above = (near + 1 < by.bins) & (value >= by.edge(near + 1));
        return inside ? near - below + (above & ~below) : -1;
    }
};

#if defined __CUDA_ARCH__ && __CUDA_ARCH__ < 600
using ::atomicAdd;

GPUFS_INLINE void atomicAdd(double *to, double amount)
{
    for (u64_t old = 0, seen; (seen = atomicCAS((u64_t *)to, old, bits_as<u64_t>(bits_as<double>(old) + amount))) != old;)
        old = seen;
}
#endif

struct counts {
    subtotal_t *shared;
    char *out;
    index_t stride;

    GPUFS_INLINE void add_to_result(int bin, total_t amount) const { atomicAdd((total_t *)(out + bin * stride), amount); }

    GPUFS_INLINE void add(int bin, subtotal_t amount) const
    {
        if (bin >= SHARED_BINS)
            add_to_result(bin, amount);
        else if (bin >= 0 && GPUFS_THREADS > 1)
            atomicAdd(&shared[bin], amount);
        else if (bin >= 0)
            shared[bin] += amount;
    }
};

// Threads that add doubles to one bin hold each other up. So each keeps a sum for as long as its bin stays the
// same, as it does over a background.
struct counter {
    binning by;
    int held_bin = -1;
    subtotal_t held = 0;

    template <class V, int N, class F> GPUFS_INLINE void add(const V (&values)[N], F, const counts &into)
    {
#pragma unroll
        for (int i = 0; i < N; i++)
            if constexpr (is_complex<V>) {
                const int bin = by.bin_of(values[i].re);
                if (bin != held_bin)
                    hand_over(into);
                held_bin = bin;
                held += values[i].im;
            } else {
                into.add(by.bin_of(values[i]), 1);
            }
    }

    GPUFS_INLINE void hand_over(const counts &into)
    {
        if (held != 0)
            into.add(held_bin, held);
        held = 0;
    }
};

#ifdef GPUFS_CPU
// Vector instructions find a strip's exact bins sooner than a branch could tell which need that.
GPUFS_INLINE void count_strips(nest all, binning by, const counts &into)
{
    constexpr int LONGEST = 256;
    const stretch mine(values_for_a_result(all), blockIdx.y, gridDim.y);
    strips_of{all, 0}.each_strip(mine.begin, mine.end, LONGEST, [&](auto strip, index_t count, index_t) GPUFS_INLINE_LAMBDA {
        int bins[LONGEST];
        for (index_t e = 0; e < count; e++)
            bins[e] = binning::exact_bin(by, (double)strip(e));
        for (index_t e = 0; e < count; e++)
            into.add(bins[e], WEIGHTED ? (subtotal_t)imag(strip(e)) : 1);
    });
}
#endif

// Adds to `out`. Unless `low` is at most `high`, the range is that of the summary.
__global__ void __launch_bounds__(GPUFS_THREADS)
    hist(GPUFS_NEST_PARAMETERS, const summary *found, double low, double high, index_t bins,
         char *out, index_t stride)
{
    __shared__ subtotal_t shared[SHARED_BINS];
    const int shared_bins = bins < SHARED_BINS ? (int)bins : SHARED_BINS;
    if (!(low <= high)) {
        low = found->count ? of_rank<GPUFS_BINNED>(found->low) : 0;
        high = found->count ? of_rank<GPUFS_BINNED>(found->high) : 1;
    }
    for (int bin = threadIdx.x; bin < shared_bins; bin += blockDim.x)
        shared[bin] = 0;
    GPUFS_BARRIER();
    counter run = {binning(low, high, (int)bins)};
    const counts into = {shared, out, stride};
#ifdef GPUFS_CPU
    count_strips(GPUFS_NEST, run.by, into);
#else
    const index_t origin[AXES] = {};
    share{GPUFS_NEST, steps{}, origin, threadIdx.x, blockDim.x}.sweep(&run, &into);
#endif
    GPUFS_BARRIER();
    for (int bin = threadIdx.x; bin < shared_bins; bin += blockDim.x)
        if (shared[bin])
            into.add_to_result(bin, shared[bin]);
}

} // namespace gpufs::reducing
