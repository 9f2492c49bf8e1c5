/* Lanes: the queues on which the server copies and clears. All of this is called unlocked. */
#pragma once

#include "gpu/device/device.h"

struct lane {
    struct device *device;
    void *handle;
    struct lane *next;
};

/* Lanes are borrowed from their device, and never destroyed. */
int lane_borrow(struct device *device, struct lane **lane);
void lane_return(struct lane *lane);

int lane_copy(struct lane *lane, const struct copy *copy);
int lane_copy_bytes(struct lane *lane, uint64_t to, uint64_t from, uint64_t size);
int lane_clear(struct lane *lane, uint64_t address, uint64_t size, uint32_t word);
int lane_wait(struct lane *lane);

/* Waits for the lane even if `result`, that of queueing its work, is a failure. The first failure wins. */
int lane_settle(struct lane *lane, int result);
/* Likewise, and returns the lane. */
int lane_finish(struct lane *lane, int result);

/* Both wait. */
int device_zero(struct device *device, uint64_t address, uint64_t size);
int device_digest(struct device *device, struct portion *portions, size_t count);

/* The device whose lane can copy between these two. */
struct device *device_between(struct device *a, struct device *b);
