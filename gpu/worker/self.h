/* Inside a worker process: what it works for, and its line to the server. */
#pragma once

#include "gpu/worker/messages.h"

extern struct self {
    const struct backend *backend;
    int index, target;
    unsigned char uuid[16];
} self;

/* Sends a report, followed by `size` bytes. Exits if the server has gone. */
void say(const struct report *report, const void *bytes, size_t size, int fd);

/* Returns the size of the next message, or 0 if there is none and `flags` says not to wait. */
ssize_t hear(void *message, int *fd, int flags);

/* Bounds the heap, of this process and of each that it starts. */
void limit_memory(uint64_t bytes);

/* Each runs until it fails. A clerk's `work` is given the request's memfd, and an empty one for the answer.
 */
int serve_as_clerk(int (*work)(const void *request, int file, int answer));
int serve_compiles(void);
int serve_jobs(void);
