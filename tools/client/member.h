/* What the three files behind program.h share. See common/program.h for what they say to the server.
 *
 *   member.c   joining, and the connections
 *   program.c  allocations
 *   gate.c     the gate, sleeping and waking
 *
 * `requests` is held from a request until what it gave has been mapped, and may be held for a whole turn.
 * `memory` is taken after it, and guards the allocations and whether the process sleeps. To sleep takes the
 * second alone, so that a process can do so while it waits for room. */
#pragma once

#include "tools/client/connection.h"
#include "tools/client/program.h"

#include <pthread.h>
#include <stdatomic.h>

struct membership {
    struct program_options options;
    pthread_mutex_t requests, memory;
    bool asleep;
    atomic_bool lost; /* the line has closed, which means that the mount has gone */
    _Atomic uint64_t outside[GPUFS_SLOTS];
};

extern struct membership membership;

static inline uint32_t slot_of(int device)
{
    return (uint32_t)(device + 1);
}

/* For AUTO(), to hold a mutex until the end of a scope. */
static inline pthread_mutex_t *mutex_take(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void mutex_drop(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

#define HOLD(name)                                                                                           \
    AUTO(mutex_drop) __attribute__((unused)) pthread_mutex_t *name = mutex_take(&membership.name)

/* member.c. Both are under `requests`. The second asks again for as long as servers are lost. */
int member_join_device(int device);
int member_ask(struct gpufs_request request, struct answer *answer);
/* Likewise, but under no lock, on a connection that is only for that. */
int member_send_file(struct gpufs_request request, int file);
/* The line's socket, once it has joined. */
int member_line(void);

/* program.c. Under `memory`, and the second under `requests` too. They skip what is done already. */
int allocations_unmap(void);
int allocations_map(void);
/* Under neither. Frees what has been vacant for too long, unless a request is under way. */
void vacant_expire(void);

/* gate.c. Starts the thread that hears the line. */
int gate_start(void);

/* In a child of fork(). */
void allocations_forget(void);
void gate_forget(void);
