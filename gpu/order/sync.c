/* Waiting for streams, and stopping them: what `sync`, `reset` and `kill` do. */
#include "gpu/order/stream.h"

#include "gpu/base/list.h"
#include "gpu/records/lock.h"

/* Where a stream stood when a wait began. Work that is queued later is not waited for. */
struct checkpoint {
    struct stream *stream;
    uint64_t last_number, losses;
};

static struct checkpoint checkpoint_of(struct stream *stream)
{
    return (struct checkpoint){stream, stream->last_number, stream->losses};
}

/* Streams come and go during any wait, so this holds references to those that were busy at its start. */
struct busy_streams {
    struct checkpoint *all;
    size_t count;
};

static struct busy_streams hold_busy_streams(const struct account *account)
{
    struct busy_streams busy = {0};
    struct stream *stream;
    DL_FOREACH (account->busy_streams, stream)
        *APPEND(busy.all, busy.count) = checkpoint_of(stream_ref(stream));
    return busy;
}

static void let_go(struct busy_streams *busy)
{
    while (busy->count > 0)
        stream_unref(busy->all[--busy->count].stream);
    free(busy->all);
}

static int await(struct checkpoint point)
{
    lock_assert_held();
    while (point.stream->ops && point.stream->ops->number <= point.last_number)
        TRY(lock_wait());
    return 0;
}

/* A reset clears a stream's failure, so the count of losses tells whether the work was really done. */
static int check_outcome(struct checkpoint point)
{
    TRY(stream_check(point.stream));
    return point.stream->losses == point.losses ? 0 : fail(EIO, "a reset dropped the work");
}

int stream_sync(struct stream *stream)
{
    struct checkpoint point = checkpoint_of(stream);
    TRY(await(point));
    return check_outcome(point);
}

/* A directory that is gone has no log, so its failure is told here, once. */
static int tell_untold_failure(struct account *account)
{
    if (!account->untold_failure)
        return 0;
    error_set("the work of a directory that is gone has failed: %s", account->untold_failure);
    free(account->untold_failure);
    account->untold_failure = NULL;
    record_touch(account->id);
    return -EIO;
}

/* Every stream is waited for before any failure is reported. */
int streams_sync(struct account *account)
{
    AUTO(let_go) struct busy_streams busy = hold_busy_streams(account);
    for (size_t i = 0; i < busy.count; i++)
        TRY(await(busy.all[i]));
    TRY(tell_untold_failure(account));
    for (size_t i = 0; i < busy.count; i++)
        TRY(check_outcome(busy.all[i]));
    if (account->failed_streams)
        return fail(EIO, "a stream on the device has failed, and needs a reset: %s",
                    account->failed_streams->fault->cause);
    return 0;
}

static int count_ops(const struct stream *stream, bool dropped)
{
    int count = 0;
    const struct op *op;
    DL_FOREACH (stream->ops, op)
        count += !op->vital && op->dropped == dropped;
    return count;
}

/* The failure is cleared last, since ops that end meanwhile still mark their outputs with it. */
int stream_reset(struct stream *stream)
{
    int ended = count_ops(stream, false);
    stream->losses += ended > 0;
    ops_drop(stream);
    while (count_ops(stream, true) > 0)
        TRY(lock_wait());
    if (stream->fault) {
        if (!stream->homeless)
            DL_DELETE2(stream->account->failed_streams, stream, prev_failed, next_failed);
        stream->fault->cleared = true;
        record_touch(stream->fault->id);
        record_touch(stream->id);
        fault_unref(stream->fault);
        stream->fault = NULL;
    }
    return ended;
}

int streams_reset_abandoned(struct account *account)
{
    AUTO(let_go) struct busy_streams busy = hold_busy_streams(account);
    int ended = 0;
    for (size_t i = 0; i < busy.count; i++) {
        int count = busy.all[i].stream->abandoned ? stream_reset(busy.all[i].stream) : 0;
        TRY(count);
        ended += count;
    }
    account->resets++;
    record_touch(account->id);
    free(account->untold_failure);
    account->untold_failure = NULL;
    return ended;
}

int streams_fail(const struct account *account, const char *cause)
{
    int ended = 0;
    struct stream *stream;
    DL_FOREACH (account->busy_streams, stream) {
        ended += count_ops(stream, false);
        ops_fail(stream, cause);
    }
    return ended;
}
