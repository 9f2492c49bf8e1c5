/* CUDA refuses a copy that runs past the end of what one call has page-locked. So the windows are in a
 * mapping of their own, and the region's address stays good for any copy. */
#include "gpu/memory/pinning.h"

#include <pthread.h>
#include <sys/mman.h>

struct window {
    pthread_mutex_t lock;
    bool pinned;
};

struct pinning {
    char *memory;
    uint64_t size;
    struct window windows[];
};

/* The driver's own lock is not fair, so calls that followed hard on each other would shut out every other
 * transfer. */
#define GIVE_WAY_MICROSECONDS 20
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

int pinning_begin(struct region *region)
{
    const struct device *spill = region->account->device;
    assert(spill->home);
    if (region->pinning && region->pinning->size == region->size)
        return 0;
    pinning_end(region);
    char *memory = huge_range(region->size);
    if (!memory)
        return -ENOMEM;
    struct pinning *pinning = region->pinning =
        must(calloc(1, sizeof *pinning + divide_up(region->size, WINDOW) * sizeof *pinning->windows));
    pinning->memory = memory;
    pinning->size = region->size;
    for (uint64_t i = 0; i * WINDOW < region->size; i++)
        pthread_mutex_init(&pinning->windows[i].lock, NULL);
    int result = 0;
    for (size_t i = 0; result == 0 && i < region->chunk_count; memory += region->chunks[i++].size)
        result = spill->backend->map(0, address_of(memory), region->chunks[i].size, region->chunks[i].handle);
    if (result < 0)
        pinning_end(region);
    return result;
}

/* Threads make the pages side by side, where the driver would make them one after another. Memory that cannot
 * be pinned still works. A full GPU may be the cause, so the next copy tries again. */
static bool pin(const struct device *device, char *memory, uint64_t size)
{
    make_pages_huge(memory, size);
    for (uint64_t at = 0; at < size; at += 4 * KIB)
        (void)*(volatile char *)(memory + at);
    pthread_mutex_lock(&turn);
    int result = device->backend->pin(device->index, memory, size, &(uint64_t){0});
    pthread_mutex_unlock(&turn);
    return result == 0;
}

uint64_t pinning_reach(const struct region *region, uint64_t offset)
{
    struct pinning *pinning = region->pinning;
    struct window *window = &pinning->windows[offset / WINDOW];
    uint64_t start = offset - offset % WINDOW;
    pthread_mutex_lock(&window->lock);
    if (!window->pinned)
        window->pinned =
            pin(region->account->device->home, pinning->memory + start, MIN(WINDOW, pinning->size - start));
    pthread_mutex_unlock(&window->lock);
    return address_of(pinning->memory) + offset;
}

void pinning_end(struct region *region)
{
    const struct device *device = region->account->device->home;
    struct pinning *pinning = region->pinning;
    if (!pinning)
        return;
    for (uint64_t i = 0; i * WINDOW < pinning->size; i++) {
        if (!pinning->windows[i].pinned)
            continue;
        if (i > 0 && !device->backend->host)
            usleep(GIVE_WAY_MICROSECONDS);
        device->backend->unpin(device->index, pinning->memory + i * WINDOW);
    }
    munmap(pinning->memory, pinning->size);
    free(pinning);
    region->pinning = NULL;
}
