/* The test device's table, and its memory. */
#include "tests/doubles/faulty/faults.h"

#include <sys/mman.h>
#include <unistd.h>

#define JUNK 0xa5

static struct backend faulty;
const struct backend *const gpu_backend = &faulty;

static int count_devices(void)
{
    MAY_FAIL(ENODEV);
    return 1;
}

static int find_device(const unsigned char uuid[16])
{
    (void)uuid;
    return 0;
}

static int open_device(int index, struct device_facts *facts)
{
    MAY_FAIL(ENODEV);
    TRY(cpu_backend.open(index, facts));
    snprintf(facts->name, sizeof facts->name, "Faulty test device");
    memset(facts->uuid, 'f', sizeof facts->uuid);
    facts->in_ram = false;
    facts->minor = EMULATED_TARGET;
    return 0;
}

static int fill_with_junk(int index, uint64_t chunk, uint64_t size)
{
    int fd = cpu_backend.chunk_export(index, chunk);
    TRY(fd);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    close(fd);
    if (memory == MAP_FAILED)
        return fail(ENOMEM, "cannot map a new chunk");
    memset(memory, JUNK, size);
    munmap(memory, size);
    return 0;
}

static int chunk_create(int index, uint64_t size, uint64_t *chunk)
{
    MAY_FAIL(ENOSPC);
    TRY(cpu_backend.chunk_create(index, size, chunk));
    int result = fill_with_junk(index, *chunk, size);
    if (result < 0)
        cpu_backend.chunk_destroy(index, *chunk);
    return result;
}

static int chunk_export(int index, uint64_t chunk)
{
    MAY_FAIL(EIO);
    return cpu_backend.chunk_export(index, chunk);
}

static int chunk_import(int index, int fd, uint64_t *chunk)
{
    MAY_FAIL(EIO);
    return cpu_backend.chunk_import(index, fd, chunk);
}

static int range_reserve(int index, uint64_t size, uint64_t *address)
{
    MAY_FAIL(ENOSPC);
    TRY(cpu_backend.range_reserve(index, size, address));
    *address |= is_worker ? 0 : DEVICE_TAG;
    return 0;
}

static void range_free(int index, uint64_t address, uint64_t size)
{
    cpu_backend.range_free(index, untagged(address), size);
}

static int map(int index, uint64_t address, uint64_t size, uint64_t chunk)
{
    MAY_FAIL(EIO);
    return cpu_backend.map(index, untagged(address), size, chunk);
}

static void unmap(int index, uint64_t address, uint64_t size)
{
    cpu_backend.unmap(index, untagged(address), size);
}

static int pin(int index, void *memory, uint64_t size, uint64_t *address)
{
    MAY_FAIL(ENOMEM);
    return cpu_backend.pin(index, memory, size, address);
}

__attribute__((constructor)) static void fill_table(void)
{
    faulty = cpu_backend;
    faulty.host = false;
    faulty.count = count_devices;
    faulty.find = find_device;
    faulty.open = open_device;
    faulty.chunk_create = chunk_create;
    faulty.chunk_export = chunk_export;
    faulty.chunk_import = chunk_import;
    faulty.range_reserve = range_reserve;
    faulty.range_free = range_free;
    faulty.map = map;
    faulty.unmap = unmap;
    faulty.pin = pin;
    wrap_lanes(&faulty);
    wrap_engine(&faulty);
}
