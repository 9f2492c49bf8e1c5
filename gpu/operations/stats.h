/* The statistics of `.stats`. The device summarises each buffer, and the host prints the summaries. */
#pragma once

#include "gpu/operations/job.h"

/* Waits. Queues a summary on a stream of the caller's own, whose `result` gets them all in their order. */
int stats_start(struct stream *own, const struct content *of);
/* Likewise, of an expression in which `a` stands for the content. */
int stats_start_of(struct stream *own, const struct content *of, const char *values);
bool stats_takes(struct type type);
/* Waits for all `count` that were started. */
int stats_wait(struct stream *own, size_t count);

/* Of the finite values, if `count` is not 0. */
struct extremes {
    uint64_t count;
    double least, greatest;
    bool has_nan;
};

/* From the first summary. */
struct extremes stats_extremes(const struct stream *own, enum scalar scalar);

/* A line for each key of the first summary. */
void stats_print(const struct stream *own, enum scalar scalar, FILE *out);
/* A table, with a row for the summary of that number. With no stream, the row is of a buffer that has no
 * statistics. */
void stats_print_heading(FILE *out);
void stats_print_row(const struct stream *own, size_t number, enum scalar scalar, const char *name,
                     FILE *out);
