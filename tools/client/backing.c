/* Asks /proc/self/maps for the file, and /proc/self/pagemap for written pages. Recent kernels answer each by
 * an ioctl, a hundred times sooner than they can be read. Those are declared here, for older headers. */
#include "tools/client/backing.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

/* PROCMAP_QUERY, of Linux 6.11. */
struct maps_query {
    uint64_t size, flags, address;
    uint64_t start, end, access, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};
#define MAPS_QUERY _IOWR('f', 17, struct maps_query)
#define QUERY_SHARED 8

/* PAGEMAP_SCAN, of Linux 6.7. */
struct page_scan {
    uint64_t size, flags, start, end, reached, ranges, range_count, pages_max;
    uint64_t inverted, all_of, any_of, reported;
};
#define PAGE_SCAN _IOWR('f', 16, struct page_scan)
enum { SCAN_FILE = 4, SCAN_PRESENT = 8, SCAN_SWAPPED = 16 };

#define ENTRY_PRESENT (UINT64_C(1) << 63)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRIES_AT_ONCE 2048

static bool read_unwritten(int pagemap, uint64_t page, uint64_t end)
{
    uint64_t entries[ENTRIES_AT_ONCE];
    while (page < end) {
        size_t count = MIN(end - page, COUNT(entries)), size = count * sizeof *entries;
        if (pread(pagemap, entries, size, (off_t)(page * sizeof *entries)) != (ssize_t)size)
            return false;
        for (size_t i = 0; i < count; i++)
            if ((entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED)) && !(entries[i] & ENTRY_FILE))
                return false;
        page += count;
    }
    return true;
}

/* A page that was written is in memory or in swap, and is no longer the file's. */
static bool unwritten(int pagemap, uint64_t start, uint64_t end)
{
    uint64_t page = (uint64_t)getpagesize(), found[3];
    struct page_scan scan = {.size = sizeof scan,
                             .start = start - start % page,
                             .end = round_up(end, page),
                             .ranges = address_of(found),
                             .range_count = 1,
                             .pages_max = 1,
                             .inverted = SCAN_FILE,
                             .all_of = SCAN_FILE,
                             .any_of = SCAN_PRESENT | SCAN_SWAPPED,
                             .reported = SCAN_FILE};
    int count = ioctl(pagemap, PAGE_SCAN, &scan);
    if (count < 0)
        return read_unwritten(pagemap, scan.start / page, scan.end / page);
    return count == 0;
}

static bool parse_mapping(char *line, struct mapped *mapped, char path[PATH_MAX])
{
    mapped->start = strtoull(line, &line, 16);
    mapped->end = strtoull(line + 1, &line, 16);
    if (strlen(line) < sizeof " rwxp")
        return false;
    mapped->shared = line[4] == 's';
    mapped->offset = strtoull(line + 5, &line, 16);
    unsigned major = (unsigned)strtoul(line, &line, 16);
    mapped->device = makedev(major, (unsigned)strtoul(line + 1, &line, 16));
    mapped->inode = strtoull(line, &line, 10);
    line += strspn(line, " ");
    snprintf(path, PATH_MAX, "%.*s", (int)strcspn(line, "\n"), line);
    return true;
}

static bool read_mapping(FILE *maps, uint64_t address, struct mapped *mapped, char path[PATH_MAX])
{
    AUTO_FREE char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, maps) > 0 && parse_mapping(line, mapped, path))
        if (address < mapped->end)
            return address >= mapped->start;
    return false;
}

static bool find_mapping(uint64_t address, struct mapped *mapped, char path[PATH_MAX])
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    *path = 0;
    struct maps_query query = {
        .size = sizeof query, .address = address, .name_size = PATH_MAX, .name = address_of(path)};
    bool found = ioctl(fileno(maps), MAPS_QUERY, &query) == 0;
    if (found)
        *mapped = (struct mapped){query.start,  query.end,
                                  query.offset, makedev(query.major, query.minor),
                                  query.inode,  query.access & QUERY_SHARED};
    else
        found = read_mapping(maps, address, mapped, path);
    fclose(maps);
    return found;
}

/* On btrfs and overlayfs, stat gives other numbers than a mapping has, so a mapping of the file is compared.
 */
static bool is_mapped_file(const struct backing *backing)
{
    const struct mapped *mapped = &backing->mapped;
    if (backing->status.st_dev == mapped->device && backing->status.st_ino == mapped->inode)
        return true;
    void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, backing->file, 0);
    if (page == MAP_FAILED)
        return false;
    struct mapped probe;
    char path[PATH_MAX];
    bool found = find_mapping(address_of(page), &probe, path);
    munmap(page, 1);
    return found && probe.device == mapped->device && probe.inode == mapped->inode;
}

static void close_file(struct backing *backing)
{
    close_at(&backing->file);
    backing->file = -1;
}

/* Opening a device can have effects. The path may name another file by now. */
static void open_file(struct backing *backing, uint64_t address)
{
    close_file(backing);
    char path[PATH_MAX];
    if (!find_mapping(address, &backing->mapped, path)) {
        backing->mapped = (struct mapped){0};
        return;
    }
    if (*path != '/' || stat(path, &backing->status) < 0 || !S_ISREG(backing->status.st_mode))
        return;
    backing->file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (backing->file >= 0 && (fstat(backing->file, &backing->status) < 0 || !is_mapped_file(backing)))
        close_file(backing);
}

bool backing_find(struct backing *backing, const void *data, uint64_t size, uint64_t *offset)
{
    uint64_t start = address_of(data), end = size_add(start, size);
    const struct mapped *mapped = &backing->mapped;
    if (backing->pagemap < 0)
        backing->pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    /* Most memory is no file's, and its first page says so. */
    if (size == 0 || !read_unwritten(backing->pagemap, start / (uint64_t)getpagesize(),
                                     start / (uint64_t)getpagesize() + 1))
        return false;
    if (start < mapped->start || start >= mapped->end)
        open_file(backing, start);
    if (backing->file < 0 || end > mapped->end)
        return false;
    *offset = mapped->offset + (start - mapped->start);
    return *offset + size <= (uint64_t)backing->status.st_size && unwritten(backing->pagemap, start, end);
}

bool backing_is_intact(const void *data, uint64_t size)
{
    AUTO_CLOSE int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    return unwritten(pagemap, address_of(data), size_add(address_of(data), size));
}

void backing_clear(struct backing *backing)
{
    close_file(backing);
    close_at(&backing->pagemap);
    *backing = NO_BACKING;
}
