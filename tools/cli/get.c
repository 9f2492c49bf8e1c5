/* `gpufs get`: reads a buffer or a view with two threads. */
#include "common/ioctls.h"
#include "gpu/base/threads.h"
#include "tools/cli/cli.h"
#include "tools/cli/copying.h"
#include "tools/cli/place.h"
#include "tools/cli/progress.h"

#include <pthread.h>
#include <stdatomic.h>

/* Filesystems take one file's writes in turn. A second reader has the next piece ready, and still in the
 * processor's cache. More only contend for the file. */
#define PIECE (2 * MIB)
#define MOST_READERS 2

struct download {
    struct place place;
    const char *target;
    int from, to;
    bool parallel; /* each piece goes to its own offset; otherwise one thread writes them in order */
    uint64_t size; /* of a view of text, it may be too much */
    pthread_mutex_t turn;
    _Atomic uint64_t next, done;
    struct progress progress;
};

/* Returns the size read, which is short only at the end. */
static ssize_t read_piece(struct download *download, char *piece, uint64_t offset)
{
    size_t size = 0;
    for (ssize_t more = 1; more > 0 && size < PIECE; size += (size_t)more) {
        more = pread(download->from, piece + size, PIECE - size, (off_t)(offset + size));
        if (more < 0)
            return place_fail(&download->place);
    }
    return (ssize_t)size;
}

static int write_piece(struct download *download, const char *piece, size_t size, uint64_t offset)
{
    for (size_t at = 0; at < size;) {
        ssize_t written = download->parallel
                              ? pwrite(download->to, piece + at, size - at, (off_t)(offset + at))
                              : write(download->to, piece + at, size - at);
        if (written < 0)
            return fail_errno("%s", download->target);
        at += (size_t)written;
    }
    progress_show(&download->progress, atomic_fetch_add(&download->done, size) + size);
    return 0;
}

/* A view is read in order, since text can only be made from its start. */
static ssize_t take_piece(struct download *download, char *piece, uint64_t *offset)
{
    if (download->place.view)
        pthread_mutex_lock(&download->turn);
    *offset = download->next++ * PIECE;
    ssize_t size = read_piece(download, piece, *offset);
    if (download->place.view)
        pthread_mutex_unlock(&download->turn);
    return size;
}

static int move_pieces(void *argument, uint64_t reader)
{
    (void)reader;
    struct download *download = argument;
    AUTO_FREE char *piece = download->size < PIECE / 2 ? must(malloc(PIECE)) : huge_pages(PIECE);
    if (!piece)
        return -ENOMEM;
    for (ssize_t size = PIECE; size == PIECE;) {
        uint64_t offset;
        size = take_piece(download, piece, &offset);
        TRY((int)size);
        TRY(write_piece(download, piece, (size_t)size, offset));
    }
    return 0;
}

static int download_to_target(struct download *download)
{
    /* What the kernel knows will do. For the true size of a text, the server would have to print all of it.
     */
    struct statx source;
    if (statx(download->from, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MODE | STATX_SIZE, &source) < 0)
        return place_fail(&download->place);
    download->size = source.stx_size;
    /* A view is one content by itself. A buffer that cannot be read must not cost the target its old bytes.
     */
    if ((!download->place.view && ioctl(download->from, GPUFS_IOC_SNAPSHOT, &download->size) < 0) ||
        pread(download->from, &(char){0}, 1, 0) < 0)
        return place_fail(&download->place);
    download->to =
        open(download->target, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, source.stx_mode & ACCESSPERMS);
    if (download->to < 0)
        return fail_errno("%s", download->target);
    struct stat target;
    download->parallel = fstat(download->to, &target) == 0 && S_ISREG(target.st_mode);
    unsigned readers =
        download->parallel ? MIN(download->size / PIECE + 1, MIN(core_count(), MOST_READERS)) : 1;
    download->progress = progress_begin(download->place.name, download->size);
    int result = parallel_for(readers, readers, move_pieces, download);
    if (result == 0)
        download->progress.total = download->done;
    progress_end(&download->progress, download->done);
    if (close(download->to) < 0 && result == 0)
        return fail_errno("%s", download->target);
    return result;
}

static int get_file(const char *source, const char *target)
{
    struct download download = {.target = target, .turn = PTHREAD_MUTEX_INITIALIZER};
    struct place inside;
    TRY(place_of(source, &download.place));
    if (place_of(target, &inside) == 0)
        return put_file(source, target);
    /* The kernel would cut an O_DIRECT read of the snapshot at the size of whatever has replaced it. */
    AUTO_CLOSE int from = open(source, O_RDONLY | O_CLOEXEC);
    download.from = from;
    return from < 0 ? place_fail(&download.place) : download_to_target(&download);
}

int cli_get(int count, char **words)
{
    return copy_like_cp(count, words, get_file);
}
