/* What a directory keeps for each user, made on first use. */
#pragma once

#include "fs/tree/node.h"
#include "gpu/order/stream.h"

struct session {
    uid_t uid;
    struct stream *stream;
    struct graph *capture; /* the graph between `begin` and `end` */
    void (*drop_capture)(struct graph *);
    struct session *next;
};

/* A session may go during any wait. Its stream is kept by reference. */
struct session *session_find(const struct node *directory, uid_t uid);
struct session *session_get(struct node *directory, uid_t uid);
void sessions_clear(struct node *directory);

/* Logs the calling thread's error for a user, in the stored directory at or above `node`. */
void session_log_error(struct node *node, uid_t uid, const char *request);
