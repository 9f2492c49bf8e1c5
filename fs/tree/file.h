/* Open files, and changes to a node's attributes. All of these may wait. */
#pragma once

#include "fs/tree/node.h"

/* What `stat` says of a file whose text cannot be made. tar would not open an empty one, and so would never
 * hear why. */
#define UNKNOWN_TEXT_SIZE 4096

/* Takes over `user`, which is NULL for a buffer. */
int file_open(struct node *node, int flags, struct user *user, pid_t opener, struct handle **opened);
int file_read(struct handle *handle, uint64_t offset, size_t size, struct sink sink);
/* Learns the size of a file that stores no bytes. It is that of what the caller has open, or else of a
 * *probe*, which is a handle with O_PATH that lasts for this call. */
int node_measure(struct node *node, const struct caller *caller);
/* The `measure` of a file whose bytes are all in its handle's `text`. Does not wait. */
int file_measure_text(struct handle *handle);
/* For anything but a buffer. */
ssize_t file_write(struct handle *handle, uint64_t process, uint64_t offset, const char *bytes, size_t size);
int file_flush(struct handle *handle, uint64_t process, bool last);
void file_release(struct handle *handle);
/* One of a node's open files that has these of R_OK and W_OK, and is not being released. Does not wait. */
struct handle *node_find_open(const struct node *node, int rights);
/* It may be NULL. */
void code_user(struct coder *coder, struct user **kept);
/* For one that has been read from its record. Does not wait. */
void handle_inherit(struct handle *handle, uint32_t id);

static inline bool handle_writes(const struct handle *handle)
{
    return (handle->flags & O_ACCMODE) != O_RDONLY;
}

/* Swaps the handle's text for another, if its user has room for that. Does not wait. */
int handle_replace_text(struct handle *handle, struct blob *text, enum quota_kind kind);

/* Claims a storage for the handle's user until it is closed. Does not wait. */
void handle_hold(struct handle *handle, struct storage *storage);

/* Hands over part of some bytes that stay put while it does. */
void sink_deliver(struct sink sink, const struct blob *bytes, uint64_t offset, size_t size);

int node_change(struct node *node, const struct attributes *wanted);

/* After a write to a buffer by `uid`. Does not wait. */
void node_written(struct node *node, uid_t uid);
