/* Streams: their lifetime, waiting for them, and their failure. */
#include "gpu/order/stream.h"

#include "gpu/base/list.h"
#include "gpu/base/lock.h"

struct stream *busy_streams;
static struct stream *failed_streams, *abandoned_streams;

struct stream *stream_new(struct device *device, struct user *user)
{
    struct stream *stream = NEW(struct stream);
    stream->device = device;
    stream->user = user ? user_ref(user) : NULL;
    stream->homeless = user != NULL;
    return stream_ref(stream);
}

struct stream *stream_ref(struct stream *stream)
{
    stream->refs++;
    return stream;
}

static void forget_fault(struct stream *stream)
{
    if (!stream->fault)
        return;
    DL_DELETE2(failed_streams, stream, prev_failed, next_failed);
    fault_unref(stream->fault);
    stream->fault = NULL;
}

void stream_unref(struct stream *stream)
{
    if (stream && --stream->refs == 0) {
        forget_fault(stream);
        log_clear(&stream->log);
        blob_clear(&stream->result);
        user_unref(stream->user);
        free(stream);
    }
}

void stream_got_busy(struct stream *stream)
{
    stream_ref(stream);
    DL_APPEND(busy_streams, stream);
}

void stream_went_idle(struct stream *stream)
{
    DL_DELETE(busy_streams, stream);
    stream_unref(stream);
}

void stream_fail(struct stream *stream, const struct op *op, const char *cause)
{
    stream->fault = fault_new(cause, stream->user ? stream->user->uid : 0);
    stream->losses++;
    stream->device->faults++;
    DL_APPEND2(failed_streams, stream, prev_failed, next_failed);
    log_error(&stream->log, op->origin, op->text ? op->text : "queued work", cause);
}

int stream_check(const struct stream *stream)
{
    if (stream->fault)
        return fail(EIO, "the stream has failed, and needs a reset: %s", stream->fault->cause);
    return 0;
}

int stream_admit(struct stream *stream)
{
    while (stream->pending >= STREAM_DEPTH)
        TRY(lock_wait());
    return stream_check(stream);
}

static int wait_until(const struct stream *stream, uint64_t number)
{
    while (stream->ops && stream->ops->number <= number)
        TRY(lock_wait());
    return 0;
}

/* What a stream had queued, and had lost, when a wait for it began. */
struct progress {
    struct stream *stream;
    uint64_t number, losses;
};

static int wait_for(struct progress progress)
{
    TRY(wait_until(progress.stream, progress.number));
    TRY(stream_check(progress.stream));
    return progress.stream->losses == progress.losses ? 0 : fail(EIO, "a reset dropped the work");
}

int stream_sync(struct stream *stream)
{
    return wait_for((struct progress){stream, stream->last_number, stream->losses});
}

static bool belongs(const struct stream *stream, const struct device *device, uid_t uid)
{
    return stream->device == device && stream->user && stream->user->uid == uid;
}

int streams_admit_homeless(const struct device *device, uid_t uid)
{
    for (;;) {
        unsigned count = 0;
        const struct stream *stream;
        DL_FOREACH (busy_streams, stream)
            count += stream->homeless && belongs(stream, device, uid);
        if (count < STREAM_DEPTH)
            return 0;
        TRY(lock_wait());
    }
}

int streams_sync(const struct device *device, uid_t uid)
{
    struct progress *awaited = NULL;
    size_t count = 0;
    struct stream *stream;
    DL_FOREACH (busy_streams, stream)
        if (belongs(stream, device, uid))
            *APPEND(awaited, count) =
                (struct progress){stream_ref(stream), stream->last_number, stream->losses};
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = wait_until(awaited[i].stream, awaited[i].number);
    for (size_t i = 0; i < count; i++) {
        result = result < 0 ? result : wait_for(awaited[i]);
        stream_unref(awaited[i].stream);
    }
    free(awaited);
    for (stream = abandoned_streams; stream && result != -EINTR; stream = stream->next_abandoned)
        if (belongs(stream, device, uid) && stream->fault && !stream->fault_told) {
            stream->fault_told = true;
            result = fail(EIO, "the work of a directory that is gone has failed: %s", stream->fault->cause);
        }
    DL_FOREACH2 (failed_streams, stream, next_failed)
        if (result == 0 && belongs(stream, device, uid) && !stream->homeless)
            result =
                fail(EIO, "a stream on the device has failed, and needs a reset: %s", stream->fault->cause);
    return result;
}

static bool has_dropped_work(const struct stream *stream)
{
    const struct op *op;
    DL_FOREACH (stream->ops, op)
        if (op->dropped)
            return true;
    return false;
}

int stream_reset(struct stream *stream)
{
    int ended = 0;
    const struct op *op;
    DL_FOREACH (stream->ops, op)
        ended += !op->vital && !op->dropped;
    stream->losses += ended > 0;
    ops_drop(stream);
    while (has_dropped_work(stream))
        TRY(lock_wait());
    if (stream->fault)
        stream->fault->cleared = true;
    forget_fault(stream);
    return ended;
}

/* Some buffer cannot be read because of its failure, or it still has work. */
static bool needs_a_reset(const struct stream *stream)
{
    return stream->ops || (stream->fault && stream->fault->refs > 1);
}

void stream_abandon(struct stream *stream)
{
    stream->homeless = true;
    stream->fault_told = stream->fault != NULL;
    log_clear(&stream->log);
    LL_PREPEND2(abandoned_streams, stream, next_abandoned);
    for (struct stream **link = &abandoned_streams; (stream = *link);)
        if (needs_a_reset(stream)) {
            link = &stream->next_abandoned;
        } else {
            *link = stream->next_abandoned;
            stream_unref(stream);
        }
}

int streams_reset_abandoned(const struct device *device, uid_t uid)
{
    struct stream **found = NULL;
    size_t count = 0;
    for (struct stream *stream = abandoned_streams; stream; stream = stream->next_abandoned)
        if (belongs(stream, device, uid))
            *APPEND(found, count) = stream_ref(stream);
    int ended = 0;
    for (size_t i = 0; i < count; i++) {
        int result = ended < 0 ? ended : stream_reset(found[i]);
        ended = result < 0 ? result : ended + result;
        stream_unref(found[i]);
    }
    free(found);
    return ended;
}
