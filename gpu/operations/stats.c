/* Asking for summaries, and printing them. */
#include "gpu/operations/stats.h"

#include "gpu/kernels/gpufs_summary.h"
#include "gpu/operations/reduce.h"
#include "gpu/shape/print.h"

#include <math.h>

static const struct {
    const char *key;
    int width; /* of its column, which most values fit */
} columns[] = {{"count", 10}, {"min", 15}, {"max", 15}, {"mean", 23},
               {"std", 22},   {"sum", 22}, {"nan", 6},  {"inf", 6}};

int stats_start(struct stream *own, const struct content *of)
{
    return stats_start_of(own, of, "a");
}

int stats_start_of(struct stream *own, const struct content *of, const char *values)
{
    struct job *job = job_new((struct requester){own, 0});
    return job_start(job, own, summary_plan(job, of, values));
}

bool stats_takes(struct type type)
{
    return type_check_computable(type, "stats") == 0;
}

int stats_wait(struct stream *own, size_t count)
{
    TRY(job_wait(own));
    return own->result.size == count * sizeof(struct summary) ? 0 : fail(EIO, "a reset dropped the work");
}

/* Gives the value that has a rank, and returns its type. Integers narrower than 32 bits are ranked as ints.
 */
static enum scalar value_ranked(enum scalar scalar, uint64_t rank, uint64_t *bits)
{
    enum family family = scalars[scalar].family;
    if (family == FLOATING) {
        *bits = double_of_rank(rank);
        return F64;
    }
    bool is_signed = family == SIGNED || scalars[scalar].size < 4;
    *bits = is_signed ? rank ^ 1ULL << 63 : rank;
    return is_signed ? I64 : U64;
}

struct extremes stats_extremes(const struct stream *own, enum scalar scalar)
{
    const struct summary *total = (const struct summary *)own->result.bytes;
    uint64_t low, high;
    enum scalar wide = value_ranked(scalar, total->low, &low);
    value_ranked(scalar, total->high, &high);
    return (struct extremes){(uint64_t)total->count, scalar_load(wide, &low), scalar_load(wide, &high),
                             total->nans > 0};
}

static void spell_bound(enum scalar scalar, const struct summary *total, uint64_t rank, char *text)
{
    uint64_t bits;
    enum scalar wide = value_ranked(scalar, rank, &bits);
    float single = total->count ? (float)scalar_load(F64, &bits) : NAN;
    if (total->count == 0 || (wide == F64 && scalar != F64))
        scalar_print(F32, &single, text);
    else
        scalar_print(wide, &bits, text);
}

static void spell(const struct stream *own, size_t number, enum scalar scalar, char texts[][VALUE_TEXT_MAX])
{
    assert(number < own->result.size / sizeof(struct summary));
    const struct summary *total = (const struct summary *)own->result.bytes + number;
    double count = total->count ? (double)total->count : NAN, deviation = sqrt(total->squares / count);
    double mean = isfinite(total->sum) ? total->sum / count : total->mean;
    scalar_print(I64, &total->count, texts[0]);
    spell_bound(scalar, total, total->low, texts[1]);
    spell_bound(scalar, total, total->high, texts[2]);
    scalar_print(F64, &mean, texts[3]);
    scalar_print(F64, &deviation, texts[4]);
    scalar_print(F64, &total->sum, texts[5]);
    scalar_print(I64, &total->nans, texts[6]);
    scalar_print(I64, &total->infinities, texts[7]);
}

void stats_print(const struct stream *own, enum scalar scalar, FILE *out)
{
    char texts[COUNT(columns)][VALUE_TEXT_MAX];
    spell(own, 0, scalar, texts);
    for (size_t i = 0; i < COUNT(columns); i++)
        fprintf(out, "%s %s\n", columns[i].key, texts[i]);
}

void stats_print_heading(FILE *out)
{
    for (size_t i = 0; i < COUNT(columns); i++)
        fprintf(out, "%-*s ", columns[i].width, columns[i].key);
    fputs("name\n", out);
}

void stats_print_row(const struct stream *own, size_t number, enum scalar scalar, const char *name, FILE *out)
{
    char texts[COUNT(columns)][VALUE_TEXT_MAX];
    if (own)
        spell(own, number, scalar, texts);
    for (size_t i = 0; i < COUNT(columns); i++)
        fprintf(out, "%-*s ", columns[i].width, own ? texts[i] : "-");
    print_escaped(out, name, strlen(name));
    fputc('\n', out);
}
