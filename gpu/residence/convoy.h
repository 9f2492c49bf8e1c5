/* A convoy: the copies of one move between devices and their spills. Those that have been sent go on while
 * more are added. It starts as zeros but for its direction, and all of this is called unlocked. */
#pragma once

#include "gpu/memory/block.h"
#include "gpu/memory/lane.h"

struct convoy {
    bool to_host;
    uint64_t unsent_bytes;
    struct haul *unsent;
    size_t unsent_count;
    struct lane *lanes[DEVICES_MAX]; /* a directory may hold links to another device's buffers */
};

/* For the bytes from `offset` on in each of the two blocks. */
int convoy_add(struct convoy *convoy, const struct block *on_device, const struct block *on_host,
               uint64_t offset, uint64_t size);
int convoy_send(struct convoy *convoy);
/* Sends the rest unless `result` is a failure, and waits for all that was sent. The first failure wins. */
int convoy_finish(struct convoy *convoy, int result);
