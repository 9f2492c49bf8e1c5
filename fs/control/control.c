/* `.ctl`: gathering writes into lines, and what a failed line does to the rest. */
#include "fs/control/control.h"

#include "fs/control/commands.h"
#include "fs/tree/receipt.h"
#include "gpu/records/lock.h"

struct writer {
    uint64_t number, seen; /* its own, which replies go by; and that of the last reply that it has had */
    char *line;            /* what has come of an unfinished line */
    size_t length;
    uint64_t position; /* in the file, after the last write that succeeded */
    int refusal;       /* of a failed line, until its author closes the file */
    /* The process behind the last line that was looked at, or 0 once it has closed the file. */
    uint64_t author;
    bool strict;
};

void command_took_effect(const struct call *call)
{
    ((struct writer *)call->control->state)->length = 0;
    record_touch(call->control->id);
    receipt_amend()->step = call->line_end;
}

int command_strict(struct call *call)
{
    ((struct writer *)call->control->state)->strict = true;
    return 0;
}

static struct blob usage(void)
{
    struct blob text;
    FILE *out = blob_open(&text);
    commands_print(out);
    fclose(out);
    return text;
}

static int open_control(struct handle *handle)
{
    struct writer *writer = handle->state = NEW(struct writer);
    writer->number = log_new_writer(handle->user->sandbox);
    handle->state_size = (handle->flags & O_ACCMODE) == O_RDONLY ? 0 : LINE_MAX_BYTES;
    if ((handle->flags & O_ACCMODE) != O_WRONLY)
        handle->text = usage();
    return 0;
}

static void stat_control(struct node *node, struct stat *status)
{
    (void)node;
    static size_t usage_size;
    if (usage_size == 0) {
        AUTO(blob_clear) struct blob text = usage();
        usage_size = text.size;
    }
    status->st_size = (off_t)usage_size;
}

/* Runs what is pending together with `more`, if the line is complete, and then it ends at `end` of its write.
 * Only an interruption leaves it pending. */
static int run_line(struct handle *handle, const char *more, size_t size, bool complete, size_t end)
{
    struct writer *writer = handle->state;
    size_t length = writer->length + size, kept = MIN(length, LINE_MAX_BYTES + 1);
    writer->line = must(realloc(writer->line, kept + 1));
    memcpy(writer->line + writer->length, more, kept - writer->length);
    writer->line[kept] = '\0';
    AUTO_FREE char *copy = complete ? copy_text(writer->line) : NULL;
    struct call call = {handle->node->parent,     handle->user,
                        .control = handle,        .reply_to = writer->number,
                        .strict = writer->strict, .line = complete ? trim(copy) : writer->line,
                        .line_end = end};
    int result = 0;
    if (length > LINE_MAX_BYTES)
        result = fail(E2BIG, "a line is limited to %" PRIu64 " bytes", LINE_MAX_BYTES);
    else if (memchr(more, '\0', size))
        result = fail(EINVAL, "the line has a NUL byte: save commands as UTF-8 text");
    else if (complete && *call.line && *call.line != '#')
        result = command_run(&call);
    if (result < 0 && result != -EINTR)
        log_error(&user_state_get(handle->node->parent, handle->user->uid)->stream->log, call.reply_to,
                  call.line, error_text());
    if (result != -EINTR)
        writer->length = complete || result < 0 ? 0 : length;
    record_touch(handle->id);
    return result;
}

/* A line ends at LF or CR, so CRLF adds an empty one. */
static size_t line_length(const char *bytes, size_t size)
{
    size_t length = 0;
    while (length < size && bytes[length] != '\n' && bytes[length] != '\r')
        length++;
    return length;
}

/* bash's printf goes on after a failed line, and Python repeats the whole write, so the rest is refused too.
 * Only an interruption gives a short count, of the lines that have run. */
static ssize_t write_control(struct handle *handle, uint64_t offset, const char *bytes, size_t size)
{
    struct writer *writer = handle->state;
    for (size_t done = receipt()->step; done < size && !writer->refusal;) {
        size_t length = line_length(bytes + done, size - done);
        size_t end = done + length + 1;
        int result = run_line(handle, bytes + done, length, done + length < size, end);
        if (result == -EINTR && done == 0)
            return -EINTR;
        if (result == -EINTR) {
            writer->position = offset + done;
            return (ssize_t)done;
        }
        writer->refusal = result;
        writer->author = handle->process;
        done = receipt_amend()->step = end;
    }
    if (writer->refusal)
        return writer->refusal;
    writer->position = offset + size;
    record_touch(handle->id);
    return (ssize_t)size;
}

static int run_last_line(struct handle *handle)
{
    struct writer *writer = handle->state;
    int result = writer->length ? run_line(handle, "", 0, true, 0) : 0;
    writer->length = 0;
    return result;
}

static enum holding opener_holds(const struct handle *handle)
{
    uint64_t position = ((const struct writer *)handle->state)->position;
    lock_drop();
    enum holding holding = process_holds(handle->opener, handle->node->number, position);
    lock_take();
    return holding;
}

/* A shell closes a copy of its descriptor after each `printf … >&3`, which ends a refusal but not a line. It
 * also closes one around the `>&2` in `{ …; echo >&2; …; } > .ctl`, which ends neither. */
static int flush_control(struct handle *handle, bool last)
{
    struct writer *writer = handle->state;
    if (handle->process == writer->author &&
        !(writer->refusal && last && opener_holds(handle) == AS_OUTPUT)) {
        writer->refusal = 0;
        writer->author = 0;
        record_touch(handle->id);
    }
    if (!last || writer->author || writer->length == 0)
        return 0;
    return opener_holds(handle) == NOT_HELD ? run_last_line(handle) : 0;
}

static void release_control(struct handle *handle)
{
    struct writer *writer = handle->state;
    run_last_line(handle);
    free(writer->line);
    free(writer);
}

size_t control_replies(struct handle *handle, struct gpufs_replies *replies)
{
    struct writer *writer = handle->state;
    const struct user_state *state = user_state_find(handle->node->parent, handle->user->uid);
    if (receipt()->step)
        writer->seen = receipt()->step - 1;
    receipt_amend()->step = writer->seen + 1;
    record_touch(handle->id);
    if (state)
        replies->size = (uint32_t)log_collect(&state->stream->log, writer->number, &writer->seen,
                                              replies->text, sizeof replies->text);
    return replies->size;
}

static void code_writer(struct coder *coder, struct handle *handle)
{
    if (coder->reading)
        open_control(handle);
    struct writer *writer = handle->state;
    struct blob line = {writer->length ? writer->line : NULL, writer->length};
    CODE(coder, writer->number);
    CODE(coder, writer->seen);
    CODE(coder, writer->position);
    CODE(coder, writer->refusal);
    CODE(coder, writer->author);
    code_blob(coder, &line);
    CODE(coder, writer->strict);
    if (coder->reading) {
        writer->line = line.bytes;
        writer->length = line.size;
    }
}

/* Each lookup gives a node of its own, or else `reset` would wait on the kernel's lock behind another's
 * `sync`. */
const struct kind control_kind = {.per_lookup = true,
                                  .unstored = true,
                                  .stat = stat_control,
                                  .open = open_control,
                                  .write = write_control,
                                  .flush = flush_control,
                                  .release = release_control,
                                  .code_handle = code_writer};
