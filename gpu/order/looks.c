/* Letting looks in between the rounds of a replay. */
#include "gpu/order/looks.h"

#include "gpu/order/stream.h"
#include "gpu/records/lock.h"

static _Thread_local bool looking;

void looks_begin(void)
{
    assert(!looking);
    looking = true;
}

void looks_end(void)
{
    looking = false;
}

bool thread_looks(void)
{
    return looking;
}

/* The replay is about to wait for the look, so the look must wait for nothing else, or there could be a
 * cycle. */
static bool waits_for_no_other(const struct use *look)
{
    const struct op *op = look->op;
    for (size_t i = 0; op && i < op->use_count; i++)
        if (&op->uses[i] != look && !use_may_go(&op->uses[i]))
            return false;
    return !op || (op == op->stream->ops && !op->gate);
}

/* A look behind a vital op knows the buffer by a form that the memory does not have yet. */
static bool let_in_before(struct use *writer)
{
    bool any = false;
    for (struct use *use = writer->next, *next; use && !(use->op && use->op->vital); use = next) {
        next = use->next;
        if (!use->looks || !waits_for_no_other(use))
            continue;
        use_overtake(use, writer);
        if (use->op)
            op_reconsider(use->op);
        any = true;
    }
    return any;
}

bool looks_let_in(struct op *op)
{
    lock_assert_held();
    bool any = false;
    for (size_t i = 0; i < op->use_count; i++)
        if (op->uses[i].access & WRITE && let_in_before(&op->uses[i]))
            any = true;
    if (any)
        lock_wake();
    return any;
}

void progress_print(const struct op *op, FILE *out)
{
    if (op && op->rounds > 1)
        fprintf(out, "progress %" PRIu64 "/%" PRIu64 "\n", op->rounds_done, op->rounds);
}
