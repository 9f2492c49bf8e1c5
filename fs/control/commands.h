/* The function behind each row of the command table. One that a graph can record only adds to the call's
 * job, if there is one; command_run() commits that. */
#pragma once

#include "fs/control/call.h"

int command_alloc(struct call *), command_reshape(struct call *), command_resize(struct call *);
int command_reserve(struct call *), command_shrink(struct call *);
int command_evict(struct call *), command_prefetch(struct call *);
int command_fill(struct call *), command_copy(struct call *);
int command_stack(struct call *), command_append(struct call *);

int command_map(struct call *), command_points(struct call *), command_print(struct call *);
int command_matmul(struct call *), command_transpose(struct call *);
int command_reduce(struct call *), command_hist(struct call *), command_diff(struct call *);
int command_fft(struct call *), command_label(struct call *);
int command_sort(struct call *), command_cumsum(struct call *);
int command_run_kernel(struct call *), command_compile(struct call *);
int command_png(struct call *);

int command_sync(struct call *), command_reset(struct call *), command_note(struct call *);
int command_kill(struct call *), command_forget(struct call *);
int command_strict(struct call *);
int command_record(struct call *), command_wait(struct call *), command_elapsed(struct call *);
int command_begin(struct call *), command_end(struct call *), command_replay(struct call *);

/* Gives a bit for each axis, as form_sizes() counts them. With no text, that is all of them. */
int parse_axes(const char *text, const struct form *form, unsigned *axes);

/* Waits. As call_result_slice(), but one that exists must have just that type and shape. */
int find_exact_result(struct call *call, const char *name, const struct form *form, struct operand **operand);
/* As with cp, a new copy is open to no one whom its source is closed to. */
void keep_as_private(struct operand *target, const struct operand *source);
/* The server's own copies are slow over short rows, and kernels are not. But a kernel takes a worker, the
 * device and every right, so it is only for a large slice that has all three at hand. */
bool suits_a_kernel(const struct call *call, const struct operand *operand);

/* Waits. Checks a line, and adds it to the graph that its stream is recording. */
int graph_record(struct call *call);

/* Comes in the same hold of the lock as the effect of a command that may then wait, and that must not run
 * twice. The next server goes on from the line after it. */
void command_took_effect(const struct call *call);
