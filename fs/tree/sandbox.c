/* Telling whether a caller is in a sandbox, and which parts of the mount it has there. */
#include "fs/tree/sandbox.h"

#include "common/mounts.h"
#include "fs/tree/directory.h"
#include "gpu/base/digest.h"
#include "gpu/records/lock.h"

#include <pthread.h>

/* A caller with more has none, so that it cannot make the server slow. */
#define SUBTREES_MAX 256
#define MOUNTS_MAX 4096

dev_t tree_filesystem;

static const char *const namespace_kinds[] = {"mnt", "user", "pid", "net", "ipc"};

/* A kind of namespace that the kernel lacks is empty. The root is 0 if the process cannot be inspected. */
struct surroundings {
    char namespaces[COUNT(namespace_kinds)][32];
    uint64_t root_inode, root_mount;
};

/* This is done at each open of a .ctl, and readlink() takes half as long as stat(). No filesystem's server is
 * asked about the root, since it might be in this one. */
static struct surroundings surroundings_of(pid_t pid)
{
    struct surroundings found = {0};
    char path[48];
    for (size_t i = 0; i < COUNT(namespace_kinds); i++) {
        snprintf(path, sizeof path, "/proc/%d/ns/%s", pid, namespace_kinds[i]);
        if (readlink(path, found.namespaces[i], sizeof found.namespaces[i]) < 0 && errno != ENOENT)
            return found;
    }
    struct statx root;
    snprintf(path, sizeof path, "/proc/%d/root", pid);
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID, &root) == 0) {
        found.root_inode = root.stx_ino;
        found.root_mount = root.stx_mnt_id;
    }
    return found;
}

static struct surroundings own;

static void learn_own(void)
{
    own = surroundings_of(getpid());
}

static bool is_beside_server(pid_t pid)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, learn_own);
    struct surroundings callers = surroundings_of(pid);
    return callers.root_inode != 0 && memcmp(&callers, &own, sizeof own) == 0;
}

static const struct mount *parent_of(const struct mounts *mounts, const struct mount *mount)
{
    for (const struct mount *other = mounts->list; other < mounts->list + mounts->count; other++)
        if (other->id == mount->parent && other != mount)
            return other;
    return NULL;
}

/* Whether the way to its mountpoint leads to some other mount. One that is very deep counts as covered. */
static bool is_covered(const struct mounts *mounts, const struct mount *mount)
{
    const struct mount *on_the_way = NULL, *above = mount;
    for (unsigned depth = 0; above && depth < 16; depth++) {
        const char *way = on_the_way ? on_the_way->point : mount->point;
        for (const struct mount *other = mounts->list; other < mounts->list + mounts->count; other++)
            if (other->parent == above->id && other != above && other != on_the_way &&
                path_below(way, other->point))
                return true;
        on_the_way = above;
        above = parent_of(mounts, above);
    }
    return above != NULL;
}

static void add_subtree(struct user *user, enum subtree_kind kind, char *inside, const char *outside)
{
    *APPEND(user->subtrees, user->subtree_count) =
        (struct subtree){.kind = kind, .inside = inside, .outside = copy_text(outside)};
}

/* Whatever is mounted on one of the mount's own names hides that name. */
static void add_subtrees(struct user *user, const struct mounts *mounts, const struct mount *mount)
{
    add_subtree(user, mount->read_only ? READ_ONLY : WRITABLE, copy_text(mount->root), mount->point);
    for (const struct mount *other = mounts->list; other < mounts->list + mounts->count; other++)
        if (other->parent == mount->id && other != mount)
            add_subtree(user, HIDDEN,
                        format("%s%s", mount->root, path_below(other->point, mount->point) ?: ""),
                        other->point);
}

static void find_subtrees(struct user *user, pid_t pid)
{
    AUTO_FREE char *table = format("/proc/%d/mountinfo", pid);
    AUTO(mounts_clear) struct mounts mounts = mounts_read(table, MOUNTS_MAX + 1);
    size_t ours = 0;
    for (size_t i = 0; i < mounts.count; i++) {
        const struct mount *mount = &mounts.list[i];
        if (mount->filesystem == tree_filesystem && ++ours <= SUBTREES_MAX && !is_covered(&mounts, mount))
            add_subtrees(user, &mounts, mount);
    }
    if (mounts.count > MOUNTS_MAX || user->subtree_count > SUBTREES_MAX)
        user_drop_subtrees(user);
}

/* The kernel ends the path of what has been removed with "//deleted", and no name is empty. */
static struct node *node_at(const char *inside)
{
    AUTO_FREE char *copy = copy_text(inside);
    struct node *node = tree_root;
    for (char *rest = *copy ? copy + 1 : NULL; node && rest;)
        node = node->kind == &directory_kind ? directory_find(node, strsep(&rest, "/")) : NULL;
    return node;
}

void sandbox_learn(struct user *user, pid_t pid)
{
    if (is_beside_server(pid))
        return;
    find_subtrees(user, pid);
    struct digest digest = {0};
    bool has_top = false, has_less = false;
    lock_take();
    for (struct subtree *subtree = user->subtrees; subtree < user->subtrees + user->subtree_count;
         subtree++) {
        const struct node *node = node_at(subtree->inside);
        subtree->number = node ? node->number : UINT64_MAX;
        digest_add(&digest, (uint64_t[]){subtree->number, subtree->kind}, 2 * sizeof(uint64_t));
        has_top |= node == tree_root;
        has_less |= subtree->kind != WRITABLE;
    }
    lock_drop();
    user->sandbox = digest.low | 1;
    user->has_part = !has_top || has_less;
}

void code_sandbox(struct coder *coder, struct user *user)
{
    CODE(coder, user->sandbox);
    CODE(coder, user->has_part);
    CODE_ARRAY(coder, user->subtrees, user->subtree_count);
    for (size_t i = 0; i < user->subtree_count; i++) {
        CODE(coder, user->subtrees[i].kind);
        CODE(coder, user->subtrees[i].number);
        code_text(coder, &user->subtrees[i].inside);
        code_text(coder, &user->subtrees[i].outside);
    }
}

/* Either may be NULL. */
static const struct subtree *wider(const struct subtree *a, const struct subtree *b)
{
    return !a || (b && b->kind > a->kind) ? b : a;
}

/* The widest that has the node at its top, or NULL. */
static const struct subtree *subtree_at(const struct user *user, const struct node *node)
{
    const struct subtree *found = NULL;
    for (size_t i = 0; i < user->subtree_count; i++)
        if (user->subtrees[i].number == node->number)
            found = wider(found, &user->subtrees[i]);
    return found;
}

/* The nearest at or above the node, or NULL. */
static const struct subtree *subtree_over(const struct user *user, const struct node *node)
{
    const struct subtree *found = NULL;
    for (; node && !found; node = node->parent)
        found = subtree_at(user, node);
    return found;
}

/* A file with hard links is in as many places, and the caller has the most that any of them gives. */
static const struct subtree *subtree_of(const struct user *user, const struct node *node)
{
    if (!node->names || subtree_at(user, node))
        return subtree_over(user, node);
    const struct subtree *found = NULL;
    for (const struct entry *name = node->names; name; name = name->next)
        found = wider(found, subtree_over(user, name->directory));
    return found;
}

bool sandbox_allows(const struct user *user, const struct node *node, int rights)
{
    const struct subtree *subtree = user->has_part ? subtree_of(user, node) : NULL;
    return !subtree || subtree->kind >= (rights & W_OK ? WRITABLE : READ_ONLY);
}

bool sandbox_reaches(const struct user *user, const struct node *base, const struct node *directory)
{
    if (!user->has_part)
        return true;
    const struct subtree *subtree = subtree_over(user, directory);
    /* With none, nothing tells what is hidden or read-only below the directory that the caller holds. */
    return subtree ? subtree->kind != HIDDEN : directory == base;
}

struct node *sandbox_start(const struct user *user, const char **text)
{
    const char *on_host = path_below(*text, tree_mountpoint), *best = NULL;
    struct node *start = NULL;
    if (!user->has_part && on_host) {
        *text = on_host;
        return tree_root;
    }
    for (size_t i = 0; i < user->subtree_count; i++) {
        const struct subtree *subtree = &user->subtrees[i];
        const char *rest = path_below(*text, subtree->outside);
        if (!rest && on_host)
            rest = path_below(on_host, subtree->inside);
        if (!rest || (best && rest <= best) || subtree->kind == HIDDEN)
            continue;
        struct node *node = node_at(subtree->inside);
        if (node && node->number == subtree->number) {
            start = node;
            best = rest;
        }
    }
    if (start)
        *text = best;
    return start;
}
