/* Finding a picture's range. Percentiles are exact, though no more than a strip of the values is ever on the
 * host: each pass counts them in bins, and the next looks only inside the bin that holds the wanted rank. */
#include "fs/formats/range.h"

#include "gpu/base/reserve.h"
#include "gpu/base/threads.h"
#include "gpu/kernels/gpufs_summary.h"
#include "gpu/records/lock.h"

#include <math.h>
#include <pthread.h>

#define STRIP_PIXELS (UINT64_C(1) << 17)
#define BIN_BITS 10
#define SEARCHES 4 /* each end lies between two values */

/* Values by their keys, whose order is theirs. */
struct bin {
    uint64_t count, least, greatest;
};

struct search {
    struct bin within;
    uint64_t rank; /* among those */
};

struct counts {
    struct bin all, bins[SEARCHES][1 << BIN_BITS];
    bool has_nan;
};

struct scan {
    const struct content *plane;
    bool log;
    struct search searches[SEARCHES];
    unsigned search_count;
    pthread_mutex_t mutex; /* for the counts */
    struct counts counts;
};

static uint64_t key_of(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return rank_of_double(bits);
}

static double value_of(uint64_t key)
{
    return scalar_load(F64, &(uint64_t){double_of_rank(key)});
}

static void merge(struct bin *into, struct bin other)
{
    if (other.count == 0)
        return;
    into->least = into->count ? MIN(into->least, other.least) : other.least;
    into->greatest = MAX(into->greatest, other.greatest);
    into->count += other.count;
}

static void count_value(const struct scan *scan, double value, struct counts *counts)
{
    if (isnan(value))
        counts->has_nan = true;
    if (!isfinite(value) || (scan->log && value <= 0))
        return;
    uint64_t key = key_of(value);
    merge(&counts->all, (struct bin){1, key, key});
    for (unsigned i = 0; i < scan->search_count; i++) {
        const struct bin *within = &scan->searches[i].within;
        int shift = MAX(64 - __builtin_clzll((within->greatest - within->least) | 1) - BIN_BITS, 0);
        if (key >= within->least && key <= within->greatest)
            merge(&counts->bins[i][(key - within->least) >> shift], (struct bin){1, key, key});
    }
}

static int count_strip(void *argument, uint64_t index)
{
    struct scan *scan = argument;
    const struct form *form = &scan->plane->form;
    uint64_t strip = STRIP_PIXELS * type_size(form->type),
             size = MIN(strip, form_bytes(form) - index * strip);
    TRY(lock_check_context());
    AUTO_FREE struct counts *counts = NULL;
    TRY(host_allocate(sizeof *counts + size, &counts));
    char *values = (char *)(counts + 1);
    TRY(transfer_run(scan->plane, index * strip, size, values, READ));
    for (uint64_t at = 0; at < size; at += scalars[form->type.scalar].size)
        count_value(scan, scalar_load(form->type.scalar, values + at), counts);
    pthread_mutex_lock(&scan->mutex);
    scan->counts.has_nan = scan->counts.has_nan || counts->has_nan;
    merge(&scan->counts.all, counts->all);
    for (unsigned i = 0; i < scan->search_count; i++)
        for (size_t bin = 0; bin < COUNT(counts->bins[i]); bin++)
            merge(&scan->counts.bins[i][bin], counts->bins[i][bin]);
    pthread_mutex_unlock(&scan->mutex);
    return 0;
}

static int count_all(struct scan *scan)
{
    memset(&scan->counts, 0, sizeof scan->counts);
    return parallel_for(divide_up(shape_count(&scan->plane->form.shape), STRIP_PIXELS), core_count(),
                        count_strip, scan);
}

/* Returns whether more than one value is left. An attached program may have taken the rank away. */
static bool narrow(struct search *search, const struct bin *bins)
{
    search->within.greatest = search->within.least;
    for (const struct bin *bin = bins; bin < bins + (1 << BIN_BITS); search->rank -= bin++->count)
        if (search->rank < bin->count) {
            search->within = *bin;
            break;
        }
    return search->within.least < search->within.greatest;
}

/* Replaces each end that is a percentage, interpolating as NumPy does. */
static int find_percentiles(struct scan *scan, const struct range_end ends[2], double values[2])
{
    struct bin all = scan->counts.all;
    double places[2];
    for (unsigned i = 0; i < SEARCHES; i++) {
        places[i / 2] = ends[i / 2].percent ? ends[i / 2].value / 100 * (double)(all.count - 1) : 0;
        scan->searches[i] = (struct search){all, MIN((uint64_t)places[i / 2] + i % 2, all.count - 1)};
    }
    scan->search_count = SEARCHES;
    for (bool more = true; more;) {
        TRY(count_all(scan));
        more = false;
        for (unsigned i = 0; i < SEARCHES; i++)
            more |= narrow(&scan->searches[i], scan->counts.bins[i]);
    }
    for (size_t end = 0; end < 2; end++) {
        double share = places[end] - floor(places[end]),
               below = value_of(scan->searches[2 * end].within.least),
               above = value_of(scan->searches[2 * end + 1].within.least);
        if (ends[end].percent)
            values[end] = below == above ? below : below * (1 - share) + above * share;
    }
    return 0;
}

static bool needs_no_values(enum scalar scalar, const struct picture_options *options)
{
    return options->ranged && !options->ends[0].percent && !options->ends[1].percent &&
           scalars[scalar].family != FLOATING;
}

bool range_takes_extremes(enum scalar scalar, const struct picture_options *options)
{
    return !options->log && !needs_no_values(scalar, options);
}

int range_find(const struct content *plane, const struct picture_options *options,
               const struct extremes *known, struct range *range, bool *has_nan)
{
    AUTO_FREE struct scan *scan = NULL;
    TRY(host_allocate(sizeof *scan, &scan));
    scan->plane = plane;
    scan->log = options->log;
    pthread_mutex_init(&scan->mutex, NULL);
    const struct range_end *ends = options->ends;
    bool given[] = {options->ranged && !ends[0].percent, options->ranged && !ends[1].percent};
    if (options->log && ((given[0] && ends[0].value <= 0) || (given[1] && ends[1].value <= 0)))
        return fail(EINVAL,
                    "scale=log needs a range above 0: range=0%%:HI starts at the least value that is");
    if (known) {
        scan->counts.all = (struct bin){known->count, key_of(known->least), key_of(known->greatest)};
        scan->counts.has_nan = known->has_nan;
    } else if (!needs_no_values(scan->plane->form.type.scalar, options)) {
        TRY(count_all(scan));
    }
    struct bin all = scan->counts.all;
    *has_nan = scan->counts.has_nan;
    *range = (struct range){INFINITY, -INFINITY, options->log};
    if (all.count > 0)
        *range = (struct range){value_of(all.least), value_of(all.greatest), options->log};
    if (given[0])
        range->low = ends[0].value;
    if (given[1])
        range->high = ends[1].value;
    if (!options->ranged || (given[0] && given[1]) || all.count == 0)
        return 0;
    double values[] = {range->low, range->high};
    TRY(find_percentiles(scan, ends, values));
    /* Where nearly all values are alike, the percentiles meet, and the rest are what there is to see. */
    if (values[0] < values[1])
        *range = (struct range){values[0], values[1], options->log};
    return 0;
}
