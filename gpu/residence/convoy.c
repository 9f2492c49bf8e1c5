/* Queueing a move's copies, on threads that pin the host's memory as they come to it. */
#include "gpu/residence/convoy.h"

#include "gpu/base/threads.h"
#include "gpu/memory/pinning.h"

#define THREADS_MAX 16
/* A copy of less is over before another thread could have begun. */
#define BYTES_FOR_A_THREAD (2 * MIB)

/* One copy, within one window of the host's region. */
struct haul {
    struct lane *lane;
    uint64_t address; /* on the device */
    const struct region *host;
    uint64_t offset, size;
};

static int find_lane(struct convoy *convoy, struct device *device, struct lane **found)
{
    struct lane **lane = convoy->lanes;
    while (*lane && (*lane)->device != device)
        lane++;
    if (!*lane)
        TRY(lane_borrow(device, lane));
    *found = *lane;
    return 0;
}

static bool continues(const struct haul *last, const struct haul *next)
{
    return next->host == last->host && next->offset == last->offset + last->size &&
           next->offset % WINDOW != 0 && next->address == last->address + last->size;
}

int convoy_add(struct convoy *convoy, const struct block *on_device, const struct block *on_host,
               uint64_t offset, uint64_t size)
{
    struct haul haul = {.address = block_address(on_device) + offset,
                        .host = on_host->region,
                        .offset = on_host->offset + offset};
    TRY(find_lane(convoy, on_device->region->account->device, &haul.lane));
    TRY(pinning_begin(on_host->region));
    convoy->unsent_bytes += size;
    for (; size > 0; size -= haul.size, haul.address += haul.size, haul.offset += haul.size) {
        haul.size = MIN(size, WINDOW - haul.offset % WINDOW);
        if (convoy->unsent_count > 0 && continues(&convoy->unsent[convoy->unsent_count - 1], &haul))
            convoy->unsent[convoy->unsent_count - 1].size += haul.size;
        else
            *APPEND(convoy->unsent, convoy->unsent_count) = haul;
    }
    return 0;
}

static int send_haul(void *argument, uint64_t number)
{
    const struct convoy *convoy = argument;
    const struct haul *haul = &convoy->unsent[number];
    uint64_t on_host = pinning_reach(haul->host, haul->offset);
    if (convoy->to_host)
        return lane_copy_bytes(haul->lane, on_host, haul->address, haul->size);
    return lane_copy_bytes(haul->lane, haul->address, on_host, haul->size);
}

int convoy_send(struct convoy *convoy)
{
    uint64_t threads =
        MIN(divide_up(convoy->unsent_bytes, BYTES_FOR_A_THREAD), MIN(core_count(), THREADS_MAX));
    int result = parallel_for(convoy->unsent_count, (unsigned)threads, send_haul, convoy);
    convoy->unsent_bytes = convoy->unsent_count = 0;
    return result;
}

int convoy_finish(struct convoy *convoy, int result)
{
    if (result == 0)
        result = convoy_send(convoy);
    for (size_t i = 0; i < COUNT(convoy->lanes) && convoy->lanes[i]; i++)
        result = lane_finish(convoy->lanes[i], result);
    free(convoy->unsent);
    return result;
}
