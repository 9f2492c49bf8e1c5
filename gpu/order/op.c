/* The scheduler: when each op runs, on which thread, and what its failure does. */
#include "gpu/order/op.h"

#include "gpu/base/list.h"
#include "gpu/base/threads.h"
#include "gpu/order/guests.h"
#include "gpu/order/stream.h"
#include "gpu/records/lock.h"

#include <semaphore.h>

#define SENT_MAX 64
#define THREADS_MAX 32

static struct op *ready, *parked;
static unsigned threads, idle_threads;
static sem_t work_arrived;
static uint64_t last_number;

struct mark *mark_new(struct stream *stream)
{
    struct mark *mark = NEW(struct mark);
    mark->id = record_new(MARK_RECORD, mark);
    mark->stream = stream_ref(stream);
    return mark_ref(mark);
}

struct mark *mark_ref(struct mark *mark)
{
    mark->refs++;
    return mark;
}

void mark_unref(struct mark *mark)
{
    if (mark && --mark->refs == 0) {
        stream_unref(mark->stream);
        record_drop(&mark->id);
        free(mark);
    }
}

/* One that had not been reached never will be, and has no time. */
static int code_mark(struct coder *coder, void *object)
{
    struct mark *mark = object;
    CODE_REFERENCE(coder, mark->stream);
    CODE(coder, mark->time);
    if (coder->reading)
        *mark = (struct mark){
            .id = coder->id, .refs = 1, .passed = true, .time = mark->time, .stream = mark->stream};
    return 0;
}

static void resume_mark(void *mark)
{
    mark_unref(mark);
}

const struct record_kind mark_records = {MARK_RECORD, sizeof(struct mark), false, code_mark, resume_mark};

void op_use_new(struct op *op, struct storage *storage, enum access access)
{
    *APPEND(op->uses, op->use_count) =
        (struct use){.storage = storage_ref(storage), .access = access, .end = ALL_BYTES, .op = op};
}

size_t op_use(struct op *op, struct storage *storage, enum access access)
{
    size_t place = 0;
    while (place < op->use_count && op->uses[place].storage != storage)
        place++;
    if (place == op->use_count)
        op_use_new(op, storage, access);
    /* Whether the old bytes matter is settled by the first step that touches them. */
    op->uses[place].access |= access & WRITE;
    return place;
}

void op_use_content(struct op *op, const struct content *content, enum access access)
{
    size_t place = op_use(op, content->storage, access);
    op->uses[place].span = MAX(op->uses[place].span, form_span(&content->form));
}

void op_discard(struct op *op)
{
    for (size_t i = 0; i < op->use_count; i++)
        storage_unref(op->uses[i].storage);
    free(op->uses);
    free(op->text);
    mark_unref(op->mark);
    mark_unref(op->gate);
    op->kind->destroy(op);
}

bool op_may_follow(const struct op *later, const struct op *earlier)
{
    /* A guest stays here, where it can be moved out of the owner's way without stopping its worker. */
    return later && earlier && later->remote && !later->guest && earlier->state == OP_SENT &&
           earlier->rounds_sent == earlier->rounds && !earlier->clears_a_fault &&
           later->stream == earlier->stream;
}

static bool may_run(const struct op *op)
{
    const struct stream *stream = op->stream;
    if (op->state != OP_QUEUED || (op->gate && !op->gate->passed && !op->dropped))
        return false;
    if (op != stream->ops && (!op_may_follow(op, op->prev) || stream->sent >= SENT_MAX))
        return false;
    for (size_t i = 0; i < op->use_count; i++)
        if (!use_may_go(&op->uses[i]))
            return false;
    return true;
}

/* NULL clears them. No op touches a stranded storage, so that keeps its bytes and its faults. */
static void set_output_faults(const struct op *op, struct fault *fault)
{
    for (size_t i = 0; i < op->use_count; i++) {
        struct storage *storage = op->uses[i].storage;
        if (!(op->uses[i].access & WRITE) || storage->stranded_by)
            continue;
        if (fault)
            storage_add_fault(storage, fault);
        else
            storage_clear_faults(storage);
    }
}

static void reconsider_stream(const struct stream *stream)
{
    struct op *op = stream->ops;
    while (op && op->state == OP_SENT)
        op = op->next;
    if (op)
        op_reconsider(op);
}

static void unpark(struct op *op)
{
    if (op->prev_parked)
        DL_DELETE2(parked, op, prev_parked, next_parked);
    op->prev_parked = NULL;
}

void ops_retry_parked(void)
{
    for (struct op *op; (op = parked);) {
        unpark(op);
        op_reconsider(op);
    }
}

static void retire(struct op *op)
{
    lock_assert_held();
    unpark(op);
    struct stream *stream = op->stream;
    struct op *gated;
    DL_DELETE(stream->ops, op);
    record_drop(&op->id);
    stream->pending--;
    stream->sent -= op->state == OP_SENT;
    charge_clear(&op->charge);
    uses_end(op->uses, op->use_count);
    if (op->gate)
        DL_DELETE2(op->gate->gated, op, prev_gated, next_gated);
    if (op->mark) {
        op->mark->passed = true;
        record_touch(op->mark->id);
        DL_FOREACH2 (op->mark->gated, gated, next_gated)
            op_reconsider(gated);
    }
    reconsider_stream(stream);
    op_discard(op);
    if (!stream->ops)
        stream_went_idle(stream);
    lock_wake();
}

/* After a failure, dropped ops still take their turns, and mark their outputs only then. Done any sooner,
 * that would be undone by earlier work on those outputs. */
static void mark_dropped(struct stream *stream)
{
    struct op *op;
    DL_FOREACH (stream->ops, op)
        op->dropped = !op->vital;
}

/* From the newest, so that no op becomes ready by the going of the one before it. */
void ops_drop(struct stream *stream)
{
    mark_dropped(stream);
    for (struct op *op = stream->ops ? stream->ops->prev : NULL, *earlier; op; op = earlier) {
        earlier = op == stream->ops ? NULL : op->prev;
        if (op->dropped && op->state == OP_QUEUED)
            retire(op);
    }
    if (stream->ops && stream->ops->state == OP_SENT)
        stream->ops->kind->stop(stream->ops, "the worker was stopped by a reset of another stream");
}

void ops_fail(struct stream *stream, const char *cause)
{
    const struct op *op = stream->ops;
    while (op && (op->vital || op->dropped))
        op = op->next;
    if (op && !stream->fault)
        stream_fail(stream, op, cause);
    mark_dropped(stream);
    reconsider_stream(stream);
    if (stream->ops && stream->ops->state == OP_SENT)
        stream->ops->kind->stop(stream->ops, cause);
}

void op_replace_storage(struct use *use, struct storage *storage)
{
    assert(use->op->state == OP_QUEUED && !use->op->vital);
    use_end(use);
    storage_unref(use->storage);
    use->storage = storage_ref(storage);
    record_touch(use->op->id);
    use_join(use);
    op_reconsider(use->op);
}

/* One that is running in the server ends soon by itself. */
void op_cancel(struct use *use, const char *cause)
{
    struct op *op = use->op;
    if (op->state == OP_SENT) {
        op->kind->stop(op, cause);
    } else if (op->state == OP_QUEUED) {
        struct storage *nothing = storage_new(storage_device(use->storage), use->claim.uid);
        op->cancelled = cause;
        op_replace_storage(use, nothing);
        storage_unref(nothing);
    }
}

void op_finish(struct op *op, const char *cause)
{
    struct stream *stream = op->stream;
    if (cause && !op->dropped && !stream->fault) {
        stream_fail(stream, op, cause);
        mark_dropped(stream);
    }
    if (cause && stream->fault)
        set_output_faults(op, stream->fault);
    else if (!cause && op->clears_a_fault)
        set_output_faults(op, NULL);
    retire(op);
}

void op_sent(struct op *op)
{
    op->stream->sent += op->state != OP_SENT;
    op->state = OP_SENT;
    if (op->next)
        op_reconsider(op->next);
}

void op_pause(struct op *op)
{
    assert(op->state == OP_SENT && op->stream->sent == 1);
    op->state = OP_QUEUED;
    op->stream->sent = 0;
    for (size_t i = 0; i < op->use_count; i++)
        residence_deactivate(&op->uses[i]);
    op_reconsider(op);
}

/* Bad data fails an op that reads it, but a vital op carries it along. An output's old fault stays until the
 * op has succeeded, since it may yet be dropped. */
static int check_inputs(struct op *op)
{
    const struct storage *carried = NULL;
    for (size_t i = 0; i < op->use_count; i++) {
        const struct use *use = &op->uses[i];
        TRY(storage_check_holds(use->storage, use->span));
        if (use->access & READ && op->vital)
            carried = use->storage;
        else if (use->access & READ)
            TRY(storage_check_readable(use->storage));
        else if (storage_fault(use->storage))
            op->clears_a_fault = true;
    }
    for (size_t i = 0; carried && i < op->use_count; i++)
        storage_copy_faults(op->uses[i].storage, carried);
    return 0;
}

/* A worker needs its storages on the device. The server's own commands bring them back where that is easy. */
static enum residence residence_for(const struct op *op)
{
    if (op->moves_to != ANYWHERE)
        return op->moves_to;
    return op->vital ? ANYWHERE : ON_DEVICE;
}

static int find_residence(struct op *op)
{
    int result;
    uint64_t seen;
    do {
        seen = residence_chances();
        result = residence_try(op->uses, op->use_count, residence_for(op));
        if (result < 0 && !op->remote && op->moves_to == ANYWHERE)
            result = residence_try(op->uses, op->use_count, ANYWHERE);
    } while (result == -EBUSY_FOR_NOW && seen != residence_chances() && !op->dropped);
    return result;
}

static int check_wanted(const struct op *op)
{
    if (op->dropped)
        return fail(ECANCELED, "dropped");
    if (op->cancelled)
        return fail(ECANCELED, "%s", op->cancelled);
    return 0;
}

static int check_reachable(const struct op *op)
{
    for (size_t i = 0; i < op->use_count; i++)
        TRY(storage_check_reachable(op->uses[i].storage));
    return 0;
}

static int gather_storages(struct op *op)
{
    TRY(check_wanted(op));
    TRY(check_reachable(op));
    return find_residence(op);
}

static int perform(struct op *op)
{
    residence_activate(op->uses, op->use_count);
    for (size_t i = 0; i < op->use_count; i++)
        storage_await_transfers(op->uses[i].storage, 0, ALL_BYTES, op->uses[i].access & WRITE);
    TRY(check_wanted(op));
    TRY(check_inputs(op));
    for (size_t i = 0; !op->remote && i < op->use_count; i++)
        use_start(&op->uses[i]);
    if (op->moves_to == ON_DEVICE)
        residence_rouse(op->uses, op->use_count);
    return op->kind->run(op);
}

/* If the submitter `hears` of a failure, that is returned, and the stream goes on. */
static int run(struct op *op, bool hears)
{
    assert(lock_is_held() && op->state == OP_RUNNING);
    int result = gather_storages(op);
    if (result == -EBUSY_FOR_NOW && !op->dropped) {
        assert(!hears);
        op->state = OP_QUEUED;
        DL_APPEND2(parked, op, prev_parked, next_parked);
        return 0;
    }
    if (result == 0)
        result = perform(op);
    if (result < 0 && hears) {
        retire(op);
        return result;
    }
    if (result < 0 || !op->remote)
        op_finish(op, result < 0 ? error_text() : NULL);
    return 0;
}

static void *run_ready_ops(void *unused)
{
    lock_take();
    for (;;) {
        for (struct op *op; (op = ready);) {
            DL_DELETE2(ready, op, prev_ready, next_ready);
            lock_set_context(NULL);
            run(op, false);
        }
        idle_threads++;
        lock_drop();
        while (sem_wait(&work_arrived) < 0)
            continue;
        lock_take();
    }
    return unused;
}

int ops_start(void)
{
    sem_init(&work_arrived, 0, 0);
    threads = 1;
    TRY(thread_start(run_ready_ops, NULL));
    TRY(residence_start());
    return guests_start();
}

void op_reconsider(struct op *op)
{
    if (!may_run(op))
        return;
    unpark(op);
    op->state = OP_RUNNING;
    DL_APPEND2(ready, op, prev_ready, next_ready);
    if (idle_threads > 0) {
        idle_threads--;
        sem_post(&work_arrived);
    } else if (threads < THREADS_MAX && thread_start(run_ready_ops, NULL) == 0) {
        threads++;
    }
}

static void enqueue(struct op *op, struct stream *stream)
{
    assert(lock_is_held() && !op->stream);
    if (!op->id)
        op->id = record_new(OP_RECORD, op);
    record_touch(op->id);
    op->stream = stream;
    op->number = stream->last_number = ++last_number;
    if (!stream->ops)
        stream_got_busy(stream);
    DL_APPEND(stream->ops, op);
    stream->pending++;
    charge_force(&op->charge, stream->account->uid, QUOTA_MEMORY,
                 op->bytes + op->use_count * sizeof *op->uses + (op->text ? strlen(op->text) : 0));
    if (op->gate)
        DL_APPEND2(op->gate->gated, op, prev_gated, next_gated);
    for (size_t i = 0; i < op->use_count; i++) {
        use_join(&op->uses[i]);
        if (use_is_guest(&op->uses[i]))
            op->guest = true;
    }
}

void op_queue(struct op *op, struct stream *stream)
{
    enqueue(op, stream);
    op_reconsider(op);
}

int op_prepare(struct op *op, struct stream *stream)
{
    TRY(check_reachable(op));
    if (!op->remote || residence_is_ready(op->uses, op->use_count, ON_DEVICE) ||
        (stream->ops && residence_will_fit(op->uses, op->use_count)))
        return 0;
    TRY(stream_sync(stream));
    int result = residence_try(op->uses, op->use_count, ON_DEVICE);
    return result == -EBUSY_FOR_NOW ? 0 : result;
}

int op_submit(struct op *op, struct stream *stream)
{
    if (op->vital && check_reachable(op) < 0) {
        op_discard(op);
        return -ENODEV;
    }
    enqueue(op, stream);
    if (!op->quick || !may_run(op) || !residence_is_ready(op->uses, op->use_count, residence_for(op))) {
        op_reconsider(op);
        return 0;
    }
    op->state = OP_RUNNING;
    return run(op, op->vital);
}
