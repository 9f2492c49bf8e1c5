/* A directory's `.log`. An open sees the lines of that moment, up to an end of file, so `cat` always ends. A
 * read after that gets the lines that have come since, which lets `tail -f` follow. */
#include "fs/status/status.h"

#include "fs/tree/file.h"
#include "fs/tree/user_state.h"
#include "gpu/records/lock.h"

/* The handle's `text` is the newest part of what it has been given. */
struct follower {
    uint64_t start; /* of that text, in the file */
    uint64_t seen;  /* the number of its last line */
    bool ended;     /* the last read met the end */
    uint64_t told;  /* the size that `stat` last gave */
};

static const struct log *log_of(const struct node *node, uid_t uid)
{
    static const struct log empty;
    const struct user_state *mine = user_state_find(node->parent, uid);
    return mine ? &mine->stream->log : &empty;
}

/* Takes the lines after number `seen` for the text at `start`. */
static int take_lines(struct handle *handle, uint64_t start, uint64_t seen)
{
    const struct log *log = log_of(handle->node, handle->user->uid);
    struct follower *follower = handle->state;
    AUTO(blob_clear) struct blob text = {0};
    FILE *out = blob_open(&text);
    log_print(log, seen, handle->user->sandbox, out);
    TRY(blob_close(out));
    TRY(handle_replace_text(handle, &text, QUOTA_OPEN));
    follower->start = start;
    follower->seen = log->last_number;
    return 0;
}

static int open_log(struct handle *handle)
{
    handle->state = NEW(struct follower);
    return take_lines(handle, 0, 0);
}

static uint64_t unseen_bytes(const struct handle *handle)
{
    const struct follower *follower = handle->state;
    return log_bytes(log_of(handle->node, handle->user->uid), follower->seen, handle->user->sandbox);
}

static int read_log(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    struct follower *follower = handle->state;
    uint64_t end = follower->start + handle->text.size;
    bool wants_more = offset >= end && (follower->ended || offset < follower->told);
    if (offset < follower->start)
        TRY(take_lines(handle, 0, 0));
    else if (wants_more && unseen_bytes(handle) > 0)
        TRY(take_lines(handle, end, follower->seen));
    bool ended = offset >= follower->start + handle->text.size;
    if (ended != follower->ended)
        record_touch(handle->id);
    follower->ended = ended;
    sink_deliver(sink, &handle->text, offset - follower->start, size);
    return 0;
}

/* `tail` reads only when the size changes, and starts again if it falls below what it has read. Each lookup
 * gives a node of its own, so the size can be that of one handle. */
static void stat_log(struct node *node, struct stat *status)
{
    const struct handle *handle = node->handles;
    if (!handle) {
        status->st_size = (off_t)log_bytes(log_of(node, lock_context()->uid), 0, 0);
        return;
    }
    struct follower *follower = handle->state;
    follower->told = follower->start + handle->text.size + unseen_bytes(handle);
    status->st_size = (off_t)follower->told;
}

static void release_log(struct handle *handle)
{
    free(handle->state);
}

static void code_follower(struct coder *coder, struct handle *handle)
{
    if (coder->reading)
        handle->state = NEW(struct follower);
    struct follower *follower = handle->state;
    code_blob(coder, &handle->text);
    CODE(coder, follower->start);
    CODE(coder, follower->seen);
    CODE(coder, follower->ended);
}

const struct kind log_kind = {.per_lookup = true,
                              .unstored = true,
                              .grows = true,
                              .stat = stat_log,
                              .open = open_log,
                              .read = read_log,
                              .release = release_log,
                              .code_handle = code_follower};
