/* This process as a member of a *program*: its device memory is numbered buffers in the program's directory,
 * and it agrees to unmap them when the server asks, which is its *sleep*. Waking maps them at the same
 * addresses. A process sleeps and wakes as a whole, on all of its GPUs.
 *
 * Whatever may touch that memory runs between program_enter() and program_leave(), which are the *gate*. A
 * thread of the client's hears the server, closes the gate, has the GPUs drained, and unmaps. It also finds
 * the next server after a crash or a restart, which no call here shows but by its time.
 *
 * Any thread may call any function. A `device` is CUDA's index in this process, or PROGRAM_ON_CPU. No CUDA
 * context is made or needed. A child of fork() starts again with no allocations, and joins at its first. */
#pragma once

#include "common/protocol.h"

#include <stdbool.h>

#define PROGRAM_ON_CPU (-1)
#define PROGRAM_HANDLE_SIZE 64 /* as CUipcMemHandle */

struct program_options {
    const char *mount, *name; /* the directories are MOUNT/N/NAME. Both must last */
    /* Random, and the same in each process of one `gpufs exec`, which is how they come to share a directory.
     * A NAME that exists and is not this run's gives EEXIST. */
    struct gpufs_origin run;
    bool keep;
    uint64_t idle; /* in nanoseconds with no call through the gate, after which it sleeps; 0 for never */
    /* Waits for all of the process's work on its GPUs. It runs on a thread of its own with the gate closed,
     * so it must not enter. If it takes too long the sleep gives up, and the gate opens while it goes on. */
    void (*drain)(void);
};

/* Comes first, and only notes the options: the server is not called until memory is asked for. */
void program_start(const struct program_options *options);

/* Wakes the process if it sleeps, which may wait for its turn, and keeps it awake until program_leave(). A
 * thread may enter again while inside. It costs two atomic operations. It waits for room as long as that
 * takes, and fails only if the mount or the GPU is lost. The thread is then not inside. */
int program_enter(void);
void program_leave(void);
/* Inside the gate. Puts off any sleep, with the gate open, until as many calls of the second, which any
 * thread may make anywhere. It is for the capture of a graph. */
void program_stay_awake(void);
void program_may_sleep(void);

/* All the rest may wait for other programs, and this one may have to sleep meanwhile. So call them OUTSIDE
 * the gate. They work while it sleeps. */

struct program_wish {
    int device;
    uint64_t size;                 /* for a pitched one, pitch * height */
    uint64_t width, height, pitch; /* in bytes and rows; all 0 unless pitched */
    const char *caller;            /* for `.info`, or NULL */
    bool unplaced;                 /* it gets no address until program_place(), as from cuMemCreate */
};

struct program_allocation {
    uint64_t address, size; /* the size that was asked for. More may be mapped */
    int device;
    bool imported;
};

/* Makes the directory now, which the rest otherwise do at their first use of a device. */
int program_join(int device);

/* The memory may hold what this process has freed. ENOMEM if it cannot fit beside the process's other memory.
 * Any other error, such as ENODEV for a GPU that the mount lacks, means that gpufs cannot serve it. */
int program_allocate(const struct program_wish *wish, const struct program_allocation **allocation);
/* The caller has waited for the work that uses it. An imported one is only let go. */
void program_free(const struct program_allocation *allocation);
/* Maps an `unplaced` one, whose size is a multiple of 2 MiB, in addresses that the caller has reserved, for
 * reading and writing by its GPU and that one's peers. An address of 0 unmaps it, and keeps its bytes. */
int program_place(const struct program_allocation *allocation, uint64_t address);
/* Returns a new descriptor of its memory. The process must stay awake for as long as others may map that. */
int program_descriptor(const struct program_allocation *allocation);

/* Has the server read a file's bytes into it, and waits. The caller has waited for the work that uses them.
 */
int program_fill(const struct program_allocation *allocation, uint64_t offset, int file, uint64_t from,
                 uint64_t size);

/* A handle names the buffer, for any process of the same user that runs under `gpufs exec`. */
int program_export(const struct program_allocation *allocation, uint8_t handle[PROGRAM_HANDLE_SIZE]);
bool program_is_handle(const uint8_t handle[PROGRAM_HANDLE_SIZE]);
int program_import(const uint8_t handle[PROGRAM_HANDLE_SIZE], const struct program_allocation **allocation);

/* What the mount could give this process, were others evicted, and that plus what it has. */
int program_measure(int device, uint64_t *available, uint64_t *total);
/* Has others evicted, for what the driver itself could not allocate. 0 if it is worth trying that again. */
int program_make_room(int device, uint64_t bytes);
/* Adds to the bytes that `.info` shows as `outside`, or takes from them. It never waits, and may be called
 * inside the gate. */
void program_count_outside(int device, int64_t bytes);
