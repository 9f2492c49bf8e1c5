/* Waiting for what a path leads to to change. */
#pragma once

#include "common/waiting.h"
#include "fs/tree/node.h"
#include "gpu/records/watch.h"

/* Waits. Answers GPUFS_IOC_WAIT on a directory, but for its error. */
int wait_answer(struct node *directory, const struct caller *caller, struct watch *watch,
                struct gpufs_wait *wait);
