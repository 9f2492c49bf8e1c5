/* Ops: the work that a stream queues. An op runs when those before it on its stream are done, and its uses
 * may go. One that runs in a worker may also follow others that its stream has sent there. */
#pragma once

#include "gpu/order/residence.h"

struct stream;

/* A point of a stream, which `record` makes and `wait` waits for. */
struct mark {
    uint32_t id;
    int refs;
    bool passed;
    uint64_t time;         /* 0 if the stream dropped it instead of reaching it */
    struct op *gated;      /* those that wait for it */
    struct stream *stream; /* with a reference */
};

struct op_kind {
    /* Waits. Does the work; or for a remote op, calls op_sent() and returns, to call op_finish() later. */
    int (*run)(struct op *);
    /* Frees what the op holds besides its uses, and the op. */
    void (*destroy)(struct op *);
    /* For a remote op: stops it, soon. The user's other sent ops fail with that cause. */
    void (*stop)(struct op *, const char *cause);
};

enum op_state { OP_QUEUED, OP_RUNNING, OP_SENT };

struct op {
    const struct op_kind *kind;
    struct use *uses; /* one for each storage, with a reference to it. See op_replace_storage() */
    size_t use_count;
    bool remote;
    enum residence moves_to; /* for an op that does nothing but move its storages */
    bool quick;              /* worth running on the submitter's thread */
    bool vital;              /* carries a buffer's data through a change, so no failure or reset drops it */
    struct mark *mark;       /* passed when the op ends */
    struct mark *gate;       /* holds the op until it is passed */
    char *text;              /* the command, for the log */
    uint64_t reply_to;       /* the open `.ctl` that its lines of the log answer */
    size_t bytes;            /* of host memory that its kind holds for it */
    /* A remote op is sent some rounds at a time, and nothing may follow it until the last have gone. */
    uint64_t rounds, rounds_sent, rounds_done;

    /* The scheduler's. */
    uint32_t id; /* see data/op_record.c */
    struct stream *stream;
    struct charge charge;
    uint64_t number;
    enum op_state state;
    bool dropped;          /* by a failure or a reset of its stream: it takes its turn, and does nothing */
    bool guest;            /* see guests.h */
    bool clears_a_fault;   /* once it has succeeded */
    const char *cancelled; /* why it is to fail in its turn */
    struct op *prev, *next, *prev_ready, *next_ready, *prev_gated, *next_gated, *prev_parked, *next_parked;
};

/* Unlocked. Starts the scheduler's first threads, so that work goes on when no more can be had. */
int ops_start(void);

/* Adds to the op's read and write sets, and returns the storage's place among its uses. */
size_t op_use(struct op *op, struct storage *storage, enum access access);
/* Likewise, for a storage that it does not have yet. */
void op_use_new(struct op *op, struct storage *storage, enum access access);
/* Likewise, and the op fails if the memory has been cut short by the time that it runs. */
void op_use_content(struct op *op, const struct content *content, enum access access);

/* Waits. Makes room for a job's storages now, if that might fail, so that the command is refused and not its
 * stream failed. Otherwise they come back when it runs. */
int op_prepare(struct op *op, struct stream *stream);
/* Waits. Queues the op, which the stream now owns. Fails only for a vital op that ran at once and failed,
 * or that has a stranded storage. */
int op_submit(struct op *op, struct stream *stream);
/* Queues the op without waiting, so that several can be queued as one. */
void op_queue(struct op *op, struct stream *stream);
/* For an op that was never submitted. */
void op_discard(struct op *op);

/* Called for each batch of rounds. */
void op_sent(struct op *op);
/* Takes a sent op back between two batches, to run again when its uses may go. */
void op_pause(struct op *op);
/* `cause` is NULL for success. */
void op_finish(struct op *op, const char *cause);

/* Drops the stream's work that is not vital, and stops what it has sent. */
void ops_drop(struct stream *stream);

/* Likewise, but the stream fails, and so does reading what the work was to write. */
void ops_fail(struct stream *stream, const char *cause);
/* Gives a queued op another storage for one of its uses. A kind must look in `uses` when the op runs. */
void op_replace_storage(struct use *use, struct storage *storage);
/* Fails an op to end one of its uses soon, which it does at once if the op is queued. `cause` must last. */
void op_cancel(struct use *use, const char *cause);

bool op_may_follow(const struct op *later, const struct op *earlier);
void op_reconsider(struct op *op);
/* An op that cannot have its storages yet is *parked*, and holds no thread. */
void ops_retry_parked(void);

struct mark *mark_new(struct stream *stream);
struct mark *mark_ref(struct mark *mark);
void mark_unref(struct mark *mark);
extern const struct record_kind mark_records;
