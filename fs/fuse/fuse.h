/* What the parts of the FUSE layer share. Handlers start unlocked, translate, and send exactly one reply. */
#pragma once

#define FUSE_USE_VERSION 35

#include "fs/tree/file.h"
#include "fs/tree/receipt.h"

#include <fuse_lowlevel.h>
#include <linux/fuse.h>

extern struct fuse_session *session;

/* Whether the kernel lets a direct_io file be mapped shared. */
extern bool direct_io_maps;

/* What the kernel is to forget of a node, besides its attributes. */
struct notice {
    fuse_ino_t id;
    const char *name;   /* in that directory, or NULL */
    off_t offset, size; /* of pages: none if the offset is negative, and all from there if the size is 0 */
};

/* Waits. */
void notice_send(struct notice notice);
/* These are tree_notify() and tree_forget_attributes(). */
void notice_node(struct node *node, const char *name);
void notice_attributes(const struct node *node);

void on_init(void *unused, struct fuse_conn_info *terms);
void name_operations(struct fuse_lowlevel_ops *operations);
void xattr_operations(struct fuse_lowlevel_ops *operations);
void listing_operations(struct fuse_lowlevel_ops *operations);
void file_operations(struct fuse_lowlevel_ops *operations);

/* The kernel knows nodes and open files by their records' ids, which outlive the server. */
struct node *node_of(fuse_ino_t id);
fuse_ino_t id_of(const struct node *node);

/* Fills in an entry, and turns the caller's reference into the kernel's. */
void describe_entry(struct node *node, struct fuse_entry_param *entry);
/* Waits. Gives a reference to a new node, or to the one that the last server made for this request. */
int create_node(struct node *directory, const char *name, mode_t mode, struct node **node);

/* Takes the lock, for a request whose waits end when its caller is interrupted. */
void request_begin(fuse_req_t request);
/* The kernel keeps other writers of the file waiting until this request is answered. */
void request_blocks_writers(void);
/* The request only fills the page cache, where an error would be a SIGBUS: only death ends its waits. */
void request_is_paging(void);
/* Drops the lock. A failure is replied to here, and then this returns false. One that only a message can
 * explain also goes to the caller's log at `node`, unless that is NULL. */
bool request_end(fuse_req_t request, ssize_t result, struct node *node, const char *what);
/* Likewise, and replies to a success too. */
void reply_done(fuse_req_t request, ssize_t result, struct node *node, const char *what);

const struct caller *request_caller(void);

/* The slot that holds this thread's request. Once an upload from it is in flight, the thread takes the next
 * in another. */
struct slot *request_slot(void);

/* Starts serving, with the requests in the slots of the last server. `stop` is an eventfd, which is written
 * when the mount has gone. */
int loop_start(int stop, uint32_t old_slots);
/* Starts a thread with one of those. */
int loop_repeat(struct slot *slot, struct receipt *receipt);

/* Waits. */
void requests_repeat(uint32_t slots);
/* The rest are unlocked. Where a request goes in a slot. */
struct fuse_in_header *request_in(const struct slot *slot);
/* Between these, the request is the calling thread's, and to blame if that crashes. */
void request_take_up(const struct slot *slot);
void request_put_down(void);
void requests_watch_crashes(void);

/* Called before the session serves. The first server is given an empty `init`, and keeps the kernel's first
 * request in it for the others. */
int terms_start(struct blob *init);
