/* Connections to servers, and the requests that travel on them. */
#include "tools/client/connection.h"

#include "common/wire.h"

#include <poll.h>
#include <pthread.h>
#include <sys/statfs.h>

/* A signal may go to another thread, and leave this one asleep. */
#define WATCH_EVERY_MS 200

struct connection {
    struct gpufs_ticket ticket; /* that it was made with */
    bool shared;
    struct watcher watcher; /* with no function for none */
    int socket;             /* -1 once inherited */
    pthread_mutex_t turn;   /* held from a request to the end of its reply */
    size_t users;           /* under list_lock, like `next` */
    struct connection *next;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct connection *connections;

static void lock_list(void)
{
    pthread_mutex_lock(&list_lock);
}

static void unlock_list(void)
{
    pthread_mutex_unlock(&list_lock);
}

/* A child that kept the sockets would keep its parent's holds alive, and could take its parent's replies. */
static void disown_in_child(void)
{
    for (struct connection *connection = connections; connection; connection = connection->next) {
        close(connection->socket);
        connection->socket = -1;
    }
    connections = NULL;
    unlock_list();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_list, unlock_list, disown_in_child);
}

bool file_is_in_mount(int fd)
{
    struct statfs filesystem;
    return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == FUSE_MAGIC &&
           ioctl(fd, GPUFS_IOC_SERVER, &(struct gpufs_server){0}) == 0;
}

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
static int dial(const struct gpufs_pass *pass)
{
    int fd = wire_dial(pass->ticket.socket, sizeof pass->ticket.socket, true);
    if (fd >= 0 || fd == -EMFILE || fd == -ENFILE)
        return fd;
    const char *given = getenv("GPUFS_SOCKET");
    if (given && *given)
        fd = wire_dial(given, SIZE_MAX, false);
    else if (*pass->path)
        fd = wire_dial(pass->path, sizeof pass->path, false);
    else
        return fail(
            -fd, "cannot reach the server from this network namespace: mount it with the option socket=PATH");
    if (fd < 0)
        return fail(-fd, "cannot reach the server at %s: bind its socket there, or name it in GPUFS_SOCKET",
                    error_text());
    return fd;
}

/* Under list_lock. */
static int find_or_dial(const struct gpufs_pass *pass, bool shared, struct connection **found)
{
    struct connection *each = connections;
    while (each && !(shared && each->shared &&
                     strncmp(each->ticket.socket, pass->ticket.socket, sizeof pass->ticket.socket) == 0))
        each = each->next;
    if (!each) {
        int fd = dial(pass);
        TRY(fd);
        if (!(each = malloc(sizeof *each))) {
            close(fd);
            return fail(ENOMEM, "out of host memory");
        }
        *each = (struct connection){pass->ticket, shared, .socket = fd, .turn = PTHREAD_MUTEX_INITIALIZER,
                                    .next = connections};
        connections = each;
    }
    each->users++;
    *found = each;
    return 0;
}

int connection_get(const struct gpufs_pass *pass, struct connection **connection)
{
    lock_list();
    int result = find_or_dial(pass, true, connection);
    unlock_list();
    return result;
}

int connection_dial(const struct gpufs_pass *pass, struct connection **connection)
{
    lock_list();
    int result = find_or_dial(pass, false, connection);
    unlock_list();
    return result;
}

int connection_open(int control, unsigned wants, struct watcher watcher, struct connection **connection)
{
    struct gpufs_pass pass = {.wants = wants};
    TRY(pass_take(control, &pass));
    TRY(connection_dial(&pass, connection));
    (*connection)->watcher = watcher;
    return 0;
}

int connection_socket(const struct connection *connection)
{
    return connection->socket;
}

struct connection *connection_ref(struct connection *connection)
{
    lock_list();
    connection->users++;
    unlock_list();
    return connection;
}

void connection_put(struct connection *connection)
{
    lock_list();
    if (--connection->users == 0) {
        struct connection **link = &connections;
        while (*link && *link != connection)
            link = &(*link)->next;
        if (*link)
            *link = connection->next;
        close_if_open(connection->socket);
        free(connection);
    }
    unlock_list();
}

void connection_retire(struct connection *connection)
{
    lock_list();
    connection->shared = false;
    unlock_list();
}

bool connection_inherited(const struct connection *connection)
{
    return connection->socket < 0;
}

void connection_close(struct connection **connection)
{
    if (!*connection)
        return;
    if (!connection_inherited(*connection))
        shutdown((*connection)->socket, SHUT_RDWR);
    connection_put(*connection);
    *connection = NULL;
}

static int receive(int socket, void *message, size_t size, int *fd)
{
    ssize_t got = wire_receive(socket, message, size, fd, 0);
    if (got < 0)
        return (int)got;
    return (size_t)got == size ? 0 : fail(EPROTO, "the server sent a message of the wrong size");
}

static int check_reply(const struct gpufs_reply *reply)
{
    return reply->error > 0 ? fail(reply->error, "%.*s", (int)sizeof reply->text, reply->text) : 0;
}

bool server_was_lost(int result)
{
    return result == -EPIPE || result == -ECONNRESET;
}

/* The kernel reports a closed connection ahead of the reply that says why it was refused. */
static int explain(int socket, int error)
{
    struct gpufs_reply reply;
    if (server_was_lost(error) && recv(socket, &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply &&
        reply.error > 0)
        return check_reply(&reply);
    return error;
}

/* Reads every message even after a failure, so that the next reply is the next request's. */
static int receive_chunks(int socket, uint64_t count, struct chunks *chunks)
{
    chunks->files = calloc(count, sizeof *chunks->files);
    int failure = chunks->files ? 0 : fail(ENOMEM, "out of host memory");
    for (uint64_t i = 0; i < count && failure != -EPIPE; i++) {
        struct gpufs_chunk chunk;
        int fd, result = receive(socket, &chunk, sizeof chunk, &fd);
        if (result == 0 && fd < 0)
            result = fail(EIO, "the server could not share the buffer's memory");
        if (result < 0)
            failure = result;
        if (failure == 0)
            chunks->files[chunks->count++] = (struct chunk_file){fd, chunk.size};
        else
            close_if_open(fd);
    }
    return failure;
}

static int watch(const struct connection *connection, uint64_t done)
{
    return connection->watcher.watch(connection->watcher.context, done);
}

/* A commit that has been sent takes effect, so the watcher has its last say before. */
static int converse(const struct connection *connection, const struct gpufs_request *request, int fd,
                    struct answer *answer)
{
    int socket = connection->socket;
    struct gpufs_reply *reply = &answer->reply;
    bool commits = request->verb == GPUFS_LOAD_COMMIT, watched = connection->watcher.watch;
    if (watched && commits)
        TRY(watch(connection, 0));
    TRY(explain(socket, wire_send(socket, request, sizeof *request, fd, 0)));
    while (!reply->last) {
        if (watched && !commits) {
            TRY(watch(connection, reply->done));
            if (poll(&(struct pollfd){socket, POLLIN, 0}, 1, WATCH_EVERY_MS) <= 0)
                continue;
        }
        close_if_open(answer->carried);
        TRY(explain(socket, receive(socket, reply, sizeof *reply, &answer->carried)));
        TRY(check_reply(reply));
    }
    return reply->chunks > 0 ? receive_chunks(socket, reply->chunks, &answer->chunks) : 0;
}

int connection_ask(struct connection *connection, struct gpufs_request request, int fd, struct answer *answer)
{
    if (connection_inherited(connection))
        return fail(EBADF, "that belongs to the process that this one was forked from");
    if (request.verb != GPUFS_ATTACH)
        memcpy(request.token, connection->ticket.token, sizeof request.token);
    pthread_mutex_lock(&connection->turn);
    int result = converse(connection, &request, fd, answer);
    pthread_mutex_unlock(&connection->turn);
    return result;
}

int connection_tell(struct connection *connection, struct gpufs_request request, int fd)
{
    struct answer answer = NO_ANSWER;
    int result = connection_ask(connection, request, fd, &answer);
    answer_clear(&answer);
    return result < 0 ? result : answer.reply.done > 0;
}

struct gpufs_request request_named(enum gpufs_verb verb, const char *name)
{
    struct gpufs_request request = {.verb = verb};
    strncpy(request.name, name, sizeof request.name - 1);
    return request;
}

void answer_clear(struct answer *answer)
{
    close_if_open(answer->carried);
    while (answer->chunks.count > 0)
        close(answer->chunks.files[--answer->chunks.count].fd);
    free(answer->chunks.files);
}
