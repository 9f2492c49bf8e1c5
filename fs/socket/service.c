/* Listening for clients, each of which gets a thread. */
#include "fs/socket/attach.h"

#include "common/wire.h"
#include "gpu/base/list.h"
#include "gpu/base/threads.h"
#include "gpu/records/lock.h"
#include "keeper/line.h"

#include <poll.h>
#include <sys/random.h>
#include <unistd.h>

struct listener abstract_listener, path_listener;
struct client *clients;
static _Thread_local const struct client *served;

static int answer_ticket(struct client *client, const struct gpufs_request *request, int fd,
                         struct gpufs_reply *reply)
{
    struct redeemed ticket;
    TRY(ticket_redeem(request->token, &ticket));
    if (ticket.grant && request->verb == GPUFS_ATTACH)
        return grant_hand_over(ticket.grant, client) ?: 1;
    grant_free(ticket.grant);
    int result = fail(EINVAL, "the request does not go with its ticket");
    bool to_write = ticket.directory && !ticket.to_save;
    if (to_write && request->verb == GPUFS_PUT)
        result = put_serve(client, ticket.directory, ticket.user, request->name, fd, &reply->done);
    if (to_write && (request->verb == GPUFS_LOAD_BEGIN || request->verb == GPUFS_RESTORE_BEGIN ||
                     request->verb == GPUFS_BUFFER_BEGIN))
        result = load_begin(client, ticket.directory, ticket.user, request, &reply->done);
    if (ticket.to_save && request->verb == GPUFS_SAVE_BEGIN)
        result = save_serve(client, ticket.directory, ticket.user) ?: 1;
    user_unref(ticket.user);
    node_unref(ticket.directory);
    return result;
}

/* Returns 1 if the reply has been sent. */
static int answer(struct client *client, const struct gpufs_request *request, int fd,
                  struct gpufs_reply *reply)
{
    if (request->verb == GPUFS_DETACH)
        return hold_end(client, request->hold);
    if (request->verb > GPUFS_LOAD_BEGIN && request->verb <= GPUFS_RESTORE_LAY_OUT)
        return load_continue(client, request, fd);
    return answer_ticket(client, request, fd, reply);
}

static void set_busy(struct client *client, bool busy)
{
    lock_take();
    client->busy = busy;
    record_touch(client->id);
    lock_drop();
}

/* The record says that it is busy before the request leaves the socket. */
static bool receive_request(struct client *client, struct gpufs_request *request, int *fd)
{
    set_busy(client, false);
    while (poll(&(struct pollfd){client->socket, POLLIN, 0}, 1, -1) < 0)
        continue;
    set_busy(client, true);
    *request = (struct gpufs_request){0};
    ssize_t size = wire_receive(client->socket, request, sizeof *request, fd, 0);
    request->name[sizeof request->name - 1] = '\0';
    return size == sizeof *request;
}

/* A load or a save may wait long for its turn, and its client may go meanwhile. */
static int check_client(void)
{
    struct pollfd socket = {served->socket, POLLRDHUP, 0};
    return (served->load || served->saving) && poll(&socket, 1, 0) > 0 ? fail(EPIPE, "the client has gone")
                                                                       : 0;
}

/* A client has its socket, and may pass a file. */
#define CLIENT_DESCRIPTORS 2
/* A user whose files have taken their whole share of descriptors must still be able to save them. */
#define CLIENTS_PAST_SHARE 4

static void count_client(const struct client *client, int count)
{
    quota_add(quota_of(client->uid), QUOTA_CLIENTS, count);
    quota_add(quota_of(client->uid), QUOTA_DESCRIPTORS, count * CLIENT_DESCRIPTORS);
}

static int send_last(int socket, struct gpufs_reply *reply, int result, int flags)
{
    reply->last = true;
    reply->error = -result;
    error_copy(reply->text, sizeof reply->text, result < 0 ? error_text() : "");
    return wire_send(socket, reply, sizeof *reply, -1, flags);
}

static void *serve_client(void *argument)
{
    struct client *client = argument;
    struct gpufs_request request;
    int fd, result = 0;
    struct wait_context context = {.uid = client->uid, .check = check_client};
    served = client;
    lock_set_context(&context);
    while (result >= 0 && receive_request(client, &request, &fd)) {
        struct gpufs_reply reply = {0};
        lock_take();
        result = answer(client, &request, fd, &reply);
        lock_drop();
        close_if_open(fd);
        fd = -1;
        if (result > 0 || client->cut_off)
            result = 0;
        else
            result = send_last(client->socket, &reply, result, 0);
    }
    close_if_open(fd);
    lock_take();
    holds_end(client);
    load_end(client);
    DL_DELETE(clients, client);
    count_client(client, -1);
    record_drop(&client->id);
    lock_drop();
    keeper_drop(client->socket);
    close(client->socket);
    free(client);
    lock_set_context(NULL);
    return NULL;
}

static int admit(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return fail_errno("cannot learn who is calling");
    const struct quota *quota = quota_of(peer.uid);
    TRY(quota_check(quota, QUOTA_CLIENTS, 1));
    if (quota->used[QUOTA_CLIENTS] >= CLIENTS_PAST_SHARE)
        TRY(quota_check(quota, QUOTA_DESCRIPTORS, CLIENT_DESCRIPTORS));
    TRY(keeper_hold(socket));
    struct client *client = NEW(struct client);
    *client = (struct client){.socket = socket, .uid = peer.uid, .pid = peer.pid};
    int result = thread_start(serve_client, client);
    if (result < 0) {
        keeper_drop(socket);
        free(client);
        return result;
    }
    client->id = record_new(CLIENT_RECORD, client);
    DL_APPEND(clients, client);
    count_client(client, 1);
    return 0;
}

/* A connection is taken under the lock, so that a restart finds it either waiting or recorded. */
static void *accept_clients(void *argument)
{
    const struct listener *listener = argument;
    for (;;) {
        poll(&(struct pollfd){listener->socket, POLLIN, 0}, 1, -1);
        lock_take();
        int socket = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC);
        int result = socket < 0 ? 0 : admit(socket);
        if (result < 0) {
            error_set("the server refused the connection: %s", error_text());
            send_last(socket, &(struct gpufs_reply){0}, result, MSG_DONTWAIT);
            close(socket);
        }
        lock_drop();
        /* Out of descriptors, most likely, which takes time to pass. */
        if (socket < 0)
            usleep(100000);
    }
    return NULL;
}

int attach_listen(struct listener *listener, int socket)
{
    listener->socket = socket;
    if (listen(socket, SOMAXCONN) < 0)
        return fail_errno("listen");
    TRY(keeper_hold(socket));
    listener->id = record_new(LISTENER_RECORD, listener);
    return 0;
}

int attach_bind(void)
{
    char *name = abstract_listener.name;
    uint64_t random[2];
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return fail_errno("getrandom");
    snprintf(name, sizeof abstract_listener.name, "gpufs-%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    struct sockaddr_un address;
    socklen_t size = wire_address(name, SIZE_MAX, true, &address);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) < 0)
        return fail_errno("cannot listen for programs that attach");
    return attach_listen(&abstract_listener, listener);
}

/* A client that was busy may wait for a reply that will never come, or may have had it. So it is told that
 * the server has gone, and keeps its holds until it ends them. */
int attach_start(void)
{
    struct client *client;
    DL_FOREACH (clients, client) {
        if (client->cut_off)
            shutdown(client->socket, SHUT_WR);
        TRY(thread_start(serve_client, client));
    }
    TRY(thread_start(accept_clients, &abstract_listener));
    return path_listener.id ? thread_start(accept_clients, &path_listener) : 0;
}

int attach_check_idle(void)
{
    const struct client *client;
    DL_FOREACH (clients, client) {
        if (!client->busy && !client->load)
            continue;
        if (!process_is_stopped(client->pid))
            return fail(EBUSY, "process %d of user %u is putting, loading or saving", client->pid,
                        client->uid);
        /* Or else those who write to the buffer that it is reading would never finish. */
        if (client->saving)
            shutdown(client->socket, SHUT_RDWR);
    }
    return tickets_are_out() ? fail(EBUSY, "a process has begun to attach, put or load, and not gone on") : 0;
}

static int code_listener(struct coder *coder, void *object)
{
    struct listener *listener =
        code_value(coder, object == &path_listener) ? &path_listener : &abstract_listener;
    CODE(coder, listener->socket);
    code_bytes(coder, listener->name, sizeof listener->name);
    CODE(coder, listener->filesystem);
    CODE(coder, listener->inode);
    if (coder->reading)
        listener->id = record_adopt(coder, listener);
    return coder->reading ? keeper_claim(listener->socket) : 0;
}

const struct record_kind listener_records = {LISTENER_RECORD, 0, false, code_listener, NULL};

static int code_client(struct coder *coder, void *object)
{
    struct client *client = object;
    CODE(coder, client->socket);
    CODE(coder, client->uid);
    CODE(coder, client->pid);
    CODE(coder, client->last_hold);
    bool cut_off = code_value(coder, client->cut_off || client->busy || client->load);
    if (!coder->reading)
        return 0;
    client->id = coder->id;
    client->cut_off = cut_off;
    DL_APPEND(clients, client);
    count_client(client, 1);
    return keeper_claim(client->socket);
}

const struct record_kind client_records = {CLIENT_RECORD, sizeof(struct client), false, code_client, NULL};
