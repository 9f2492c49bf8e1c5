/* Streams: their lifetime, their failure, and who may queue work on them. Waiting for them is in sync.c. */
#include "gpu/order/stream.h"

#include "gpu/base/list.h"
#include "gpu/records/lock.h"

bool streams_draining;

static void stream_init(struct stream *stream, struct account *account, uint32_t id)
{
    stream->id = stream->log.id = id;
    stream->device = account->device;
    stream->account = account;
    stream->log.quota = account->quota;
    quota_add(account->quota, QUOTA_MEMORY, sizeof *stream);
    stream_ref(stream);
}

struct stream *stream_for(struct device *device, uid_t uid)
{
    struct stream *stream = NEW(struct stream);
    stream_init(stream, device_account(device, uid), record_new(STREAM_RECORD, stream));
    return stream;
}

struct stream *stream_new(struct device *device, struct user *user)
{
    struct stream *stream = stream_for(device, user ? user->uid : lock_context()->uid);
    stream->user = user ? user_ref(user) : NULL;
    stream->homeless = true;
    return stream;
}

struct stream *stream_ref(struct stream *stream)
{
    lock_assert_held();
    stream->refs++;
    return stream;
}

void stream_unref(struct stream *stream)
{
    if (!stream || --stream->refs > 0)
        return;
    assert(lock_is_held() && stream->homeless && !stream->ops);
    quota_add(stream->account->quota, QUOTA_MEMORY, -(int64_t)sizeof *stream);
    fault_unref(stream->fault);
    log_clear(&stream->log);
    record_drop(&stream->id);
    blob_clear(&stream->result);
    user_unref(stream->user);
    free(stream);
}

void stream_got_busy(struct stream *stream)
{
    stream_ref(stream);
    DL_APPEND(stream->account->busy_streams, stream);
    stream->account->busy_homeless += stream->homeless;
}

void stream_went_idle(struct stream *stream)
{
    assert(stream->pending == 0 && stream->sent == 0);
    DL_DELETE(stream->account->busy_streams, stream);
    stream->account->busy_homeless -= stream->homeless;
    stream_unref(stream);
}

/* The buffers that bear a homeless stream's fault outlive the stream, so the account's next reset clears it.
 */
static void leave_fault_to_account(const struct stream *stream)
{
    stream->fault->ends_at_reset = stream->account->resets + 1;
    record_touch(stream->fault->id);
}

void stream_fail(struct stream *stream, const struct op *op, const char *cause)
{
    struct account *account = stream->account;
    assert(!stream->fault);
    stream->fault = fault_new(cause, account);
    stream->losses++;
    record_touch(stream->id);
    record_touch(account->id);
    stream->device->faults++;
    log_error(&stream->log, op->reply_to, op->text ? op->text : "queued work", cause);
    if (stream->homeless)
        leave_fault_to_account(stream);
    else
        DL_APPEND2(account->failed_streams, stream, prev_failed, next_failed);
    if (stream->abandoned && !account->untold_failure)
        account->untold_failure = copy_text(cause);
}

void stream_abandon(struct stream *stream)
{
    assert(!stream->homeless);
    stream->homeless = stream->abandoned = true;
    record_touch(stream->id);
    stream->account->busy_homeless += stream->ops != NULL;
    if (stream->fault) {
        DL_DELETE2(stream->account->failed_streams, stream, prev_failed, next_failed);
        leave_fault_to_account(stream);
    }
    log_clear(&stream->log);
    stream_unref(stream);
}

const struct account *streams_find_busy(void)
{
    for (size_t i = 0; i < device_count; i++)
        for (const struct account *account = devices[i]->accounts; account; account = account->next)
            if (account->busy_streams)
                return account;
    return NULL;
}

int stream_check(const struct stream *stream)
{
    if (stream->fault)
        return fail(EIO, "the stream has failed, and needs a reset: %s", stream->fault->cause);
    return 0;
}

/* The stream's own work gives memory back as it ends, so that is worth waiting for too. */
int stream_admit(struct stream *stream)
{
    const struct quota *quota = stream->account->quota;
    lock_assert_held();
    while (streams_draining || stream->pending >= STREAM_DEPTH ||
           (stream->ops && quota_check(quota, QUOTA_MEMORY, 0) < 0))
        TRY(lock_wait());
    TRY(quota_check(quota, QUOTA_MEMORY, 0));
    TRY(device_check_present(stream->device));
    return stream_check(stream);
}

int streams_admit_homeless(const struct account *account)
{
    while (streams_draining || account->busy_homeless >= STREAM_DEPTH)
        TRY(lock_wait());
    return quota_check(account->quota, QUOTA_MEMORY, 0);
}

static bool works_for(const struct stream *stream, const struct user *user)
{
    return stream->user && stream->user->sandbox == user->sandbox;
}

int stream_enter(struct stream *stream, struct user *user)
{
    lock_assert_held();
    while (stream->user && (stream->ops || stream->entered) && (stream->rivals || !works_for(stream, user))) {
        bool rival = !works_for(stream, user);
        stream->rivals += rival;
        int result = lock_wait();
        stream->rivals -= rival;
        TRY(result);
    }
    if (!works_for(stream, user)) {
        user_unref(stream->user);
        stream->user = user_ref(user);
    }
    stream->entered++;
    return 0;
}

void stream_leave(struct stream *stream)
{
    if (--stream->entered == 0 && stream->rivals)
        lock_wake();
}

static int code_stream(struct coder *coder, void *object)
{
    struct stream *stream = object;
    CODE_ID(coder, stream->account);
    CODE(coder, stream->homeless);
    CODE(coder, stream->abandoned);
    CODE_REFERENCE(coder, stream->fault);
    CODE(coder, stream->log.last_number);
    CODE(coder, stream->log.dropped_number);
    CODE(coder, stream->log.dropped_reply_to);
    if (!coder->reading)
        return 0;
    stream_init(stream, stream->account, coder->id);
    if (stream->fault && !stream->homeless)
        DL_APPEND2(stream->account->failed_streams, stream, prev_failed, next_failed);
    return 0;
}

static void resume_stream(void *stream)
{
    stream_unref(stream);
}

const struct record_kind stream_records = {STREAM_RECORD, sizeof(struct stream), false, code_stream,
                                           resume_stream};
