/* The keeper's process. It has one thread, and allocates nothing. */
#include "keeper/keeper.h"

#include "common/wire.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <syslog.h>

#define READY_PIPE (KEPT_PROGRAM + 1)
/* A server that crashes sooner than this is in a run of failures, and each in a run doubles the pause. */
#define HEALTHY_AFTER (10 * SECOND)
#define FIRST_PAUSE_MS 10
#define LONGEST_PAUSE_MS 30000
#define TAKEOVER_PATIENCE (60 * SECOND)
/* Requests do not wait through a pause as long as this, after a server that never served. */
#define HOPELESS_PAUSE_MS 10000
#define NEVER UINT64_MAX
#define ALREADY 0
/* The kernel gives no request to a reader that has no room for the largest. */
#define REQUEST_ROOM (2 * MIB)
#define NOTIFY_RESEND 7 /* FUSE_NOTIFY_RESEND, of Linux 6.9 */

struct server {
    pid_t pid;
    int line;
};

static const char *installed;
static char **arguments;
static int signals;
static bool over;                    /* no further server is to be started */
static bool served;                  /* the latest server got as far as that */
static uint64_t refuse_from = NEVER; /* when requests stop waiting for a server */

sigset_t keeper_block_endings(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) < 0 || hangup.sa_handler != SIG_IGN) /* as it is under nohup */
        sigaddset(&set, SIGHUP);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return set;
}

void give_up_streams(void)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    close(null);
}

static int move_fd(int fd, int to)
{
    if (fd < 0 || dup2(fd, to) < 0)
        return fail_errno("the keeper cannot hold a descriptor");
    return fd == to ? 0 : close(fd);
}

void keeper_tell(int line, int what, const char *text)
{
    struct keeper_message message = {.what = what};
    error_copy(message.text, sizeof message.text, text);
    wire_send(line, &message, sizeof message, -1, 0);
}

/* After a crash, the same program serves again. Only a request for it brings the installed one. */
static int start(struct server *server, bool upgrade)
{
    int ends[2];
    *server = (struct server){-1, -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot start a server");
    *server = (struct server){fork(), ends[0]};
    if (server->pid == 0) {
        dup2(ends[1], KEEPER_LINE);
        if (upgrade)
            execv(installed, arguments);
        else
            fexecve(KEPT_PROGRAM, arguments, environ);
        error_set_errno("cannot run %s", installed);
        keeper_tell(KEEPER_LINE, TO_KEEPER_FAILED, error_text());
        _exit(1);
    }
    int result = server->pid < 0 ? fail_errno("cannot start a server") : 0;
    close(ends[1]);
    return result;
}

/* One that saw its line closed would go on by itself. */
static int reap(struct server *server)
{
    int status = 0;
    if (server->pid > 0) {
        kill(server->pid, SIGKILL);
        waitpid(server->pid, &status, 0);
    }
    close_if_open(server->line);
    *server = (struct server){-1, -1};
    return status;
}

static void describe_death(int status)
{
    if (WIFSIGNALED(status))
        error_set("it died of signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        error_set("it exited with status %d", WEXITSTATUS(status));
}

static void refuse_request(void)
{
    struct fuse_in_header request[REQUEST_ROOM / sizeof(struct fuse_in_header)];
    if (read(KEPT_DEVICE, request, sizeof request) < 0)
        return;
    struct fuse_out_header reply = {sizeof reply, -KEEPER_REFUSAL, request->unique};
    bool awaited = request->opcode != FUSE_FORGET && request->opcode != FUSE_BATCH_FORGET &&
                   request->opcode != FUSE_INTERRUPT;
    if (awaited && write(KEPT_DEVICE, &reply, sizeof reply) < 0 && errno != ENOENT)
        syslog(LOG_ERR, "cannot refuse a request: %m");
}

/* The kernel is asked to queue again what the dead servers had read, so that this is refused too. */
static void begin_refusing(void)
{
    struct fuse_out_header resend = {sizeof resend, NOTIFY_RESEND, 0};
    bool all = write(KEPT_DEVICE, &resend, sizeof resend) > 0;
    syslog(LOG_CRIT, "%s requests fail until a server can take over", all ? "all" : "new");
    refuse_from = ALREADY;
}

/* Waits for news of the first two descriptors, and returns false if none has come by the deadline. The third
 * place is for the requests that are refused meanwhile. */
static bool await(struct pollfd news[static 3], uint64_t deadline)
{
    for (;;) {
        uint64_t now = clock_now();
        now = MIN(now, deadline);
        if (refuse_from != ALREADY && refuse_from <= now)
            begin_refusing();
        bool refusing = refuse_from == ALREADY;
        uint64_t until = refusing ? deadline : MIN(deadline, refuse_from);
        news[2] = (struct pollfd){refusing ? KEPT_DEVICE : -1, POLLIN, 0};
        poll(news, 3, until == NEVER ? -1 : (int)((until - now + MILLISECOND - 1) / MILLISECOND));
        if (news[0].revents || news[1].revents)
            return true;
        if (now == deadline)
            return false;
        if (news[2].revents & POLLERR)
            refuse_from = NEVER; /* it has been unmounted */
        else if (news[2].revents)
            refuse_request();
    }
}

/* Holds and drops descriptors until the server says something else, which this returns. Fails once it has
 * gone and all that it said is done, or at the deadline. A signal is passed on to it, and left pending. */
static int attend(const struct server *server, struct keeper_message *message, uint64_t deadline)
{
    for (int fd;;) {
        struct pollfd news[3] = {{server->line, POLLIN, 0}, {over ? -1 : signals, POLLIN, 0}};
        if (!await(news, deadline))
            return fail(ETIMEDOUT, "it was not ready after %d s", (int)(TAKEOVER_PATIENCE / SECOND));
        if (news[1].revents)
            over = kill(server->pid, SIGTERM) == 0;
        ssize_t size = wire_receive(server->line, message, sizeof *message, &fd, MSG_DONTWAIT);
        /* A reset comes first when it left a message unread, and its last ones follow. */
        if (size == -EAGAIN || size == -ECONNRESET)
            continue;
        TRY((int)size);
        if (message->what == TO_KEEPER_HOLD) {
            if (move_fd(fd, message->number) < 0)
                syslog(LOG_ERR, "%s", error_text());
        } else if (message->what != TO_KEEPER_DROP) {
            return (int)message->what;
        } else if (message->number == KEEPER_SERVING) {
            served = true;
        } else {
            close(message->number);
        }
    }
}

/* Gives a server that is ready to be told to go. */
static int prepare(struct server *server, bool upgrade)
{
    struct keeper_message message = {0};
    uint64_t deadline = upgrade ? clock_now() + TAKEOVER_PATIENCE : NEVER;
    int said = start(server, upgrade) ?: attend(server, &message, deadline);
    if (said == TO_KEEPER_READY)
        return 0;
    int status = reap(server);
    if (said == -EPIPE)
        describe_death(status);
    return said < 0 ? said : fail(EIO, "%.*s", (int)sizeof message.text - 1, message.text);
}

/* What the old server says meanwhile is left unread, since its successor has not inherited it. */
static void replace(struct server *server)
{
    struct server heir;
    if (prepare(&heir, true) < 0) {
        syslog(LOG_ERR, "%s cannot take over, so the server goes on: %s", installed, error_text());
        keeper_tell(server->line, TO_SERVER_STAY, error_text());
        if (over)
            kill(server->pid, SIGTERM);
        return;
    }
    reap(server);
    *server = heir;
    served = false;
    keeper_tell(server->line, TO_SERVER_GO, "");
}

/* Returns the server's status once it has gone. At the mount's end, the memory is let go before that. */
static int supervise(struct server *server)
{
    struct keeper_message message;
    refuse_from = NEVER;
    keeper_tell(server->line, TO_SERVER_GO, "");
    int said;
    while ((said = attend(server, &message, NEVER)) == TO_KEEPER_REPLACE)
        replace(server);
    if (said == TO_KEEPER_FAILED)
        syslog(LOG_ERR, "the server cannot go on: %.*s", (int)sizeof message.text - 1, message.text);
    if (said != TO_KEEPER_END)
        return reap(server);
    over = true;
    closefrom(KEPT_FIRST);
    close(server->line);
    int status = 0;
    waitpid(server->pid, &status, 0);
    return status;
}

/* With no server, it is for the keeper to notice a signal or an unmount. */
static bool may_start_after(unsigned failures)
{
    struct pollfd endings[3] = {{signals, POLLIN, 0}, {KEPT_DEVICE, 0, 0}};
    int pause = failures < 2 ? 0 : MIN(FIRST_PAUSE_MS << MIN(failures - 2, 12), LONGEST_PAUSE_MS);
    if (pause >= 1000)
        syslog(LOG_ERR, "servers keep dying: the memory is kept, and the next starts in %d s", pause / 1000);
    uint64_t now = clock_now();
    if (!served && pause >= HOPELESS_PAUSE_MS)
        refuse_from = MIN(refuse_from, now);
    return !over && !await(endings, now + (uint64_t)pause * MILLISECOND);
}

static int keep(struct server *server)
{
    for (unsigned failures = 0;;) {
        uint64_t began = clock_now();
        int status = supervise(server);
        if (over)
            return status != 0;
        describe_death(status);
        syslog(LOG_ERR, "the server is lost, and another takes over: %s", error_text());
        bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        bool healthy = served && (killed || clock_now() - began > HEALTHY_AFTER);
        failures = healthy ? 0 : failures + 1;
        refuse_from = clock_now() + TAKEOVER_PATIENCE;
        for (;; failures++) {
            if (!may_start_after(failures))
                return 0;
            served = false;
            if (prepare(server, false) == 0)
                break;
            syslog(LOG_ERR, "a new server could not take over: %s", error_text());
        }
    }
}

/* Every fixed number is taken from the start, so that nothing else lands on one. */
static int set_up(int ready)
{
    struct rlimit files = {0};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    TRY(move_fd(ready < 0 ? open("/dev/null", O_WRONLY) : ready, READY_PIPE));
    fcntl(READY_PIPE, F_SETFD, FD_CLOEXEC);
    closefrom(READY_PIPE + 1);
    for (int fd = KEEPER_LINE; fd <= KEPT_PROGRAM; fd++)
        dup2(STDIN_FILENO, fd);
    TRY(move_fd(memfd_create("gpufs-records", 0), KEPT_RECORDS));
    TRY(move_fd(memfd_create("gpufs-slots", 0), KEPT_SLOTS));
    TRY(move_fd(open("/proc/self/exe", O_PATH), KEPT_PROGRAM));
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    sigset_t endings = keeper_block_endings();
    signals = signalfd(-1, &endings, SFD_CLOEXEC);
    return signals < 0 ? fail_errno("cannot wait for signals") : 0;
}

int keeper_run(const char *program, char **words, int ready)
{
    struct server server;
    installed = program;
    arguments = words;
    int result = set_up(ready) ?: prepare(&server, false);
    if (result == 0) {
        if (ready >= 0)
            give_up_streams();
        result = write(READY_PIPE, "", 1) < 0;
        close(READY_PIPE);
        result |= keep(&server);
    }
    closefrom(KEEPER_LINE);
    return result;
}
