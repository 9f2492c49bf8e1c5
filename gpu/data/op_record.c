/* The record of an op that has not ended. The next server queues them all again, in their order. An edit that
 * gives the same result however often it is begun is simply run. Any other op may be half done, so one stands
 * in for it that fails in its turn, and that marks its stream and its outputs as a worker's fault would. */
#include "gpu/data/edit.h"

#include "gpu/base/list.h"

static struct op *unqueued; /* those that were read */

static void code_uses(struct coder *coder, struct op *op)
{
    CODE_ARRAY(coder, op->uses, op->use_count);
    for (size_t i = 0; i < op->use_count; i++) {
        struct use *use = &op->uses[i];
        if (coder->reading)
            *use = (struct use){.end = ALL_BYTES, .op = op};
        CODE_REFERENCE(coder, use->storage);
        CODE(coder, use->access);
    }
}

static int code_op(struct coder *coder, void *object)
{
    struct op *op = coder->reading ? edit_nothing() : object;
    CODE_REFERENCE(coder, op->stream);
    CODE(coder, op->number);
    CODE(coder, op->vital);
    CODE(coder, op->reply_to);
    code_text(coder, &op->text);
    code_uses(coder, op);
    bool runs_again = code_edit(coder, op);
    if (coder->reading) {
        op->id = record_adopt(coder, op);
        op->cancelled = runs_again ? NULL : "the server was lost before the command had finished";
        DL_APPEND(unqueued, op);
    }
    return 0;
}

static int compare_numbers(const struct op *a, const struct op *b)
{
    return (a->number > b->number) - (a->number < b->number);
}

static struct device *stranding_device(const struct op *op)
{
    for (size_t i = 0; i < op->use_count; i++)
        if (op->uses[i].storage->stranded_by)
            return op->uses[i].storage->stranded_by;
    return NULL;
}

/* Such an op keeps its record, for a server that can run it. Its other storages must stay as they are until
 * then, so they are stranded too. Returns whether there was any. */
static bool put_stranded_aside(void)
{
    static struct op *aside;
    bool any = false;
    struct op *op, *next;
    DL_FOREACH_SAFE (unqueued, op, next) {
        struct device *device = stranding_device(op);
        if (!device)
            continue;
        for (size_t i = 0; i < op->use_count; i++)
            op->uses[i].storage->stranded_by = device;
        DL_DELETE(unqueued, op);
        DL_APPEND(aside, op);
        any = true;
    }
    return any;
}

/* The first call queues them all. */
static void resume_ops(void *unused)
{
    (void)unused;
    DL_SORT(unqueued, compare_numbers);
    while (put_stranded_aside())
        continue;
    for (struct op *op; (op = unqueued);) {
        struct stream *stream = op->stream;
        DL_DELETE(unqueued, op);
        op->stream = NULL;
        op->dropped = stream->fault && !op->vital;
        op_queue(op, stream);
        stream_unref(stream);
    }
}

const struct record_kind op_records = {OP_RECORD, 0, false, code_op, resume_ops};
