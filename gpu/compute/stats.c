/* Statistics in one pass: each block summarises its share, and the host merges the summaries. */
#include "gpu/compute/builtin.h"

#include "gpu/kernels/gpufs_summary.h"

#include <math.h>

#define SIGN (UINT64_C(1) << 63)

int stats_start(struct stream *own, const struct content *of)
{
    TRY(type_check_computable(of->form.type, "stats"));
    if (form_bytes(&of->form) == 0)
        return 0;
    const struct requester requester = {own, 0};
    const struct device *device = own->device;
    char kernel[48];
    struct program *program;
    snprintf(kernel, sizeof kernel, "gpufs::stats<gpufs::%s_t>", scalars[of->form.type.scalar].name);
    TRY(program_get_builtin(requester, "gpufs_stats.cuh", kernel, &program));
    struct grid grid = form_grid(&of->form);
    bool dense = form_is_dense(&of->form);
    uint64_t blocks = MIN((uint64_t)device->facts.processors * 2, RESULT_MAX / sizeof(struct summary));
    blocks = MIN(blocks, divide_up(form_bytes(&of->form), 16 * KIB));

    struct job *job = job_new(requester);
    job_kernel(job, program,
               (struct launch){{(uint32_t)blocks, 1, 1}, {device->facts.major ? BLOCK_THREADS : 1, 1, 1}, 0});
    job_rows(job, of, READ);
    job_number(job, (dense ? shape_count(&of->form.shape) : grid.width) * of->form.type.channels);
    job_number(job, dense ? 1 : grid.height);
    job_number(job, dense ? 1 : grid.depth);
    job_result(job, blocks * sizeof(struct summary));
    job_start(job, own);
    return 0;
}

static void print_value(FILE *out, const char *key, enum scalar scalar, const void *value)
{
    char text[VALUE_TEXT_MAX];
    scalar_print(scalar, value, text);
    fprintf(out, "%s %s\n", key, text);
}

static void print_bound(FILE *out, const char *key, enum scalar scalar, const struct summary *total,
                        uint64_t rank)
{
    enum family family = scalars[scalar].family;
    uint64_t bits = family == SIGNED || (family == FLOATING && rank & SIGN) ? rank ^ SIGN
                    : family == FLOATING                                    ? ~rank
                                                                            : rank;
    float single = (float)scalar_load(F64, &bits);
    if (total->count == 0)
        fprintf(out, "%s nan\n", key);
    else if (family == FLOATING && scalar != F64)
        print_value(out, key, F32, &single);
    else
        print_value(out, key, family == FLOATING ? F64 : family == SIGNED ? I64 : U64, &bits);
}

int stats_print(struct stream *own, enum scalar scalar, FILE *out)
{
    TRY(job_wait(own));
    struct summary total = {0};
    for (size_t i = 0; i < own->result.size / sizeof total; i++)
        summary_merge(&total, (const struct summary *)own->result.bytes + i);
    double count = total.count ? (double)total.count : NAN, deviation = sqrt(total.squares / count);
    double mean = isfinite(total.sum) ? total.sum / count : total.mean;
    fprintf(out, "count %lld\n", total.count);
    print_bound(out, "min", scalar, &total, total.low);
    print_bound(out, "max", scalar, &total, total.high);
    print_value(out, "mean", F64, &mean);
    print_value(out, "std", F64, &deviation);
    print_value(out, "sum", F64, &total.sum);
    fprintf(out, "nan %lld\ninf %lld\n", total.nans, total.infinities);
    return 0;
}
