/* The socket through which programs attach buffers, put files and load models. The right to each comes from a
 * file that the kernel let them open, by way of a ticket: see common/protocol.h.
 *
 *   ticket.c       the ioctls, in which an attach does all of its waiting
 *   choice.c       what an attach holds, and who may map a pack whole
 *   hold.c         holding that, and handing it to the client
 *   service.c      the clients and their requests
 *   socket_file.c  the socket's path
 *
 * put.c, load.c and save.c in fs/transfer answer the requests that move files and trees. */
#pragma once

#include "fs/server.h"
#include "fs/tree/node.h"

/* Both for a mount's first server. The abstract socket is all that a client in this namespace needs, and the
 * second adds one with a path, if there is a place for it. */
int attach_bind(void);
int socket_file_bind(const struct mount_options *options);
/* Unlocked. */
void socket_file_remove(void);
/* Starts serving both, and the last server's clients. */
int attach_start(void);
/* Set by a restart, so that no ticket is issued. */
extern bool attach_draining;
/* Fails if a client is part-way through something that a restart would end. One that is stopped may stay so,
 * and is cut off as by a crash. */
int attach_check_idle(void);

extern const struct record_kind listener_records, client_records, hold_records;

/* Waits. Fails only for a signal, and otherwise leaves any error in the pass. `handle` is NULL for a
 * directory. */
int pass_issue(struct handle *handle, const struct caller *caller, struct gpufs_pass *pass);
/* Waits. */
void ticket_revoke(struct handle *handle);

struct client {
    uint32_t id;
    int socket;
    bool busy;    /* with a request */
    bool cut_off; /* from replies, since the last server may have left one unfinished */
    uid_t uid;
    pid_t pid; /* as it was at the connection, and 0 in a namespace that the server cannot see */
    struct hold *holds;
    uint64_t last_hold;
    struct load *load;
    bool saving;
    struct client *prev, *next;
};

extern struct client *clients;

/* Calls `visit` for each hold, with a NULL region for buffers of no bytes. */
void holds_visit(const struct client *client,
                 void (*visit)(void *context, const struct device *, const struct region *), void *context);

/* The rest is for those files. */

struct container;
struct import;

struct listener {
    uint32_t id;
    int socket;
    char name[108];   /* empty if there is none */
    dev_t filesystem; /* of one with a path */
    ino_t inode;
};

extern struct listener abstract_listener, path_listener;

/* Takes over a socket that is bound. */
int attach_listen(struct listener *listener, int socket);
bool tickets_are_out(void);

/* A grant is a hold that no client has yet, with what a client needs to map it. */
struct grant;

/* What a ticket was for: a grant, or else references to a directory and a user. */
struct redeemed {
    struct grant *grant;
    struct node *directory;
    struct user *user;
    bool to_save; /* and for nothing else */
};

int ticket_redeem(const uint8_t *token, struct redeemed *redeemed);

/* All the rest wait. */

/* For a buffer or, with GPUFS_WANT_LISTING, a directory. */
int grant_node(struct node *node, struct user *user, const struct gpufs_pass *wanted, struct grant **grant);
int grant_parts(const struct container *container, struct user *user, struct grant **grant);
/* Sends the replies, and frees the grant. */
int grant_hand_over(struct grant *grant, struct client *client);
void grant_free(struct grant *grant);

int hold_end(struct client *client, uint64_t id);
void holds_end(struct client *client);

/* Both send replies on their progress, but not the last. */
int put_serve(const struct client *client, struct node *directory, struct user *user, const char *name,
              int fd, uint64_t *size);
int put_range(const struct client *client, struct import *import, int fd,
              const struct gpufs_request *request);

int load_begin(struct client *client, struct node *directory, struct user *user,
               const struct gpufs_request *request, uint64_t *needless);
/* Returns 1 if it has sent the last reply. A failure ends the load. */
int load_continue(struct client *client, const struct gpufs_request *request, int fd);
void load_end(struct client *client);

/* Answers all of a save's requests, except one that fails. */
int save_serve(struct client *client, struct node *directory, struct user *user);
