/* Regions: contiguous addresses over chunks of descriptor-backed memory. */
#include "gpu/memory/region.h"

#include "gpu/memory/lane.h"
#include "gpu/memory/pinning.h"
#include "gpu/records/lock.h"
#include "keeper/line.h"

#include <fcntl.h>
#include <stdatomic.h>

/* A region that grows once will grow again, and addresses are free. */
#define ADDRESS_HEADROOM 32
/* Work on more than this is long enough to hand the thread's other duties over. */
#define QUICK_BYTES(device) ((device)->backend->host ? 6 * MIB : 510 * MIB)
/* Threads that make pages in one memfd wait for each other, so a large region of a spill has several. */
#define SPILL_CHUNKS 16
#define SPILL_CHUNK_MIN (256 * MIB)
#define WORKER_UNMAPS_WITHIN (500 * MILLISECOND)
#define KEEPER_DROPS_WITHIN (50 * MILLISECOND)

bool (*region_retired)(uint64_t serial);

static uint64_t serials;
static _Thread_local unsigned my_arriving;
/* Until then, other processes may still have memory that this one has freed. */
static _Atomic uint64_t others_done_freeing;

static void renew_serial(struct region *region)
{
    if (region->serial && region_retired && region_retired(region->serial))
        others_done_freeing = clock_now() + WORKER_UNMAPS_WITHIN;
    region->serial = next_in_mount(&serials);
}

static void unmap_range(const struct device *device, const struct chunk *chunks, size_t count,
                        uint64_t address, uint64_t reserved)
{
    if (reserved == 0)
        return;
    uint64_t at = address;
    for (size_t i = 0; i < count; at += chunks[i++].size)
        device->backend->unmap(device->index, at, chunks[i].size);
    device->backend->range_free(device->index, address, reserved);
}

/* Maps its chunks in a new range, and gives up any old one. */
static int move_to_range(struct region *region, uint64_t reserved)
{
    const struct device *device = region->account->device;
    uint64_t address;
    TRY(device->backend->range_reserve(device->index, reserved, &address));
    uint64_t at = address;
    for (size_t i = 0; i < region->chunk_count; at += region->chunks[i++].size) {
        int result =
            device->backend->map(device->index, at, region->chunks[i].size, region->chunks[i].handle);
        if (result < 0) {
            unmap_range(device, region->chunks, i, address, reserved);
            return result;
        }
    }
    unmap_range(device, region->chunks, region->chunk_count, region->address, region->reserved);
    region->address = address;
    region->reserved = reserved;
    return 0;
}

/* Host memory of an absent GPU is still good for all but its kernels. */
static struct device *pinning_device(const struct region *region)
{
    struct device *gpu = region->pinned_for;
    return gpu && gpu->backend != &absent_backend ? gpu : NULL;
}

static int pin(const struct region *region, uint64_t address, uint64_t size)
{
    const struct device *gpu = pinning_device(region);
    return gpu ? gpu->backend->pin(gpu->index, pointer_to(address), size, &(uint64_t){0}) : 0;
}

static int map_at_end(struct region *region, struct chunk chunk)
{
    struct device *device = region->account->device;
    uint64_t size = region->size + chunk.size, ample = MAX(MIN(size * ADDRESS_HEADROOM, device->limit), size);
    if (size > region->reserved)
        TRY(move_to_range(region, region->size ? ample : size));
    uint64_t address = region->address + region->size;
    TRY(device->backend->map(device->index, address, chunk.size, chunk.handle));
    int result =
        device->backend->host ? pin(region, address, chunk.size) : device_zero(device, address, chunk.size);
    if (result < 0)
        device->backend->unmap(device->index, address, chunk.size);
    return result;
}

/* Host memory's descriptor is its handle, and is closed with that. */
static void drop_descriptor(const struct device *device, int fd)
{
    keeper_drop(fd);
    if (device->backend->host)
        return;
    close(fd);
    others_done_freeing = MAX(others_done_freeing, clock_now() + KEEPER_DROPS_WITHIN);
}

static void destroy_chunk(const struct device *device, struct chunk chunk)
{
    if (chunk.fd >= 0)
        drop_descriptor(device, chunk.fd);
    device->backend->chunk_destroy(device->index, chunk.handle);
}

static int share_and_map(struct region *region, struct chunk *chunk)
{
    const struct device *device = region->account->device;
    if (device->backend->host)
        chunk->fd = (int)chunk->handle;
    else
        chunk->fd = device->backend->chunk_export(device->index, chunk->handle);
    TRY(chunk->fd);
    TRY(keeper_hold(chunk->fd));
    return map_at_end(region, *chunk);
}

static int add_chunk(struct region *region, struct chunk *chunk)
{
    const struct device *device = region->account->device;
    int result;
    while ((result = device->backend->chunk_create(device->index, chunk->size, &chunk->handle)) == -ENOSPC &&
           clock_now() < others_done_freeing)
        usleep(500);
    TRY(result);
    result = share_and_map(region, chunk);
    if (result < 0)
        destroy_chunk(device, *chunk);
    return result;
}

void regions_await_release(void)
{
    uint64_t until = others_done_freeing;
    while (clock_now() < until)
        lock_wait_firmly();
}

/* A chunk is an open descriptor for as long as it lasts. `sign` is 1, or -1 to refund it. */
static void count_chunk(struct account *account, uint64_t size, int sign)
{
    assert(lock_is_held() && (sign > 0 || account->used >= size));
    account->used += (uint64_t)sign * size;
    account->device->used += (uint64_t)sign * size;
    quota_add(account->quota, QUOTA_DESCRIPTORS, sign);
}

static int try_chunk(struct region *region, uint64_t size)
{
    struct device *device = region->account->device;
    count_chunk(region->account, size, 1);
    if (region->size == 0 && !device->home) {
        region->maker_count = &my_arriving;
        my_arriving++;
        device->arriving++;
    }
    renew_serial(region);
    struct chunk chunk = {.size = size};
    lock_drop_for(size, QUICK_BYTES(device));
    int result = add_chunk(region, &chunk);
    lock_take();
    if (result < 0) {
        region_arrived(region);
        count_chunk(region->account, size, -1);
        return result;
    }
    *APPEND(region->chunks, region->chunk_count) = chunk;
    region->size += size;
    record_touch(region->id);
    return 0;
}

int region_grow(struct region *region, uint64_t more)
{
    const struct account *account = region->account;
    assert(lock_is_held() && !region->unmapped);
    for (uint64_t since = clock_now();;) {
        if (quota_check(account->quota, QUOTA_DESCRIPTORS, 1) < 0)
            device_settle(account->device);
        TRY(account_check(account, more));
        TRY(quota_check(account->quota, QUOTA_DESCRIPTORS, 1));
        int result = try_chunk(region, more);
        if (result != -ENOSPC)
            return result;
        TRY(account_evict(account, since));
    }
}

int region_create(struct account *account, struct device *pinned_for, uint64_t size, struct region **region)
{
    struct region *made = NEW(struct region);
    *made =
        (struct region){.id = record_new(REGION_RECORD, made), .account = account, .pinned_for = pinned_for};
    uint64_t step = size;
    if (account->device->home)
        step = MAX(round_up(size / SPILL_CHUNKS, GRANULE), SPILL_CHUNK_MIN);
    int result = 0;
    if (step < size)
        result = account_check(account, size);
    while (result == 0 && made->size < size)
        result = region_grow(made, MIN(step, size - made->size));
    if (result < 0)
        region_destroy(made);
    else
        *region = made;
    return result;
}

static void free_last_chunk(struct region *region)
{
    struct device *device = region->account->device, *gpu = pinning_device(region);
    struct chunk chunk = region->chunks[--region->chunk_count];
    region->size -= chunk.size;
    record_touch(region->id);
    uint64_t address = region->address + region->size;
    lock_drop_for(chunk.size, QUICK_BYTES(device));
    pinning_end(region);
    if (gpu)
        gpu->backend->unpin(gpu->index, pointer_to(address));
    if (region->unmapped) {
        drop_descriptor(device, chunk.fd);
    } else {
        device->backend->unmap(device->index, address, chunk.size);
        destroy_chunk(device, chunk);
    }
    lock_take();
    count_chunk(region->account, chunk.size, -1);
}

void region_trim(struct region *region, uint64_t size)
{
    while (region->chunk_count > 0 && region->size - region->chunks[region->chunk_count - 1].size >= size) {
        renew_serial(region);
        free_last_chunk(region);
    }
}

static void finish_destroying(void *argument)
{
    struct region *region = argument;
    struct device *device = region->account->device;
    lock_take();
    while (region->chunk_count > 0)
        free_last_chunk(region);
    device->freeing--;
    lock_wake();
    lock_drop();
    unmap_range(device, NULL, 0, region->address, region->reserved);
    free(region->chunks);
    free(region);
}

void region_arrived(struct region *region)
{
    if (!region->maker_count)
        return;
    --*region->maker_count;
    region->account->device->arriving--;
    region->maker_count = NULL;
}

bool regions_are_arriving(const struct device *device)
{
    return device->arriving > my_arriving;
}

void region_destroy(struct region *region)
{
    lock_assert_held();
    region_arrived(region);
    renew_serial(region);
    record_drop(&region->id);
    region->account->device->freeing++;
    lock_defer(finish_destroying, region);
}

int region_export(const struct region *region, size_t chunk)
{
    const struct device *device = region->account->device;
    if (!region->chunks[chunk].inherited)
        return device->backend->chunk_export(device->index, region->chunks[chunk].handle);
    int fd = fcntl(region->chunks[chunk].fd, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? fail_errno("cannot share the memory") : fd;
}

void region_set_shared(struct region *region, bool shared)
{
    if (region->shared != shared)
        record_touch(region->id);
    region->shared = shared;
}

static int inherit_host_memory(struct region *region)
{
    TRY(move_to_range(region, region->size));
    for (uint64_t i = 0, at = region->address; i < region->chunk_count; at += region->chunks[i++].size)
        TRY(pin(region, at, region->chunks[i].size));
    return 0;
}

/* On failure its chunks are only descriptors. */
static int inherit_gpu_memory(struct region *region)
{
    const struct device *device = region->account->device;
    struct chunk *chunk = region->chunks, *end = chunk + region->chunk_count;
    TRY(device_check_present(device));
    int result = 0;
    while (chunk < end &&
           (result = device->backend->chunk_import(device->index, chunk->fd, &chunk->handle)) == 0)
        chunk++;
    if (result == 0)
        result = move_to_range(region, region->size);
    while (result < 0 && chunk > region->chunks)
        device->backend->chunk_destroy(device->index, (--chunk)->handle);
    return result;
}

/* A GPU may have gone, or have been reset. The rest of the mount does not depend on it. */
static int inherit_chunks(struct region *region)
{
    struct device *device = region->account->device;
    for (struct chunk *chunk = region->chunks; chunk < region->chunks + region->chunk_count; chunk++) {
        TRY(keeper_claim(chunk->fd));
        chunk->handle = (uint64_t)chunk->fd;
        chunk->inherited = true;
        region->size += chunk->size;
        count_chunk(region->account, chunk->size, 1);
    }
    if (device->backend->host)
        return inherit_host_memory(region);
    region->unmapped = inherit_gpu_memory(region) < 0;
    if (region->unmapped)
        device_note_trouble(device);
    return 0;
}

static int code_region(struct coder *coder, void *object)
{
    struct region *region = object;
    CODE_ID(coder, region->account);
    code_device(coder, &region->pinned_for);
    CODE(coder, region->shared);
    CODE_ARRAY(coder, region->chunks, region->chunk_count);
    for (size_t i = 0; i < region->chunk_count; i++) {
        CODE(coder, region->chunks[i].fd);
        CODE(coder, region->chunks[i].size);
    }
    if (!coder->reading)
        return 0;
    region->id = coder->id;
    renew_serial(region);
    return region->chunk_count > 0 ? inherit_chunks(region) : 0;
}

static void resume_region(void *object)
{
    struct region *region = object;
    if (!region->occupied)
        region_destroy(region);
}

const struct record_kind region_records = {REGION_RECORD, sizeof(struct region), false, code_region,
                                           resume_region};
