/* The parts of a runner: its messages, what it has been lent, and its tasks. A task is a job with its
 * arguments turned into addresses and objects. */
#pragma once

#include "gpu/worker/pool.h"

union message {
    struct resource resource; /* its `type` is every message's */
    uint64_t room[MESSAGE_MAX / sizeof(uint64_t)];
};

/* Passes the server's next message to `take`, and then closes its descriptor. Returns 1 if there was one. */
int inbox_take(int (*take)(const union message *, int fd));
/* Has the server evict idle buffers, more at each attempt. False if it has no more. The messages that come
 * meanwhile are put aside, and keep their order. */
bool inbox_ask_for_room(unsigned attempt);

/* Handles SAY_MAP, SAY_UNMAP, SAY_LOAD and SAY_UNLOAD. */
int resource_apply(const struct resource *message, int fd);
/* Where a kernel finds an argument's memory; 0 for a buffer with none. */
uint64_t resource_address(const struct arg *arg);
/* Whether the argument fills large memory that no step has yet, and that may therefore have no pages. */
bool resource_note_fill(const struct arg *arg);
void *resource_kernel(uint64_t program);

struct queue {
    void *handle;
    void *results; /* RESULT_MAX bytes of pinned memory */
    uint64_t results_for_kernels, workspace;
    struct task *tasks; /* oldest first */
};

struct task {
    struct job_header job;
    struct bound_step *steps;
    size_t step_count, result_size;
    struct pooled *graph;
    uint64_t rounds_issued;
    void *event; /* follows what has been issued */
    struct task *prev, *next;
};

void task_add_step(struct task *task, const struct step *step);
/* Queues the task or, of a long replay, its next rounds; and then an event. */
int task_issue(struct task *task, struct queue *queue);
void task_free(struct task *task);
