/* Starting, hearing and reaping worker processes. */
#include "gpu/worker/link.h"

#include "common/wire.h"
#include "gpu/base/list.h"
#include "gpu/base/threads.h"
#include "gpu/records/lock.h"
#include "keeper/line.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <syslog.h>

#define POLL_AFTER_NEWS (2 * MILLISECOND)
#define TICK_MILLISECONDS 50
#define SANDBOXES_MAX 16

struct parcel {
    struct parcel *prev, *next;
    int fd;
    size_t size;
    char bytes[];
};

struct worker *workers;
const struct worker_program *worker_programs;
static bool stopping;

static bool serves(const struct worker *worker, const struct role *role, const struct device *device,
                   uid_t uid)
{
    return worker->role == role && worker->device == device && worker->uid == uid && !worker->ending;
}

struct worker *worker_find(const struct role *role, const struct device *device, uid_t uid, uint64_t sandbox)
{
    lock_assert_held();
    struct worker *worker;
    DL_FOREACH (workers, worker)
        if (serves(worker, role, device, uid) && (sandbox == ANY_SANDBOX || worker->sandbox == sandbox))
            return worker;
    return NULL;
}

static void wake_minder(struct worker *worker)
{
    worker->woken = true;
    eventfd_write(worker->wake, 1);
}

void worker_end(struct worker *worker, const char *why)
{
    lock_assert_held();
    if (worker->ending)
        return;
    worker->ending = copy_text(why);
    wake_minder(worker);
}

static void close_unlocked(void *fd)
{
    close((int)address_of(fd));
}

void worker_discard(int fd)
{
    if (fd >= 0)
        lock_defer(close_unlocked, pointer_to((uint64_t)fd));
}

static void drop_parcel(struct worker *worker)
{
    struct parcel *parcel = worker->outbox;
    DL_DELETE(worker->outbox, parcel);
    quota_add(quota_of(worker->uid), QUOTA_DESCRIPTORS, -(parcel->fd >= 0));
    close_if_open(parcel->fd);
    free(parcel);
}

/* A worker that has closed its end is noticed by its thread, which learns the cause. */
static void flush_outbox(struct worker *worker)
{
    for (struct parcel *parcel; (parcel = worker->outbox); drop_parcel(worker)) {
        int result = wire_send(worker->socket, parcel->bytes, parcel->size, parcel->fd, MSG_DONTWAIT);
        if (result == -EAGAIN)
            return;
        if (result < 0 && result != -EPIPE && result != -ECONNRESET)
            worker_end(worker, error_text());
    }
}

void worker_send(struct worker *worker, const void *message, size_t size, int fd)
{
    lock_assert_held();
    if (worker->ending) {
        close_if_open(fd);
        return;
    }
    struct parcel *parcel = must(malloc(sizeof *parcel + size));
    *parcel = (struct parcel){.fd = fd, .size = size};
    memcpy(parcel->bytes, message, size);
    quota_add(quota_of(worker->uid), QUOTA_DESCRIPTORS, fd >= 0);
    bool first = !worker->outbox;
    DL_APPEND(worker->outbox, parcel);
    if (first)
        flush_outbox(worker);
    if (first && worker->outbox)
        wake_minder(worker);
}

/* A confined worker, or another user's, sees none of the server's environment but what finds and chooses the
 * tools. */
static char **environment_for(const struct worker *worker)
{
    static const char *const shared[] = {"PATH=",         "LD_LIBRARY_PATH=", "CUDA_",        "GPUFS_",
                                         "ASAN_OPTIONS=", "UBSAN_OPTIONS=",   "TSAN_OPTIONS="};
    char **list = NULL;
    size_t count = 0;
    for (char **entry = environ; *entry; entry++) {
        bool pass = worker->uid == geteuid() && (!worker->sandbox || after_prefix(*entry, "TMPDIR="));
        for (size_t i = 0; i < COUNT(shared); i++)
            pass |= after_prefix(*entry, shared[i]) != NULL;
        if (pass)
            *APPEND(list, count) = *entry;
    }
    *APPEND(list, count) = NULL;
    return list;
}

static int spawn_from(const char *path, const struct worker *worker, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, worker->far_end, WORKER_SOCKET);
    for (int fd = 0; fd < WORKER_SOCKET; fd++)
        posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
    posix_spawnattr_t settings;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&settings);
    posix_spawnattr_setsigmask(&settings, &none);
    posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    char *words[] = {"gpufs", "worker", (char *)worker->role->name, worker->device->id, NULL};
    AUTO_FREE char **environment = environment_for(worker);
    int code = posix_spawn(pid, path, &files, &settings, words, environment);
    posix_spawnattr_destroy(&settings);
    posix_spawn_file_actions_destroy(&files);
    return code ? fail(code, "cannot start a worker: %s", strerror(code)) : 0;
}

static int spawn(const struct worker *worker, pid_t *pid)
{
    const struct worker_program *program = worker_programs;
    while (program && program->role && strcmp(program->role, worker->role->name) != 0)
        program++;
    if (!program || !program->role)
        return spawn_from("/proc/self/exe", worker, pid);
    AUTO_CLOSE int fd = memfd_of(program->start, address_of(program->end) - address_of(program->start));
    TRY(fd);
    AUTO_FREE char *path = format("/proc/self/fd/%d", fd);
    return spawn_from(path, worker, pid);
}

/* Returns how long to sleep, in milliseconds. */
static int keep_time(struct worker *worker)
{
    const struct device_options *options = worker->device->options;
    bool ticks = worker->role->tick && options->kernel_timeout > 0;
    if (ticks)
        worker->role->tick(worker);
    double left =
        options->worker_idle - (worker->busy ? 0 : (double)(clock_now() - worker->last_active) / SECOND);
    if (left <= 0 && !worker->busy)
        worker_end(worker, "the worker was idle");
    return ticks ? TICK_MILLISECONDS : (int)(MAX(MIN(left, 3600), 0) * 1000) + TICK_MILLISECONDS;
}

/* Waits for a message, or for something else to do. */
static ssize_t receive(struct worker *worker, struct report *report, int *fd, uint64_t last_news)
{
    struct pollfd waits[] = {{worker->socket, POLLIN | (worker->outbox ? POLLOUT : 0), 0},
                             {worker->wake, POLLIN, 0}};
    int timeout = keep_time(worker);
    bool polls = polling_pays() && !worker->outbox;
    worker->woken = false;
    lock_drop();
    ssize_t size = -EAGAIN;
    while (polls && !worker->woken && clock_now() - last_news < POLL_AFTER_NEWS &&
           (size = wire_receive(worker->socket, report, MESSAGE_MAX, fd, MSG_DONTWAIT)) == -EAGAIN)
        poll_pause();
    if (size == -EAGAIN) {
        eventfd_t count;
        if (poll(waits, COUNT(waits), timeout) > 0 && waits[1].revents)
            eventfd_read(worker->wake, &count);
        size = wire_receive(worker->socket, report, MESSAGE_MAX, fd, MSG_DONTWAIT);
    }
    lock_take();
    return size;
}

static int hear(struct worker *worker, struct report *report, size_t size, int fd)
{
    worker->last_active = clock_now();
    if (size < sizeof *report) {
        worker_discard(fd);
        return fail(EPROTO, "the worker sent a bad message");
    }
    size -= sizeof *report;
    report->bytes[size] = '\0';
    if (report->type != SAY_READY && report->type != SAY_FAILED)
        return worker->role->hear(worker, report, size, fd);
    worker_discard(fd);
    if (!worker->ready_at)
        worker->ready_at = worker->last_active;
    if (report->type == SAY_FAILED)
        return fail(EIO, "%s", *report->bytes ? report->bytes : "the worker failed");
    return 0;
}

static void converse(struct worker *worker)
{
    uint64_t room[MESSAGE_MAX / sizeof(uint64_t) + 1];
    struct report *report = (struct report *)room;
    for (uint64_t last_news = 0; !worker->ending;) {
        int fd;
        ssize_t size = receive(worker, report, &fd, last_news);
        if (size == -EPIPE)
            break;
        /* A reset comes first when the worker left messages unread, and its last words follow. */
        if (size != -EAGAIN && size != -ECONNRESET &&
            (size < 0 || hear(worker, report, (size_t)size, fd) < 0))
            worker_end(worker, error_text());
        if (size > 0)
            last_news = worker->last_active;
        flush_outbox(worker);
    }
}

static void reap(struct worker *worker)
{
    bool unexplained = !worker->ending;
    worker_end(worker, "the worker ended");
    int status = 0;
    lock_drop();
    kill(-worker->pid, SIGKILL);
    while (waitpid(worker->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    lock_take();
    if (unexplained) {
        free(worker->ending);
        worker->ending = WIFSIGNALED(status)
                             ? format("the worker was killed by signal %d (%s)", WTERMSIG(status),
                                      strsignal(WTERMSIG(status)))
                             : format("the worker exited with status %d", WEXITSTATUS(status));
    }
}

/* A worker dies with its server, but not at once, and the next server must wait for that. */
static void record_process(struct worker *worker)
{
    worker->process = (int)syscall(SYS_pidfd_open, worker->pid, 0);
    if (worker->process >= 0 && keeper_hold(worker->process) == 0)
        worker->id = record_new(WORKER_RECORD, worker);
}

/* Waits. */
static void forget_process(struct worker *worker)
{
    record_drop(&worker->id);
    lock_drop();
    if (worker->process >= 0)
        keeper_drop(worker->process);
    close_if_open(worker->process);
    lock_take();
}

static int code_worker(struct coder *coder, void *object)
{
    struct worker *worker = object;
    CODE(coder, worker->process);
    if (coder->reading)
        worker->id = coder->id;
    return coder->reading ? keeper_claim(worker->process) : 0;
}

static void outlive_worker(void *object)
{
    struct worker *worker = object;
    syscall(SYS_pidfd_send_signal, worker->process, SIGKILL, NULL, 0);
    while (poll(&(struct pollfd){worker->process, POLLIN, 0}, 1, -1) < 0)
        continue;
    forget_process(worker);
    free(worker);
}

const struct record_kind worker_records = {WORKER_RECORD, sizeof(struct worker), false, code_worker,
                                           outlive_worker};

static void *mind_worker(void *argument)
{
    struct worker *worker = argument;
    pid_t pid;
    int result = spawn(worker, &pid);
    close(worker->far_end);
    lock_take();
    if (result < 0) {
        worker_end(worker, error_text());
    } else {
        worker->pid = pid;
        record_process(worker);
        converse(worker);
        reap(worker);
        forget_process(worker);
    }
    while (worker->outbox)
        drop_parcel(worker);
    close(worker->socket);
    close(worker->wake);
    DL_DELETE(workers, worker);
    worker->dead = true;
    if (worker->busy)
        syslog(LOG_WARNING, "the %s worker of user %u on device %s ended with work in hand%s",
               worker->role->name, worker->uid, worker->device->id,
               worker->ready_at ? "; that user's .log has the cause" : ", before it had started");
    if (worker->role->gone)
        worker->role->gone(worker);
    worker_unref(worker);
    lock_wake();
    lock_drop();
    return NULL;
}

static void say_hello(struct worker *worker, const struct user *user)
{
    const struct device *device = worker->device;
    struct hello hello = {.type = SAY_HELLO,
                          .on_gpu = device != host_device,
                          .confined = user->sandbox != 0,
                          .index = device->index,
                          .target = device->facts.major * 10 + device->facts.minor,
                          .uid = user->uid,
                          .gid = user->gid};
    memcpy(hello.uuid, device->facts.uuid, sizeof hello.uuid);
    for (; hello.group_count < MIN(user->group_count, GROUPS_MAX); hello.group_count++)
        hello.groups[hello.group_count] = user->groups[hello.group_count];
    worker_send(worker, &hello, sizeof hello, -1);
}

/* Anyone can make sandboxes, and each would have a worker. */
static int make_room_for_sandbox(const struct role *role, const struct device *device, uid_t uid)
{
    struct worker *worker, *idlest = NULL;
    unsigned count = 0;
    DL_FOREACH (workers, worker) {
        if (!serves(worker, role, device, uid) || !worker->sandbox)
            continue;
        count++;
        if (!worker->busy && (!idlest || worker->last_active < idlest->last_active))
            idlest = worker;
    }
    if (count < SANDBOXES_MAX)
        return 0;
    if (!idlest)
        return fail(EBUSY, "a user is limited to work from %d containers at once on a device", SANDBOXES_MAX);
    worker_end(idlest, "the worker was idle");
    return 0;
}

static int open_line(struct worker *worker)
{
    int ends[2];
    worker->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->wake < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot start a worker");
    worker->socket = ends[0];
    worker->far_end = ends[1];
    return 0;
}

int worker_get(const struct role *role, struct device *device, const struct user *user,
               struct worker **worker)
{
    if (stopping)
        return fail(ESHUTDOWN, "the mount is going away");
    TRY(device_check_present(device));
    struct worker *found = *worker = worker_find(role, device, user->uid, user->sandbox);
    if (found) {
        found->last_active = clock_now();
        return 0;
    }
    if (user->sandbox)
        TRY(make_room_for_sandbox(role, device, user->uid));
    struct worker *made = must(calloc(1, role->size));
    *made = (struct worker){.refs = 1,
                            .role = role,
                            .device = device,
                            .uid = user->uid,
                            .sandbox = user->sandbox,
                            .socket = -1,
                            .far_end = -1,
                            .last_active = clock_now()};
    int result = open_line(made) ?: thread_start(mind_worker, made);
    if (result < 0) {
        close_if_open(made->wake);
        close_if_open(made->socket);
        close_if_open(made->far_end);
        free(made);
        return result;
    }
    DL_APPEND(workers, made);
    say_hello(made, user);
    *worker = made;
    return 0;
}

void worker_unref(struct worker *worker)
{
    if (worker && --worker->refs == 0) {
        free(worker->ending);
        free(worker);
    }
}

void workers_stop(void)
{
    lock_assert_held();
    stopping = true;
    struct worker *worker;
    DL_FOREACH (workers, worker)
        worker_end(worker, "the mount is going away");
    while (workers)
        lock_wait_firmly();
}
