/* The directory that a mount covers. */
#include "tools/mount/mountpoint.h"

#include "common/protocol.h"
#include "common/wire.h"
#include "keeper/keeper.h"

#include <fcntl.h>
#include <glob.h>
#include <mntent.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

void strip_slashes(char *path)
{
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';)
        path[--end] = '\0';
}

char *join_path(const char *directory, const char *name)
{
    int length = (int)strlen(directory);
    while (length > 0 && directory[length - 1] == '/')
        length--;
    return format("%.*s/%s", length, directory, name);
}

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
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return NULL;
    char *flags = NULL;
    for (const struct mntent *entry; (entry = getmntent(table));)
        if (strcmp(entry->mnt_dir, path) == 0) {
            free(flags);
            flags = strcmp(entry->mnt_type, "fuse.gpufs") == 0 ? copy_text(entry->mnt_opts) : NULL;
        }
    endmntent(table);
    return flags;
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

static unsigned id_in(const char *flags, const char *key)
{
    const char *found = strstr(flags, key);
    return found ? (unsigned)strtoul(found + strlen(key), NULL, 10) : 0;
}

enum mount_state mountpoint_state(const char *path)
{
    char *flags = mountpoint_flags(path);
    if (!flags)
        return UNMOUNTED;
    uid_t owner = id_in(flags, ",user_id=");
    int top = open(path, O_PATH | O_CLOEXEC);
    bool stale = geteuid() == 0 && owner != 0 ? is_cut_off_for(top, owner, id_in(flags, ",group_id="))
                                              : is_cut_off(top);
    close_if_open(top);
    free(flags);
    return stale ? STALE : SERVING;
}

static unsigned others_seen_by(const char *process, const struct statx *mount)
{
    char *path = join_path(process, "mountinfo"), wanted[32], id[32], found[32];
    FILE *table = fopen(path, "re");
    free(path);
    if (!table)
        return 0;
    snprintf(wanted, sizeof wanted, "%u:%u", mount->stx_dev_major, mount->stx_dev_minor);
    unsigned count = 0;
    while (fscanf(table, "%31s %*s %31s%*[^\n]", id, found) == 2)
        count += strcmp(found, wanted) == 0 && strtoull(id, NULL, 10) != mount->stx_mnt_id;
    fclose(table);
    return count;
}

static bool has_our_root(const char *process)
{
    char *path = join_path(process, "root");
    struct stat ours, its;
    bool same = stat("/", &ours) == 0 && stat(path, &its) == 0 && ours.st_dev == its.st_dev &&
                ours.st_ino == its.st_ino;
    free(path);
    return same;
}

bool mountpoint_is_bound(const struct statx *mount)
{
    bool bound = others_seen_by("/proc/self", mount) > 0;
    glob_t processes = {0};
    glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc && !bound; i++) {
        unsigned seen = others_seen_by(processes.gl_pathv[i], mount);
        bound = seen > 1 || (seen == 1 && !has_our_root(processes.gl_pathv[i]));
    }
    globfree(&processes);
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

static int unmount_as_user(const char *path, bool lazily)
{
    int result = run_program((const char *[]){"fusermount3", lazily ? "-uz" : "-u", "--", path, NULL});
    if (result == -EIO)
        return fail(EIO, "cannot unmount %s", path);
    return result < 0 ? fail(-result, "%s: install the fuse3 package", error_text()) : 0;
}

int mountpoint_unmount(const char *path, bool lazily)
{
    if (geteuid() != 0)
        return unmount_as_user(path, lazily);
    if (umount2(path, lazily ? MNT_DETACH : 0) == 0)
        return 0;
    if (errno == EBUSY)
        return fail(EBUSY, "%s is busy: leave it and close its files (`fuser -vm` lists who has not)", path);
    return fail_errno("cannot unmount %s", path);
}

int mountpoint_ask(const char *path, unsigned long request, void *argument)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = fd < 0 || ioctl(fd, request, argument) < 0 ? fail_errno("%s", path) : 0;
    close_if_open(fd);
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

/* Climbs for as long as the filesystem stays the same. */
static char *top_of(const char *directory)
{
    char *top = copy_text(directory);
    for (;;) {
        char *above = join_path(top, "..");
        struct stat here, there;
        if (stat(top, &here) < 0 || stat(above, &there) < 0 || there.st_dev != here.st_dev ||
            there.st_ino == here.st_ino) {
            free(above);
            return top;
        }
        free(top);
        top = above;
    }
}

int mountpoint_open(const char *directory, const char *name, FILE **file)
{
    TRY(mountpoint_server(directory));
    char *top = top_of(directory), *path = join_path(top, name), *control = format("%s/.ctl", top);
    /* Below the top, that name could be any user's file. */
    int result = 0;
    if (access(control, F_OK) == 0 || errno != ENOENT)
        result = fail(
            ENOENT,
            "the top of the mount is out of sight from %s: name the mountpoint, not a bind mount of a part",
            directory);
    else if (!(*file = fopen(path, "re")))
        result = fail_errno("%s", path);
    free(control);
    free(path);
    free(top);
    return result;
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

bool is_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

int is_not_dots(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}
