/* A job: an op that a worker runs, as a list of steps. It is built here and sent by runner.c. Until then,
 * an argument's `region` is the place of its storage among the op's uses. */
#pragma once

#include "gpu/data/edit.h"
#include "gpu/operations/program.h"

/* The steps of a graph that a later use of one storage must follow. */
struct history {
    uint64_t writer[STEPS_MAX / 64], readers[STEPS_MAX / 64];
};

struct job {
    struct op op;
    struct requester requester;
    struct job_header header;
    struct step **steps;
    size_t step_count;
    struct program **programs;
    size_t program_count;
    struct history *histories; /* one for each use, in a graph */
    size_t history_count;
    size_t last_turn; /* one more than the latest step that works in memory of its queue's */
    struct content *scratch;
    size_t scratch_count;
    struct storage **spares; /* those of the scratch that later jobs may use too */
    size_t spare_count;
    char **notes;
    size_t note_count;

    struct worker *worker;
    uint64_t started, first_done; /* of its latest batch of rounds, and of its first */
    size_t result_size;
    uint64_t printed_bytes, printed_lines;
    UT_hash_handle hh; /* among those of its worker */
};

struct job *job_new(struct requester requester);

/* Each adds a step, and the arguments that follow are that step's, which they may move. job_kernel takes over
 * the reference. */
struct step *job_step(struct job *job, enum step_kind kind);
struct step *job_kernel(struct job *job, struct program *program, struct launch launch);
/* Waits. For a kernel in one of gpufs's own headers. */
int job_builtin(struct job *job, struct launch launch, const char *header, const char *kernel, ...) PRINTF(4);
/* A whole step. The copy's addresses count from the starts of the storages. */
void job_box(struct job *job, const struct copy *copy, const struct content *to, const struct content *from);
/* Adds a step that copies a buffer, or a dense slice, to the start of one of a program's variables. Its
 * kernel must follow. */
void job_fill_variable(struct job *job, const struct program *program, size_t index,
                       const struct content *from);

/* A struct of zeros. job_member() moves the newest argument into it. */
void job_struct(struct job *job, size_t size);
void job_member(struct job *job, size_t offset);
void job_value(struct job *job, const void *value, size_t size);
/* A struct of any size, with no address in it. */
void job_record(struct job *job, const void *record, size_t size);
void job_number(struct job *job, uint64_t number);
/* The address of a content's first element, which is a slice's origin. */
void job_address(struct job *job, enum arg_kind kind, const struct content *content, enum access access);
/* That, or NULL for a content with no storage. */
void job_address_or_null(struct job *job, const struct content *content, enum access access);
/* The address, a pitch and a slice pitch. */
void job_rows(struct job *job, const struct content *content, enum access access);
/* A width, a height and a depth. */
void job_extent(struct job *job, const struct form *form);
void job_array(struct job *job, const struct content *content, enum array_object object);
void job_result(struct job *job, size_t size);
/* WORKSPACE_BYTES with any content. Unlike scratch memory, it costs no allocation, and is the same at each
 * replay. */
void job_workspace(struct job *job);

/* Waits. Makes zeroed memory of the requester's, which lives as long as the job. */
int job_scratch(struct job *job, struct form form, struct content *scratch);
/* Waits. Likewise, but of any content: see gpu/data/spare.h. The second is for `count` values in a row. */
int job_spare_as(struct job *job, struct form form, struct content *spare);
int job_spare(struct job *job, enum scalar scalar, uint64_t count, struct content *spare);
/* Waits. Gives a reference to a spare that no other job shares, so that it can be read after this one. */
int job_answer(struct job *job, struct form form, struct content *answer);

/* Whether the job stayed within the limits. */
int job_check(const struct job *job);

/* Waits. A worker maps a slab whole. So for one who has only a part of the mount, this takes the job's new
 * results and scratch memory out of theirs. */
int job_keep_apart(struct job *job);

/* Both wait. For a job on a stream of the caller's own, whose `result` gets the bytes of any ARG_RESULT.
 * The first returns `planned`, and if that is a failure, it only discards the job. */
int job_start(struct job *job, struct stream *own, int planned);
int job_wait(struct stream *own);
/* Does both. */
int job_run(struct job *job, struct stream *own, int planned);

#define BLOCK_THREADS 256

/* One thread for each of `count` items. */
struct launch launch_for(uint64_t count);
