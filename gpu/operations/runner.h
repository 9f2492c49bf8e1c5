/* The server's side of the worker that runs one user's jobs on one device. */
#pragma once

#include "gpu/order/stream.h"
#include "gpu/worker/link.h"

/* Regions and programs share one space of ids. */
#define PROGRAM_ID (UINT64_C(1) << 63)

/* The two halves of a job's op_kind. */
int runner_send(struct op *op);
void runner_stop(struct op *op, const char *cause);

/* Starts the worker early, so that it is up when a compiler is done. */
void runner_warm(struct device *device, const struct user *user);
/* NULL if there is none. */
const struct worker *runner_find(const struct device *device, uid_t uid);
/* Of buffers' memory. 0 for a compiler. */
uint64_t runner_mapped_bytes(const struct worker *worker);

/* Tells workers to let go of a region or a program. True if any had it. */
bool runners_forget(uint64_t id);
