/* Finding a picture's range. The device finds percentiles. The host can find the extremes, a strip at a time,
 * so that a plain picture needs no worker. */
#include "fs/formats/range.h"

#include "gpu/data/pieces.h"
#include "gpu/kernels/gpufs_summary.h"
#include "gpu/operations/reduce.h"
#include "gpu/records/lock.h"

#include <math.h>
#include <pthread.h>

#define STRIP_BYTES (512 * KIB)
#define RUN 1024 /* of values */

static const struct extremes no_values = {0, INFINITY, -INFINITY, false};

struct scan {
    const struct content *plane;
    bool log;
    pthread_mutex_t mutex; /* for what is found */
    struct extremes found;
};

static void merge(struct extremes *into, struct extremes other)
{
    into->count += other.count;
    into->least = MIN(into->least, other.least);
    into->greatest = MAX(into->greatest, other.greatest);
    into->has_nan |= other.has_nan;
}

static void scan_run(const double *values, size_t count, bool log, struct extremes *into)
{
    struct extremes found = no_values;
    double above = log ? 0 : -INFINITY;
    for (size_t i = 0; i < count; i++) {
        double value = values[i];
        if (value > above && value < INFINITY)
            merge(&found, (struct extremes){1, value, value, false});
        else
            found.has_nan |= isnan(value);
    }
    merge(into, found);
}

static int scan_strip(void *context, uint64_t number, const char *bytes, uint64_t size)
{
    (void)number;
    struct scan *scan = context;
    enum scalar scalar = scan->plane->form.type.scalar;
    struct extremes found = no_values;
    double values[RUN];
    for (uint64_t at = 0, count; at < size; at += count * scalars[scalar].size) {
        count = MIN((size - at) / scalars[scalar].size, RUN);
        scalars_load(scalar, bytes + at, count, values);
        scan_run(values, count, scan->log, &found);
    }
    pthread_mutex_lock(&scan->mutex);
    merge(&scan->found, found);
    pthread_mutex_unlock(&scan->mutex);
    return 0;
}

bool range_has_percentiles(const struct picture_options *options)
{
    return options->ranged && (options->ends[0].percent || options->ends[1].percent);
}

/* A summary leaves out an infinity, and counts NaN apart. A quantile leaves out NaN. */
int range_survey(struct stream *own, const struct content *plane, const struct picture_options *options,
                 struct range_survey *survey)
{
    enum scalar scalar = plane->form.type.scalar;
    const char *ranked = scalars[scalar].family == FLOATING ? "isinf(a) ? NAN : a" : "a";
    if (options->log)
        ranked = "isinf(a) || a <= 0 ? NAN : a";
    TRY(stats_start_of(own, plane, options->log ? "a <= 0 ? INFINITY : a" : "a"));
    for (size_t end = 0; end < 2; end++) {
        double q = options->ends[end].percent ? options->ends[end].value / 100 : 0;
        struct job *job = job_new((struct requester){own, 0});
        TRY(job_start(job, own, quantile_plan(job, plane, ranked, q)));
    }
    TRY(job_wait(own));
    if (own->result.size != sizeof(struct summary) + sizeof survey->percentiles)
        return fail(EIO, "a reset dropped the work");
    survey->extremes = stats_extremes(own, options->log ? F64 : scalar);
    memcpy(survey->percentiles, own->result.bytes + sizeof(struct summary), sizeof survey->percentiles);
    return 0;
}

static bool needs_no_values(enum scalar scalar, const struct picture_options *options)
{
    return options->ranged && !range_has_percentiles(options) && scalars[scalar].family != FLOATING;
}

bool range_takes_extremes(enum scalar scalar, const struct picture_options *options)
{
    return !options->log && !needs_no_values(scalar, options);
}

int range_find(const struct content *plane, const struct picture_options *options,
               const struct range_survey *known, struct range *range, bool *has_nan)
{
    assert(known || !range_has_percentiles(options));
    const struct range_end *ends = options->ends;
    bool given[] = {options->ranged && !ends[0].percent, options->ranged && !ends[1].percent};
    if (options->log && ((given[0] && ends[0].value <= 0) || (given[1] && ends[1].value <= 0)))
        return fail(EINVAL,
                    "scale=log needs a range above 0: range=0%%:HI starts at the least value that is");
    struct scan scan = {plane, options->log, PTHREAD_MUTEX_INITIALIZER, known ? known->extremes : no_values};
    if (!known && !needs_no_values(plane->form.type.scalar, options))
        TRY(transfer_pieces(plane, (struct pieces){0, form_bytes(&plane->form), STRIP_BYTES, PIECE_THREADS,
                                                   scan_strip, &scan}));
    *has_nan = scan.found.has_nan;
    struct extremes all = scan.found.count > 0 ? scan.found : no_values;
    *range = (struct range){given[0] ? ends[0].value : all.least, given[1] ? ends[1].value : all.greatest,
                            options->log};
    if (!known || !range_has_percentiles(options) || all.count == 0)
        return 0;
    double low = given[0] ? range->low : known->percentiles[0];
    double high = given[1] ? range->high : known->percentiles[1];
    /* Where nearly all values are alike, the percentiles meet, and the rest are what there is to see. */
    if (low < high)
        *range = (struct range){low, high, options->log};
    return 0;
}
