/* Mapping chunks, on the host or on a GPU, once for all the buffers in them. */
#include "tools/client/mapping.h"

#include "tools/client/driver.h"

#include <pthread.h>
#include <sys/mman.h>

#define BUCKETS 1024

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct mapping *table[BUCKETS];

static void lock_table(void)
{
    pthread_mutex_lock(&table_lock);
}

static void unlock_table(void)
{
    pthread_mutex_unlock(&table_lock);
}

/* A child makes connections of its own, so it never finds its parent's mappings. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_table, unlock_table, unlock_table);
}

static int map_files(const struct mapping *mapping, const struct chunks *chunks)
{
    int protection = mapping->readonly ? PROT_READ : PROT_READ | PROT_WRITE;
    int sharing = mapping->private ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;
    char *at = mapping->data;
    for (size_t i = 0; i < chunks->count; at += chunks->files[i++].size)
        if (mmap(at, chunks->files[i].size, protection, sharing | MAP_FIXED, chunks->files[i].fd, 0) ==
            MAP_FAILED)
            return fail_errno("cannot map the buffer");
    return 0;
}

int range_reserve(int device, uint64_t size, uint64_t *address)
{
    if (size > SIZE_MAX / 2)
        return fail(ENOMEM, "there are not so many addresses");
    if (device >= 0)
        return driver_reserve(size, address);
    *address = address_of(huge_range(size));
    return *address ? 0 : -ENOMEM;
}

int range_map(int device, uint64_t address, uint64_t size, const struct chunks *chunks)
{
    if (device >= 0)
        return driver_map_at(device, address, size, chunks);
    return map_files(&(struct mapping){.data = pointer_to(address)}, chunks);
}

int range_unmap(int device, uint64_t address, uint64_t size)
{
    if (device >= 0)
        return driver_unmap_at(address, size);
    if (mmap(pointer_to(address), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        return fail_errno("cannot unmap the buffer");
    return 0;
}

void range_free(int device, uint64_t address, uint64_t size)
{
    if (device >= 0)
        driver_unreserve(address, size);
    else
        munmap(pointer_to(address), size);
}

static int map(struct mapping *mapping, const struct chunks *chunks)
{
    for (size_t i = 0; i < chunks->count; i++)
        mapping->size += chunks->files[i].size;
    if (!mapping->size)
        return 0;
    if (mapping->place == GPUFS_IN_DEVICE) {
        void *data;
        TRY(driver_map(mapping->device, chunks, mapping->size, mapping->readonly, &data));
        mapping->data = data;
        return 0;
    }
    if (!(mapping->data = huge_range(mapping->size)))
        return -ENOMEM;
    int result = map_files(mapping, chunks);
    if (result == 0 && mapping->place == GPUFS_IN_PINNED)
        result = driver_pin(mapping->device, mapping->data, mapping->size, mapping->readonly);
    if (result < 0)
        munmap(mapping->data, mapping->size);
    return result;
}

/* CUDA does not survive a fork, so a child leaves it alone. */
static bool uses_cuda(const struct mapping *mapping)
{
    return mapping->size && mapping->place != GPUFS_IN_HOST && !connection_inherited(mapping->connection);
}

static void unmap(const struct mapping *mapping)
{
    if (mapping->place == GPUFS_IN_DEVICE && uses_cuda(mapping))
        driver_unmap(mapping->device, mapping->data, mapping->size);
    if (mapping->place == GPUFS_IN_PINNED && uses_cuda(mapping))
        driver_unpin(mapping->device, mapping->data);
    if (mapping->place != GPUFS_IN_DEVICE && mapping->size)
        munmap(mapping->data, mapping->size);
}

static int make(const struct answer *answer, struct mapping *mapping)
{
    static const enum gpufs_place places[] = {
        [GPUFS_HOST] = GPUFS_IN_HOST, [GPUFS_DEVICE] = GPUFS_IN_DEVICE, [GPUFS_PINNED] = GPUFS_IN_PINNED};
    const struct gpufs_reply *reply = &answer->reply;
    if (reply->memory >= COUNT(places))
        return fail(EPROTO, "the server named an unknown kind of memory");
    mapping->place = places[reply->memory];
    mapping->device = -1;
    mapping->memory = reply->done;
    mapping->users = 1;
    if (mapping->place != GPUFS_IN_HOST)
        TRY(driver_find(reply->uuid, &mapping->device));
    return map(mapping, &answer->chunks);
}

static struct mapping *find(const struct connection *connection, uint64_t memory, bool readonly)
{
    lock_table();
    struct mapping *mapping = memory ? table[memory % BUCKETS] : NULL;
    while (mapping && (mapping->private || mapping->connection != connection || mapping->memory != memory ||
                       mapping->readonly != readonly))
        mapping = mapping->next;
    if (mapping)
        mapping->users++;
    unlock_table();
    return mapping;
}

static int add(struct mapping wanted, const struct answer *answer, struct mapping **mapping)
{
    struct mapping *made = malloc(sizeof *made);
    if (!made)
        return fail(ENOMEM, "out of host memory");
    *made = wanted;
    int result = make(answer, made);
    if (result < 0) {
        free(made);
        return result;
    }
    lock_table();
    made->next = table[made->memory % BUCKETS];
    *mapping = table[made->memory % BUCKETS] = made;
    unlock_table();
    return 0;
}

/* Threads that race here each map the memory, which does no harm. */
int mapping_get(struct connection *connection, const struct answer *answer, bool readonly,
                struct mapping **mapping)
{
    if ((*mapping = find(connection, answer->reply.done, readonly)))
        return 0;
    return add((struct mapping){.connection = connection, .readonly = readonly}, answer, mapping);
}

int mapping_get_private(struct connection *connection, const struct answer *answer, struct mapping **mapping)
{
    assert(answer->reply.memory == GPUFS_HOST);
    return add((struct mapping){.connection = connection, .private = true}, answer, mapping);
}

bool mapping_identify(const void *data, uint64_t *memory, uint64_t *offset)
{
    bool found = false;
    lock_table();
    for (size_t bucket = 0; bucket < BUCKETS && !found; bucket++)
        for (const struct mapping *mapping = table[bucket]; mapping && !found; mapping = mapping->next) {
            *memory = mapping->memory;
            *offset = address_of(data) - address_of(mapping->data);
            found = *offset < mapping->size;
        }
    unlock_table();
    return found;
}

int mapping_wait(const struct mapping *mapping)
{
    return uses_cuda(mapping) ? driver_wait(mapping->device) : 0;
}

void mapping_put(struct mapping *mapping)
{
    mapping_wait(mapping);
    lock_table();
    bool last = --mapping->users == 0;
    struct mapping **link = &table[mapping->memory % BUCKETS];
    while (*link != mapping)
        link = &(*link)->next;
    if (last)
        *link = mapping->next;
    unlock_table();
    if (last) {
        unmap(mapping);
        free(mapping);
    }
}
