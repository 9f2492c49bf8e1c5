/* Reading mountinfo, and choosing a mount in it. */
#include "common/mounts.h"

#include <sys/sysmacros.h>

/* Takes the kernel's \040 and the like out. */
static char *unescaped(const char *word)
{
    char *path = copy_text(word), *to = path;
    for (const char *at = strcmp(word, "/") == 0 ? "" : word; *at; at++) {
        *to++ = *at;
        if (*at == '\\' && strspn(at + 1, "01234567") >= 3) {
            to[-1] = (char)((at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0'));
            at += 3;
        }
    }
    *to = '\0';
    return path;
}

static unsigned number_after(const char *text, const char *key)
{
    const char *found = strstr(text, key);
    return found ? (unsigned)strtoul(found + strlen(key), NULL, 10) : 0;
}

/* The mount has a list of its own and so has its filesystem, and each starts with "ro" or "rw". */
static void take_flags(struct mount *mount, const char *own, const char *shared)
{
    bool read_only = mount->read_only || strncmp(shared, "ro", 2) == 0;
    mount->flags = format("%s%s%s", read_only ? "ro" : "rw", strchrnul(own, ','), strchrnul(shared, ','));
    mount->uid = number_after(shared, ",user_id=");
    mount->gid = number_after(shared, ",group_id=");
}

static void add_mount(struct mounts *mounts, char *line)
{
    const char *gpufs = strstr(line, " - fuse.gpufs "), *last = strrchr(line, ' ');
    char *words[6];
    for (size_t i = 0; i < COUNT(words); i++)
        if (!(words[i] = strsep(&line, " ")))
            return;
    struct mount *mount = APPEND(mounts->list, mounts->count);
    *mount = (struct mount){
        .id = (int)number_after(words[0], ""),
        .parent = (int)number_after(words[1], ""),
        .filesystem = makedev(number_after(words[2], ""), number_after(words[2], ":")),
        .root = unescaped(words[3]),
        .point = unescaped(words[4]),
        .read_only = strncmp(words[5], "ro", 2) == 0,
    };
    if (gpufs)
        take_flags(mount, words[5], last + 1);
}

struct mounts mounts_read(const char *table, size_t most)
{
    struct mounts mounts = {0};
    AUTO_FREE char *line = NULL;
    size_t room = 0;
    FILE *in = fopen(table, "re");
    while (in && mounts.count < most && getline(&line, &room, in) > 0) {
        *strchrnul(line, '\n') = '\0';
        add_mount(&mounts, line);
    }
    if (in)
        fclose(in);
    return mounts;
}

void mounts_clear(struct mounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++) {
        free(mounts->list[i].root);
        free(mounts->list[i].point);
        free(mounts->list[i].flags);
    }
    free(mounts->list);
}

const struct mount *mounts_gpufs_at(const struct mounts *mounts, const char *point)
{
    for (size_t i = mounts->count; i-- > 0;)
        if (strcmp(mounts->list[i].point, point) == 0)
            return mounts->list[i].flags ? &mounts->list[i] : NULL;
    return NULL;
}

/* Leaves `only` NULL if the user has none. */
static int find_only(const struct mounts *mounts, uid_t uid, const struct mount **only)
{
    for (size_t i = 0; i < mounts->count; i++) {
        const struct mount *mount = &mounts->list[i];
        if (!mount->flags || mount->uid != uid || mounts_gpufs_at(mounts, mount->point) != mount)
            continue;
        if (*only)
            return fail(EINVAL, "%s and %s are both gpufs: give a path, or set GPUFS_MOUNT", (*only)->point,
                        mount->point);
        *only = mount;
    }
    return 0;
}

int mounts_choose(const struct mounts *mounts, const char *usual, uid_t uid, const struct mount **chosen)
{
    *chosen = mounts_gpufs_at(mounts, usual);
    if (!*chosen)
        TRY(find_only(mounts, uid, chosen));
    if (!*chosen)
        TRY(find_only(mounts, 0, chosen));
    return *chosen ? 0 : fail(ENOENT, "gpufs is not mounted: run `gpufs mount`");
}

const char *path_below(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    if (strncmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length;
}
