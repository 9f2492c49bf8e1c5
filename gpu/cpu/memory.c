/* The cpu device's memory: a chunk is a memfd, and a copy is done when its call returns. */
#include "gpu/cpu/cpu.h"

#include "gpu/base/threads.h"
#include "gpu/cpu/crew.h"

#include <fcntl.h>
#include <sys/mman.h>

/* A larger copy is spread over the cores. Transfers come in smaller parts, on threads of their own. */
#define SHARED_COPY_BYTES (4 * MIB)
#define COPY_SHARES 16

/* Its limits are a GPU's, so that what runs here runs there. */
static int open_device(int index, struct device_facts *facts)
{
    (void)index;
    *facts = (struct device_facts){
        .memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
        .in_ram = true,
        .processors = (int)core_count(),
        .max_threads = 1024,
        .max_shared = 227 * 1024,
        .max_block = {1024, 1024, 64},
        .max_grid = {INT32_MAX, 65535, 65535},
        .max_array = {{32768}, {131072, 65536}, {16384, 16384, 16384}},
    };
    snprintf(facts->name, sizeof facts->name, "host memory, %u threads", core_count());
    return 0;
}

static uint64_t free_bytes(int index)
{
    (void)index;
    return UINT64_MAX;
}

/* The seals stop a process that is lent the descriptor from cutting the memory from under the server. */
static int chunk_create(int index, uint64_t size, uint64_t *chunk)
{
    (void)index;
    int fd = memfd_create("gpufs", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return fail(ENOSPC, "no room on device cpu: %s", strerror(errno));
    if (ftruncate(fd, (off_t)size) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0) {
        int result = fail_errno("cannot size host memory");
        close(fd);
        return result;
    }
    *chunk = (uint64_t)fd;
    return 0;
}

static void chunk_destroy(int index, uint64_t chunk)
{
    (void)index;
    close((int)chunk);
}

static int chunk_export(int index, uint64_t chunk)
{
    (void)index;
    int fd = fcntl((int)chunk, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? fail_errno("cannot share host memory") : fd;
}

static int chunk_import(int index, int fd, uint64_t *chunk)
{
    int copy = chunk_export(index, (uint64_t)fd);
    *chunk = (uint64_t)copy;
    return MIN(copy, 0);
}

static int range_reserve(int index, uint64_t size, uint64_t *address)
{
    (void)index;
    *address = address_of(huge_range(size));
    return *address ? 0 : -ENOSPC;
}

static void range_free(int index, uint64_t address, uint64_t size)
{
    (void)index;
    munmap(pointer_to(address), size);
}

static int map(int index, uint64_t address, uint64_t size, uint64_t chunk)
{
    (void)index;
    if (mmap(pointer_to(address), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, (int)chunk, 0) ==
        MAP_FAILED)
        return fail(ENOSPC, "cannot map host memory: %s", strerror(errno));
    return 0;
}

static void unmap(int index, uint64_t address, uint64_t size)
{
    (void)index;
    (void)mmap(pointer_to(address), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED,
               -1, 0);
}

static int pin(int index, void *memory, uint64_t size, uint64_t *address)
{
    (void)index, (void)size;
    *address = address_of(memory);
    return 0;
}

static void unpin(int index, void *memory)
{
    (void)index, (void)memory;
}

static int lane_create(int index, void **lane)
{
    (void)index;
    *lane = NULL;
    return 0;
}

static inline __attribute__((always_inline)) void copy_rows(struct copy copy, size_t width)
{
    for (uint64_t z = 0; z < copy.depth; z++)
        for (uint64_t y = 0; y < copy.height; y++)
            memcpy(pointer_to(copy.to + z * copy.to_slice + y * copy.to_pitch),
                   pointer_to(copy.from + z * copy.from_slice + y * copy.from_pitch), width);
}

/* A row of a slice with a step is one element, which a call to memcpy() would take far longer over. */
static void copy_on_one_core(const struct copy *copy)
{
    if (copy->width == 1)
        copy_rows(*copy, 1);
    else if (copy->width == 2)
        copy_rows(*copy, 2);
    else if (copy->width == 3)
        copy_rows(*copy, 3);
    else if (copy->width == 4)
        copy_rows(*copy, 4);
    else if (copy->width == 8)
        copy_rows(*copy, 8);
    else
        copy_rows(*copy, copy->width);
}

/* Gives a share's part of `count` steps, and moves its addresses there. */
static uint64_t cut(struct copy *part, uint64_t share, uint64_t count, uint64_t to_step, uint64_t from_step)
{
    uint64_t first = count * share / COPY_SHARES;
    part->to += first * to_step;
    part->from += first * from_step;
    return count * (share + 1) / COPY_SHARES - first;
}

static void copy_share(void *whole, uint64_t share)
{
    struct copy part = *(const struct copy *)whole;
    if (part.depth >= COPY_SHARES)
        part.depth = cut(&part, share, part.depth, part.to_slice, part.from_slice);
    else if (part.height >= COPY_SHARES)
        part.height = cut(&part, share, part.height, part.to_pitch, part.from_pitch);
    else
        part.width = cut(&part, share, part.width, 1, 1);
    copy_on_one_core(&part);
}

void cpu_copy(const struct copy *copy)
{
    if (copy->width * copy->height * copy->depth <= SHARED_COPY_BYTES)
        copy_on_one_core(copy);
    else
        crew_share(COPY_SHARES, copy_share, (void *)copy);
}

static int copy(int index, void *lane, const struct copy *copy)
{
    (void)index, (void)lane;
    cpu_copy(copy);
    return 0;
}

static int clear(int index, void *lane, uint64_t address, uint64_t size, uint32_t word)
{
    (void)index, (void)lane;
    if (word == (uint8_t)word * 0x01010101U)
        memset(pointer_to(address), (uint8_t)word, size);
    else
        for (uint64_t at = 0; at < size; at += sizeof word)
            memcpy(pointer_to(address + at), &word, size - at < sizeof word ? 2 : sizeof word);
    return 0;
}

static int lane_wait(int index, void *lane)
{
    (void)index, (void)lane;
    return 0;
}

static int digest_portion(void *portions, uint64_t number)
{
    struct portion *portion = (struct portion *)portions + number;
    digest_add(&portion->digest, pointer_to(portion->address), portion->size);
    return 0;
}

static int digest(int index, void *lane, struct portion *portions, size_t count)
{
    (void)index, (void)lane;
    return parallel_for(count, core_count(), digest_portion, portions);
}

const struct backend cpu_backend = {
    .host = true,
    .open = open_device,
    .free_bytes = free_bytes,
    .chunk_create = chunk_create,
    .chunk_destroy = chunk_destroy,
    .chunk_export = chunk_export,
    .chunk_import = chunk_import,
    .range_reserve = range_reserve,
    .range_free = range_free,
    .map = map,
    .unmap = unmap,
    .pin = pin,
    .unpin = unpin,
    .lane_create = lane_create,
    .copy = copy,
    .clear = clear,
    .lane_wait = lane_wait,
    .digest = digest,
    .engine = &cpu_engine,
    .toolchain = &cpu_toolchain,
};
