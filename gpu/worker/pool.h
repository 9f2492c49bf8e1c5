/* What a runner keeps because it takes long to make: real arrays, plans for transforms, and graphs. */
#pragma once

#include "gpu/base/digest.h"
#include "gpu/worker/messages.h"

struct pooled {
    struct digest key; /* of all that it is made from */
    void *object;
    uint64_t serial, bytes;
    unsigned users; /* queued work. Each function here adds one, and the user takes it off */
    /* Of an array: what it will hold once its queue has caught up. */
    uint64_t region, offset, generation;
    unsigned queue;
    struct pooled *prev, *next;
};

/* CUDA cannot share an array between processes, so an array buffer's bytes live in ordinary memory, and are
 * copied to an array for each launch that finds it `stale`. `alone` asks for one that no other step shares.
 */
int array_acquire(const struct arg *arg, unsigned queue, bool alone, struct pooled **array, bool *stale);
/* A plan has memory to work in, so it serves one queue. */
int plan_acquire(const struct transform *transform, void *queue, struct pooled **plan);
/* NULL if there is none, and then the caller builds one and adds it. */
struct pooled *graph_find(struct digest key);
struct pooled *graph_add(struct digest key, void *graph);
