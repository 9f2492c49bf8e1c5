/* The server's memory as this process maps it. Attachments of one pack share a mapping. */
#pragma once

#include "tools/client/connection.h"
#include "tools/client/gpufs.h"

struct mapping {
    char *data; /* NULL for no memory */
    enum gpufs_place place;
    int device;

    /* The rest is mapping.c's. */
    struct connection *connection;
    uint64_t memory, size;
    bool readonly, private;
    size_t users;
    struct mapping *next;
};

int mapping_get(struct connection *connection, const struct answer *answer, bool readonly,
                struct mapping **mapping);
/* For host memory. It is not shared with other attachments, and a page that is written becomes a copy. */
int mapping_get_private(struct connection *connection, const struct answer *answer, struct mapping **mapping);
/* Gives the server's number for the memory at an address, and the place in that. False if it is no mount's.
 */
bool mapping_identify(const void *data, uint64_t *memory, uint64_t *offset);
/* Waits for this process's work on the mapping's GPU. */
int mapping_wait(const struct mapping *mapping);
/* Waits likewise, as cudaFree does. */
void mapping_put(struct mapping *mapping);

/* For addresses that outlast the memory behind them. A `device` below 0 is the host. The chunks add up to
 * `size`, and are mapped for reading and writing. */
int range_reserve(int device, uint64_t size, uint64_t *address);
int range_map(int device, uint64_t address, uint64_t size, const struct chunks *chunks);
int range_unmap(int device, uint64_t address, uint64_t size);
void range_free(int device, uint64_t address, uint64_t size);
