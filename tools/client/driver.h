/* The client's use of the CUDA driver, which is opened at first need. Each call works in the primary context
 * of `device`, and leaves the thread's current context as it was. None disturbs the capture of a graph. */
#pragma once

#include "tools/client/connection.h"

/* Comes before any other use of a GPU, and keeps its primary context for as long as the process lives. */
int driver_open(int device);
/* Finds this process's index for a GPU, and opens it. */
int driver_find(const uint8_t uuid[16], int *device);

/* How the driver's functions are found, which is dlsym() unless that has been replaced. */
extern void *(*driver_lookup)(void *library, const char *name);

/* These six need no context, and so no driver_open(). See mapping.h for the last four. */
int driver_identify(int device, uint8_t uuid[16]);
int driver_index(const uint8_t uuid[16], int *device);
int driver_reserve(uint64_t size, uint64_t *address);
int driver_map_at(int device, uint64_t address, uint64_t size, const struct chunks *chunks);
int driver_unmap_at(uint64_t address, uint64_t size);
void driver_unreserve(uint64_t address, uint64_t size);

/* Maps the chunks end to end, for `device` and each GPU that is its peer. They add up to `size`. */
int driver_map(int device, const struct chunks *chunks, uint64_t size, bool readonly, void **data);
int driver_pin(int device, void *data, uint64_t size, bool readonly);

/* Waits for the process's kernels, which may still be using memory that is about to go. */
int driver_wait(int device);
void driver_unmap(int device, void *data, uint64_t size);
void driver_unpin(int device, void *data);

/* Copies into new memory of this process's. Both wait. */
int driver_duplicate(int device, const void *data, uint64_t size, void **copy);
void driver_free(int device, void *copy);

/* A stream waits for no other, and is never destroyed. Its copies may end after their calls return. */
int driver_stream_create(int device, void **stream);
int driver_stream_copy(int device, void *stream, void *to, const void *from, uint64_t size);
int driver_stream_wait(int device, void *stream);
