/* Tickets: proof, on the socket, of a file that is open. */
#include "fs/attach/attach.h"

#include "fs/control/control.h"

#include <sys/random.h>

struct ticket {
    uint8_t token[sizeof((struct gpufs_ticket *)NULL)->token];
    struct handle *handle;
    UT_hash_handle hh;
};

static struct ticket *tickets;

void ticket_revoke(struct handle *handle)
{
    if (handle->ticket)
        HASH_DEL(tickets, handle->ticket);
    free(handle->ticket);
    handle->ticket = NULL;
}

/* The wait for queued work is made here as well, where Ctrl-C can end it. */
int ticket_issue(struct handle *handle, struct gpufs_ticket *issued)
{
    struct node *node = handle->node;
    int access = handle->flags & O_ACCMODE;
    if (node->kind != &buffer_kind && node->kind != &control_kind)
        return fail(EINVAL, "only a buffer can be attached");
    if (node->kind == &buffer_kind ? access != O_RDWR : access == O_RDONLY)
        return fail(EACCES, "the file is not open for reading and writing");
    if (node->kind == &buffer_kind) {
        struct use use;
        if (node->cached)
            tree_notify(node, NULL);
        TRY(hold_prepare(&node->buffer, &use));
        use_end(&use);
    }
    if (getrandom(issued->token, sizeof issued->token, 0) != sizeof issued->token)
        return fail_errno("getrandom");
    memcpy(issued->socket, attach_address, sizeof issued->socket);
    ticket_revoke(handle);
    struct ticket *ticket = handle->ticket = NEW(struct ticket);
    ticket->handle = handle;
    memcpy(ticket->token, issued->token, sizeof ticket->token);
    HASH_ADD(hh, tickets, token, sizeof ticket->token, ticket);
    return 0;
}

int ticket_redeem(const uint8_t *token, struct node **node, struct user **user)
{
    struct ticket *ticket;
    HASH_FIND(hh, tickets, token, sizeof ticket->token, ticket);
    if (!ticket)
        return fail(EACCES, "the ticket is unknown, used, or for a file that has been closed");
    struct handle *handle = ticket->handle;
    *node = node_ref(handle->node);
    *user = handle->user ? user_ref(handle->user) : NULL;
    ticket_revoke(handle);
    return 0;
}
