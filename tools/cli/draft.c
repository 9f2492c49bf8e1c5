/* Drafts. Where the filesystem allows, one has no name until the end, so that even `kill -9` leaves nothing.
 */
#include "tools/cli/draft.h"

#include "common/wire.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/random.h>
#include <sys/stat.h>

static char name[32];
static volatile sig_atomic_t named_in = -1; /* the directory in which it has that name */

static void remove_name(void)
{
    if (named_in >= 0)
        unlinkat(named_in, name, 0);
    named_in = -1;
}

static void die_tidily(int number)
{
    remove_name();
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_signals(void)
{
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT(fatal); i++)
        if (signal(fatal[i], die_tidily) == SIG_IGN)
            signal(fatal[i], SIG_IGN);
    /* A write past `ulimit -f` then fails like any other. */
    signal(SIGXFSZ, SIG_IGN);
}

/* A group that cannot be kept gets no rights, since it would be another. */
static int take_rights(int fd, const struct stat *old)
{
    bool same_group = fchown(fd, old->st_uid, old->st_gid) == 0 || fchown(fd, (uid_t)-1, old->st_gid) == 0;
    return fchmod(fd, old->st_mode & ACCESSPERMS & ~(same_group ? 0 : S_IRWXG));
}

int draft_open(const char *path, struct draft *draft)
{
    *draft = (struct draft){-1, -1, realpath(path, NULL) ?: copy_text(path)};
    struct stat old;
    /* By the name as given, so that the kernel can refuse another user's symlink in a shared directory. */
    bool exists = stat(path, &old) == 0;
    if (exists ? access(draft->path, W_OK) < 0 : errno != ENOENT || !*basename(path))
        return fail_errno("%s", path);
    if (exists && !S_ISREG(old.st_mode))
        return fail(S_ISDIR(old.st_mode) ? EISDIR : EINVAL, "%s is not a regular file", path);
    uint64_t random;
    AUTO_FREE char *parent = format("%.*s.", (int)(basename(draft->path) - draft->path), draft->path);
    draft->directory = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (draft->directory < 0 || getrandom(&random, sizeof random, 0) < 0)
        return fail_errno("%s", path);
    snprintf(name, sizeof name, ".gpufs-save-%016" PRIx64, random);
    catch_signals();
    draft->fd = openat(draft->directory, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (draft->fd < 0 && errno == EOPNOTSUPP) {
        named_in = draft->directory;
        draft->fd = openat(draft->directory, name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
    }
    if (draft->fd < 0 || (exists && take_rights(draft->fd, &old) < 0))
        return fail_errno("cannot make a file beside %s", path);
    return 0;
}

int draft_write(const struct draft *draft, const char *bytes, size_t size, uint64_t offset)
{
    for (size_t at = 0; at < size;) {
        ssize_t written = pwrite(draft->fd, bytes + at, size - at, (off_t)(offset + at));
        if (written < 0)
            return fail_errno("cannot write the file");
        at += (size_t)written;
    }
    /* The disk works meanwhile, and the last sync has little left to do. That is where an error shows. */
    if (size >= MIB)
        sync_file_range(draft->fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
    return 0;
}

void draft_step_aside(struct draft *draft, const char *ending)
{
    AUTO_FREE char *taken = draft->path;
    draft->path = format("%s%s", taken, ending);
    for (unsigned number = 2; lstat(draft->path, &(struct stat){0}) == 0; number++) {
        free(draft->path);
        draft->path = format("%s%s.%u", taken, ending, number);
    }
}

static int give_name(const struct draft *draft)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", draft->fd);
    named_in = draft->directory;
    return linkat(AT_FDCWD, link, draft->directory, name, AT_SYMLINK_FOLLOW);
}

int draft_commit(struct draft *draft)
{
    if (fsync(draft->fd) < 0)
        return fail_errno("cannot write the file");
    if ((named_in < 0 && give_name(draft) < 0) ||
        renameat(draft->directory, name, draft->directory, basename(draft->path)) < 0)
        return fail_errno("cannot put the file in its place");
    named_in = -1;
    /* EINVAL is from a filesystem that has no way to sync a directory. */
    if (fsync(draft->directory) < 0 && errno != EINVAL)
        return fail_errno("cannot sync the file's directory");
    return 0;
}

void draft_close(struct draft *draft)
{
    remove_name();
    close_if_open(draft->fd);
    close_if_open(draft->directory);
    free(draft->path);
}
