/* The directory that a mount covers. */
#include "tools/mount/mountpoint.h"

#include "common/ioctls.h"
#include "common/mounts.h"
#include "keeper/keeper.h"

#include <glob.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

int mountpoint_resolve(char **path)
{
    /* A trailing slash would make realpath() ask the server, which may be dead. */
    strip_slashes(*path);
    char *resolved = realpath(*path, NULL);
    if (!resolved)
        return fail_errno("%s", *path);
    free(*path);
    *path = resolved;
    return 0;
}

char *mountpoint_flags(const char *path)
{
    AUTO(mounts_clear) struct mounts mounts = mounts_read(OWN_MOUNTS, SIZE_MAX);
    const struct mount *mount = mounts_gpufs_at(&mounts, path);
    return mount ? copy_text(mount->flags) : NULL;
}

static bool is_cut_off(int top)
{
    struct statfs facts;
    return fstatfs(top, &facts) < 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

/* Of a mount without allow_other, the kernel tells nobody but its owner anything, not even root. */
static bool is_cut_off_for(int top, uid_t uid, gid_t gid)
{
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(setresgid(gid, gid, gid) == 0 && setresuid(uid, uid, uid) == 0 && is_cut_off(top) ? 0 : 1);
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

enum mount_state mountpoint_state(const char *path)
{
    AUTO(mounts_clear) struct mounts mounts = mounts_read(OWN_MOUNTS, SIZE_MAX);
    const struct mount *mount = mounts_gpufs_at(&mounts, path);
    if (!mount)
        return UNMOUNTED;
    AUTO_CLOSE int top = open(path, O_PATH | O_CLOEXEC);
    if (geteuid() == 0 && mount->uid != 0)
        return is_cut_off_for(top, mount->uid, mount->gid) ? STALE : SERVING;
    return is_cut_off(top) ? STALE : SERVING;
}

static unsigned others_seen_by(const char *process, const struct statx *mount)
{
    AUTO_FREE char *table = join_path(process, "mountinfo");
    AUTO(mounts_clear) struct mounts mounts = mounts_read(table, SIZE_MAX);
    dev_t filesystem = makedev(mount->stx_dev_major, mount->stx_dev_minor);
    unsigned count = 0;
    for (size_t i = 0; i < mounts.count; i++)
        count += mounts.list[i].filesystem == filesystem && (uint64_t)mounts.list[i].id != mount->stx_mnt_id;
    return count;
}

bool mountpoint_is_bound(const struct statx *mount)
{
    bool bound = others_seen_by("/proc/self", mount) > 0;
    AUTO(globfree) glob_t processes = {0};
    glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc && !bound; i++) {
        unsigned seen = others_seen_by(processes.gl_pathv[i], mount);
        AUTO_FREE char *root = join_path(processes.gl_pathv[i], "root");
        bound = seen > 1 || (seen == 1 && !is_same_file(root, "/"));
    }
    return bound;
}

int run_program(const char *const *words)
{
    pid_t child;
    int status, code = posix_spawnp(&child, words[0], NULL, NULL, (char **)words, environ);
    if (code)
        return fail(code, "cannot run %s (%s)", words[0], strerror(code));
    if (waitpid(child, &status, 0) < 0 || status != 0)
        return fail(EIO, "%s failed", words[0]);
    return 0;
}

int mountpoint_unmount(const char *path, bool lazily)
{
    if (geteuid() != 0) {
        int result = run_program((const char *[]){"fusermount3", lazily ? "-uz" : "-u", "--", path, NULL});
        if (result == -EIO)
            return fail(EIO, "cannot unmount %s", path);
        return result < 0 ? fail(-result, "%s: install the fuse3 package", error_text()) : 0;
    }
    if (umount2(path, lazily ? MNT_DETACH : 0) == 0)
        return 0;
    if (errno == EBUSY)
        return fail(EBUSY, "%s is busy: leave it and close its files (`fuser -vm` lists who has not)", path);
    return fail_errno("cannot unmount %s", path);
}

int mountpoint_ask(const char *path, unsigned long request, void *argument)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = fd < 0 || ioctl(fd, request, argument) < 0 ? fail_errno("%s", path) : 0;
    if (result == -KEEPER_REFUSAL)
        return fail(
            KEEPER_REFUSAL,
            "no server can take over %s, and syslog says why. Its data is kept, until it is unmounted", path);
    if (result < 0 && fd >= 0 && request == GPUFS_IOC_SERVER)
        return fail(ENOTTY, "%s is not in a gpufs mount", path);
    return result;
}

pid_t mountpoint_server(const char *path)
{
    struct gpufs_server server = {0};
    TRY(mountpoint_ask(path, GPUFS_IOC_SERVER, &server));
    return server.pid;
}

pid_t mountpoint_keeper(const char *path, bool wanted)
{
    struct gpufs_restart state = {.wanted = wanted};
    TRY(mountpoint_server(path));
    TRY(mountpoint_ask(path, GPUFS_IOC_RESTART, &state));
    if (state.error)
        return fail(state.error, "%.*s", (int)sizeof state.text, state.text);
    return state.keeper;
}

/* Climbs for as long as the filesystem stays the same. */
static char *top_of(const char *directory)
{
    AUTO_FREE char *above = join_path(directory, "..");
    struct stat here, there;
    if (stat(directory, &here) < 0 || stat(above, &there) < 0 || there.st_dev != here.st_dev ||
        there.st_ino == here.st_ino)
        return copy_text(directory);
    return top_of(above);
}

int mountpoint_top(const char *directory, char **top)
{
    TRY(mountpoint_server(directory));
    AUTO_FREE char *highest = top_of(directory), *control = join_path(highest, ".ctl");
    /* Below the top, a name such as `devices` could be any user's file. */
    if (access(control, F_OK) == 0 || errno != ENOENT)
        return fail(
            ENOENT,
            "the top of the mount is out of sight from %s: name the mountpoint, not a bind mount of a part",
            directory);
    *top = realpath(highest, NULL);
    return *top ? 0 : fail_errno("%s", directory);
}

int mountpoint_read(const char *directory, const char *name, char **text)
{
    AUTO_FREE char *top = NULL;
    TRY(mountpoint_top(directory, &top));
    AUTO_FREE char *path = join_path(top, name);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || !(*text = text_read(fd)))
        return fail_errno("%s", path);
    return 0;
}

int mountpoint_check(const char *path)
{
    if (access(path, F_OK) == 0 && !is_directory(path))
        return fail(ENOTDIR, "%s is not a directory: name another mountpoint", path);
    if (geteuid() != 0 && access(path, W_OK) < 0)
        return fail(EACCES, "you may not write to %s: mount as root, or run `gpufs mount ~/gpu`", path);
    return 0;
}

int fuse_device_check(void)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd >= 0)
        return close(fd);
    if (errno == ENOENT || errno == ENODEV)
        return fail(ENODEV, "/dev/fuse is missing: run `modprobe fuse` as root, or start this container with "
                            "--device /dev/fuse --cap-add SYS_ADMIN");
    return fail(EACCES,
                "cannot open /dev/fuse (%s): run `chmod 666 /dev/fuse` as root, or start this container "
                "with --device /dev/fuse",
                strerror(errno));
}
