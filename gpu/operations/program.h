/* Programs: compiled kernels, cached in the server for each user and device so that they outlive a worker. */
#pragma once

#include "gpu/base/digest.h"
#include "gpu/order/stream.h"
#include "gpu/worker/messages.h"
#include "gpu/worker/signature.h"
#include "gpu/worker/traits.h"

#include <uthash.h>

struct program {
    int refs;
    uint64_t id;
    struct blob image; /* as SAY_LOAD carries it */
    bool prints;
    unsigned traits;        /* of enum trait */
    char host_function[16]; /* one that it calls and that no GPU has, or "" */
    char *types;            /* the parameters' types; or with no kernel named, a line for each kernel */
    struct signature signature;

    struct charge charge; /* once it has left the cache, and only queued work keeps it */
    struct program_key {
        struct digest digest;
        uint64_t uid, sandbox;
        const struct device *device;
        /* Streams run side by side, so each has its own copy of the variables that launches fill. */
        const struct stream *stream;
    } key;
    UT_hash_handle hh;
};

/* Who wants work done, and so where its output is logged. */
struct requester {
    struct stream *stream;
    uint64_t reply_to;
};

/* Waits. Compiles if need be, in the user's compiler process, whose words go to the log. */
int program_get(struct requester requester, enum source_kind kind, const struct blob *source,
                const char *kernel, struct program **program);
/* Its two halves, for a source that takes longer to write than to tell apart. `digest` is of all that the
 * source is made from. The first gives NULL if the second is needed. */
struct program *program_find(struct requester requester, struct digest digest, const char *kernel);
int program_make(struct requester requester, struct digest digest, enum source_kind kind,
                 const struct blob *source, const char *kernel, struct program **program);
/* Waits. Adds a file to the source that changes whenever its headers on the host do, so that no cache gives
 * a program of the old ones. */
int program_note_host_headers(const struct stream *stream, struct blob *source);
void program_unref(struct program *program);

/* Takes apart a compiler's answer. `words` points into it. */
int program_parse(const struct blob *answer, struct program *program, const char **words);
