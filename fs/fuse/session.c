/* The life of a server: making the mount or taking it over, and ending it. */
#include "fs/fuse/fuse.h"

#include "fs/restart/restart.h"
#include "fs/socket/attach.h"
#include "fs/tree/cache.h"
#include "fs/tree/sandbox.h"
#include "gpu/data/tidy.h"
#include "gpu/order/op.h"
#include "gpu/order/request_slot.h"
#include "gpu/records/lock.h"
#include "gpu/worker/link.h"
#include "keeper/line.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/sysmacros.h>
#include <syslog.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#define BYTES_FOR_A_FILE (8 * KIB) /* of RAM, as in tmpfs */
#define USER_MEMORY_SHARE 25
#define OWN_DESCRIPTORS 256
#define RESERVE_BASE (16 * MIB)
#define TABLE_BYTES_FOR_A_FILE 16

struct fuse_session *session;

enum { UNMOUNTING, SIGNALS, KEEPER, ENDINGS };
static struct pollfd endings[ENDINGS];
static char libfuse_words[ERROR_MAX / 2];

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

/* Given /dev/fd/N, libfuse mounts nothing and serves that. */
static int mount_session(const struct mount_options *options, const char *where)
{
    struct fuse_lowlevel_ops operations = {.init = on_init};
    name_operations(&operations);
    listing_operations(&operations);
    file_operations(&operations);
    const char *more = options->kernel_options && *options->kernel_options ? options->kernel_options : "rw";
    AUTO_FREE char *list = format("-ofsname=gpufs,subtype=gpufs,default_permissions,%s%s",
                                  options->allow_other ? "allow_other," : "", more);
    struct fuse_args args = FUSE_ARGS_INIT(2, ((char *[]){"gpufs", list, NULL}));
    fuse_set_log_func(hear_libfuse);
    session = fuse_session_new(&args, &operations, sizeof operations, NULL);
    fuse_opt_free_args(&args);
    if (!session)
        return fail(EINVAL, "libfuse refused the mount options \"%s\"", more);
    if (fuse_session_mount(session, where) < 0)
        return fail(EIO, "cannot mount at %s: %s", options->mountpoint,
                    *libfuse_words ? libfuse_words : "see `gpufs doctor`");
    return 0;
}

/* Every later thread inherits the mask, so the signals are only ever read. */
static int await_endings(void)
{
    sigset_t signals = keeper_block_endings();
    endings[UNMOUNTING] = (struct pollfd){eventfd(0, EFD_CLOEXEC), POLLIN, 0};
    endings[SIGNALS] = (struct pollfd){signalfd(-1, &signals, SFD_CLOEXEC), POLLIN, 0};
    endings[KEEPER] = (struct pollfd){KEEPER_LINE, POLLRDHUP, 0};
    return endings[UNMOUNTING].fd < 0 || endings[SIGNALS].fd < 0 ? fail_errno("cannot wait for signals") : 0;
}

static uint64_t soft_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/* Sets the server's use of the host's memory and descriptors, and each user's share of them. */
static void share_the_host(const struct mount_options *options)
{
    uint64_t files = soft_limit(RLIMIT_NOFILE), descriptors = files - MIN(files / 4, OWN_DESCRIPTORS);

    /* Strips of a picture are reused from the heap; anything larger goes straight back to the system. */
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    uint64_t physical = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = MIN(soft_limit(RLIMIT_AS), soft_limit(RLIMIT_DATA)), memory = MIN(physical, limit);
    /* Each further arena takes 64 MiB of addresses, and cannot use what another has freed. */
    if (limit != RLIM_INFINITY)
        mallopt(M_ARENA_MAX, 1);

    /* The largest allocation that cannot fail is the doubling of a full directory's table. */
    uint64_t user_files = options->user_files ? options->user_files : memory / BYTES_FOR_A_FILE;
    reserve_start(RESERVE_BASE + MIN(user_files * TABLE_BYTES_FOR_A_FILE, memory / 16));
    quotas_start(user_files, amount_of(options->user_memory, memory, USER_MEMORY_SHARE),
                 options->allow_other ? descriptors : UINT64_MAX);
}

static int start_serving(void)
{
    int old_slots = request_slots_open(KEPT_SLOTS);
    TRY(old_slots);
    keeper_drop_unclaimed();
    records_resume();
    TRY(attach_start());
    return loop_start(endings[UNMOUNTING].fd, (uint32_t)old_slots);
}

/* Until the keeper hears that the first server is ready, a failure fails `gpufs mount`, and the keeper takes
 * away the mount. So that comes last. */
static int make_mount(const struct mount_options *options)
{
    TRY(records_own());
    TRY(attach_bind());
    TRY(socket_file_bind(options));
    TRY(mount_session(options, options->mountpoint));
    tree_filesystem = filesystem_at(tree_mountpoint);
    TRY(terms_start(&init_request));
    TRY(keeper_hold_as(fuse_session_fd(session), KEPT_DEVICE));
    mount_record = record_new(MOUNT_RECORD, &init_request);
    TRY(start_serving());
    records_commit();
    return keeper_ready();
}

/* Until the keeper hears that a later server is ready, the last one may go on. So all that can be tried
 * without changing anything comes before that. */
static int take_over(const struct mount_options *options)
{
    AUTO_FREE char *device = format("/dev/fd/%d", KEPT_DEVICE);
    TRY(mount_session(options, device));
    TRY(terms_start(&init_request));
    if (keeper_has_other_server())
        TRY(devices_check_none_lost());
    TRY(keeper_ready());
    TRY(records_own());
    record_touch(mount_record);
    return start_serving();
}

/* A failure keeps the lock, so that nothing more is served or committed. */
int server_start(struct mount_options *options)
{
    live_options = options;
    share_the_host(options);
    TRY(await_endings());
    tree_notify = notice_node;
    tree_forget_attributes = notice_attributes;
    TRY(ops_start());
    TRY(tidy_start());
    TRY(caches_start());
    lock_take();
    TRY(records_load(KEPT_RECORDS, record_kinds));
    if (restart_count == 0)
        TRY(devices_open(&options->device));
    tree_build(options->mountpoint, options->allow_other);
    int result = restart_count > 0 ? take_over(options) : make_mount(options);
    if (result < 0 && restart_count == 0)
        socket_file_remove();
    TRY(result);
    lock_drop();
    keeper_drop(KEEPER_SERVING);
    return restart_announce();
}

/* A signal ends the mount only if it was the keeper's, or if there is no keeper. The keeper passes its own
 * on, but that is merged with another that has not been read yet. So this also looks for the one that the
 * keeper was sent, which it leaves pending. */
static bool signal_ends_mount(void)
{
    struct signalfd_siginfo signal;
    if (read(endings[SIGNALS].fd, &signal, sizeof signal) < 0)
        return false;
    pid_t keeper = keeper_pid();
    if (!keeper || (pid_t)signal.ssi_pid == keeper ||
        process_pending(keeper) & (SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGHUP)))
        return true;
    syslog(LOG_WARNING, "the server ignores signal %u: to end the mount, send it to the keeper, process %d",
           signal.ssi_signo, keeper);
    return false;
}

static void wait_for_the_end(void)
{
    for (;;) {
        if (poll(endings, COUNT(endings), -1) < 0)
            continue;
        if (endings[KEEPER].revents) {
            keeper_lost();
            endings[KEEPER] = (struct pollfd){.fd = -1};
        }
        if (endings[UNMOUNTING].revents || (endings[SIGNALS].revents && signal_ends_mount()))
            return;
    }
}

/* The lock is kept, so that no other thread does anything more. The system frees the rest. */
void server_run(void)
{
    wait_for_the_end();
    socket_file_remove();
    /* After a lazy unmount, the path may lead to someone else's mount. */
    if (!endings[UNMOUNTING].revents && filesystem_at(tree_mountpoint) == tree_filesystem &&
        live_options->unmount(tree_mountpoint, true) < 0)
        syslog(LOG_ERR, "%s", error_text());
    lock_take();
    keeper_end();
    workers_stop();
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(0);
}
