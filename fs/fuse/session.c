/* The life of a mount: making it, agreeing terms with the kernel, and ending it. */
#include "fs/fuse/fuse.h"

#include "fs/attach/attach.h"
#include "fs/server.h"
#include "fs/status.h"
#include "gpu/base/lock.h"
#include "gpu/worker/link.h"

#include <linux/fuse.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#define REQUESTS_IN_BACKGROUND 256

struct fuse_session *session;
bool direct_io_maps;

static struct pollfd endings[2];
static dev_t own_filesystem;
static char libfuse_words[ERROR_MAX / 2];

#if !defined(FUSE_CAP_DIRECT_IO_ALLOW_MMAP) && FUSE_VERSION >= FUSE_MAKE_VERSION(3, 14)
/* libfuse 3.14 does not know FUSE_DIRECT_IO_ALLOW_MMAP, so the flag is added to its INIT reply on the way
 * out. Both messages have it in the word after `flags`, here counted in words from the header. */
#define ALLOW_MMAP_FLAG (1U << (36 - 32))
#define INIT_IN_FLAGS2 4
#define INIT_OUT_FLAGS2 8

static _Thread_local bool answering_init;

void session_see(const void *request, size_t size)
{
    const struct fuse_in_header *header = request;
    const uint32_t *words = (const uint32_t *)(header + 1);
    answering_init = header->opcode == FUSE_INIT && size > sizeof *header + INIT_IN_FLAGS2 * sizeof *words &&
                     words[INIT_IN_FLAGS2] & ALLOW_MMAP_FLAG;
    if (answering_init)
        direct_io_maps = true;
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *unused)
{
    (void)unused;
    if (answering_init && count == 2 && parts[1].iov_len > INIT_OUT_FLAGS2 * sizeof(uint32_t))
        ((uint32_t *)parts[1].iov_base)[INIT_OUT_FLAGS2] |= ALLOW_MMAP_FLAG;
    return writev(fd, parts, count);
}

static ssize_t read_request(int fd, void *memory, size_t size, void *unused)
{
    (void)unused;
    return read(fd, memory, size);
}

static int hook_replies(void)
{
    static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};
    return fuse_session_custom_io(session, &io, fuse_session_fd(session)) < 0 ? fail(EIO, "%s", libfuse_words)
                                                                              : 0;
}
#else
void session_see(const void *request, size_t size)
{
    (void)request, (void)size;
}

static int hook_replies(void)
{
    return 0;
}
#endif

static void on_init(void *unused, struct fuse_conn_info *terms)
{
    (void)unused;
    /* With atomic O_TRUNC, a failed O_DIRECT write past the end of a shaped buffer makes the kernel empty it.
     */
    terms->want &= ~(unsigned)(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_AUTO_INVAL_DATA);
#ifdef FUSE_CAP_DIRECT_IO_ALLOW_MMAP
    terms->want |= terms->capable & FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
    direct_io_maps = terms->capable & FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
#endif
    terms->max_write = SLOT_PAYLOAD;
    terms->max_background = terms->congestion_threshold = REQUESTS_IN_BACKGROUND;
}

/* Dropping pages writes back the dirty ones, which another thread must be there to serve. */
static void notify(struct node *node, const char *name)
{
    fuse_ino_t id = id_of(node);
    bool pages = node->cached;
    if (node->lookups == 0 && node != tree_root)
        return;
    if (name || pages)
        lock_drop_for_long();
    else
        lock_drop();
    if (name)
        fuse_lowlevel_notify_inval_entry(session, id, name, strlen(name));
    fuse_lowlevel_notify_inval_inode(session, id, pages ? 0 : -1, 0);
    lock_take();
}

__attribute__((format(printf, 2, 0))) static void hear_libfuse(enum fuse_log_level level, const char *format,
                                                               va_list args)
{
    (void)level;
    vsnprintf(libfuse_words, sizeof libfuse_words, format, args);
    syslog(LOG_ERR, "%s", trim(libfuse_words));
}

/* Asks nothing of the server that is there. 0 if there is no such path. */
static dev_t filesystem_at(const char *path)
{
    struct statx facts;
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &facts) < 0
               ? 0
               : makedev(facts.stx_dev_major, facts.stx_dev_minor);
}

static int mount_session(const struct mount_options *options)
{
    struct fuse_lowlevel_ops operations = {.init = on_init};
    name_operations(&operations);
    listing_operations(&operations);
    file_operations(&operations);
    const char *more = options->kernel_options && *options->kernel_options ? options->kernel_options : "rw";
    char *list = format("-ofsname=gpufs,subtype=gpufs,default_permissions,%s%s",
                        options->allow_other ? "allow_other," : "", more);
    struct fuse_args args = FUSE_ARGS_INIT(2, ((char *[]){"gpufs", list, NULL}));
    fuse_set_log_func(hear_libfuse);
    session = fuse_session_new(&args, &operations, sizeof operations, NULL);
    fuse_opt_free_args(&args);
    free(list);
    if (!session)
        return fail(EINVAL, "libfuse refused the mount options \"%s\"", more);
    if (fuse_session_mount(session, options->mountpoint) < 0)
        return fail(EIO, "cannot mount at %s: %s", options->mountpoint,
                    *libfuse_words ? libfuse_words : "see `gpufs doctor`");
    own_filesystem = filesystem_at(options->mountpoint);
    return 0;
}

/* Every later thread inherits the mask, so the signals are only ever read. */
static int await_endings(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) < 0 || hangup.sa_handler != SIG_IGN) /* as it is under nohup */
        sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    endings[0] = (struct pollfd){eventfd(0, EFD_CLOEXEC), POLLIN, 0};
    endings[1] = (struct pollfd){signalfd(-1, &signals, SFD_CLOEXEC), POLLIN, 0};
    return endings[0].fd < 0 || endings[1].fd < 0 ? fail_errno("cannot wait for signals") : 0;
}

int server_start(const struct mount_options *options)
{
    /* On cpu, every chunk is a descriptor. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* Strips of a picture are reused from the heap; anything larger goes straight back to the system. */
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    TRY(await_endings());
    TRY(devices_open(&options->device));
    tree_notify = notify;
    tree_build(options->mountpoint, options->allow_other);
    TRY(attach_start());
    TRY(mount_session(options));
    int result = hook_replies();
    result = result < 0 ? result : loop_start(endings[0].fd);
    if (result < 0)
        fuse_session_unmount(session);
    return result;
}

/* libfuse closes the device to unmount. In a child, it does not do so under the threads that are serving. */
static void unmount(void)
{
    pid_t child = fork();
    if (child <= 0)
        fuse_session_unmount(session);
    if (child == 0)
        _exit(0);
    if (child > 0)
        waitpid(child, NULL, 0);
}

/* The lock is kept, so that no other thread does anything more. The system frees the rest. */
void server_run(void)
{
    while (poll(endings, COUNT(endings), -1) < 0)
        continue;
    /* After a lazy unmount, the path may lead to someone else's mount. */
    if (!endings[0].revents && filesystem_at(tree_mountpoint) == own_filesystem)
        unmount();
    lock_take();
    workers_stop();
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(0);
}
