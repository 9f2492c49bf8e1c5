/* The start of a worker: it sheds all that is the server's, and becomes its user. */
#include "gpu/worker/main.h"

#include "common/wire.h"
#include "gpu/base/text.h"
#include "gpu/base/threads.h"
#include "gpu/worker/confine.h"
#include "gpu/worker/self.h"

#include <fcntl.h>
#include <grp.h>
#include <locale.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

struct self self;

/* Takes any compiler that this worker started along with it. */
static _Noreturn void leave(void)
{
    kill(0, SIGKILL);
    _exit(1);
}

void say(const struct report *report, const void *bytes, size_t size, int fd)
{
    struct report *whole = must(malloc(sizeof *report + size));
    *whole = *report;
    if (size)
        memcpy(whole->bytes, bytes, size);
    if (wire_send(WORKER_SOCKET, whole, sizeof *report + size, fd, 0) < 0)
        leave();
    free(whole);
}

ssize_t hear(void *message, int *fd, int flags)
{
    ssize_t size = wire_receive(WORKER_SOCKET, message, MESSAGE_MAX, fd, flags);
    return size == -EAGAIN ? 0 : size;
}

void limit_memory(uint64_t bytes)
{
    struct rlimit limit;
    getrlimit(RLIMIT_DATA, &limit);
    limit.rlim_cur = MIN(bytes, limit.rlim_max);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    /* A sanitizer's shadow memory would count against this. */
    setrlimit(RLIMIT_DATA, &limit);
#endif
}

int serve_as_clerk(int (*work)(const void *request, int file, int answer))
{
    static uint64_t request[MESSAGE_MAX / sizeof(uint64_t)];
    say(&(struct report){.type = SAY_READY}, NULL, 0, -1);
    for (;;) {
        int file;
        TRY((int)hear(request, &file, 0));
        AUTO_CLOSE int answer = memfd_of("", 0);
        TRY(answer);
        int result = work(request, file, answer);
        close(file);
        say(&(struct report){.type = SAY_ANSWERED, .error = -result}, error_text(),
            result ? strlen(error_text()) : 0, answer);
    }
}

/* The main thread may be stuck in a kernel or a compiler when the server dies. */
static void *outlive_no_server(void *unused)
{
    (void)unused;
    struct pollfd line = {WORKER_SOCKET, POLLRDHUP, 0};
    while (poll(&line, 1, -1) < 0)
        continue;
    leave();
}

/* A worker's death costs one user's queued work, and the server's or the keeper's costs more. Set by root,
 * this is also the least that the worker can go back to. */
static void offer_to_oom_killer(void)
{
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    dprintf(fd, "1000");
    close_if_open(fd);
}

static int become(const struct hello *hello)
{
    if (hello->uid != geteuid()) {
        if (setgroups(hello->group_count, hello->groups) < 0 || setgid(hello->gid) < 0 ||
            setuid(hello->uid) < 0)
            return fail_errno("only a mount made by root can run kernels for user %u", hello->uid);
        const struct passwd *account = getpwuid(hello->uid);
        if (account)
            setenv("HOME", account->pw_dir, 1);
    }
    umask(077);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0 || chdir("/") < 0)
        return fail_errno("cannot confine the worker");
    return 0;
}

static int start(enum worker_kind kind)
{
    static union {
        struct hello hello;
        char room[MESSAGE_MAX];
    } message;
    int fd;
    TRY((int)hear(&message, &fd, 0));
    const struct hello *hello = &message.hello;
    /* A compiler has no use for the device, and makes the host's own code unless the target is a real GPU. */
    bool on_gpu = kind == RUNNER ? hello->on_gpu : kind == COMPILER && hello->target > EMULATED_TARGET;
    offer_to_oom_killer();
    TRY(become(hello));
    if (hello->confined)
        TRY(confine(kind == COMPILER, on_gpu));
    self = (struct self){on_gpu ? gpu_backend : &cpu_backend, hello->index, hello->target, {0}};
    memcpy(self.uuid, hello->uuid, sizeof self.uuid);
    return thread_start(outlive_no_server, NULL);
}

int worker_main(enum worker_kind kind, int (*serve)(void))
{
    struct stat line;
    if (fstat(WORKER_SOCKET, &line) < 0 || !S_ISSOCK(line.st_mode) || getsid(0) != getpid()) {
        fputs("gpufs: only the server starts workers\n", stderr);
        return 2;
    }
    closefrom(WORKER_SOCKET + 1);
    fcntl(WORKER_SOCKET, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_NAME, "gpufs");
    setlocale(LC_CTYPE, "C.UTF-8");
    if (start(kind) == 0)
        serve();
    say(&(struct report){.type = SAY_FAILED}, error_text(), strlen(error_text()), -1);
    _exit(1);
}
