/* The routes of `gpufs view`. Each only reads, with this user's rights, and holds nothing open afterwards, so
 * that the mount can end once no page is in sight. */
#include "tools/viewer/site.h"

#include "common/mounts.h"
#include "fs/formats/colours.h"
#include "gpu/base/digest.h"
#include "gpu/kernels/embedded.h"
#include "tools/base/info.h"
#include "tools/client/wait.h"

#include <linux/openat2.h>
#include <poll.h>
#include <sys/syscall.h>

#define TEXT "text/plain; charset=utf-8"
#define BYTES "application/octet-stream"
#define LISTED_MAX 1000
#define PATIENCE (20 * SECOND) /* of a wait, since tunnels and proxies drop a connection that is silent */

#define PAGE_FILES(X)                                                                                        \
    X(index, html)                                                                                           \
    X(icon, svg)                                                                                             \
    X(style, css)                                                                                            \
    X(contrast, js)                                                                                          \
    X(dom, js)                                                                                               \
    X(main, js)                                                                                              \
    X(model, js)                                                                                             \
    X(numbers, js)                                                                                           \
    X(picture, js)                                                                                           \
    X(plot, js)                                                                                              \
    X(server, js)                                                                                            \
    X(statistics, js)                                                                                        \
    X(stage, js)                                                                                             \
    X(tree, js)

#define DEFINE(stem, extension) EMBED(page_##stem, "tools/viewer/page/" #stem "." #extension)
PAGE_FILES(DEFINE)
static const char type_html[] = "text/html; charset=utf-8", type_css[] = "text/css; charset=utf-8",
                  type_js[] = "text/javascript; charset=utf-8", type_svg[] = "image/svg+xml";
#define LIST(stem, extension) {#stem "." #extension, type_##extension, page_##stem},
static const struct page_file {
    const char *name, *type, *text;
} page_files[] = {PAGE_FILES(LIST)};

static void set_tag(struct answer *answer, uint64_t tag)
{
    snprintf(answer->tag, sizeof answer->tag, "\"%016" PRIx64 "\"", tag);
}

/* Follows symlinks. What lies outside the root gets the same error as what is missing. */
static int resolve(const char *root, const char *directory, const char *path, char real[PATH_MAX])
{
    AUTO_FREE char *joined = format("%s/%s", directory, path);
    if (!realpath(joined, real) || !path_below(real, root))
        return fail(ENOENT, "There is nothing by that name in %s.", root);
    return 0;
}

/* A symlink that has been put on the way since resolve() fails this. */
static int open_resolved(const char *real, uint64_t flags)
{
    struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    int fd = (int)syscall(SYS_openat2, AT_FDCWD, real, &how, sizeof how);
    return fd < 0 ? fail_errno("%s", real) : fd;
}

/* The server follows a symlink for `.as` by itself, so this checks that the view is of the very file that has
 * the name before and after the open. With no extension, it opens the buffer. */
static int open_view(const char *real, const char *extension)
{
    struct stat before, opened, after;
    if (lstat(real, &before) < 0 || !S_ISREG(before.st_mode))
        return fail(ENOENT, "%s is not a buffer", real);
    const char *name = basename(real);
    AUTO_FREE char *path =
        *extension ? format("%.*s.as/%s.%s", (int)(name - real), real, name, extension) : copy_text(real);
    int fd = open_resolved(path, O_RDONLY);
    TRY(fd);
    if (fstat(fd, &opened) == 0 && opened.st_ino - before.st_ino < INODE_STEP && lstat(real, &after) == 0 &&
        after.st_ino == before.st_ino)
        return fd;
    close(fd);
    return fail(EAGAIN, "%s was replaced meanwhile", real);
}

static int open_asked(const struct question *question, const char *extension)
{
    char real[PATH_MAX];
    TRY(resolve(question->root, question->root, question->path, real));
    return open_view(real, extension);
}

/* A name may hold any bytes, so it travels as it would in a URL. */
static void print_name(const char *name, FILE *out)
{
    for (const unsigned char *letter = (const unsigned char *)name; *letter; letter++) {
        bool plain = ((*letter | 32) >= 'a' && (*letter | 32) <= 'z') || strchr("0123456789._-", *letter);
        fprintf(out, plain ? "%c" : "%%%02X", *letter);
    }
}

static bool passes(const struct dirent *entry, const char *filter)
{
    return entry->d_type == DT_DIR || strcasestr(entry->d_name, filter);
}

static int count_entries(const char *real, const char *filter)
{
    AUTO_CLOSE int fd = open_resolved(real, O_PATH | O_DIRECTORY);
    AUTO(dirents_clear) struct dirents listing = {0};
    int count = 0;
    if (fd >= 0 && dirents_read(fd, ".", &listing))
        for (int i = 0; i < listing.count; i++)
            count += passes(listing.entries[i], filter);
    return count;
}

/* A line: for a directory NAME ENTRIES, and for a buffer NAME TYPE SHAPE BYTES ATTACHED, each "-" if this
 * user may not read it. */
static void print_entry(const struct question *question, const char *directory, const char *name, FILE *out)
{
    char real[PATH_MAX];
    struct stat status;
    if (resolve(question->root, directory, name, real) < 0 || lstat(real, &status) < 0)
        return;
    if (S_ISDIR(status.st_mode)) {
        print_name(name, out);
        fprintf(out, " %d\n", count_entries(real, question->options));
        return;
    }
    AUTO_CLOSE int fd = open_view(real, "info");
    AUTO_FREE char *info = fd == -EACCES ? copy_text("") : text_read(fd);
    if (!info)
        return;
    print_name(name, out);
    fprintf(out, " %s %s %jd %s\n", value_after(info, "type ", "-").text,
            value_after(info, "shape ", "-").text, (intmax_t)status.st_size,
            value_after(info, "attached ", "-").text);
}

/* `options` is text that buffers' names must hold. The last line counts the entries that were left off. */
static int list(const struct question *question, struct answer *answer)
{
    char real[PATH_MAX];
    TRY(resolve(question->root, question->root, question->path, real));
    AUTO_CLOSE int fd = open_resolved(real, O_PATH | O_DIRECTORY);
    TRY(fd);
    AUTO(dirents_clear) struct dirents listing = {0};
    if (!dirents_read(fd, ".", &listing))
        return fail_errno("%s", real);
    FILE *out = blob_open(&answer->body);
    int wanted = 0;
    for (int i = 0; i < listing.count; i++) {
        const struct dirent *entry = listing.entries[i];
        if (passes(entry, question->options) && ++wanted <= LISTED_MAX)
            print_entry(question, real, entry->d_name, out);
    }
    fprintf(out, "%d", MAX(wanted - LISTED_MAX, 0));
    return blob_close(out);
}

/* The `.info` of a directory, which the top of a mount lacks, after the root's own path. */
static int describe_directory(const struct question *question, struct answer *answer)
{
    char real[PATH_MAX];
    AUTO_FREE char *path = format("./%s/.info", question->path);
    AUTO_CLOSE int fd = resolve(question->root, question->root, path, real) ?: open_resolved(real, O_RDONLY);
    AUTO_FREE char *info = text_read(fd);
    FILE *out = blob_open(&answer->body);
    fputs("root ", out);
    print_name(question->root, out);
    if (info)
        fprintf(out, "\n%s", info);
    return blob_close(out);
}

/* Tags the answer with how a path looks, once that is not as the page has seen it. A page that hangs up ends
 * the wait, by SIGIO, so that it keeps neither a thread nor the mount. */
static int await_change(const struct question *question, const char *path, struct answer *answer)
{
    uint64_t seen = strtoull(question->seen + (*question->seen == '"'), NULL, 16);
    int flags = fcntl(question->socket, F_GETFL), result = -EINTR;
    fcntl(question->socket, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()});
    fcntl(question->socket, F_SETFL, flags | O_ASYNC);
    while (result == -EINTR && poll(&(struct pollfd){question->socket, POLLRDHUP, 0}, 1, 0) <= 0)
        result = wait_for_change(path, GPUFS_WAIT_LOOK, clock_now() + PATIENCE, &seen);
    fcntl(question->socket, F_SETFL, flags);
    if (result < 0 && result != -ETIMEDOUT)
        return result;
    set_tag(answer, seen);
    return 0;
}

static int await_tree(const struct question *question, struct answer *answer)
{
    return await_change(question, question->root, answer);
}

/* What is missing, or outside the root, is looked for again at each change of the tree. */
static int await_info(const struct question *question, struct answer *answer)
{
    char real[PATH_MAX];
    AUTO_FREE char *path = join_path(question->root, question->path);
    bool inside = resolve(question->root, question->root, question->path, real) == 0;
    TRY(await_change(question, inside ? path : question->root, answer));
    AUTO_CLOSE int fd = open_asked(question, "info");
    /* The page soon asks again after an answer with no tag. */
    if (fd < 0 && fd != -ENOENT && fd != -EACCES)
        *answer->tag = '\0';
    TRY(fd);
    if (!(answer->body.bytes = text_read(fd)))
        return -EIO;
    answer->body.size = strlen(answer->body.bytes);
    return 0;
}

static int look(const struct question *question, enum gpufs_look_kind kind, struct answer *answer)
{
    AUTO_CLOSE int info = open_asked(question, "info");
    TRY(info);
    return look_fetch(info, kind, question->options, &answer->body);
}

static int download(const struct question *question, struct answer *answer)
{
    AUTO_CLOSE int info = open_asked(question, "info");
    TRY(info);
    answer->file = open_asked(question, strcmp(question->route, "npy") == 0 ? "npy" : "");
    return MIN(answer->file, 0);
}

/* A line for each: its name and its colours. */
static int list_colours(const struct question *question, struct answer *answer)
{
    (void)question;
    FILE *out = blob_open(&answer->body);
    for (const struct colour_map *map = colour_maps; map->name; map++) {
        fputs(map->name, out);
        for (size_t i = 0; i < COUNT(map->colours); i++)
            fprintf(out, " #%06x", map->colours[i]);
        fputc('\n', out);
    }
    return blob_close(out);
}

static const struct route {
    const char *name, *type;
    int (*answer)(const struct question *, struct answer *); /* NULL for a look */
    enum gpufs_look_kind kind;
} routes[] = {
    {"list", TEXT, list, 0},
    {"directory", TEXT, describe_directory, 0},
    {"colours", TEXT, list_colours, 0},
    {"change", TEXT, await_tree, 0},
    {"info", TEXT, await_info, 0},
    {"stats", TEXT, NULL, GPUFS_LOOK_STATS},
    {"picture", "image/png", NULL, GPUFS_LOOK_PNG},
    {"text", TEXT, NULL, GPUFS_LOOK_TEXT},
    {"sample", BYTES, NULL, GPUFS_LOOK_SAMPLE},
    {"outline", BYTES, NULL, GPUFS_LOOK_OUTLINE},
    {"npy", BYTES, download, 0},
    {"bytes", BYTES, download, 0},
};

static int serve_file(const char *name, struct answer *answer)
{
    for (const struct page_file *file = page_files; file < page_files + COUNT(page_files); file++)
        if (strcmp(file->name, name) == 0) {
            answer->body = (struct blob){copy_text(file->text), strlen(file->text)};
            answer->type = file->type;
            return 0;
        }
    return fail(ENOENT, "There is no such page.");
}

int site_answer(const struct question *question, struct answer *answer)
{
    *answer = (struct answer){.file = -1};
    for (const struct route *route = routes; route < routes + COUNT(routes); route++)
        if (strcmp(route->name, question->route) == 0) {
            answer->type = route->type;
            if (route->answer)
                TRY(route->answer(question, answer));
            else
                TRY(look(question, route->kind, answer));
            if (answer->file < 0 && !*answer->tag)
                set_tag(answer, digest_short(0, answer->body.bytes, answer->body.size));
            return 0;
        }
    return serve_file(*question->route ? question->route : "index.html", answer);
}
