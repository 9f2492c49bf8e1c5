/* The ledger has a *lot* for each range of device addresses that the program has been given. */
#pragma once

#include "tools/client/program.h"
#include "tools/preload/cuda.h"

struct lot {
    uint64_t address, size;
    int device;
    CUcontext context; /* with which it ends, or NULL if the program did the mapping */

    /* NULL if the memory is the driver's own, and so counts as outside the mount. */
    const struct program_allocation *allocation;
    /* Memory in the mount is mapped, which the driver can tell from what cuMemAlloc gives. So each such lot
     * has a *shadow*, which is a tiny allocation of the real kind, and the driver is asked about that
     * instead. Making and freeing it also brings the driver's own errors, and its wait for the GPU. */
    CUdeviceptr shadow;
    struct handle *handle; /* instead of a shadow, if it has no context */
};

/* Any thread may call these. They copy lots in and out, and never wait. */
void ledger_add(const struct lot *lot);
/* Gives the one that holds the address. */
bool ledger_find(uint64_t address, struct lot *lot);
/* Gives any that overlaps the range. */
bool ledger_find_within(uint64_t address, uint64_t size, struct lot *lot);
/* Takes out the one that starts there. */
bool ledger_take(uint64_t address, struct lot *lot);
/* Takes out all of a context's, into an array for free(). */
size_t ledger_take_all(CUcontext context, struct lot **lots);

/* Also guards the small lists of the other files. A fork() waits for it. */
void ledger_lock(void);
void ledger_unlock(void);
