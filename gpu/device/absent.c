/* The back end of a GPU that the mount has, and that this server could not open. */
#include "gpu/device/backend.h"

static int refuse(void)
{
    return fail(ENODEV, "the GPU is absent");
}

static uint64_t free_bytes(int index)
{
    (void)index;
    return 0;
}

static int chunk_create(int index, uint64_t size, uint64_t *chunk)
{
    (void)index, (void)size;
    *chunk = 0;
    return refuse();
}

static int pin(int index, void *memory, uint64_t size, uint64_t *address)
{
    (void)index, (void)memory, (void)size;
    *address = 0;
    return refuse();
}

static int lane_create(int index, void **lane)
{
    (void)index;
    *lane = NULL;
    return refuse();
}

static const struct engine no_engine;

/* The rest would need a chunk or a lane. */
const struct backend absent_backend = {
    .name = "cuda",
    .free_bytes = free_bytes,
    .chunk_create = chunk_create,
    .pin = pin,
    .lane_create = lane_create,
    .engine = &no_engine,
};
