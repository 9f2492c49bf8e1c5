/* The socket through which programs attach buffers, put files and load models. The right to each comes from a
 * file that the kernel let them open, by way of a ticket: see common/protocol.h.
 *
 *   ticket.c       the ioctls, in which an attach does all of its waiting
 *   choice.c       what an attach holds, and who may map a pack whole
 *   hold.c         holding that, and handing it to the client
 *   service.c      the clients and their requests
 *   socket_file.c  the socket's path
 *   member.h       programs
 *   put.c, load.c and save.c answer the requests that move files and trees */
#pragma once

#include "common/ioctls.h"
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
/* Waits. `handle` may be NULL here too. */
int load_parcel(const struct handle *handle, struct gpufs_parcel *parcel);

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
    struct save *save;
    struct member *member; /* whose line it is */
    bool repeats; /* it makes a program's requests, and asks the next server what one does not answer */
    struct client *prev, *next;
};

extern struct client *clients;

/* Calls `visit` for each hold, with a NULL region for buffers of no bytes. */
void holds_visit(const struct client *client,
                 void (*visit)(void *context, const struct device *, const struct region *), void *context);

/* The rest is for those files. */

struct import;
struct manifest;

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

/* What a request must show a ticket for. */
enum purpose { NO_TICKET, TO_ATTACH, TO_WRITE, TO_SAVE, BY_KEY };

/* A request that is being answered. It owns all that is not the client's. */
struct exchange {
    struct client *client;
    struct gpufs_request request;
    int file; /* that came with it, or -1 */

    /* From its ticket: a grant, or else a directory and a user. */
    struct grant *grant;
    struct node *directory;
    struct user *user;
    struct member *member; /* or from its key */

    struct gpufs_reply reply;
    int carried; /* by that, or -1 */
    bool answered;
};

/* All the rest wait. */

int ticket_redeem(struct exchange *exchange, enum purpose purpose);

/* For a buffer or, with GPUFS_WANT_LISTING, a directory. */
int grant_node(struct node *node, struct user *user, const struct gpufs_pass *wanted, struct grant **grant);
/* For the buffers of a load. */
int grant_parts(const struct manifest *manifest, struct user *user, struct grant **grant);
void grant_free(struct grant *grant);

struct exported {
    struct gpufs_chunk chunk;
    int fd;
};
/* Unlocked. Sends a reply, which carries a descriptor or -1, and then its chunks. */
int chunks_send(int socket, const struct gpufs_reply *reply, int carried, const struct exported *chunks);

/* Each answers a verb. Those that put and fill send replies on their progress too. */
typedef int answerer(struct exchange *exchange);
answerer grant_hand_over, hold_detach, put_whole, put_range, load_begin, load_lay_out, load_attach,
    load_commit, save_begin, save_read, save_list;

/* Does not wait. Gives the import of the client's load, if that is at `stage`. */
int load_at(const struct client *client, unsigned stage, struct import **import);
/* Between a save's requests, which may be NULL. Returns in how many milliseconds to ask again, or -1. */
int save_yield(struct save *save);

void holds_end(struct client *client);
void load_end(struct client *client);
void save_end(struct client *client);
