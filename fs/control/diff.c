/* The command `diff`, which `gpufs diff` sends for each pair of buffers. */
#include "fs/control/commands.h"

#include "gpu/operations/difference.h"

/* What is on another device comes over as a private copy. */
static int bring(struct call *call, struct operand *operand, struct content *content)
{
    const struct content *lent = &operand->lent;
    struct form form = form_make(operand->content.form.type, &operand->content.form.shape, LINEAR);
    if (path_device(&(operand->whole ?: operand)->path) == call->stream->device)
        TRY(call_lend(call, operand, &lent));
    else if (!lent->storage)
        TRY(content_create(call->stream->device, call->user->uid, &form, &operand->lent));
    *content = *lent;
    return 0;
}

/* As in `points`, the work has a stream of its own, and waits only for what its buffers depend on. */
static int compare(struct call *call, FILE *out)
{
    struct tolerance tolerance;
    struct operand *operands[2];
    struct content both[2];
    TRY(tolerance_parse("rtol", call_option(call, "rtol") ?: "0", &tolerance.relative));
    TRY(tolerance_parse("atol", call_option(call, "atol") ?: "0", &tolerance.absolute));
    for (size_t i = 0; i < 2; i++)
        TRY(call_slice(call, call->words[i], READ, &operands[i]));
    if (!difference_comparable(&operands[0]->content.form, &operands[1]->content.form, out))
        return 0;
    for (size_t i = 0; i < 2; i++)
        TRY(bring(call, operands[i], &both[i]));
    TRY(call_check_unchanged(call));
    struct stream *own = stream_new(call->stream->device, call->user);
    call_copy_lent(call, own);
    int result = difference_print(call_requester(call), own, both, tolerance, out);
    stream_unref(own);
    return result;
}

int command_diff(struct call *call)
{
    struct blob text;
    FILE *out = blob_open(&text);
    int result = compare(call, out);
    fclose(out);
    if (result == 0 && text.size > 0)
        log_line(&call->stream->log, call->origin, "diff %.200s %.200s: %s", call->words[0], call->words[1],
                 text.bytes);
    blob_clear(&text);
    return result;
}
