/* The server's side of a worker process. Each has a thread here, which starts it, hears it and reaps it. */
#pragma once

#include "gpu/base/user.h"
#include "gpu/device/device.h"
#include "gpu/worker/messages.h"

struct worker;

struct role {
    const char *name;
    size_t size; /* of the role's own structure, which starts with a struct worker */
    /* Discards `fd` or keeps it. A failure ends the worker. */
    int (*hear)(struct worker *, const struct report *, size_t bytes, int fd);
    /* Called often while there is a kernel_timeout. May be NULL. */
    void (*tick)(struct worker *);
    /* The process is dead, and touches nothing any more. May be NULL. */
    void (*gone)(struct worker *);
};

struct worker {
    uint32_t id;
    int process; /* a pidfd, once it has a record */
    int refs;
    const struct role *role;
    struct device *device;
    uid_t uid;
    uint64_t sandbox; /* of its callers. Unless that is 0, it is confined */
    pid_t pid;
    int socket, far_end, wake;
    _Atomic bool woken; /* says what `wake` does, to a thread that polls */
    char *ending;       /* why, once it takes no more work */
    bool dead;
    unsigned busy; /* it is not ended for idleness while this is above 0 */
    uint64_t ready_at, last_active;
    struct parcel *outbox;
    struct worker *prev, *next;
};

extern struct worker *workers;

/* The bytes of the program for a role. One that is not listed runs the server's own program again. */
struct worker_program {
    const char *role, *start, *end;
};
/* Set before the mount serves. Ends with a NULL role. */
extern const struct worker_program *worker_programs;

/* One of the user's live workers, or NULL. */
#define ANY_SANDBOX UINT64_MAX
struct worker *worker_find(const struct role *role, const struct device *device, uid_t uid, uint64_t sandbox);
/* Starts one if need be. The caller takes a reference to keep it across a wait. */
int worker_get(const struct role *role, struct device *device, const struct user *user,
               struct worker **worker);
void worker_unref(struct worker *worker);

/* Never blocks, and takes over `fd`, which may be -1. */
void worker_send(struct worker *worker, const void *message, size_t size, int fd);
void worker_end(struct worker *worker, const char *why);
/* Closes a descriptor that a worker sent, or -1, once the lock is dropped: the worker can make that block. */
void worker_discard(int fd);

/* Waits until every worker is dead. */
void workers_stop(void);

extern const struct record_kind worker_records;
