/* Finding and opening the files of a mount. */
#include "tools/cli/place.h"

#include "gpu/base/text.h"
#include "tools/mount/mountpoint.h"

#include <fcntl.h>

static int place_named(const char *path, struct place *place)
{
    const char *name = basename(path);
    if (strlen(name) > NAME_MAX)
        return fail(ENAMETOOLONG, "%s: the name is too long", path);
    snprintf(place->name, sizeof place->name, "%s", name);
    char *parent = format("%.*s.", (int)(name - path), path);
    int result = realpath(parent, place->directory) ? 0 : fail_errno("%s", path);
    free(parent);
    TRY(result);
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
    char *path = path_of(place);
    int fd = open(path, flags | O_CLOEXEC | (place->view ? 0 : O_DIRECT));
    if (fd < 0 && errno == EINVAL && !place->view && is_directory(path))
        errno = EISDIR;
    if (fd < 0)
        fd = place_fail(place);
    free(path);
    return fd;
}

/* Adds the log's last line to the message, if that line is about a failed read or write. */
static void quote_log(FILE *log)
{
    char *line = NULL, *last = NULL;
    for (size_t room = 0; getline(&line, &room, log) > 0;) {
        free(last);
        last = copy_text(line);
    }
    if (last && (after_prefix(last, "error: read") || after_prefix(last, "error: write:")))
        error_set("%s; .log ends with \"%s\"", error_text(), trim(last));
    free(last);
    free(line);
}

int place_fail(const struct place *place)
{
    char *path = path_of(place), *log_path = format("%s/.log", place->directory);
    int result = fail_errno("%s", path);
    FILE *log = result == -ENOENT || result == -EACCES || result == -EISDIR ? NULL : fopen(log_path, "re");
    if (log) {
        quote_log(log);
        fclose(log);
    }
    free(log_path);
    free(path);
    return result;
}
