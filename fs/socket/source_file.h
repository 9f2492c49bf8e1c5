/* A file that a client has opened for the server to read. Nothing here needs the lock. */
#pragma once

#include "common/base.h"

#include <sys/types.h>

/* Of the offsets, sizes and memory of reads that go past the page cache. */
#define DIRECT_ALIGNMENT UINT64_C(4096)

struct source_file {
    int fd;
    uint64_t size;
    mode_t mode;
    struct timespec modified;
    bool on_disk, on_fuse;
};

int source_examine(int fd, struct source_file *file);
bool source_can_be_mapped(const struct source_file *file);

/* For each of `count` blocks of `step` bytes from `offset` on, whether the page cache lacks it. Leaves
 * `lacking` alone where it cannot tell. */
void source_find_uncached(const struct source_file *file, uint64_t offset, uint64_t step, uint64_t count,
                          bool *lacking);
/* Makes reads go past the page cache, if the filesystem can, or through it again. */
void source_set_direct(const struct source_file *file, bool direct);

int source_read(const struct source_file *file, uint64_t offset, uint64_t size, unsigned char *to);
/* Reads the whole aligned blocks around those bytes, which then start at `to + offset % DIRECT_ALIGNMENT`. */
int source_read_aligned(const struct source_file *file, uint64_t offset, uint64_t size, unsigned char *to);
