/* Makes or checks a large file of random data, on many threads. `map` suits tmpfs, where writes to one file
 * take turns and page faults do not. `read` only reads it, 1 MiB at a time into the same memory. */
#include "tools/bench/common.h"

#include <sys/mman.h>

#define USAGE "usage: bench-data write|map|read|check PATH BYTES"
#define PIECE (4 * MIB)
#define STRETCH (128 * MIB)
#define SEED 1

static int fd;
static uint64_t bytes;
static _Thread_local uint64_t *scratch;

static uint64_t piece_size(uint64_t piece)
{
    return MIN(PIECE, bytes - piece * PIECE);
}

static void *thread_scratch(void)
{
    if (!scratch)
        scratch = mmap(NULL, PIECE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (scratch == MAP_FAILED)
        err(1, "cannot allocate a block");
    return scratch;
}

static void write_piece(uint64_t piece)
{
    random_fill(thread_scratch(), SEED, piece * PIECE, piece_size(piece));
    write_or_exit(fd, scratch, piece_size(piece), piece * PIECE);
}

static void check_piece(uint64_t piece)
{
    read_or_exit(fd, thread_scratch(), piece_size(piece), piece * PIECE);
    random_check(scratch, SEED, piece * PIECE, piece_size(piece));
}

static void read_stretch(uint64_t stretch)
{
    for (uint64_t at = stretch * STRETCH; at < MIN((stretch + 1) * STRETCH, bytes); at += MIB)
        read_or_exit(fd, thread_scratch(), MIN(MIB, bytes - at), at);
}

static void map_piece(uint64_t piece)
{
    uint64_t at = piece * PIECE, size = piece_size(piece);
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, (off_t)at);
    if (pages == MAP_FAILED)
        err(1, "cannot map the file");
    random_fill(pages, SEED, at, size);
    munmap(pages, size);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, USAGE);
    bytes = number_of(argv[3]);
    if (bytes % 8)
        errx(2, "BYTES must be a multiple of 8");
    uint64_t pieces = divide_up(bytes, PIECE);
    if (strcmp(argv[1], "check") == 0) {
        fd = open_or_exit(argv[2], O_RDONLY);
        if (lseek(fd, 0, SEEK_END) != (off_t)bytes)
            errx(1, "%s has the wrong size", argv[2]);
        spread(pieces, THREADS_MAX, check_piece);
    } else if (strcmp(argv[1], "read") == 0) {
        /* Threads start far apart, as put's do. */
        fd = open_or_exit(argv[2], O_RDONLY);
        spread(divide_up(bytes, STRETCH), THREADS_MAX, read_stretch);
    } else if (strcmp(argv[1], "map") == 0) {
        fd = open_or_exit(argv[2], O_RDWR | O_CREAT);
        if (ftruncate(fd, (off_t)bytes) < 0)
            err(1, "cannot size %s", argv[2]);
        spread(pieces, THREADS_MAX, map_piece);
    } else if (strcmp(argv[1], "write") == 0) {
        /* Writes that extend a file take turns, so more threads would only wait. */
        fd = open_or_exit(argv[2], O_WRONLY | O_CREAT);
        spread(pieces, 3, write_piece);
    } else {
        errx(2, USAGE);
    }
    close_or_exit(fd);
    return 0;
}
