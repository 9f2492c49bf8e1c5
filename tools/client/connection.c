/* Connections to servers, and the requests that travel on them. */
#include "tools/client/connection.h"

#include "common/wire.h"

#include <pthread.h>
#include <unistd.h>

struct connection {
    char name[sizeof((struct gpufs_ticket *)0)->socket]; /* empty unless it is shared */
    int socket;                                          /* -1 once inherited */
    pthread_mutex_t turn;                                /* held from a request to the end of its reply */
    size_t users;                                        /* under list_lock, like `next` */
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

static int find_or_dial(const struct gpufs_pass *pass, bool shared, struct connection **found)
{
    for (*found = connections; shared && *found; *found = (*found)->next)
        if (strncmp((*found)->name, pass->ticket.socket, sizeof pass->ticket.socket) == 0)
            return 0;
    int fd = pass_dial(pass);
    TRY(fd);
    struct connection *made = malloc(sizeof *made);
    if (!made) {
        close(fd);
        return fail(ENOMEM, "out of host memory");
    }
    *made = (struct connection){.socket = fd, .turn = PTHREAD_MUTEX_INITIALIZER, .next = connections};
    if (shared)
        memcpy(made->name, pass->ticket.socket, sizeof made->name);
    *found = connections = made;
    return 0;
}

int connection_get(const struct gpufs_pass *pass, bool shared, struct connection **connection)
{
    lock_list();
    int result = find_or_dial(pass, shared, connection);
    if (result == 0)
        (*connection)->users++;
    unlock_list();
    return result;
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
    *connection->name = '\0';
    unlock_list();
}

bool connection_inherited(const struct connection *connection)
{
    return connection->socket < 0;
}

void connection_hang_up(const struct connection *connection)
{
    if (!connection_inherited(connection))
        shutdown(connection->socket, SHUT_RDWR);
}

static int take_turn(struct connection *connection)
{
    if (connection_inherited(connection))
        return fail(EBADF, "that belongs to the process that this one was forked from");
    pthread_mutex_lock(&connection->turn);
    return 0;
}

int connection_ask(struct connection *connection, const struct gpufs_request *request, int fd,
                   const struct watcher *watcher, struct gpufs_reply *reply)
{
    TRY(take_turn(connection));
    int result = request_ask(connection->socket, request, fd, watcher, reply, NULL);
    pthread_mutex_unlock(&connection->turn);
    return result;
}

/* Reads every message even after a failure, so that the next reply is the next request's. */
static int receive_chunks(const struct connection *connection, uint64_t count, struct chunks *chunks)
{
    *chunks = (struct chunks){.files = calloc(MAX(count, 1), sizeof *chunks->files)};
    int failure = chunks->files ? 0 : fail(ENOMEM, "out of host memory");
    for (uint64_t i = 0; i < count && failure != -EPIPE; i++) {
        struct gpufs_chunk chunk;
        int fd, result = request_receive(connection->socket, &chunk, sizeof chunk, &fd);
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

int connection_attach(struct connection *connection, const struct gpufs_request *request,
                      struct granted *granted)
{
    *granted = (struct granted){0};
    TRY(take_turn(connection));
    int listing, result = request_ask(connection->socket, request, -1, NULL, &granted->reply, &listing);
    if (result < 0) {
        pthread_mutex_unlock(&connection->turn);
        return result;
    }
    result = receive_chunks(connection, granted->reply.chunks, &granted->chunks);
    pthread_mutex_unlock(&connection->turn);
    if (result == 0)
        result = entries_receive(&granted->entries, listing);
    close_if_open(listing);
    if (result < 0) {
        granted_clear(granted);
        connection_detach(connection, granted->reply.hold);
    }
    return result;
}

void connection_detach(struct connection *connection, uint64_t hold)
{
    struct gpufs_reply reply;
    /* This fails only when the hold is another process's, or has gone with the server. */
    if (!connection_inherited(connection))
        connection_ask(connection, &(struct gpufs_request){.verb = GPUFS_DETACH, .hold = hold}, -1, NULL,
                       &reply);
}

void granted_clear(struct granted *granted)
{
    struct chunks *chunks = &granted->chunks;
    while (chunks->count > 0)
        close(chunks->files[--chunks->count].fd);
    free(chunks->files);
    chunks->files = NULL;
    entries_clear(&granted->entries);
}
