/* A stream: one user's queue of work in one directory, with its log and its failure. It costs no thread,
 * descriptor or CUDA stream while it is idle. */
#pragma once

#include "gpu/base/text.h"
#include "gpu/base/user.h"
#include "gpu/order/log.h"
#include "gpu/order/op.h"
#include "gpu/order/slot.h"

#define STREAM_DEPTH 1024

struct stream {
    int refs; /* a busy stream holds one itself */
    struct device *device;
    struct user *user; /* NULL for a stream that never runs users' code */
    bool homeless;     /* it is no directory's, so `sync device` reports its failure once at most */
    bool fault_told;
    struct log log;
    struct blob result; /* what its last job sent back */

    struct op *ops; /* oldest first */
    unsigned pending, sent;
    uint64_t last_number;
    struct fault *fault; /* set from a failure until `reset` */
    uint64_t losses;     /* failures, and resets that dropped work */
    unsigned queue;      /* the worker's queue that its sent ops are on */

    struct stream *prev, *next;               /* among the busy */
    struct stream *prev_failed, *next_failed; /* among the failed */
    struct stream *next_abandoned;
};

extern struct stream *busy_streams;

/* With a user, it is a stream for one piece of work. A directory's learns its user later. */
struct stream *stream_new(struct device *device, struct user *user);
struct stream *stream_ref(struct stream *stream);
void stream_unref(struct stream *stream);

/* EIO while the stream has failed. */
int stream_check(const struct stream *stream);
/* Waits for room in the queue. */
int stream_admit(struct stream *stream);
/* Likewise, for work that nobody need wait for, on a stream of its own. */
int streams_admit_homeless(const struct device *device, uid_t uid);

/* Both wait for the work queued so far, and fail if any of it did. */
int stream_sync(struct stream *stream);
int streams_sync(const struct device *device, uid_t uid);

/* Waits. Drops queued work, stops running work and clears the failure. Returns how many ops it ended. */
int stream_reset(struct stream *stream);

/* Takes over the reference of a directory that has gone. The stream's work goes on, and only this other
 * function, which waits, can reset it. */
void stream_abandon(struct stream *stream);
int streams_reset_abandoned(const struct device *device, uid_t uid);

/* For the scheduler. */
void stream_got_busy(struct stream *stream);
void stream_went_idle(struct stream *stream);
void stream_fail(struct stream *stream, const struct op *op, const char *cause);
