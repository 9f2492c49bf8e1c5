/* The client's side of GPUFS_IOC_WAIT. */
#include "tools/client/wait.h"

#include "tools/client/connection.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#define SYMLINKS_MAX 40
/* For the kernel to hear of a new name: how long that usually takes, and how often it is given that. It never
 * does if something else is mounted on the path. */
#define NOTICE_TAKES MILLISECOND
#define NOTICE_TRIES 500

/* A path in two parts. Any directory below the first may be replaced during the wait. */
struct route {
    int top; /* the first directory on the way that is in a mount, or -1 */
    char rest[PATH_MAX];
};

static void route_clear(struct route *route)
{
    close_at(&route->top);
}

/* Returns -1 if it is not a directory in a mount. */
static int open_in_mount(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || file_is_in_mount(fd))
        return fd;
    close(fd);
    return -1;
}

/* The server follows the symlinks in the mount, so that a change of one is heard. This follows the host's. */
static int route_find(const char *directory, const char *path, unsigned symlinks, struct route *route)
{
    char whole[PATH_MAX], target[PATH_MAX];
    if (snprintf(whole, sizeof whole, "%s/%s", *path == '/' ? "" : directory, path) >= (int)sizeof whole)
        return fail(ENAMETOOLONG, "a path is limited to %d bytes", PATH_MAX - 1);
    for (char *name = whole, *end = whole; *end; name = end) {
        name += strspn(name, "/");
        end = strchrnul(name, '/');
        char after = *end;
        *end = '\0';
        ssize_t length = readlink(whole, target, sizeof target - 1);
        if (length < 0 && errno != EINVAL)
            return errno == ENOENT ? fail(ENOENT, "not in a gpufs mount") : fail_errno("%s", whole);
        if (length < 0)
            route->top = open_in_mount(whole);
        *end = after;
        if (route->top >= 0) {
            snprintf(route->rest, sizeof route->rest, ".%s", end);
            return 0;
        }
        if (length >= 0) {
            if (symlinks == SYMLINKS_MAX)
                return fail(ELOOP, "the path passes more than %d symlinks", SYMLINKS_MAX);
            AUTO_FREE char *onward = format("%.*s%s", (int)length, target, end);
            *name = '\0';
            return route_find(whole, onward, symlinks + 1, route);
        }
    }
    return fail(EINVAL, "not in a gpufs mount");
}

/* The length of the part that ends with the last "..". */
static size_t climb_of(const char *path)
{
    size_t length = 0;
    for (const char *dots = path; (dots = strstr(dots, "..")); dots += 2)
        if ((dots == path || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0'))
            length = (size_t)(dots - path) + 2;
    return length;
}

/* The working directory goes by its name, which leads to its successor too. Only the kernel knows what is
 * above a bind mount, so it resolves "..". */
static int route_open(const char *path, struct route *route)
{
    char start[PATH_MAX] = "";
    size_t climb = climb_of(path);
    if (!*path)
        return fail(ENOENT, "the name is empty");
    if (climb == 0 && *path == '/')
        return route_find("", path, 0, route);
    AUTO_FREE char *first = climb ? format("%.*s", (int)climb, path) : copy_text(".");
    if (!realpath(first, start))
        return fail_errno("%s", first);
    return route_find(start, path + climb + strspn(path + climb, "/"), 0, route);
}

static int ask(const struct route *route, uint64_t deadline, struct gpufs_wait *wait)
{
    wait->timeout = deadline - MIN(clock_now(), deadline);
    memcpy(wait->text, route->rest, sizeof wait->text);
    if (ioctl(route->top, GPUFS_IOC_WAIT, wait) < 0)
        return errno == ENOTTY
                   ? fail(EPROTO, "the mount's server is older than this program: run `gpufs restart`")
                   : fail_errno("cannot wait");
    return wait->error ? fail(wait->error, "%.*s", ERROR_MAX, wait->text) : 0;
}

/* The server changes a name a moment before the kernel hears of it. A program that opened the path in between
 * would take the old file for the new version. Gives up soon, since the name may have changed again. */
static bool await_kernel(const struct route *route, uint64_t inode)
{
    for (uint64_t start = clock_now(); clock_now() - start < NOTICE_TAKES; sched_yield()) {
        struct statx found;
        if (statx(route->top, route->rest, AT_STATX_DONT_SYNC, STATX_INO, &found) == 0 &&
            found.stx_ino == inode)
            return true;
    }
    usleep(NOTICE_TAKES / MICROSECOND);
    return false;
}

int wait_for_change(const char *path, enum gpufs_wait_kind kind, uint64_t deadline, uint64_t *version)
{
    AUTO(route_clear) struct route route = {.top = -1};
    TRY(route_open(path, &route));
    for (unsigned tries = 0;;) {
        struct gpufs_wait wait = {.kind = kind, .version = *version};
        bool last = clock_now() >= deadline;
        TRY(ask(&route, deadline, &wait));
        if (wait.version == *version) {
            if (last)
                return fail(ETIMEDOUT, "no change came in time");
        } else if (!wait.inode || await_kernel(&route, wait.inode) || ++tries == NOTICE_TRIES) {
            *version = wait.version;
            return 0;
        }
    }
}

int wait_present_version(const char *path, uint64_t *version)
{
    *version = GPUFS_NO_VERSION;
    int result = wait_for_change(path, GPUFS_WAIT_VERSION, 0, version);
    return result == -ETIMEDOUT ? 0 : result;
}

uint64_t wait_deadline(double seconds)
{
    assert(seconds >= 0);
    double nanoseconds = seconds * SECOND;
    return nanoseconds < (double)INT64_MAX ? clock_now() + (uint64_t)nanoseconds : GPUFS_FOR_EVER;
}
