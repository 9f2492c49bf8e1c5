/* The commands about a stream itself: waiting for it, stopping it, and its notes and events. */
#include "fs/control/commands.h"

#include "fs/control/names.h"
#include "gpu/records/lock.h"
#include "gpu/worker/link.h"

#include <pwd.h>

int command_sync(struct call *call)
{
    if (call->word_count == 0)
        return stream_sync(call->stream);
    if (strcmp(call->words[0], "device") != 0)
        return call_misused(call, "unexpected word", call->words[0]);
    return streams_sync(call->stream->account);
}

int command_reset(struct call *call)
{
    struct user_state *state = user_state_get(call->directory, call->user->uid);
    struct graph *abandoned = state->capture;
    state->capture = NULL;
    record_touch(state->id);
    graph_unref(abandoned);
    int ended = stream_reset(call->stream);
    if (ended >= 0 && call->directory->parent == tree_root) {
        int more = streams_reset_abandoned(call->stream->account);
        ended = more < 0 ? more : ended + more;
    }
    if (ended > 0)
        call_log(call, "reset: stopped or dropped %d command%s", ended, ended > 1 ? "s" : "");
    return MIN(ended, 0);
}

/* Waits, since a name may be looked up over the network. */
static int find_user(const char *name, uid_t *uid)
{
    uint64_t number;
    if (parse_count("user", name, &number) == 0 && number <= UINT32_MAX) {
        *uid = (uid_t)number;
        return 0;
    }
    struct passwd entry, *found = NULL;
    char texts[16 * KIB];
    lock_drop_for_long();
    getpwnam_r(name, &entry, texts, sizeof texts, &found);
    lock_take();
    if (!found)
        return fail(ENOENT, "no user \"%s\": expected a name, a uid or all", name);
    *uid = found->pw_uid;
    return 0;
}

/* Their idle workers and their compilers go too, since a kernel on cpu can leave threads behind. */
int command_kill(struct call *call)
{
    bool all = strcmp(call->words[0], "all") == 0;
    uid_t uid = 0;
    if (call->user->has_part)
        return fail(
            EPERM,
            "kill reaches the whole device, and your container has only a part of the mount: use reset");
    if (!all)
        TRY(find_user(call->words[0], &uid));
    if (call->user->uid != 0 && (all || uid != call->user->uid))
        return fail(EPERM, "only root can stop another user's work");
    const struct device *device = call->stream->device;
    const char *cause =
        call->user->uid == 0 ? "root stopped the work with kill" : "the work was stopped with kill";
    int ended = 0;
    for (const struct account *account = device->accounts; account; account = account->next)
        if (all || account->uid == uid)
            ended += streams_fail(account, cause);
    for (struct worker *worker = workers; worker; worker = worker->next)
        if (worker->device == device && (all || worker->uid == uid))
            worker_end(worker, cause);
    call_log(call, "kill: stopped or dropped %d command%s", ended, ended == 1 ? "" : "s");
    return 0;
}

int command_note(struct call *call)
{
    if (!call->job)
        return call_commit(call, edit_note(call->rest));
    call->job->op.bytes += strlen(call->rest);
    *APPEND(call->job->notes, call->job->note_count) = copy_text(call->rest);
    return 0;
}

/* The worker takes the time, since only it has the device's clock. */
int command_record(struct call *call)
{
    TRY(name_admit(call, EVENT, call->words[0]));
    struct job *job = call_job(call);
    job->header.timed = true;
    job->op.mark = mark_new(call->stream);
    name_set(call, EVENT, call->words[0], mark_ref(job->op.mark));
    return 0;
}

static int find_mark(const struct call *call, const char *name, struct mark **mark)
{
    *mark = name_find(call, EVENT, name);
    return *mark ? 0 : fail(ENOENT, "no event \"%s\" has been recorded", name);
}

int command_wait(struct call *call)
{
    struct mark *mark;
    TRY(find_mark(call, call->words[0], &mark));
    struct op *op = edit_nothing();
    op->gate = mark_ref(mark);
    return call_commit(call, op);
}

static int log_elapsed(const struct call *call, const struct mark *first, const struct mark *second)
{
    while (!first->passed || !second->passed)
        TRY(lock_wait());
    if (!first->time || !second->time)
        return fail(EIO, "the stream failed or was reset before \"%s\"", call->words[first->time != 0]);
    call_log(call, "elapsed %s %s %.3f", call->words[0], call->words[1],
             (double)(int64_t)(second->time - first->time) / MILLISECOND);
    return 0;
}

int command_elapsed(struct call *call)
{
    struct mark *first, *second;
    TRY(find_mark(call, call->words[0], &first));
    TRY(find_mark(call, call->words[1], &second));
    int result = log_elapsed(call, mark_ref(first), mark_ref(second));
    mark_unref(first);
    mark_unref(second);
    return result;
}
