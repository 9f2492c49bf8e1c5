/* What a process under `gpufs exec` and the server say to each other, besides the verbs of protocol.h.
 *
 * The process has a few connections. Its *line* lasts as long as it does, through any number of servers, and
 * carries orders one way and reports the other, with no replies. Its requests go on the others,
 * which hold nothing: when a server is lost the process dials again, and may repeat any request.
 *
 * The server never takes a process for asleep while it has memory mapped. It counts one as awake before it
 * gives it any descriptor, and as asleep only on a report that bears the number of its latest waking. */
#pragma once

#include <stdint.h>

/* A process has a directory in each of the slots that it uses, and chooses which. */
#define GPUFS_SLOTS 65

/* The requests of a program have this in the place of a name. Each names its process by `from`, a random key,
 * and any allocation by `hold`, a number that the process chooses and does not use again. */
struct gpufs_wish {
    uint32_t slot;
    uint64_t width, pitch; /* in bytes, or 0 unless it is pitched */
    /* To import: a file's number. To allocate: a vacant one to use, or 0. To fill: an offset in the file. */
    uint64_t other;
    char caller[224];
};

/* Likewise, to join. `origin` is the run: see tools/client/program.h. */
struct gpufs_joining {
    uint32_t slot;
    uint8_t keep, is_line; /* each true or false */
    uint8_t uuid[16];      /* of the GPU that it must be; zeros for `cpu` */
    char name[232];
};

enum gpufs_order_kind {
    GPUFS_ORDER_REPORT = 1, /* the first from each server */
    GPUFS_ORDER_SLEEP = 2,
    GPUFS_ORDER_WAKE = 3,
};

/* Times are nanoseconds. */
struct gpufs_order {
    uint32_t kind;
    uint64_t waking;    /* that a sleep is to end */
    uint64_t turn_left; /* a busy process may go on so long */
    uint64_t pause;     /* a shorter pause in its work is not worth a switch. 0 if a user has asked for it */
    uint64_t timeout;   /* from the end of its turn, after which it gives up */
};

enum gpufs_state {
    GPUFS_QUIET = 0,
    GPUFS_BUSY = 1, /* it has used a GPU since its last report */
    GPUFS_GAVE_UP = 2,
    GPUFS_ASLEEP = 3,
    GPUFS_IDLE = 4, /* asleep of its own accord, and to be evicted */
};

struct gpufs_report {
    uint32_t state;
    uint64_t waking;
    uint64_t outside[GPUFS_SLOTS]; /* bytes that it has from the driver itself */
    char why[160];                 /* it gave up */
};
