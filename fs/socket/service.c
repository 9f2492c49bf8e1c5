/* Listening for clients, each of which gets a thread. */
#include "fs/socket/member.h"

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

static const struct {
    answerer *answer;
    enum purpose ticket;
    void (*abandon)(struct client *); /* after a failure */
} verbs[] = {
    [GPUFS_ATTACH] = {grant_hand_over, TO_ATTACH, NULL},
    [GPUFS_DETACH] = {hold_detach, NO_TICKET, NULL},
    [GPUFS_PUT] = {put_whole, TO_WRITE, NULL},
    [GPUFS_LOAD_BEGIN] = {load_begin, TO_WRITE, load_end},
    [GPUFS_RESTORE_BEGIN] = {load_begin, TO_WRITE, load_end},
    [GPUFS_BUFFER_BEGIN] = {load_begin, TO_WRITE, load_end},
    [GPUFS_LOAD_LAY_OUT] = {load_lay_out, NO_TICKET, load_end},
    [GPUFS_RESTORE_LAY_OUT] = {load_lay_out, NO_TICKET, load_end},
    [GPUFS_CACHE_LAY_OUT] = {load_lay_out, NO_TICKET, load_end},
    [GPUFS_LOAD_FILL] = {put_range, NO_TICKET, load_end},
    [GPUFS_LOAD_ATTACH] = {load_attach, NO_TICKET, load_end},
    [GPUFS_LOAD_COMMIT] = {load_commit, NO_TICKET, load_end},
    [GPUFS_SAVE_BEGIN] = {save_begin, TO_SAVE, save_end},
    [GPUFS_SAVE_READ] = {save_read, NO_TICKET, NULL},
    [GPUFS_SAVE_LIST] = {save_list, NO_TICKET, NULL},
    [GPUFS_JOIN] = {member_join, TO_WRITE, NULL},
    [GPUFS_ALLOCATE] = {allocation_make, BY_KEY, NULL},
    [GPUFS_IMPORT] = {allocation_import, BY_KEY, NULL},
    [GPUFS_MAP] = {allocation_map, BY_KEY, NULL},
    [GPUFS_FREE] = {allocation_free, BY_KEY, NULL},
    [GPUFS_WAKE] = {member_wake, BY_KEY, NULL},
    [GPUFS_MEASURE] = {member_measure, BY_KEY, NULL},
    [GPUFS_MAKE_ROOM] = {member_make_room, BY_KEY, NULL},
    [GPUFS_FILL] = {put_in_allocation, BY_KEY, NULL},
};

static int answer(struct exchange *exchange)
{
    lock_assert_held();
    uint32_t verb = exchange->request.verb;
    if (verb >= COUNT(verbs) || !verbs[verb].answer)
        return fail(EPROTO, "there is no such request");
    int result = 0;
    if (verbs[verb].ticket == BY_KEY)
        result = member_enter(exchange);
    else if (verbs[verb].ticket != NO_TICKET)
        result = ticket_redeem(exchange, verbs[verb].ticket);
    if (result == 0)
        result = verbs[verb].answer(exchange);
    if (result < 0 && verbs[verb].abandon)
        verbs[verb].abandon(exchange->client);
    member_leave(exchange);
    grant_free(exchange->grant);
    user_unref(exchange->user);
    node_unref(exchange->directory);
    return result;
}

/* The record says already that one with a save is busy. */
static void set_busy(struct client *client, bool busy)
{
    client->busy = busy;
    if (!client->save)
        record_touch(client->id);
}

/* Unlocked. The record says that it is busy before the request leaves the socket. */
static void await_request(struct client *client)
{
    lock_take();
    set_busy(client, false);
    while (!client->busy) {
        int patience = save_yield(client->save);
        lock_drop();
        bool ready = poll(&(struct pollfd){client->socket, POLLIN, 0}, 1, patience) > 0;
        lock_take();
        set_busy(client, ready);
    }
    lock_drop();
}

/* A load, a save or a program may wait long for its turn, and its client may go meanwhile. */
static int check_client(void)
{
    struct pollfd socket = {served->socket, POLLRDHUP, 0};
    return (served->load || served->save || served->repeats) && poll(&socket, 1, 0) > 0
               ? fail(EPIPE, "the client has gone")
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

static int send_last(int socket, struct gpufs_reply *reply, int result, int fd, int flags)
{
    reply->last = true;
    reply->error = -result;
    error_copy(reply->text, sizeof reply->text, result < 0 ? error_text() : "");
    return wire_send(socket, reply, sizeof *reply, fd, flags);
}

/* Unlocked. Returns false once the client has gone. */
static bool serve_request(struct client *client)
{
    struct exchange exchange = {.client = client, .file = -1, .carried = -1};
    struct gpufs_request *request = &exchange.request;
    await_request(client);
    bool going = wire_receive(client->socket, request, sizeof *request, &exchange.file, 0) == sizeof *request;
    request->name[sizeof request->name - 1] = '\0';
    lock_take();
    int result = going ? answer(&exchange) : 0;
    lock_drop();
    close_if_open(exchange.file);
    if (going && !exchange.answered && !client->cut_off)
        going = send_last(client->socket, &exchange.reply, result, exchange.carried, 0) == 0;
    close_if_open(exchange.carried);
    return going;
}

static void *serve_client(void *argument)
{
    struct client *client = argument;
    struct wait_context context = {.uid = client->uid, .check = check_client};
    served = client;
    lock_set_context(&context);
    while (!client->member && serve_request(client))
        continue;
    if (client->member)
        member_serve(client);
    lock_take();
    member_end(client);
    holds_end(client);
    load_end(client);
    save_end(client);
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
    lock_assert_held();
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
            send_last(socket, &(struct gpufs_reply){0}, result, -1, MSG_DONTWAIT);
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
    lock_assert_held();
    const struct client *client;
    DL_FOREACH (clients, client) {
        if ((!client->busy || client->repeats) && !client->load && !client->save)
            continue;
        if (!process_is_stopped(client->pid))
            return fail(EBUSY, "process %d of user %u is putting, loading or saving", client->pid,
                        client->uid);
        /* Or else those who write to the buffer that it is reading would never finish. */
        if (client->save)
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
    bool cut_off = code_value(coder, client->cut_off || client->busy || client->load || client->save);
    if (!coder->reading)
        return 0;
    client->id = coder->id;
    client->cut_off = cut_off;
    DL_APPEND(clients, client);
    count_client(client, 1);
    return keeper_claim(client->socket);
}

const struct record_kind client_records = {CLIENT_RECORD, sizeof(struct client), false, code_client, NULL};
