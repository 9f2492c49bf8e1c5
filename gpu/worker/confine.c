/* Landlock says which files a confined worker may open, and seccomp denies it every system call that reaches
 * further. Only Landlock's first version is used, since the filter covers all that later ones add. A denial
 * is always an errno: NVIDIA's libraries try much that they can do without. */
#include "gpu/worker/confine.h"

#include "gpu/device/compiling.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FILE_RIGHTS                                                                                          \
    (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_READ_FILE)
#define ALL_RIGHTS (2 * LANDLOCK_ACCESS_FS_MAKE_SYM - 1)
#define MAY_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define MAY_RUN (MAY_READ | LANDLOCK_ACCESS_FS_EXECUTE)
#define MAY_WRITE (MAY_READ | LANDLOCK_ACCESS_FS_WRITE_FILE)
#define MAY_MAKE                                                                                             \
    (MAY_WRITE | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR |                                 \
     LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR)

/* A row of either table is for the workers that have all of its needs. */
enum needs { ALWAYS = 0, TO_COMPILE = 1, ON_GPU = 2 };

static const struct {
    enum needs needs;
    uint64_t rights;
    const char *pattern;
} files[] = {
    {ALWAYS, MAY_READ, "{/etc/ld.so.cache,/lib*,/usr/lib*,/usr/local/lib*,/sys/devices/system/cpu}"},
    {ALWAYS, MAY_WRITE, "/dev/{null,zero,urandom}"},
    {TO_COMPILE, MAY_RUN, "{/bin,/lib*,/usr/{,local/}{bin,include,lib*}}"},
#ifdef GPUFS_CUDA
    {ON_GPU, MAY_RUN, GPUFS_CUDA_HOME "/{bin,include,lib*,nvvm,targets}"},
#endif
    {ON_GPU, MAY_READ, "/usr/{local/cuda*,local/nvidia,share/nvidia}"},
    {ON_GPU, MAY_READ,
     "/proc/{self,driver/nvidia*,cpuinfo,devices,filesystems,meminfo,modules,stat,version}"},
    {ON_GPU, MAY_READ, "/proc/sys/{vm,kernel/osrelease}"},
    {ON_GPU, MAY_READ, "/sys/{bus/pci,class,devices,kernel/mm,module/nvidia*}"},
    /* The driver names its threads there. */
    {ON_GPU, MAY_WRITE, "{/dev/nvidia*,/proc/self/task}"},
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    {ALWAYS, MAY_READ, "/proc/self"},
#endif
};

/* These touch only the process itself, or what it holds, or paths that Landlock guards. No filter can keep it
 * from learning that a path exists. */
static const struct {
    enum needs needs;
    const char *names;
} calls[] = {
    {ALWAYS,
     "brk mmap munmap mremap mprotect madvise mincore msync mlock mlock2 munlock membarrier memfd_create "
     "mbind get_mempolicy set_mempolicy"},
    {ALWAYS,
     "read readv pread64 preadv write writev pwrite64 pwritev lseek ftruncate fallocate fsync fadvise64 "
     "close close_range dup dup2 dup3 pipe pipe2 eventfd eventfd2 sendmsg sendto recvmsg recvfrom"},
    {ALWAYS,
     "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait futex pause "
     "nanosleep clock_nanosleep sched_yield restart_syscall timerfd_create timerfd_settime"},
    {ALWAYS,
     "stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat "
     "getdents64 getcwd chdir fchdir umask"},
    {ALWAYS,
     "rt_sigaction rt_sigprocmask rt_sigreturn rt_sigtimedwait sigaltstack exit exit_group rseq prctl "
     "arch_prctl set_robust_list set_tid_address"},
    {ALWAYS, "capget getpriority getpid gettid getppid getpgrp getuid geteuid getgid getegid getresuid "
             "getresgid getgroups getrlimit "
             "setrlimit getrusage times getcpu getrandom uname sysinfo time gettimeofday clock_gettime "
             "clock_getres sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_min "
             "sched_get_priority_max"},
    {TO_COMPILE,
     "clone fork vfork execve wait4 waitid setsid mkdir mkdirat rmdir unlink unlinkat rename renameat "
     "renameat2"},
    /* The driver does not start without a socket to listen on, whose name it first unlinks. Nothing can be
     * accepted from it. */
    {ON_GPU, "unlink bind listen getsockname getsockopt setsockopt shutdown"},
};

static int allow_path(int ruleset, const char *path, uint64_t rights)
{
    struct stat status;
    int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return 0;
    struct landlock_path_beneath_attr rule = {S_ISDIR(status.st_mode) ? rights : rights & FILE_RIGHTS, fd};
    if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
        return fail_errno("Landlock refuses a rule for %s", path);
    /* A rule is tied to an inode, and /proc makes a new one for a name that nobody holds. */
    return after_prefix(path, "/proc/") ? 0 : close(fd);
}

static int allow_pattern(int ruleset, const char *pattern, uint64_t rights)
{
    glob_t found = {0};
    int result = 0;
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; result == 0 && i < found.gl_pathc; i++)
        result = allow_path(ruleset, found.gl_pathv[i], rights);
    globfree(&found);
    return result;
}

/* The driver may be in one of them. */
static int allow_library_folders(int ruleset)
{
    char *folders = copy_text(getenv("LD_LIBRARY_PATH") ?: ""), *rest = folders;
    int result = 0;
    for (const char *folder; result == 0 && (folder = strsep(&rest, ":"));) {
        char *libraries = format("%s/*.so*", folder);
        if (*folder == '/')
            result = allow_pattern(ruleset, libraries, MAY_READ);
        free(libraries);
    }
    free(folders);
    return result;
}

/* Each compile makes its own folder in this one, which goes when the process does. */
static int allow_scratch(int ruleset)
{
    struct scratch scratch;
    TRY(scratch_enter(&scratch));
    char *folder = must(getcwd(NULL, 0));
    setenv("TMPDIR", folder, 1);
    free(folder);
    return allow_path(ruleset, ".", MAY_MAKE);
}

static int make_ruleset(void)
{
    struct landlock_ruleset_attr handled = {.handled_access_fs = ALL_RIGHTS};
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return fail_errno(
            "the host's kernel lacks Landlock, which needs Linux 5.13 and \"landlock\" in lsm=");
    return ruleset;
}

int confine_check(void)
{
    int ruleset = make_ruleset();
    return ruleset < 0 ? ruleset : close(ruleset);
}

static int confine_files(enum needs needs)
{
    int ruleset = make_ruleset();
    TRY(ruleset);
    for (size_t i = 0; i < COUNT(files); i++)
        if (!(files[i].needs & ~needs))
            TRY(allow_pattern(ruleset, files[i].pattern, files[i].rights));
    TRY(allow_library_folders(ruleset));
    if (needs & TO_COMPILE)
        TRY(allow_scratch(ruleset));
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return fail_errno("Landlock");
    return close(ruleset);
}

/* With no_new_privs, not even root regains them by running a program. */
static int drop_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capset, &header, none) < 0 ? fail_errno("capset") : 0;
}

/* A call that this architecture lacks is passed over. */
static int add_calls(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    char *copy = copy_text(names), *rest = copy;
    int result = 0;
    for (const char *name; result == 0 && (name = strsep(&rest, " "));) {
        int call = seccomp_syscall_resolve_name(name);
        if (call >= 0)
            result = seccomp_rule_add(filter, action, call, 0);
    }
    free(copy);
    return result;
}

static int allow_by_argument(scmp_filter_ctx filter, enum needs needs)
{
    const uint64_t whole = UINT32_MAX, pid = (uint64_t)getpid();
    /* The call is allowed if that argument has this value under the mask. */
    const struct {
        enum needs needs;
        int call;
        unsigned argument;
        uint64_t mask, value;
    } cases[] = {
        /* Landlock would let by a truncation without writing, and an open that neither reads nor writes. */
        {ALWAYS, SCMP_SYS(openat), 2, O_ACCMODE | O_TRUNC, O_RDONLY},
        {ALWAYS, SCMP_SYS(openat), 2, O_ACCMODE, O_WRONLY},
        {ALWAYS, SCMP_SYS(openat), 2, O_ACCMODE, O_RDWR},
        {ALWAYS, SCMP_SYS(open), 1, O_ACCMODE | O_TRUNC, O_RDONLY},
        {ALWAYS, SCMP_SYS(open), 1, O_ACCMODE, O_WRONLY},
        {ALWAYS, SCMP_SYS(open), 1, O_ACCMODE, O_RDWR},
        {ALWAYS, SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD},
        /* Each of these could name another process. */
        {ALWAYS, SCMP_SYS(kill), 0, whole, 0},
        {ALWAYS, SCMP_SYS(kill), 0, whole, pid},
        {ALWAYS, SCMP_SYS(tgkill), 0, whole, pid},
        {ALWAYS, SCMP_SYS(prlimit64), 0, whole, 0},
        /* Those below F_SETOWN, which would have a signal sent. */
        {ALWAYS, SCMP_SYS(fcntl), 1, whole & ~UINT64_C(7), 0},
        {ALWAYS, SCMP_SYS(fcntl), 1, whole, F_DUPFD_CLOEXEC},
        {ALWAYS, SCMP_SYS(fcntl), 1, whole, F_SETPIPE_SZ},
        {ALWAYS, SCMP_SYS(fcntl), 1, whole, F_ADD_SEALS},
        {ALWAYS, SCMP_SYS(fcntl), 1, whole, F_GET_SEALS},
        /* Others would change the flags of a file that is only open for reading. NVIDIA's have the type 'F',
         * but those for unified memory are plain numbers below 2048. */
        {ON_GPU, SCMP_SYS(ioctl), 1, 0xff00, 'F' << 8},
        {ON_GPU, SCMP_SYS(ioctl), 1, 0xf800, 0},
        {ON_GPU, SCMP_SYS(ioctl), 1, whole, FIONBIO},
        {ON_GPU, SCMP_SYS(ioctl), 1, whole, FIONREAD},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        if (!(cases[i].needs & ~needs))
            TRY(seccomp_rule_add(
                filter, SCMP_ACT_ALLOW, cases[i].call, 1,
                SCMP_CMP(cases[i].argument, SCMP_CMP_MASKED_EQ, cases[i].mask, cases[i].value)));
    return 0;
}

/* Only a datagram socket can send without connecting. */
static int allow_sockets(scmp_filter_ctx filter)
{
    static const int makers[] = {SCMP_SYS(socket), SCMP_SYS(socketpair)},
                     types[] = {SOCK_STREAM, SOCK_SEQPACKET};
    for (size_t i = 0; i < COUNT(makers); i++)
        for (size_t k = 0; k < COUNT(types); k++)
            TRY(seccomp_rule_add(filter, SCMP_ACT_ALLOW, makers[i], 2, SCMP_A0(SCMP_CMP_EQ, AF_UNIX, 0),
                                 SCMP_A1(SCMP_CMP_MASKED_EQ, 0xf, (uint64_t)types[k])));
    /* The driver looks for a server of MPS, and this is how it learns that there is none. */
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOENT), SCMP_SYS(connect), 0);
}

static int load_filter(scmp_filter_ctx filter, enum needs needs)
{
    TRY(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)));
    /* glibc starts a thread with clone, whose flags a filter can see, only after this answer. */
    TRY(add_calls(filter, SCMP_ACT_ERRNO(ENOSYS), "clone3"));
    /* A filter cannot tell a thread's own id from a stranger's. These succeed and do nothing, since
     * pthread_create() would fail with them. */
    TRY(add_calls(filter, SCMP_ACT_ERRNO(0), "sched_setaffinity sched_setparam sched_setscheduler"));
    for (size_t i = 0; i < COUNT(calls); i++)
        if (!(calls[i].needs & ~needs))
            TRY(add_calls(filter, SCMP_ACT_ALLOW, calls[i].names));
    TRY(allow_by_argument(filter, needs));
    if (needs & ON_GPU)
        TRY(allow_sockets(filter));
    return seccomp_load(filter);
}

static int confine_calls(enum needs needs)
{
    scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_ERRNO(EPERM)));
    int result = load_filter(filter, needs);
    seccomp_release(filter);
    return result < 0 ? fail(-result, "the host's kernel refuses a seccomp filter: %s", strerror(-result))
                      : 0;
}

int confine(bool compiles, bool on_gpu)
{
    enum needs needs = (compiles ? TO_COMPILE : ALWAYS) | (on_gpu ? ON_GPU : ALWAYS);
    /* Both caches are in the home, and what is in them is run by workers that are not confined. */
    unsetenv("HOME");
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    if (drop_capabilities() < 0 || confine_files(needs) < 0 || confine_calls(needs) < 0)
        return fail(EPERM, "work for a container or a chroot must be confined, and cannot be: %s",
                    error_text());
    return 0;
}
