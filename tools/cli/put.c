/* `gpufs put`: opens a file with the user's rights, and hands it to the server, which reads it in parallel.
 */
#include "common/wire.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/copying.h"
#include "tools/cli/place.h"
#include "tools/cli/progress.h"
#include "tools/client/loader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static int hand_over(int control, int file, const struct place *place)
{
    struct stat status;
    if (fstat(file, &status) < 0)
        return fail_errno("cannot begin");
    char *name = format("%s%s", place->view ? ".as/" : "", place->name);
    struct progress progress = progress_begin(place->name, (uint64_t)status.st_size);
    struct loader loader = {.watcher = {progress_watch, &progress}};
    int result = loader_put(&loader, control, name, file);
    loader_end(&loader);
    progress_end(&progress, result == 0 ? progress.total : progress.shown);
    free(name);
    return result;
}

/* The server reads as many bytes as stat gives, and cannot see that a buffer is a running program. */
static int check_ends(int file, const char *target, const struct place *place)
{
    struct stat status;
    if (fstat(file, &status) == 0 && status.st_size == 0 && pread(file, &(char){0}, 1, 0) > 0)
        return fail(EINVAL, "it is not a regular file with a size: use cat");
    if (place->view)
        return 0;
    int old = open(target, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    if (old < 0 && errno == ETXTBSY)
        return fail(ETXTBSY, "a program is running from it");
    close_if_open(old);
    return 0;
}

static int put_open_file(int file, const char *target)
{
    struct place place;
    TRY(place_of(target, &place));
    TRY(check_ends(file, target, &place));
    if (!*place.name)
        return fail(ENOTDIR, "there is no such directory");
    int control = control_open(place.directory);
    TRY(control);
    int result = hand_over(control, file, &place);
    close(control);
    return result;
}

int put_file(const char *source, const char *target)
{
    int file = open(source, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return fail_errno("%s", source);
    int result = put_open_file(file, target);
    close(file);
    return result < 0 ? fail(-result, "cannot put %s at %s: %s", source, target, error_text()) : 0;
}

int cli_put(int count, char **words)
{
    return copy_like_cp(count, words, put_file);
}
