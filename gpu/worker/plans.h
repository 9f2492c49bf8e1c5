/* The worker's plans for Fourier transforms, which take far longer to make than to run. */
#pragma once

#include "gpu/device/backend.h"

/* It has memory to work in, so it serves one queue. */
struct pooled_plan {
    void *plan, *queue;
    struct transform transform;
    uint64_t serial, bytes;
    unsigned users;
    struct pooled_plan *prev, *next;
};

int plan_acquire(const struct transform *transform, void *queue, struct pooled_plan **plan);
/* Once the work that uses it is done. */
void plan_release(struct pooled_plan *plan);
