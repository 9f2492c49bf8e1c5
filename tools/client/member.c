/* Joining a program, and keeping in touch with whichever server there is. */
#include "tools/client/member.h"

#include "common/wire.h"
#include "tools/client/driver.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/random.h>

/* A request that crashes each server must not go on doing so. */
#define TRIES_MAX 64
/* While one file begins to be read, another keeps the bus busy. */
#define FILES_AT_ONCE 2

struct membership membership = {.requests = PTHREAD_MUTEX_INITIALIZER, .memory = PTHREAD_MUTEX_INITIALIZER};

static struct contact {
    uint64_t key;
    struct gpufs_pass pass; /* for the server's address */
    struct connection *line, *requests;
    struct side_connection {
        pthread_mutex_t lock;
        struct connection *connection;
    } for_files[FILES_AT_ONCE];
    atomic_uint files_sent;
    DIR *mount; /* stays open, so that a plain unmount is refused */
    bool joined[GPUFS_SLOTS];
} contact;

/* The connections have been closed already. Other threads may have held the locks. */
static void forget_in_child(void)
{
    if (contact.mount)
        close(dirfd(contact.mount));
    contact = (struct contact){0};
    membership = (struct membership){.options = membership.options,
                                     .requests = PTHREAD_MUTEX_INITIALIZER,
                                     .memory = PTHREAD_MUTEX_INITIALIZER};
    allocations_forget();
    gate_forget();
}

void program_start(const struct program_options *options)
{
    membership.options = *options;
    pthread_atfork(NULL, NULL, forget_in_child);
}

int member_line(void)
{
    return connection_socket(contact.line);
}

static int ask_on(struct connection **connection, struct gpufs_request request, int fd, struct answer *answer)
{
    request.from = contact.key;
    for (int tries = 1;; tries++) {
        if (membership.lost)
            return fail(EIO, "the mount at %s has gone", membership.options.mount);
        if (!*connection)
            TRY(connection_dial(&contact.pass, connection));
        int result = connection_ask(*connection, request, fd, answer);
        if (!server_was_lost(result))
            return result;
        connection_close(connection);
        answer_clear(answer);
        *answer = NO_ANSWER;
        if (tries == TRIES_MAX)
            return result;
    }
}

int member_ask(struct gpufs_request request, struct answer *answer)
{
    return ask_on(&contact.requests, request, -1, answer);
}

int member_send_file(struct gpufs_request request, int file)
{
    struct side_connection *side = &contact.for_files[contact.files_sent++ % FILES_AT_ONCE];
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    pthread_mutex_lock(&side->lock);
    int result = ask_on(&side->connection, request, file, &answer);
    pthread_mutex_unlock(&side->lock);
    return result;
}

/* The first order says that the line will outlive this server. */
static int keep_as_line(struct connection **connection, const struct gpufs_pass *pass)
{
    struct gpufs_order order;
    AUTO_CLOSE int stray = -1;
    TRY((int)wire_receive(connection_socket(*connection), &order, sizeof order, &stray, 0));
    contact.pass = *pass;
    contact.line = *connection;
    int result = gate_start();
    if (result < 0)
        contact.line = NULL;
    else
        *connection = NULL;
    return result;
}

static int try_joining(int control, int device, const uint8_t uuid[16])
{
    const struct program_options *options = &membership.options;
    struct gpufs_pass pass = {0};
    AUTO(connection_close) struct connection *connection = NULL;
    TRY(pass_take(control, &pass));
    TRY(connection_dial(&pass, &connection));
    if (!contact.line && getrandom(&contact.key, sizeof contact.key, 0) != sizeof contact.key)
        return fail_errno("getrandom");
    struct gpufs_request request = {
        .verb = GPUFS_JOIN,
        .from = contact.key,
        .origin = options->run,
        .joining = {.slot = slot_of(device), .keep = options->keep, .is_line = !contact.line}};
    memcpy(request.joining.uuid, uuid, sizeof request.joining.uuid);
    if (strlen(options->name) >= sizeof request.joining.name)
        return fail(ENAMETOOLONG, "a program's name is limited to %zu bytes",
                    sizeof request.joining.name - 1);
    memcpy(request.joining.name, options->name, strlen(options->name) + 1);
    TRY(connection_tell(connection, request, -1));
    return contact.line ? 0 : keep_as_line(&connection, &pass);
}

/* A server that is lost takes the ticket with it. */
static int join_in(const char *directory, int device, const uint8_t uuid[16])
{
    char path[NAME_MAX + sizeof "/.ctl"];
    snprintf(path, sizeof path, "%s/.ctl", directory);
    AUTO_CLOSE int control = openat(dirfd(contact.mount), path, O_WRONLY | O_CLOEXEC);
    if (control < 0)
        return fail_errno("%s/%s", membership.options.mount, path);
    for (int tries = 1;; tries++) {
        int result = try_joining(control, device, uuid);
        if (tries == TRIES_MAX || !server_was_lost(result))
            return result;
    }
}

/* This process may number the GPUs otherwise than the mount does. */
static int join_on_gpu(int device)
{
    uint8_t uuid[16];
    TRY(driver_identify(device, uuid));
    int result = fail(ENODEV, "%s does not serve this process's GPU %d", membership.options.mount, device);
    rewinddir(contact.mount);
    for (const struct dirent *entry; result == -ENODEV && (entry = readdir(contact.mount));)
        if (isdigit((unsigned char)*entry->d_name))
            result = join_in(entry->d_name, device, uuid);
    return result;
}

int member_join_device(int device)
{
    if (slot_of(device) >= GPUFS_SLOTS)
        return fail(ENODEV, "this process has no GPU %d", device);
    if (contact.joined[slot_of(device)])
        return 0;
    if (!contact.mount && !(contact.mount = opendir(membership.options.mount)))
        return fail_errno("%s", membership.options.mount);
    TRY(device == PROGRAM_ON_CPU ? join_in("cpu", device, (uint8_t[16]){0}) : join_on_gpu(device));
    contact.joined[slot_of(device)] = true;
    return 0;
}

int program_join(int device)
{
    HOLD(requests);
    return member_join_device(device);
}

void program_count_outside(int device, int64_t bytes)
{
    if (slot_of(device) < GPUFS_SLOTS)
        membership.outside[slot_of(device)] += (uint64_t)bytes;
}
