/* Lanes: the queues on which the server copies and clears. */
#include "gpu/memory/lane.h"

#include "gpu/base/list.h"

#include <pthread.h>

static pthread_mutex_t idle_lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;

int lane_borrow(struct device *device, struct lane **lane)
{
    pthread_mutex_lock(&idle_lock);
    *lane = device->idle_lanes;
    if (*lane)
        device->idle_lanes = (*lane)->next;
    pthread_mutex_unlock(&idle_lock);
    if (*lane)
        return 0;
    void *handle;
    TRY(device_check_present(device));
    TRY(device->backend->lane_create(device->index, &handle));
    *lane = NEW(struct lane);
    **lane = (struct lane){device, handle, NULL};
    return 0;
}

void lane_return(struct lane *lane)
{
    pthread_mutex_lock(&idle_lock);
    LL_PREPEND(lane->device->idle_lanes, lane);
    pthread_mutex_unlock(&idle_lock);
}

int lane_copy(struct lane *lane, const struct copy *copy)
{
    if (!copy->width || !copy->height || !copy->depth)
        return 0;
    return lane->device->backend->copy(lane->device->index, lane->handle, copy);
}

int lane_copy_bytes(struct lane *lane, uint64_t to, uint64_t from, uint64_t size)
{
    return lane_copy(lane, &(struct copy){.width = size, .height = 1, .depth = 1, .to = to, .from = from});
}

int lane_clear(struct lane *lane, uint64_t address, uint64_t size, uint32_t word)
{
    return size ? lane->device->backend->clear(lane->device->index, lane->handle, address, size, word) : 0;
}

int lane_wait(struct lane *lane)
{
    return lane->device->backend->lane_wait(lane->device->index, lane->handle);
}

int lane_settle(struct lane *lane, int result)
{
    int waited = lane_wait(lane);
    return result < 0 ? result : waited;
}

int lane_finish(struct lane *lane, int result)
{
    result = lane_settle(lane, result);
    lane_return(lane);
    return result;
}

int device_zero(struct device *device, uint64_t address, uint64_t size)
{
    struct lane *lane;
    TRY(lane_borrow(device, &lane));
    return lane_finish(lane, lane_clear(lane, address, size, 0));
}

int device_digest(struct device *device, struct portion *portions, size_t count)
{
    struct lane *lane;
    TRY(lane_borrow(device, &lane));
    return lane_finish(lane, device->backend->digest(device->index, lane->handle, portions, count));
}

struct device *device_between(struct device *a, struct device *b)
{
    return a->backend->host ? b : a;
}
