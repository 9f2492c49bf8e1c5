/* A stream: one user's queue of work in one directory, with its log and its failure. It costs no thread,
 * descriptor or CUDA stream while it is idle. */
#pragma once

#include "gpu/base/text.h"
#include "gpu/base/user.h"
#include "gpu/memory/slot.h"
#include "gpu/order/log.h"
#include "gpu/order/op.h"

#define STREAM_DEPTH 1024

/* A stream is *homeless* if it is no directory's: it was made for one piece of work, or its directory has
 * gone. The work goes on, and only a reset in the device's own directory reaches it. */
struct stream {
    uint32_t id;
    int refs; /* a busy stream holds one itself */
    struct device *device;
    struct account *account; /* which lists it while it is busy, and while it has failed */
    struct user *user;       /* NULL for a stream that has not run users' code */
    unsigned entered;        /* commands that rely on that user's sandbox: see stream_enter() */
    unsigned rivals;         /* commands that wait to change it */
    bool homeless;
    bool abandoned; /* it had a directory, so no one else is waiting to report its failure */
    bool encodes;   /* a picture, which has no `launches` on the host, and so none here */
    struct log log;
    struct blob result; /* what its last job sent back */

    struct op *ops; /* oldest first */
    unsigned pending, sent;
    uint64_t last_number;
    struct fault *fault; /* set from a failure until `reset` */
    uint64_t losses;     /* failures, and resets that dropped work */
    unsigned queue;      /* the worker's queue that its sent ops are on */

    struct stream *prev, *next;               /* among the busy */
    struct stream *prev_failed, *next_failed; /* among the failed that have a directory */
};

/* Makes a directory's stream, which learns its user later. */
struct stream *stream_for(struct device *device, uid_t uid);
/* Makes a homeless one. With no user, it is for the server's own copies, on behalf of the calling thread's.
 */
struct stream *stream_new(struct device *device, struct user *user);
struct stream *stream_ref(struct stream *stream);
void stream_unref(struct stream *stream);
/* Takes over the reference of a directory that has gone. */
void stream_abandon(struct stream *stream);

/* While this is set, nothing more is admitted, so that the queues run dry. */
extern bool streams_draining;
/* The account of some stream that has work, or NULL. */
const struct account *streams_find_busy(void);

/* Waits. A user's commands on the host and in containers share a directory's stream, but must not share its
 * workers. So the stream works for one sandbox at a time, and changes only while it is idle. */
int stream_enter(struct stream *stream, struct user *user);
void stream_leave(struct stream *stream);

/* EIO while the stream has failed. */
int stream_check(const struct stream *stream);
/* Waits for room in the queue. */
int stream_admit(struct stream *stream);
/* Likewise, for work that nobody need wait for, on a homeless stream. */
int streams_admit_homeless(const struct account *account);

/* Both wait for the work queued so far, and fail if any of it did. */
int stream_sync(struct stream *stream);
int streams_sync(struct account *account);

/* Waits. Drops queued work, stops running work and clears the failure. Returns how many ops it ended. */
int stream_reset(struct stream *stream);
/* Likewise, for the streams of directories that have gone. */
int streams_reset_abandoned(struct account *account);
/* Fails all of a user's busy streams, and returns how many ops that ends. */
int streams_fail(const struct account *account, const char *cause);

/* For the scheduler. */
void stream_got_busy(struct stream *stream);
void stream_went_idle(struct stream *stream);
void stream_fail(struct stream *stream, const struct op *op, const char *cause);

extern const struct record_kind stream_records;
