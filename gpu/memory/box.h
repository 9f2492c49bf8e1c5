/* Copies and fills of boxes with any number of axes, as few calls to a back end. Called unlocked. */
#pragma once

#include "gpu/memory/lane.h"
#include "gpu/shape/slice.h"

/* A form, sliced or not, in the memory at `base`. Those of one copy have the same type and sizes. */
struct box {
    const struct form *form;
    uint64_t base;
};

/* Whether a back end can walk it: no axis runs backwards, or repeats. */
bool box_runs_forward(const struct form *form);
/* Breaks a copy into copies of three axes. */
int box_split(struct box to, struct box from, int (*emit)(void *, const struct copy *), void *context);
/* What does not run forward passes through the host. */
int box_copy(struct lane *lane, struct box to, struct box from);

/* `element` must last until the lane is waited for. */
int box_fill(struct lane *lane, struct box to, const void *element);

/* A run of a file's bytes, in the memory at `base` that has the given form. */
struct run {
    const struct form *form;
    uint64_t base, offset, size;
};

/* Copies it to `dense`, or if it `stores`, from there. That takes at most five copies, however many rows the
 * run crosses. A slice with gaps takes more, needs `dense` to be the host's memory, and is stored in whole
 * elements. */
int run_transfer(struct lane *lane, struct run run, uint64_t dense, bool stores);
/* Copies by way of `room` bytes at `bounce`. */
int run_copy_through(struct lane *lane, struct run to, struct run from, uint64_t bounce, uint64_t room);
/* Likewise, by way of the host's memory, and waits for the lane. */
int run_copy_through_host(struct lane *lane, struct run to, struct run from);
/* For some bytes of a form with no slice. */
int run_zero(struct lane *lane, struct run run);
