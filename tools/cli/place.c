/* Finding and opening the files of a mount. */
#include "tools/cli/place.h"

#include "tools/mount/mountpoint.h"

static int place_named(const char *path, struct place *place)
{
    const char *name = basename(path);
    if (strlen(name) > NAME_MAX)
        return fail(ENAMETOOLONG, "%s: the name is too long", path);
    snprintf(place->name, sizeof place->name, "%s", name);
    AUTO_FREE char *parent = format("%.*s.", (int)(name - path), path);
    if (!realpath(parent, place->directory))
        return fail_errno("%s", path);
    place->view = strcmp(basename(place->directory), ".as") == 0;
    if (place->view)
        *strrchr(place->directory, '/') = '\0';
    TRY(mountpoint_server(place->directory));
    return 0;
}

int place_of(const char *path, struct place *place)
{
    char target[PATH_MAX];
    int result = place_named(path, place);
    return result < 0 && realpath(path, target) ? place_named(target, place) : result;
}

static char *path_of(const struct place *place)
{
    return format("%s/%s%s", place->directory, place->view ? ".as/" : "", place->name);
}

int place_open(const struct place *place, int flags)
{
    AUTO_FREE char *path = path_of(place);
    int fd = open(path, flags | O_CLOEXEC | (place->view ? 0 : O_DIRECT));
    if (fd < 0 && errno == EINVAL && !place->view && is_directory(path))
        errno = EISDIR;
    return fd < 0 ? place_fail(place) : fd;
}

int place_fail(const struct place *place)
{
    AUTO_FREE char *path = path_of(place), *log_path = join_path(place->directory, ".log");
    int result = fail_errno("%s", path);
    if (result == -ENOENT || result == -EACCES || result == -EISDIR)
        return result;
    AUTO_FREE char *message = copy_text(error_text()), *log = text_at(log_path);
    const char *lines = trim(log), *end = strrchr(lines, '\n'), *last = end ? end + 1 : lines;
    if (after_prefix(last, "error: read") || after_prefix(last, "error: write:"))
        return fail(-result, "%s; .log ends with \"%s\"", message, last);
    return fail(-result, "%s", message);
}
