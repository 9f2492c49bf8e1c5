/* Queueing a move's copies, on threads that pin the host's memory as they come to it. */
#include "gpu/residence/convoy.h"

#include "gpu/base/threads.h"
#include "gpu/memory/pinning.h"

#define THREADS_MAX 16
#define THREADS_FOR_ONE_IN_LINE 8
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

static unsigned thread_count(const struct convoy *convoy)
{
    unsigned most = MIN(core_count(), THREADS_MAX);
    return (unsigned)MIN(divide_up(convoy->unsent_bytes, BYTES_FOR_A_THREAD), most);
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

/* The driver pins one window at a time, at little over half the speed of the bus, and meanwhile most cores
 * are idle. So when there is a queue for that, the smaller of two hauls passes through the place of the
 * larger. Its own window is pinned on the way back, behind other copies. */
static int send_pair(void *argument, uint64_t pair)
{
    const struct convoy *convoy = argument;
    uint64_t first = 2 * pair, second = first + 1;
    if (second == convoy->unsent_count)
        return send_haul(argument, first);
    bool in_order = convoy->unsent[first].size >= convoy->unsent[second].size;
    const struct haul *large = &convoy->unsent[in_order ? first : second];
    const struct haul *small = &convoy->unsent[in_order ? second : first];
    uint64_t between = pinning_reach(large->host, large->offset), on_host;
    if (pinning_put_off(small->host, small->offset, divide_up(thread_count(convoy), THREADS_FOR_ONE_IN_LINE),
                        &on_host)) {
        TRY(lane_settle(small->lane, lane_copy_bytes(small->lane, between, small->address, small->size)));
        memcpy(pointer_to(on_host), pointer_to(between), small->size);
    } else {
        TRY(lane_copy_bytes(small->lane, on_host, small->address, small->size));
    }
    return lane_copy_bytes(large->lane, between, large->address, large->size);
}

int convoy_send(struct convoy *convoy)
{
    size_t count = convoy->unsent_count;
    unsigned threads = thread_count(convoy);
    int result = convoy->to_host && count >= 2 * (size_t)threads
                     ? parallel_for(divide_up(count, 2), threads, send_pair, convoy)
                     : parallel_for(count, threads, send_haul, convoy);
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
