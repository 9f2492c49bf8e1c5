/* What the Python package needs beyond the library's public calls: many buffers at once. */
#pragma once

#include "tools/client/connection.h"
#include "tools/client/gpufs.h"

/* A flag beside GPUFS_READONLY, of which the server does not hear. Host memory may then be written after all,
 * and no other attachment sees that. */
#define ATTACH_COPY_ON_WRITE (1U << 16)

/* As gpufs_attach_flags(), with that flag too. */
int attach_path(const char *path, unsigned flags, const struct gpufs_buffer **buffer);

/* An answer whose memory is mapped. Its buffers are let go together, at the last one's detach. */
struct batch {
    struct hold *hold;
    struct entries entries;
};

int batch_ask(struct connection *connection, struct gpufs_request request, unsigned flags,
              struct batch *batch);
/* For a buffer or a listing. The pass has its `wants`. */
int batch_open(int fd, const struct gpufs_pass *wanted, struct batch *batch);
/* Attaches one of its entries that is a GPUFS_BUFFER, until gpufs_detach(). */
int batch_buffer(struct batch *batch, const struct gpufs_entry *entry, const struct gpufs_buffer **buffer);
void batch_close(struct batch *batch);

/* See struct gpufs_library. */
const char *attach_library(const struct gpufs_buffer *buffer);
/* Makes it take one more gpufs_detach() to let go. */
const struct gpufs_buffer *attach_again(const struct gpufs_buffer *buffer);
/* Waits for this process's work on the buffer's GPU, and copies what is there into the process's own
 * memory. gpufs_detach() frees that. */
int attach_duplicate(const struct gpufs_buffer *buffer, uint64_t item_size, const struct gpufs_buffer **copy);
