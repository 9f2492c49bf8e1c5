/* The layout of the file of records, and its free space. */
#include "gpu/records/file.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* A release takes over from every version up to its own. A field that is added at the end of a record needs
 * no new version, since an older record reads as 0 there. */
#define VERSION 1
#define UNIT UINT64_C(16)
#define SIZE_CLASSES 52
#define GROWTH MIB
/* A free place of this size gives its pages back. */
#define LARGE (256 * KIB)

struct header {
    char magic[8];
    uint32_t version, abandoned;
    uint64_t committed; /* the last step that counts */
    uint64_t end;       /* of the records, live or not, which lie end to end */
};

static_assert(sizeof(struct header) == 32 && sizeof(struct stored) == 32, "the format is fixed");

static const char magic[8] = "gpufsrec";
static struct header *header;
static int file;
static uint64_t mapped, last_step, free_bytes;
static uint32_t free_places[SIZE_CLASSES], dying;

/* Only the death of this process matters, so stores need only stay in the program's order. */
#define IN_ORDER() atomic_signal_fence(memory_order_seq_cst)

/* 64, 96, 128, 192... */
static uint64_t bytes_of_class(unsigned size_class)
{
    return (size_class % 2 ? UINT64_C(96) : UINT64_C(64)) << size_class / 2;
}

struct stored *record_file_at(uint32_t place)
{
    return (struct stored *)((char *)header + place * UNIT);
}

static int map_file(uint64_t size)
{
    void *memory = header ? mremap(header, mapped, size, MREMAP_MAYMOVE)
                          : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        return -ENOMEM;
    header = memory;
    mapped = size;
    return 0;
}

static int grow(uint64_t bytes)
{
    uint64_t size = round_up((header ? header->end : 0) + bytes, GROWTH);
    if (size > mapped && (size > UINT32_MAX * UNIT || ftruncate(file, (off_t)size) < 0 || map_file(size) < 0))
        return fail(ENOMEM, "the server has no host memory left for its records");
    return 0;
}

/* Free places may be too small, so some room must be at the end. Asking for less of it lets a server that
 * cannot map more go on once files have been removed. */
int record_file_reserve(uint64_t bytes)
{
    return grow(free_bytes >= bytes ? bytes / 2 : bytes);
}

int record_file_open(int fd)
{
    struct stat status;
    file = fd;
    if (fstat(fd, &status) < 0 || (status.st_size > 0 && map_file((uint64_t)status.st_size) < 0))
        return fail_errno("cannot map the records");
    if (!header)
        return 0;
    if (memcmp(header->magic, magic, sizeof magic) != 0 || header->version > VERSION)
        return fail(EPROTO,
                    "the records are of version %u, and gpufs " GPUFS_VERSION " knows versions up to %u",
                    header->version, VERSION);
    return header->abandoned ? fail(ENOMEM, "an earlier server had no host memory for its records") : 0;
}

static uint32_t next_place(uint32_t place)
{
    uint64_t offset =
        place ? place * UNIT + bytes_of_class(record_file_at(place)->size_class) : sizeof *header;
    return header && offset < header->end ? (uint32_t)(offset / UNIT) : 0;
}

static bool is_live(const struct stored *stored)
{
    return stored->born <= header->committed && (stored->dead == 0 || stored->dead > header->committed);
}

uint32_t record_file_next(uint32_t place)
{
    while ((place = next_place(place)) && !is_live(record_file_at(place)))
        continue;
    return place;
}

static void free_place(uint32_t place)
{
    struct stored *stored = record_file_at(place);
    stored->next_free = free_places[stored->size_class];
    free_places[stored->size_class] = place;
    free_bytes += bytes_of_class(stored->size_class);
    if (bytes_of_class(stored->size_class) >= LARGE) {
        uint64_t page = (uint64_t)getpagesize(), start = round_up(address_of(stored->bytes), page);
        uint64_t end = (address_of(stored) + bytes_of_class(stored->size_class)) / page * page;
        madvise(pointer_to(start), end - start, MADV_REMOVE);
    }
}

int record_file_own(void)
{
    if (!header) {
        TRY(grow(GROWTH));
        *header = (struct header){.version = VERSION, .committed = 1, .end = sizeof *header};
        memcpy(header->magic, magic, sizeof magic);
    }
    for (uint32_t place = 0; (place = next_place(place));) {
        struct stored *stored = record_file_at(place);
        stored->dead = !is_live(stored);
        if (stored->dead)
            free_place(place);
    }
    last_step = header->committed;
    return 0;
}

/* Takes a free place of the class or the next, halving a larger one if need be. 0 if there is none. */
static uint32_t take_free_place(unsigned size_class)
{
    unsigned found = size_class;
    while (!free_places[found])
        if (++found == SIZE_CLASSES)
            return 0;
    uint32_t place = free_places[found];
    struct stored *stored = record_file_at(place);
    free_places[found] = stored->next_free;
    free_bytes -= bytes_of_class(found);
    while (found >= size_class + 2) {
        found -= 2;
        uint32_t half = place + (uint32_t)(bytes_of_class(found) / UNIT);
        *record_file_at(half) = (struct stored){.dead = 1, .size_class = (uint8_t)found};
        IN_ORDER();
        stored->size_class = (uint8_t)found;
        free_place(half);
    }
    return place;
}

int record_file_add(uint32_t id, uint8_t type, size_t size, uint32_t *place)
{
    uint8_t size_class = 0;
    while (size_class < SIZE_CLASSES && bytes_of_class(size_class) < sizeof(struct stored) + size)
        size_class++;
    if (size_class == SIZE_CLASSES)
        return fail(ENOMEM, "a record is too large");
    *place = take_free_place(size_class);
    bool fresh = !*place;
    if (fresh) {
        TRY(grow(bytes_of_class(size_class)));
        *place = (uint32_t)(header->end / UNIT);
        record_file_at(*place)->size_class = size_class;
    }
    struct stored *stored = record_file_at(*place);
    stored->born = ++last_step;
    IN_ORDER();
    stored->dead = 0;
    stored->id = id;
    stored->type = type;
    stored->size = (uint32_t)size;
    if (fresh)
        header->end += bytes_of_class(size_class);
    return 0;
}

void record_file_remove(uint32_t place)
{
    struct stored *stored = record_file_at(place);
    stored->dead = ++last_step;
    stored->next_free = dying;
    dying = place;
}

void record_file_commit(void)
{
    IN_ORDER();
    *(volatile uint64_t *)&header->committed = last_step;
    IN_ORDER();
    for (uint32_t place; (place = dying);) {
        dying = record_file_at(place)->next_free;
        free_place(place);
    }
}

void record_file_abandon(void)
{
    header->abandoned = true;
}
