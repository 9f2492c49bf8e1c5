/* The table of commands, and checking a line against it. */
#include "fs/control/commands.h"

#include "fs/control/control.h"
#include "gpu/records/lock.h"

#define ANY (-1)

/* clang-format off */
static const struct command commands[] = {
    {"alloc", command_alloc, 3, 3, false, 0, {"layout", "memory"},
     "NAME TYPE SHAPE [layout=linear|pitched|array] [memory=device|pinned|managed]", "makes a shaped buffer"},
    {"reshape", command_reshape, 1, 3, false, 0, {"layout"},
     "NAME [TYPE SHAPE] [layout=linear|pitched|array]", "gives the same bytes a new meaning"},
    {"resize", command_resize, 2, 2, false, 0, {"fill"},
     "NAME SHAPE [fill=V]", "crops or pads; elements keep their coordinates"},
    {"reserve", command_reserve, 2, 2, false, 0, {0},
     "NAME SHAPE", "raises the capacity"},
    {"shrink", command_shrink, 1, 1, false, 0, {0},
     "NAME", "gives spare capacity back"},
    {"evict", command_evict, 1, 1, false, 0, {0},
     "NAME", "moves a buffer, or all under a directory, to host memory"},
    {"prefetch", command_prefetch, 1, 1, false, 0, {0},
     "NAME", "brings them back to the device"},
    {"fill", command_fill, 2, 2, false, IN_GRAPH, {0},
     "NAME V[,V...]", "sets every element, with one value or one for each channel"},
    {"copy", command_copy, 2, 2, false, IN_GRAPH, {"from", "to", "size"},
     "SRC DST [from=+X+Y+Z] [to=+X+Y+Z] [size=EXTENT]", "copies a buffer or a box, between any layouts and devices"},
    {"stack", command_stack, 2, ANY, false, IN_GRAPH, {0},
     "SRC... DST", "joins buffers along a new first axis; a SRC may be a pattern, such as frame_*"},
    {"append", command_append, 2, 2, false, IN_GRAPH, {0},
     "SRC DST", "adds one more along DST's first axis"},
    {"map", command_map, 0, 0, true, IN_GRAPH, {0},
     "OUT[:TYPE] = EXPR", "computes every element from a CUDA C expression"},
    {"strict", command_strict, 0, 0, false, WHILE_RECORDING | UNQUEUED, {0},
     "", "until this file is closed, refuses a map whose OUT would get another type than its first buffer's"},
    {"run", command_run_kernel, 1, ANY, false, IN_GRAPH, {"over", "threads", "grid", "block", "shared"},
     "FILE:KERNEL over=NAME|threads=N|grid=XxYxZ [block=XxYxZ] [shared=BYTES] [cooperative] [constant:SYMBOL=NAME]... ARG...",
     "launches a kernel"},
    {"compile", command_compile, 1, 1, false, 0, {0},
     "FILE", "compiles now, and logs each kernel's signature"},
    {"matmul", command_matmul, 3, 3, false, IN_GRAPH, {0},
     "A B OUT", "multiplies matrices"},
    {"transpose", command_transpose, 2, 2, false, IN_GRAPH, {0},
     "SRC DST", "swaps the last two axes"},
    {"reduce", command_reduce, 0, 0, true, IN_GRAPH, {0},
     "OUT[:TYPE] = OP(EXPR) [axis=N[,N...]] [keepdims] [q=Q]",
     "OP is sum mean std min max median quantile, one of those after nan as in nansum, argmin argmax any or all"},
    {"hist", command_hist, 2, 2, false, IN_GRAPH, {"bins", "range", "weights"},
     "NAME OUT [bins=N] [range=LO:HI] [weights=NAME]", "counts the finite values into equal bins, or sums their weights"},
    {"sort", command_sort, 2, 4, false, IN_GRAPH, {"axis"},
     "SRC DST [axis=N] [descending] [indices]", "sorts along an axis, or gives the indices that would"},
    {"cumsum", command_cumsum, 2, 2, false, IN_GRAPH, {"axis"},
     "SRC DST [axis=N]", "gives the running sums along an axis"},
    {"label", command_label, 2, 3, false, IN_GRAPH, {0},
     "MASK OUT [diagonal]", "numbers the connected regions, and logs their count"},
    {"fft", command_fft, 2, 3, false, IN_GRAPH, {"axis"},
     "SRC DST [inverse] [axis=N[,N...]]", "computes a Fourier transform, of all axes or some"},
    {"print", command_print, 0, 0, true, 0, {0},
     "EXPR", "waits, then logs a value or a small array; EXPR may also be what follows = in a reduce"},
    {"diff", command_diff, 2, 2, false, 0, {"rtol", "atol"},
     "A B [rtol=R] [atol=A]", "waits, then logs how two buffers differ, if they do"},
    {"png", command_png, 2, 3, false, 0, {"range", "cmap", "depth", "crop", "slice", "scale", "fit", "channels", "ignore"},
     "NAME FILE [range=LO:HI|auto] [cmap=gray|viridis|magma|turbo|coolwarm] [invert] [depth=8|16] [crop=WxH+X+Y] "
     "[slice=Z] [scale=linear|log] [fit=WxH] [channels=first|last] [ignore=V]",
     "waits, then replaces FILE with a picture"},
    {"points", command_points, 3, 3, true, 0, {0},
     "NAME FILE where EXPR", "waits, then replaces FILE with a line for each element where EXPR holds"},
    {"sync", command_sync, 0, 1, false, UNQUEUED, {0},
     "[device]", "waits for your work on this stream, or on the device"},
    {"record", command_record, 1, 1, false, 0, {0},
     "EVENT", "marks this point of the stream"},
    {"wait", command_wait, 1, 1, false, 0, {0},
     "EVENT", "holds this stream until the latest such mark"},
    {"elapsed", command_elapsed, 2, 2, false, 0, {0},
     "A B", "waits, then logs the milliseconds between two marks"},
    {"note", command_note, 0, 0, true, IN_GRAPH, {0},
     "TEXT", "logs TEXT when the stream gets there"},
    {"begin", command_begin, 1, 1, false, 0, {0},
     "GRAPH", "records the commands that follow, without running them"},
    {"end", command_end, 0, 0, false, WHILE_RECORDING | UNQUEUED, {0},
     "", "ends the recording"},
    {"replay", command_replay, 1, 2, false, 0, {0},
     "GRAPH [COUNT]", "launches a recording as one graph"},
    {"reset", command_reset, 0, 0, false, WHILE_RECORDING | UNQUEUED, {0},
     "", "drops your queued work on this stream, stops its kernel, and clears its failure"},
    {"forget", command_forget, 1, 1, false, UNQUEUED, {0},
     "NAME", "frees your event or graph of that name"},
    {"kill", command_kill, 1, 1, false, WHILE_RECORDING | UNQUEUED, {0},
     "USER|all", "stops a user's work on the device, and fails their busy streams; for others, only root may"},
};
/* clang-format on */

void commands_print(FILE *out)
{
    for (const struct command *command = commands; command < commands + COUNT(commands); command++)
        fprintf(out, "%s%s%s\n    %s\n", command->verb, *command->usage ? " " : "", command->usage,
                command->summary);
}

static int find_option(const struct command *command, const char *key, size_t length)
{
    for (int i = 0; i < OPTIONS_MAX && command->options[i]; i++)
        if (strlen(command->options[i]) == length && memcmp(command->options[i], key, length) == 0)
            return i;
    return -1;
}

const char *call_option(const struct call *call, const char *key)
{
    return call->options[find_option(call->command, key, strlen(key))];
}

int call_misused(const struct call *call, const char *problem, const char *word)
{
    const struct command *command = call->command;
    if (!*word)
        return fail(EINVAL, "%s; usage: %s %s", problem, command->verb, command->usage);
    return fail(EINVAL, "%s \"%s\"; usage: %s %s", problem, word, command->verb, command->usage);
}

char *call_keep(struct call *call, char *text)
{
    return *APPEND(call->kept, call->kept_count) = text;
}

int call_next_word(struct call *call, const char **cursor, const char *stops, struct word *word)
{
    TRY(word_next(cursor, stops, word));
    call_keep(call, word->text);
    return 0;
}

/* A word with "=" in it is a name only where one is still needed, or in quotes. `run` sorts out `constant:`.
 */
static int take_word(struct call *call, struct word word)
{
    const struct command *command = call->command;
    size_t key_length = strcspn(word.text, "=");
    bool is_option = word.text[key_length] && !word.quoted && !after_prefix(word.text, "constant:");
    int option = is_option ? find_option(command, word.text, key_length) : -1;
    if (option >= 0 && call->options[option])
        return call_misused(call, "repeated option", word.text);
    if (option >= 0) {
        call->options[option] = word.text + key_length + 1;
        return 0;
    }
    *APPEND(call->words, call->word_count) = word.text;
    if (is_option && call->word_count > (size_t)command->least)
        return call_misused(call, "unknown option", word.text);
    if (command->most != ANY && call->word_count > (size_t)command->most)
        return call_misused(call, "unexpected word", word.text);
    return 0;
}

static int parse(struct call *call, const char *line)
{
    struct word word;
    TRY(word_next(&line, "", &word));
    AUTO_FREE char *verb = word.text ?: copy_text("");
    const struct command *command = commands;
    while (*command->verb != *verb || strcmp(command->verb, verb) != 0)
        if (++command == commands + COUNT(commands))
            return fail(EINVAL, "unknown command \"%s\": read .ctl for the list", verb);
    call->command = command;
    while (*line && !(command->raw && call->word_count == (size_t)command->most)) {
        TRY(call_next_word(call, &line, "", &word));
        TRY(take_word(call, word));
    }
    call->rest = line;
    return call->word_count < (size_t)command->least ? call_misused(call, "too few words", "") : 0;
}

static void clear_words(struct call *call)
{
    memset(call->options, 0, sizeof call->options);
    while (call->kept_count > 0)
        free(call->kept[--call->kept_count]);
    free(call->kept);
    free(call->words);
    call->kept = call->words = NULL;
    call->word_count = 0;
}

int command_plan(struct call *call, const char *line)
{
    clear_words(call);
    TRY(parse(call, line));
    return call->command->run(call);
}

/* The old memory of a queued resize is free once that has run. Returns true if there was any. */
static bool wait_for_room(const struct stream *stream)
{
    lock_assert_held();
    for (bool waited = false;; waited = true) {
        const struct op *op = stream->ops;
        while (op && !op->vital)
            op = op->next;
        if (!op || lock_wait() < 0)
            return waited && !op;
    }
}

static int perform(struct call *call)
{
    enum command_flags flags = call->command->flags;
    const struct user_state *state = user_state_find(call->directory, call->user->uid);
    if (state && state->capture && !(flags & WHILE_RECORDING)) {
        if (!(flags & IN_GRAPH))
            return fail(
                EINVAL,
                "a graph cannot hold %s: it takes run, map, fill, copy, stack, append, matmul, transpose, "
                "reduce, hist, sort, cumsum, label, fft and note, until end or reset",
                call->command->verb);
        return graph_record(call);
    }
    TRY(call->command->run(call));
    if (!call->job)
        return 0;
    TRY(job_check(call->job));
    struct op *op = &call->job->op;
    call->job = NULL;
    return call_commit(call, op);
}

static int attempt(struct call *call)
{
    TRY(parse(call, call->line));
    if (call->command->flags & UNQUEUED)
        return perform(call);
    TRY(stream_enter(call->stream, call->user));
    int result = stream_admit(call->stream) ?: perform(call);
    stream_leave(call->stream);
    return result;
}

int command_run(const struct call *given)
{
    lock_assert_held();
    struct stream *stream = stream_ref(user_state_get(given->directory, given->user->uid)->stream);
    int result;
    do {
        struct call call = *given;
        assert(!call.kept && !call.words);
        call.stream = stream;
        result = attempt(&call);
        clear_words(&call);
        call_clear_operands(&call);
    } while (result == -ERESTART || (result == -ENOSPC && wait_for_room(stream)));
    stream_unref(stream);
    return result;
}
