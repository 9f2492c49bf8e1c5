/* Starting and stopping a mount: `gpufs mount`, `umount`, `restart` and `config`, and mount.gpufs. */
#include "tools/mount/mount.h"

#include <paths.h>
#include <poll.h>
#include <pwd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#if defined(__GLIBC__) && __GLIBC__ == 2 && __GLIBC_MINOR__ < 34
#error "gpufs needs closefrom() from glibc 2.34, which Debian has from 12 and Ubuntu from 22.04"
#endif

#define EXIT_SECONDS 60
#define HELPER_FAILURE 32

static struct mount_options options;

/* Foreground for `gpufs mount`, and fake for mount(8). */
static bool flag_f;
/* What every -o gave, each word between commas. */
static struct blob list;

static bool asks_to_remount(void)
{
    return strcasestr(list.bytes, ",remount,");
}

/* Loads the options. After `skipped` operands, one more may name the mountpoint, which is all that some
 * callers need of them. */
static int read_arguments(int count, char **words, const char *letters, int skipped, bool mountpoint_alone)
{
    FILE *out = blob_open(&list);
    fputc(',', out);
    int letter;
    while ((letter = getopt(count, words, letters)) != -1 && letter != '?') {
        if (letter == 'o')
            fprintf(out, "%s,", optarg);
        flag_f |= letter == 'f';
    }
    fclose(out);
    char **operands = words + optind + skipped;
    int left = count - optind - skipped;
    if (letter == '?' || left < 0 || left > 1)
        return EXIT_USAGE;
    if (left == 0 || !(mountpoint_alone || asks_to_remount()))
        TRY(config_load(&options, list.bytes));
    if (left == 1) {
        free(options.mountpoint);
        options.mountpoint = copy_text(*operands);
    }
    return 0;
}

static int prepare_mountpoint(void)
{
    if (mkdir(options.mountpoint, 0755) < 0 && errno != EEXIST)
        return fail_errno("cannot make the mountpoint %s", options.mountpoint);
    TRY(mountpoint_resolve(&options.mountpoint));
    const char *path = options.mountpoint;
    while (mountpoint_state(path) == STALE) {
        fputs("gpufs: clearing a mount whose server has gone\n", stderr);
        TRY(mountpoint_unmount(path, true));
    }
    if (mountpoint_state(path) == SERVING)
        return fail(EBUSY, "%s is already mounted: add `-o remount` to change its options", path);
    return mountpoint_check(path);
}

/* The keeper has the caller's standard error until the mount is made, and nothing of the caller's after that.
 */
static int mount_in_background(void)
{
    int ends[2], status;
    if (pipe(ends) < 0)
        return fail_errno("pipe");
    pid_t child = fork();
    if (child < 0)
        return fail_errno("fork");
    if (child == 0) {
        setsid();
        if (scope_leave() < 0)
            fprintf(stderr, "gpufs: the mount may end when this terminal or session does: %s\n",
                    error_text());
        status = keep_mount(&options, ends[1]);
        _exit(status < 0 ? complain() : status);
    }
    close(ends[1]);
    char sign;
    bool mounted = read(ends[0], &sign, 1) == 1;
    close(ends[0]);
    if (mounted) {
        TRY(mountpoint_server(options.mountpoint));
        return 0;
    }
    if (waitpid(child, &status, 0) == child && WIFSIGNALED(status))
        return fail(EIO, "the keeper died as it started: %s", strsignal(WTERMSIG(status)));
    return EXIT_FAILURE;
}

static int mount_now(bool from_mount)
{
    if (asks_to_remount()) {
        TRY(mountpoint_resolve(&options.mountpoint));
        int result = remount(options.mountpoint, list.bytes, from_mount);
        return result < 0 ? fail(-result, "cannot remount %s: %s", options.mountpoint, error_text()) : 0;
    }
    TRY(fuse_device_check());
    TRY(prepare_mountpoint());
    return flag_f ? keep_mount(&options, -1) : mount_in_background();
}

int cli_mount(int count, char **words)
{
    return read_arguments(count, words, "o:f", 0, false) ?: mount_now(false);
}

int mount_helper(int count, char **words)
{
    /* For a `user` line in fstab, mount(8) takes these away. The compiler needs PATH, and mount.conf HOME. */
    const struct passwd *user = getpwuid(getuid());
    if (user)
        setenv("HOME", user->pw_dir, false);
    setenv("PATH", _PATH_DEFPATH, false);
    int result = read_arguments(count, words, "o:fsnvt:", 1, false);
    if (result == EXIT_USAGE) {
        fputs("usage: mount.gpufs gpufs DIR [-fsnv] [-o OPTION,...]\n", stderr);
        return EXIT_FAILURE;
    }
    if (result == 0 && !flag_f)
        result = mount_now(true);
    if (result < 0)
        complain();
    return result == 0 ? 0 : HELPER_FAILURE;
}

/* A descriptor that is readable once the mount's last process has exited, or -1 if it is out of this one's
 * sight. */
static int watch_server(const char *path)
{
    pid_t keeper = mountpoint_keeper(path, false), server = keeper > 0 ? keeper : mountpoint_server(path);
    if (server < 0)
        return -1;
    /* In another namespace, that number is some other process's. */
    AUTO_FREE char *entry = format("/proc/%d/comm", server), *name = text_at(entry);
    return strstr(name, "gpufs") ? (int)syscall(SYS_pidfd_open, server, 0) : -1;
}

/* Attached processes do not hold the mount, but keep their memory after it. */
static int unmount_and_wait(const char *path)
{
    /* Asked before too, since a filesystem that has gone leaves its device number to the next. */
    struct statx mount = {0};
    bool bound = statx(AT_FDCWD, path, 0, STATX_MNT_ID, &mount) == 0 && mountpoint_is_bound(&mount);
    AUTO_CLOSE int server = watch_server(path);
    AUTO(blob_clear) struct blob attached = {0};
    FILE *out = blob_open(&attached);
    ps_name_attached(path, out); /* no reason not to unmount, if it fails */
    fclose(out);
    int result = mountpoint_unmount(path, false);
    if (result == 0 && bound && mountpoint_is_bound(&mount)) {
        fputs("gpufs: the server goes on, since a bind mount shows it elsewhere: `findmnt -t fuse.gpufs` "
              "says where\n",
              stderr);
        return 0;
    }
    fputs(attached.bytes, stderr);
    TRY(result);
    if (server >= 0 && poll(&(struct pollfd){server, POLLIN, 0}, 1, EXIT_SECONDS * 1000) == 0)
        return fail(EBUSY, "%s is unmounted, but its server lives on: a container has it", path);
    return 0;
}

int cli_umount(int count, char **words)
{
    int result = read_arguments(count, words, "o:", 0, true);
    if (result != 0)
        return result;
    TRY(mountpoint_resolve(&options.mountpoint));
    const char *path = options.mountpoint;
    enum mount_state state = mountpoint_state(path);
    if (state == UNMOUNTED)
        return fail(EINVAL, "%s is not a gpufs mount", path);
    return state == STALE ? mountpoint_unmount(path, true) : unmount_and_wait(path);
}

int cli_restart(int count, char **words)
{
    int result = read_arguments(count, words, "o:", 0, true);
    if (result != 0)
        return result;
    TRY(mountpoint_keeper(options.mountpoint, true));
    return 0;
}

int cli_config(int count, char **words)
{
    int result = read_arguments(count, words, "o:", 0, false);
    if (result == 0)
        config_print(&options, stdout);
    return result;
}
