/* A call: one command on its way from words to queued work. A command finds its operands, takes what memory
 * it needs and builds an op, all of which may wait and none of which changes anything. Then it commits. If
 * an operand changed meanwhile, the commit fails with ERESTART and the command starts again. */
#pragma once

#include "fs/tree/path.h"
#include "fs/tree/user_state.h"
#include "gpu/base/words.h"
#include "gpu/data/change.h"
#include "gpu/operations/job.h"

#define LINE_MAX_BYTES (64 * KIB)
#define OPTIONS_MAX 9

struct operand {
    char *name;
    struct path path;       /* its node is NULL for a result that the commit will make */
    struct content content; /* as it was when it was found */
    uint64_t revision;
    enum access access; /* the rights that it takes; 0 for its shape alone */
    mode_t mode;        /* its buffer's, or what a missing result gets before the umask */
    bool made;
    unsigned mentions;     /* how often the call has asked for it by this name */
    bool grows;            /* by `append` */
    struct change *change; /* or NULL. The commit applies it, ahead of the call's ops */
    struct content lent;   /* a private copy for the worker, if it may not have the original */
    struct operand *whole; /* of NAME[...]: NAME's operand, which has the path, the revision and the rights */
    struct operand *prev, *next;
    UT_hash_handle hh;
};

/* The buffers that a graph's names stood for when it was recorded. */
struct binding {
    char *name;
    struct node *node;
    struct binding *next;
};

struct call {
    struct node *directory;
    struct user *user;
    struct stream *stream;
    struct handle *control; /* the open `.ctl` that the line came by */
    uint64_t reply_to;      /* its number in the log */
    bool strict;            /* it has sent `strict` */
    const char *line;
    size_t line_end; /* in its write */

    const struct command *command;
    char **words; /* those after the verb that are not options */
    size_t word_count;
    char *options[OPTIONS_MAX];
    const char *rest; /* for a command that takes the raw end of the line */
    char **kept;      /* the texts that these point to */
    size_t kept_count;

    struct operand *operands, *slices;
    struct operand *operands_by_name, *slices_by_name;
    struct job *job;
    const struct binding *bindings;
};

enum command_flags {
    IN_GRAPH = 1, /* a graph can record it */
    WHILE_RECORDING = 2,
    UNQUEUED = 4, /* needs no room in the queue, nor a stream that is well */
};

struct command {
    const char *verb;
    int (*run)(struct call *);
    int least, most; /* words. `most` is -1 for no limit. */
    bool raw;        /* the line after those words is `rest` */
    enum command_flags flags;
    const char *options[OPTIONS_MAX];
    const char *usage, *summary;
};

/* Waits. Runs one trimmed line, of a call that has its first group of fields but the stream. */
int command_run(const struct call *given);
/* Waits. Adds one line of a graph to the call's job. */
int command_plan(struct call *call, const char *line);

/* NULL if it was not given. */
const char *call_option(const struct call *call, const char *key);
/* Takes over a text, and frees it when the line is done. */
char *call_keep(struct call *call, char *text);
/* As word_next(), with a text that the call keeps. */
int call_next_word(struct call *call, const char **cursor, const char *stops, struct word *word);
/* Fails with the problem, the word if it is not empty, and the command's usage. */
int call_misused(const struct call *call, const char *problem, const char *word);
struct requester call_requester(const struct call *call);
#define call_log(call, ...) log_line(&(call)->stream->log, (call)->reply_to, __VA_ARGS__)

/* The rest wait. Operands belong to the call. */

/* Lets what was stored through a mapping reach a buffer. ERESTART if that is replaced meanwhile. */
int buffer_settle(struct node *node, const char *name);
/* Whether a name stands for a buffer. */
bool call_names_buffer(const struct call *call, const char *name);
/* A buffer that exists, and that the user may read or write as `access` says. */
int call_operand(struct call *call, const char *name, enum access access, struct operand **operand);
/* A buffer to write, which gets `form` if it is missing. With no form, `operand` is then NULL. */
int call_result(struct call *call, const char *name, const struct form *form, struct operand **operand);

/* The same three, for what also takes NAME[...]. The operand's form is then the slice's, and may be `sliced`.
 * A file that has the whole name wins, and a missing result is a slice only if its index holds : or ... */
bool call_names_slice(const struct call *call, const char *name);
int call_slice(struct call *call, const char *name, enum access access, struct operand **operand);
int call_result_slice(struct call *call, const char *name, const struct form *form, struct operand **operand);

/* The path of an operand's buffer. */
static inline const struct path *operand_path(const struct operand *operand)
{
    return &(operand->whole ?: operand)->path;
}

/* The call's job, made on first use. */
struct job *call_job(struct call *call);
/* Gives the content that a job may use for each operand, which holds the reference. Results are to be found
 * before this. */
int call_lend(struct call *call, struct operand *const *operands, size_t count, struct content *contents);
/* For work that the call waits for, and that is to wait only for what its buffers depend on: gives a new
 * stream, on which the copies that call_lend() planned are queued. */
int call_own_stream(struct call *call, struct stream **own);

/* Whether the operands and the rights to them are as they were. Does not wait. */
int call_check_unchanged(const struct call *call);
/* Makes the missing results, and submits `op`, which may be NULL and is taken over in any case. */
int call_commit(struct call *call, struct op *op);
/* Likewise for several ops, which are queued at one moment. */
int call_commit_all(struct call *call, struct op *const *ops, size_t count);
/* Marks the buffers that the call writes, and its line as done, before anything that may wait. */
void call_take_effect(struct call *call);
/* Tells the kernel of those buffers. */
void call_announce(struct call *call);
/* Gives an op the command's text, for the log. */
struct op *call_label(const struct call *call, struct op *op);
void call_clear_operands(struct call *call);

/* Whether the user may replace a plain buffer by that name; and doing so. */
int call_check_output(const struct call *call, const char *name);
int call_output(struct call *call, const char *name, const struct blob *bytes);
