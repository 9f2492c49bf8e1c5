/* The socket that has a path, for clients in other network namespaces. It lives outside the mount, which it
 * would keep busy for ever. */
#include "fs/socket/attach.h"

#include "common/mounts.h"
#include "common/wire.h"

#include <libgen.h>
#include <unistd.h>

/* What a server that was killed left behind. */
static bool is_abandoned(const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;
    int fd = wire_dial(path, SIZE_MAX, false);
    close_if_open(fd);
    return fd == -ECONNREFUSED;
}

static bool is_inside(const char *path, const char *mountpoint)
{
    AUTO_FREE char *copy = copy_text(path);
    char folder[PATH_MAX];
    return realpath(dirname(copy), folder) && path_below(folder, mountpoint);
}

/* A ticket is what gives rights, so the socket is open to whomever the mount is. */
static int bind_at(int listener, const char *path, const struct mount_options *options)
{
    if (strlen(path) >= sizeof path_listener.name)
        return fail(ENAMETOOLONG, "a socket's path is limited to %zu bytes", sizeof path_listener.name - 1);
    if (is_inside(path, options->mountpoint))
        return fail(EINVAL, "the socket %s must be outside the mount", path);
    if (is_abandoned(path))
        unlink(path);
    struct sockaddr_un address;
    socklen_t size = wire_address(path, SIZE_MAX, false, &address);
    mode_t mask = umask(options->allow_other ? 0111 : 0177);
    int result = bind(listener, (struct sockaddr *)&address, size);
    umask(mask);
    struct stat bound;
    if (result < 0 || lstat(path, &bound) < 0)
        return fail_errno("cannot make the socket %s", path);
    path_listener = (struct listener){.filesystem = bound.st_dev, .inode = bound.st_ino};
    snprintf(path_listener.name, sizeof path_listener.name, "%s", path);
    return 0;
}

/* Named for the mountpoint, so that it is the same after each mount. */
static int bind_by_default(int listener, const struct mount_options *options)
{
    const char *runtime = geteuid() == 0 ? "/run" : getenv("XDG_RUNTIME_DIR");
    if (!runtime || *runtime != '/')
        return -ENOENT;
    AUTO_FREE char *folder = format("%s/gpufs", runtime);
    AUTO_FREE char *named = format("%s/%s.sock", folder, options->mountpoint + 1);
    AUTO_FREE char *numbered = format("%s/%d.sock", folder, getppid());
    for (char *slash = named + strlen(folder); (slash = strchr(slash + 1, '/'));)
        *slash = '-';
    if (mkdir(folder, 0755) == 0)
        chmod(folder, 0755);
    return bind_at(listener, named, options) == 0 ? 0 : bind_at(listener, numbered, options);
}

int socket_file_bind(const struct mount_options *options)
{
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0)
        return fail_errno("cannot make a socket");
    if (options->socket)
        return bind_at(listener, options->socket, options) ?: attach_listen(&path_listener, listener);
    return bind_by_default(listener, options) == 0 ? attach_listen(&path_listener, listener)
                                                   : close(listener);
}

void socket_file_remove(void)
{
    struct stat now;
    if (lstat(path_listener.name, &now) == 0 && now.st_dev == path_listener.filesystem &&
        now.st_ino == path_listener.inode)
        unlink(path_listener.name);
}
