/* Turning `[-r] [-L] SOURCE... DEST` into pairs of files. */
#include "tools/cli/copying.h"

#include "tools/cli/cli.h"

#include <fts.h>

struct copying {
    copy_function *copy;
    bool recursive, follows_links;
    const char *root; /* the target of the source that is being walked */
};

/* Whether the source is the target or is above it, up to the root of the copy. A symlink may lead to any. */
static bool is_being_filled(const struct copying *copying, const char *source, const char *target)
{
    AUTO_FREE char *path = copy_text(target);
    while (!is_same_file(source, path) && strlen(path) > strlen(copying->root))
        *strrchr(path, '/') = '\0';
    return is_same_file(source, path);
}

static int copy_directory(const struct copying *copying, const FTSENT *entry, const char *target)
{
    if (!copying->recursive)
        return fail(EISDIR, "%s is a directory: add -r to copy it", entry->fts_path);
    if (is_being_filled(copying, entry->fts_path, target))
        return fail(EINVAL, "cannot copy a directory into itself, %s", copying->root);
    if (!is_directory(target) && mkdir(target, (entry->fts_statp->st_mode & ACCESSPERMS) | S_IRWXU) < 0)
        return fail_errno("%s", target);
    return 0;
}

static int copy_link(const char *source, const char *target)
{
    char text[PATH_MAX] = "";
    if (readlink(source, text, sizeof text - 1) < 0)
        return fail_errno("%s", source);
    if ((unlink(target) < 0 && errno != ENOENT) || symlink(text, target) < 0)
        return fail_errno("%s", target);
    return 0;
}

static int copy_entry(const struct copying *copying, const FTSENT *entry, const char *target)
{
    const char *source = entry->fts_path;
    switch (entry->fts_info) {
    case FTS_DP:
        return 0;
    case FTS_D:
        return copy_directory(copying, entry, target);
    case FTS_SL:
        return copy_link(source, target);
    case FTS_F:
        if (is_same_file(source, target))
            return fail(EINVAL, "%s and %s are the same file", source, target);
        return copying->copy(source, target);
    case FTS_SLNONE:
        if (access(source, F_OK) < 0 && errno != ENOENT)
            return fail_errno("%s", source);
        return fail(ENOENT, "%s is a symlink to nothing", source);
    case FTS_DC:
        return fail(ELOOP, "%s makes a loop: it leads back to %.*s", source,
                    (int)entry->fts_cycle->fts_pathlen, source);
    case FTS_DEFAULT:
        return fail(EINVAL, "%s is not a regular file: copy it with cat", source);
    default:
        return fail(entry->fts_errno, "%s: %s", source, strerror(entry->fts_errno));
    }
}

/* Returns an exit status. */
static int copy_tree(const struct copying *copying, char *source)
{
    int links = copying->follows_links ? FTS_LOGICAL : FTS_PHYSICAL;
    FTS *walk = fts_open((char *[]){source, NULL}, links | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk) {
        error_set_errno("\"%s\"", source);
        return complain();
    }
    int status = 0;
    for (FTSENT *entry; (entry = fts_read(walk));) {
        const char *below = entry->fts_path + strlen(source);
        AUTO_FREE char *target =
            *below ? join_path(copying->root, below + (*below == '/')) : copy_text(copying->root);
        if (copy_entry(copying, entry, target) < 0) {
            status = complain();
            fts_set(walk, entry, FTS_SKIP);
        }
    }
    fts_close(walk);
    return status;
}

static char *target_inside(const char *directory, char *source)
{
    strip_slashes(source);
    const char *name = basename(source);
    return join_path(directory, strcmp(name, "..") == 0 ? "." : name);
}

int copy_like_cp(int count, char **words, copy_function *copy)
{
    struct copying copying = {.copy = copy};
    for (int letter; (letter = getopt(count, words, "rRL")) != -1;) {
        if (letter == '?')
            return EXIT_USAGE;
        if (letter == 'L')
            copying.follows_links = true;
        else
            copying.recursive = true;
    }
    if (count - optind < 2)
        return EXIT_USAGE;
    const char *destination = words[count - 1];
    bool inside = is_directory(destination);
    if (!inside && count - optind > 2)
        return fail(ENOTDIR, "%s is not a directory, and so cannot take several files", destination);
    int status = 0;
    for (int i = optind; i < count - 1; i++) {
        AUTO_FREE char *root = inside ? target_inside(destination, words[i]) : copy_text(destination);
        copying.root = root;
        status |= copy_tree(&copying, words[i]);
    }
    return status;
}
