/* A buffer as a file. Its content is what it will be when all queued work is done: a change takes effect
 * here at once, and the op that makes it true is queued. */
#pragma once

#include "gpu/data/transfer.h"

struct buffer {
    uint32_t id; /* of the record that it is a part of */
    struct content content;
    struct device *device; /* differs from the storage's for pinned memory */
    uint64_t revision;     /* changes with the content, except when a plain buffer grows */
    char *columns;         /* or NULL: the names in the header of the table that it was imported from */
};

/* Takes over `content`. Work that is queued, and attached processes, keep the old one. */
void buffer_set(struct buffer *buffer, struct content *content);
int buffer_check_detached(const struct buffer *buffer);

/* All of these wait. */
/* Gives a plain buffer memory for `size` bytes, and more up to `most`, unless its content changes first. */
int buffer_grow(struct buffer *buffer, uint64_t size, uint64_t most);
int buffer_truncate(struct buffer *buffer, uint64_t size);
/* Makes room for `size` bytes, and extends the file to there unless `keep_size`. */
int buffer_allocate(struct buffer *buffer, uint64_t size, bool keep_size);

/* Moves a plain buffer's end up to `size`, for which it has memory. Does not wait. */
void buffer_extend(struct buffer *buffer, uint64_t size);
