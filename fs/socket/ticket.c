/* Tickets: proof, on the socket, of a file that is open. An attach is made when its ticket is, since a signal
 * can end a wait in an ioctl, and a wait on the socket would hold up the client's other threads. */
#include "fs/socket/attach.h"

#include "fs/control/control.h"
#include "fs/tree/user_state.h"
#include "gpu/records/lock.h"

#include <sys/random.h>

#define ATTACHES (GPUFS_WANT_BUFFER | GPUFS_WANT_LISTING)

struct ticket {
    uint8_t token[sizeof((struct gpufs_ticket *)NULL)->token];
    struct handle *handle;
    struct grant *grant;
    pid_t pid;
    enum purpose purpose;
    UT_hash_handle hh;
};

bool attach_draining;
static struct ticket *tickets;

/* Gives its grant. */
static struct grant *tear_up(struct handle *handle)
{
    struct ticket *ticket = handle->ticket;
    struct grant *grant = ticket->grant;
    HASH_DEL(tickets, ticket);
    handle->ticket = NULL;
    free(ticket);
    return grant;
}

bool tickets_are_out(void)
{
    for (const struct ticket *ticket = tickets; ticket; ticket = ticket->hh.next)
        if (!process_is_stopped(ticket->pid))
            return true;
    return false;
}

void ticket_revoke(struct handle *handle)
{
    while (handle->ticket)
        grant_free(tear_up(handle));
}

static int check_rights(const struct handle *handle, unsigned wants)
{
    if (!handle)
        return fail(EISDIR, "a directory is not a buffer");
    int access = handle->flags & O_ACCMODE;
    if ((wants & ATTACHES) == ATTACHES ||
        handle->node->kind != (wants & GPUFS_WANT_BUFFER ? &buffer_kind : &control_kind))
        return fail(EINVAL, "not a buffer in a gpufs mount");
    if (wants == GPUFS_WANT_SAVE)
        return 0;
    if (!(wants & GPUFS_WANT_BUFFER))
        return access == O_RDWR || access == O_WRONLY ? 0 : fail(EACCES, ".ctl is not open for writing");
    if (access == O_RDWR || (access == O_RDONLY && wants & GPUFS_WANT_COPY))
        return 0;
    return fail(EACCES, "the file is not open for reading%s", wants & GPUFS_WANT_COPY ? "" : " and writing");
}

static enum purpose purpose_of(unsigned wants)
{
    if (wants & ATTACHES)
        return TO_ATTACH;
    return wants == GPUFS_WANT_SAVE ? TO_SAVE : TO_WRITE;
}

/* Waits. The descriptor is proof enough for the buffer itself. Groups and sandboxes decide only how much of a
 * pack comes with it, and they are slow to learn. */
static struct user *user_to_attach(const struct node *node, const struct caller *caller)
{
    return block_in_pack(&node->buffer.content.storage->block) ? user_of(caller) : user_unseen(caller);
}

static int issue(struct handle *handle, const struct caller *caller, struct gpufs_pass *pass)
{
    lock_assert_held();
    struct gpufs_ticket *issued = &pass->ticket;
    TRY(check_rights(handle, pass->wants));
    while (attach_draining || streams_draining)
        TRY(lock_wait());
    if (getrandom(issued->token, sizeof issued->token, 0) != sizeof issued->token)
        return fail_errno("getrandom");
    memcpy(issued->socket, abstract_listener.name, sizeof issued->socket);
    memcpy(pass->path, path_listener.name, sizeof pass->path);
    struct grant *grant = NULL;
    if (pass->wants & ATTACHES) {
        bool listing = pass->wants & GPUFS_WANT_LISTING;
        struct user *user = listing ? user_ref(handle->user) : user_to_attach(handle->node, caller);
        int result = grant_node(listing ? handle->node->parent : handle->node, user, pass, &grant);
        user_unref(user);
        TRY(result);
    }
    ticket_revoke(handle);
    struct ticket *ticket = handle->ticket = NEW(struct ticket);
    *ticket = (struct ticket){
        .handle = handle, .grant = grant, .pid = caller->pid, .purpose = purpose_of(pass->wants)};
    memcpy(ticket->token, issued->token, sizeof ticket->token);
    HASH_ADD(hh, tickets, token, sizeof ticket->token, ticket);
    return 0;
}

static int check_protocol(uint32_t protocol)
{
    if (protocol == GPUFS_PROTOCOL)
        return 0;
    /* A newer client gives its own advice. */
    return fail(EPROTO,
                "this program's gpufs is older than the mount's server: upgrade the Python package, the "
                "library or the command that it uses to release " GPUFS_VERSION);
}

int pass_issue(struct handle *handle, const struct caller *caller, struct gpufs_pass *pass)
{
    int result = check_protocol(pass->ticket.protocol);
    *pass =
        (struct gpufs_pass){.wants = pass->wants, .origin = pass->origin, .ticket.protocol = GPUFS_PROTOCOL};
    if (result == 0)
        result = issue(handle, caller, pass);
    pass->error = -result;
    error_copy(pass->text, sizeof pass->text, result < 0 ? error_text() : "");
    if (result == -EIO || result == -ENOSPC || result == -EBUSY || result == -ENOMEM)
        user_log_error(handle->node, caller->uid, "attach");
    return result == -EINTR ? result : 0;
}

int ticket_redeem(struct exchange *exchange, enum purpose purpose)
{
    lock_assert_held();
    struct ticket *ticket;
    HASH_FIND(hh, tickets, exchange->request.token, sizeof ticket->token, ticket);
    if (!ticket)
        return fail(ECONNRESET, "the request's ticket has lapsed, as it does when the server is replaced");
    struct handle *handle = ticket->handle;
    bool suits = ticket->purpose == purpose;
    exchange->grant = tear_up(handle);
    if (!exchange->grant) {
        exchange->directory = node_ref(handle->node->parent);
        exchange->user = user_ref(handle->user);
    }
    return suits ? 0 : fail(EINVAL, "the request does not go with its ticket");
}
