/* From an open file to a pass, from the pass to a socket, and from a request to its reply. */
#include "common/request.h"

#include "common/wire.h"

#include <poll.h>

/* A signal may go to another thread, and leave this one asleep. */
#define WATCH_EVERY_MS 200

int pass_take(int fd, struct gpufs_pass *pass)
{
    pass->ticket.protocol = GPUFS_PROTOCOL;
    if (ioctl(fd, GPUFS_IOC_PASS, pass) < 0) {
        if (errno == ENOTTY || errno == ENOSYS || errno == EINVAL)
            return fail(EINVAL, "not a buffer in a gpufs mount");
        return fail_errno("cannot ask the server");
    }
    if (pass->ticket.protocol < GPUFS_PROTOCOL)
        return fail(EPROTO,
                    "the mount's server is older than this program: upgrade gpufs on the host, and then "
                    "run `gpufs restart`");
    return pass->error > 0 ? fail(pass->error, "%.*s", (int)sizeof pass->text, pass->text) : 0;
}

/* The abstract name is this server's alone, while the variable may have been set for another mount. */
int pass_dial(const struct gpufs_pass *pass)
{
    const char *given = getenv("GPUFS_SOCKET");
    bool is_given = given && *given;
    int fd = wire_dial(pass->ticket.socket, sizeof pass->ticket.socket, true);
    if (fd >= 0 || fd == -EMFILE || fd == -ENFILE)
        return fd;
    if (!is_given && !*pass->path)
        return fail(
            -fd, "cannot reach the server from this network namespace: mount it with the option socket=PATH");
    fd = is_given ? wire_dial(given, SIZE_MAX, false) : wire_dial(pass->path, sizeof pass->path, false);
    return fd >= 0
               ? fd
               : fail(-fd, "cannot reach the server at %s: bind its socket there, or name it in GPUFS_SOCKET",
                      error_text());
}

struct gpufs_request pass_request(const struct gpufs_pass *pass, enum gpufs_verb verb)
{
    struct gpufs_request request = {.verb = verb};
    memcpy(request.token, pass->ticket.token, sizeof request.token);
    return request;
}

int request_receive(int socket, void *message, size_t size, int *fd)
{
    ssize_t got = wire_receive(socket, message, size, fd, 0);
    if (got < 0)
        return (int)got;
    return (size_t)got == size ? 0 : fail(EPROTO, "the server sent a message of the wrong size");
}

static int await_reply(int socket, const struct watcher *watcher, uint64_t done)
{
    do
        TRY(watcher->watch(watcher->context, done));
    while (poll(&(struct pollfd){socket, POLLIN, 0}, 1, WATCH_EVERY_MS) <= 0);
    return 0;
}

static int check_reply(const struct gpufs_reply *reply)
{
    return reply->error > 0 ? fail(reply->error, "%.*s", (int)sizeof reply->text, reply->text) : 0;
}

/* The kernel reports a closed connection ahead of the reply that says why it was refused. */
static int explain(int socket, int error)
{
    struct gpufs_reply reply;
    if ((error == -EPIPE || error == -ECONNRESET) &&
        recv(socket, &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply && reply.error > 0)
        return check_reply(&reply);
    return error;
}

int request_ask(int socket, const struct gpufs_request *request, int fd, const struct watcher *watcher,
                struct gpufs_reply *reply, int *carried)
{
    *reply = (struct gpufs_reply){0};
    TRY(explain(socket, wire_send(socket, request, sizeof *request, fd, 0)));
    while (!reply->last) {
        if (watcher)
            TRY(await_reply(socket, watcher, reply->done));
        int came, result = explain(socket, request_receive(socket, reply, sizeof *reply, &came));
        if (result == 0)
            result = check_reply(reply);
        if (result == 0 && reply->last && carried)
            *carried = came;
        else
            close_if_open(came);
        TRY(result);
    }
    return 0;
}
