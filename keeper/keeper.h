/* The keeper: the parent of each server, and the owner of all that must outlive one. That is descriptors, and
 * nothing else. It has a copy of each under the same number as in the server, so the next server inherits
 * them just where the records say they are. It reads from none of them, except to refuse requests. */
#pragma once

#include "common/base.h"

#include <signal.h>

/* A later release is started by this release's keeper, so none of these numbers or messages ever change. */
enum {
    KEEPER_LINE = 3,  /* a socket between the two */
    KEPT_RECORDS = 4, /* see gpu/records/file.h. Empty for a mount's first server */
    KEPT_SLOTS = 5,   /* see gpu/order/request_slot.h */
    KEPT_DEVICE = 6,  /* /dev/fuse */
    KEPT_PROGRAM = 7, /* the program of the last server that served */
    KEPT_FIRST = 16,  /* those between are the keeper's own, and a server leaves them unused */
};

/* A server drops this number once it serves. A keeper that does not know of that closes nothing. */
#define KEEPER_SERVING (-1)

struct keeper_message {
    enum {
        TO_KEEPER_HOLD = 1,    /* carries the descriptor `number` */
        TO_KEEPER_DROP = 2,    /* close `number` */
        TO_KEEPER_READY = 3,   /* the server can serve, and has changed nothing yet. It waits for the next */
        TO_SERVER_GO = 4,      /* no other server is alive */
        TO_KEEPER_FAILED = 5,  /* it cannot serve, as `text` explains */
        TO_KEEPER_REPLACE = 6, /* it stands still until it is killed, or hears the next */
        TO_SERVER_STAY = 7,    /* its successor could not take over, as `text` explains */
        TO_KEEPER_END = 8,     /* the mount is over */
    } what;
    int32_t number;
    char text[504];
};

/* What requests get while no server can be had. Not ENOTCONN, which marks a mount that has nothing to lose.
 */
#define KEEPER_REFUSAL EHOSTDOWN

void keeper_tell(int line, int what, const char *text);

/* Blocks the signals that end a mount, and gives their set. */
sigset_t keeper_block_endings(void);

/* Starts `program` with `words`, and keeps a server running until the mount is over. A byte is written to
 * `ready` once the first one serves, and the standard streams are then given up; -1 keeps them. Returns an
 * exit status, with every descriptor closed. */
int keeper_run(const char *program, char **words, int ready);

/* Points the standard streams at /dev/null. */
void give_up_streams(void);
