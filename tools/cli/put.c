/* `gpufs put`: opens a file with the user's rights, and hands it to the server, which reads it in parallel.
 */
#include "fs/tree/rewrite.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/copying.h"
#include "tools/cli/place.h"
#include "tools/cli/progress.h"
#include "tools/client/connection.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

/* The server reads as many bytes as stat gives, and cannot see that a buffer is a running program. */
static int check_ends(int file, const struct stat *status, const char *target, const struct place *place)
{
    if (status->st_size == 0 && pread(file, &(char){0}, 1, 0) > 0)
        return fail(EINVAL, "it is not a regular file with a size: use cat");
    if (place->view)
        return 0;
    AUTO_CLOSE int old = open(target, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    return old < 0 && errno == ETXTBSY ? fail(ETXTBSY, "a program is running from it") : 0;
}

/* As cp does within a mount. A buffer that has a type and shape already keeps them. */
static int carry_form(int file, const struct stat *source, const char *target)
{
    struct stat made;
    char form[KIB];
    if (stat(target, &made) < 0 || made.st_dev != source->st_dev)
        return 0;
    ssize_t size = fgetxattr(file, FORM_ATTRIBUTE, form, sizeof form);
    if (size > 0 && setxattr(target, FORM_ATTRIBUTE, form, (size_t)size, XATTR_CREATE) < 0 && errno != EEXIST)
        return fail_errno("cannot give it the type and shape");
    return 0;
}

static int put_open_file(int file, const char *target)
{
    struct place place;
    struct stat status;
    if (fstat(file, &status) < 0)
        return fail_errno("cannot begin");
    TRY(place_of(target, &place));
    TRY(check_ends(file, &status, target, &place));
    if (!*place.name)
        return fail(ENOTDIR, "there is no such directory");
    AUTO_CLOSE int control = control_open(place.directory);
    TRY(control);
    AUTO_FREE char *name = format("%s%s", place.view ? ".as/" : "", place.name);
    struct progress progress = progress_begin(place.name, (uint64_t)status.st_size);
    AUTO(connection_close) struct connection *server = NULL;
    TRY(connection_open(control, 0, (struct watcher){progress_watch, &progress}, &server));
    int result = connection_tell(server, request_named(GPUFS_PUT, name), file);
    progress_end(&progress, result < 0 ? progress.shown : progress.total);
    TRY(result);
    return place.view ? 0 : carry_form(file, &status, target);
}

int put_file(const char *source, const char *target)
{
    AUTO_CLOSE int file = open(source, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return fail_errno("%s", source);
    int result = put_open_file(file, target);
    return result < 0 ? fail(-result, "cannot put %s at %s: %s", source, target, error_text()) : 0;
}

int cli_put(int count, char **words)
{
    return copy_like_cp(count, words, put_file);
}
