/* Writing to a buffer. write_begin() settles where the bytes go and takes the write's turn, after which only
 * the device can fail it. So the client may be answered then, and send its next request while write_finish()
 * uploads. That is a write *behind*. */
#pragma once

#include "gpu/data/buffer.h"

#define AT_END UINT64_MAX
#define COPY_RANGE_MAX (2 * GIB)

struct write {
    struct use uses[2];     /* of the bytes that it writes and, for a copy, of those that it reads */
    struct content content; /* with no reference but the use's */
    uint64_t offset, size;
    bool behind; /* it may be answered before it is finished */
};

/* All of these wait. */

/* The bytes are the payload of a request slot. `offset` may be AT_END. In a shaped buffer the size may come
 * out smaller. */
int write_begin(struct write *write, struct buffer *buffer, uint64_t offset, uint64_t size,
                struct slot *slot);
/* Between the two: gives the bytes that the write is about to replace. */
int write_read_present(const struct write *write, void *bytes);
/* A write behind leaves its upload in flight, and a failure for the next write or flush. */
int write_finish(struct write *write, struct slot *slot);
/* Waits for every write that has been answered, and reports and forgets a lost upload. */
int storage_flush(struct storage *storage);

struct range_copy {
    uint64_t to_offset, from_offset, size;
    struct form form; /* of the source */
};

/* Returns how many bytes it copied, and sets `form` to the one that they had. */
int64_t buffer_copy_range(struct buffer *to, struct buffer *from, struct range_copy *copy);
