/* Following a user's path inside the mount. The server opens no path of the host's. */
#include "fs/tree/path.h"

#include "fs/tree/buffer_file.h"
#include "fs/tree/origin.h"
#include "fs/tree/sandbox.h"

#define SYMLINKS_MAX 40

struct walk {
    const struct user *user;
    const struct node *base;
    const char *whole;
    unsigned symlinks;
    struct watch *watch; /* or NULL */
};

static int leaves_the_mount(const struct walk *walk)
{
    if (walk->user->has_part)
        return fail(EINVAL, "\"%s\" leads outside the part of the mount that your container has",
                    walk->whole);
    return fail(EINVAL,
                "\"%s\" leads outside the mount: commands read and write only under %s, so use a name there, "
                "and cp to or from it",
                walk->whole, tree_mountpoint);
}

/* As Linux's protected_symlinks: in a folder like /tmp, a stranger's link is not followed. */
static bool may_follow(const struct node *link, const struct node *directory, const struct user *user)
{
    bool shared = (directory->mode & (S_ISVTX | S_IWOTH)) == (S_ISVTX | S_IWOTH);
    return !shared || link->uid == user->uid || link->uid == directory->uid;
}

/* `path` holds no references here. */
static int walk_path(struct walk *walk, struct node *base, const char *text, struct path *path)
{
    if (*text == '/')
        base = sandbox_start(walk->user, &text);
    if (!base)
        return leaves_the_mount(walk);
    *path = (struct path){base, base, "."};
    for (size_t length; text += strspn(text, "/"), (length = strcspn(text, "/")) > 0; text += length) {
        struct node *directory = path->node;
        if (walk->watch && !directory)
            break;
        if (walk->watch)
            watch_add(walk->watch, directory->id);
        if (!directory || directory->kind != &directory_kind)
            return fail(directory ? ENOTDIR : ENOENT, "no directory \"%s\" on the way to \"%s\"", path->name,
                        walk->whole);
        if (!node_allows(directory, walk->user, X_OK))
            return fail(EACCES, "no permission to search a directory on the way to \"%s\"", walk->whole);
        if (length > NAME_MAX)
            return fail(ENAMETOOLONG, "a name is limited to %d bytes", NAME_MAX);
        path->directory = directory;
        *(char *)mempcpy(path->name, text, length) = '\0';
        bool goes_up = strcmp(path->name, "..") == 0;
        if (goes_up && !directory->parent)
            return leaves_the_mount(walk);
        if (goes_up)
            path->node = directory->parent;
        else if (strcmp(path->name, ".") != 0)
            path->node = directory_find(directory, path->name);
        if (path->node && path->node->kind == &directory_kind &&
            !sandbox_reaches(walk->user, walk->base, path->node))
            return leaves_the_mount(walk);
        if (!path->node || path->node->kind != &symlink_kind)
            continue;
        if (++walk->symlinks > SYMLINKS_MAX)
            return fail(ELOOP, "\"%s\" passes more than %d symlinks", walk->whole, SYMLINKS_MAX);
        if (!may_follow(path->node, directory, walk->user))
            return fail(EACCES, "\"%s\" is another user's symlink in a shared directory", path->name);
        TRY(walk_path(walk, directory, path->node->target, path));
    }
    return 0;
}

int path_resolve(const struct user *user, struct node *base, const char *text, struct path *path)
{
    return path_watch(user, base, text, NULL, path);
}

int path_watch(const struct user *user, struct node *base, const char *text, struct watch *watch,
               struct path *path)
{
    struct walk walk = {user, base, text, 0, watch};
    struct path found;
    if (!*text)
        return fail(EINVAL, "a name is empty");
    if (strlen(text) >= PATH_MAX)
        return fail(ENAMETOOLONG, "a path is limited to %d bytes", PATH_MAX - 1);
    TRY(walk_path(&walk, base, text, &found));
    *path = found;
    node_ref(path->directory);
    if (path->node)
        node_ref(path->node);
    return 0;
}

void path_clear(struct path *path)
{
    node_unref(path->directory);
    node_unref(path->node);
    path->directory = path->node = NULL;
}

int path_check_store(const struct path *path, const struct user *user)
{
    if (!path->node) {
        TRY(directory_check_new(path->directory, path->name));
        if (!node_allows(path->directory, user, W_OK | X_OK))
            return fail(EACCES, "no permission to make \"%s\" in that directory", path->name);
        TRY(directory_check_files(user->uid, 1));
    } else if (path->node->kind != &buffer_kind) {
        return fail(S_ISDIR(path->node->mode) ? EISDIR : EINVAL, "\"%s\" is not a buffer", path->name);
    } else if (!node_allows(path->node, user, W_OK)) {
        return fail(EACCES, "no permission to write \"%s\"", path->name);
    }
    return 0;
}

uid_t path_owner(const struct path *path, const struct user *user)
{
    return path->node ? path->node->uid : user->uid;
}

struct device *path_device(const struct path *path)
{
    return path->node && path->node->kind == &buffer_kind ? path->node->buffer.device
                                                          : path->directory->device;
}

void path_make(struct path *path, const struct user *user, mode_t mode, struct content *content)
{
    path->node = node_new_buffer(path->directory, mode & ~user->umask, user->uid, user->gid, content);
    directory_add(path->directory, path->name, path->node);
}

int path_import(struct path *path, const struct user *user, mode_t mode, struct content *content,
                uint32_t format, const char *columns)
{
    /* The name may have come or gone while the content was being made. */
    struct node *now = directory_find(path->directory, path->name);
    if (now)
        node_ref(now);
    node_unref(path->node);
    path->node = now;
    TRY(path_check_store(path, user));
    const struct storage *storage = content->storage;
    struct device *device = storage->pinned_for ? storage->pinned_for : storage_device(storage);
    if (storage->account->uid != path_owner(path, user) || device != path_device(path))
        return fail(EBUSY, "\"%s\" changed its owner or its device meanwhile", path->name);
    if (now && now->buffer.content.storage->loans)
        return buffer_check_detached(&now->buffer);
    if (now) {
        node_replace_content(now, content);
        now->mode &= ~(mode_t)(S_ISUID | S_ISGID);
        node_touch(now);
    } else {
        path_make(path, user, mode, content);
    }
    if (format)
        node_set_columns(path->node, columns);
    stamp_record(path->node, format);
    tree_notify(now ? now : path->directory, NULL);
    return 0;
}

int path_store(struct path *path, const struct user *user, mode_t mode, struct content *content)
{
    return path_import(path, user, mode, content, 0, NULL);
}
