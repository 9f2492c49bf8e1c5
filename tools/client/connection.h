/* A client's side of the protocol, for the command, the library and Python alike. A process has one
 * connection to each server for all its attachments, so that they cost no descriptors. A put, a load or a
 * save has its own, and what that has not committed goes with it. A child of fork() gives up its copies, and
 * the holds stay the parent's. */
#pragma once

#include "common/entries.h"

struct connection;

/* Hears of progress, and of each signal. A failure ends the wait, and the connection is then of no more use.
 */
struct watcher {
    int (*watch)(void *context, uint64_t done);
    void *context;
};

/* The memory behind some buffers. */
struct chunks {
    size_t count;
    struct chunk_file {
        int fd;
        uint64_t size;
    } * files;
};

struct answer {
    struct gpufs_reply reply; /* the last */
    int carried;              /* by that, or -1 */
    struct chunks chunks;     /* that follow it, for an attach */
};

#define NO_ANSWER ((struct answer){.carried = -1})
void answer_clear(struct answer *answer);

/* Whether an open file or directory is one of a gpufs mount. */
bool file_is_in_mount(int fd);
/* Fills in the rest of a pass that has its `wants`. */
int pass_take(int fd, struct gpufs_pass *pass);
/* Gives the one that is shared. */
int connection_get(const struct gpufs_pass *pass, struct connection **connection);
struct connection *connection_ref(struct connection *connection);
void connection_put(struct connection *connection);
/* Makes later attaches dial afresh. */
void connection_retire(struct connection *connection);

/* Gives a new one, whose requests show a ticket for the directory of `control`, which is its `.ctl`. */
int connection_open(int control, unsigned wants, struct watcher watcher, struct connection **connection);
/* Likewise, for a pass that has been taken. Its address stays good when its ticket has been used. */
int connection_dial(const struct gpufs_pass *pass, struct connection **connection);
int connection_socket(const struct connection *connection);
/* Makes the server drop all that it has for that, whoever still refers to it. It may be NULL. */
void connection_close(struct connection **connection);

/* Whether it came through fork(), and so belongs to another process. */
bool connection_inherited(const struct connection *connection);

/* Sends a request with `fd` or -1, and waits for its answer, which is cleared even after a failure. */
int connection_ask(struct connection *connection, struct gpufs_request request, int fd,
                   struct answer *answer);
/* The same, where the reply's `done` is all that matters: returns 1 if there is any. */
int connection_tell(struct connection *connection, struct gpufs_request request, int fd);
/* Whether a request failed because its server went, and took the ticket or the reply with it. */
bool server_was_lost(int result);
/* A name that is too long is still so when it has been cut to fit. */
struct gpufs_request request_named(enum gpufs_verb verb, const char *name);
