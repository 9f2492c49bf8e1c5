/* Which file does some of this process's memory map, with no page written? The file then has the same bytes,
 * so it can be read in the memory's place, and can stand for its content. */
#pragma once

#include "common/base.h"

#include <sys/stat.h>

/* One mapping, as the kernel lists it. */
struct mapped {
    uint64_t start, end, offset;
    uint64_t device, inode;
    bool shared;
};

/* It remembers the mapping that it last found, which makes the next question about that one cheaper. So use
 * one for many questions only while none of their memory can be unmapped. */
struct backing {
    int file; /* open for reading, until the next question */
    struct stat status;
    struct mapped mapped;
    int pagemap;
};

#define NO_BACKING ((struct backing){.file = -1, .pagemap = -1})
void backing_clear(struct backing *backing);

/* Gives where in `backing->file` the bytes are. False for any other memory, and wherever that cannot be
 * known: the file is removed, replaced or too short, the bytes span two mappings, or there is no /proc. It
 * takes tens of microseconds. Before Linux 6.11 each new mapping takes about a millisecond. */
bool backing_find(struct backing *backing, const void *data, uint64_t size, uint64_t *offset);

/* Whether no page of a private mapping is known to be the process's own. A file's becomes so when it is
 * written, and any other when it is touched at all. */
bool backing_is_intact(const void *data, uint64_t size);
