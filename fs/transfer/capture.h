/* Capture: a tree's entries as they are at one moment, with a reference to each buffer. It is how every tree
 * leaves: for an attach, a save or an export. All of it is under the server's lock, and nothing waits. */
#pragma once

#include "common/entries.h"
#include "fs/tree/node.h"

struct captured {
    uint32_t number;   /* of its entry */
    struct node *node; /* or NULL, for memory that has no name */
    struct content content;
    uint64_t version; /* the buffer's */
};

struct capture {
    struct entries entries;
    struct captured *buffers; /* one for each GPUFS_BUFFER */
    size_t count;
};

enum capture_verdict {
    LEAVE_OUT,
    NAME_ONLY, /* as a GPUFS_APART, which tells no more than stat() does */
    TAKE,      /* and for a directory, go on to what is in it */
};

/* Is asked about each node that has not been taken, the top included, and gives a verdict or an error. It
 * must limit the depth. */
typedef int capture_rule(void *context, struct node *node, unsigned depth);

/* The top is a directory, or a buffer, which needs no rule. An error's message starts with the node's path.
 * The caller clears the capture even after a failure. */
int capture_tree(struct capture *capture, struct node *top, capture_rule *rule, void *context);
/* Adds a buffer that is in no tree. */
int capture_content(struct capture *capture, const struct content *content);
/* Lets go of the buffers, and keeps the entries. */
void capture_let_go(struct capture *capture);
void capture_clear(struct capture *capture);

/* A buffer's entry has no form at first, since that may change before its bytes are taken. */
void describe_node(struct gpufs_entry *entry, const struct node *node);
void describe_content(struct gpufs_entry *entry, const struct content *content);
