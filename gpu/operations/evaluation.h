/* An expression over a shape, on its way into a kernel: its inputs, its source and its arguments. */
#pragma once

#include "gpu/expression/expression.h"
#include "gpu/operations/job.h"

/* The widest load that a thread can make. */
#define VECTOR 16
/* On cpu, a block is one thread, which loops over at least this many values. */
#define VALUES_WORTH_A_CORE 65536

/* How a track's values for one group lie. gpufs_inputs.cuh has the same list. */
enum reading { NOT_IN_STEP, ADJACENT, REPEATED, SCATTERED };

struct evaluation {
    const struct expression *expression;
    struct content inputs[INPUTS_MAX];
    struct form over;        /* its shape and channels, and the type that the values are for */
    unsigned group;          /* how many adjacent values the kernel asks for at once */
    unsigned batch;          /* how many groups a thread takes at once */
    bool dense, search;      /* for the macros of these names */
    bool small;              /* an int holds any coordinate or offset */
    bool on_cpu, by_element; /* the second is for gpufs_cpu_map_placed.cuh */
    unsigned last_in_strip;  /* the outermost loop that a strip of gpufs_cpu_map.cuh runs through */
    /* For a kernel that includes gpufs_nest.cuh. Its tracks are the inputs, @i, @c and then the caller's, who
     * may reorder and merge its loops. */
    struct nest nest;
};

/* Waits. Checks the inputs, and adds steps that copy those which a kernel could not read where they are, or
 * would overwrite in `written` first. That may be NULL.  */
int evaluation_begin(struct evaluation *evaluation, struct job *job, const struct expression *expression,
                     const struct content *inputs, const struct form *over, const struct content *written);
/* Makes the nest. With `indexed`, or if the expression needs them, @i and @c move with it. */
void evaluation_nest(struct evaluation *evaluation, bool indexed);
/* Waits. `rest` follows the macros that come from the evaluation, and includes the kernel. */
int evaluation_compile(const struct evaluation *evaluation, struct requester requester, const char *rest,
                       const char *kernel, struct program **program);
/* Adds the arguments for GPUFS_NEST_PARAMETERS. */
void evaluation_pass(const struct evaluation *evaluation, struct job *job);

/* For the track of a form, in groups that start at a multiple of `group` along the innermost loop. */
enum reading nest_reading(const struct nest *nest, unsigned track, const struct form *form, unsigned group);
/* Whether such groups are ADJACENT even if they run on from one row into the next. */
bool nest_adjoins(const struct nest *nest, unsigned track, const struct form *form, unsigned group);
/* As nest_reading() on cpu, for the strips of gpufs_cpu_nest.cuh, which need no alignment. */
enum reading strip_reading(const struct evaluation *evaluation, unsigned track, const struct form *form);

/* The arguments for GPUFS_PARAMETERS, and for GPUFS_STEPS_PARAMETERS. */
void job_buffer(struct job *job, const struct content *content, enum access access);
void job_steps(struct job *job, const int64_t steps[NEST_AXES]);
/* The argument of the type `literals`. */
void job_literals(struct job *job, const struct expression *expression);
