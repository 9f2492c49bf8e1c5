/* Nodes: their lifetime, attributes and permissions. */
#include "fs/tree/node.h"

#include "fs/tree/removal.h"
#include "fs/tree/sandbox.h"
#include "gpu/records/lock.h"

#include <time.h>

struct node *tree_root;
const char *tree_mountpoint;
void (*tree_notify)(struct node *node, const char *name);
void (*tree_forget_attributes)(const struct node *node);

static uint64_t last_number;

struct timespec time_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now;
}

struct node *node_new(const struct kind *kind, struct node *parent, mode_t mode, uid_t uid, gid_t gid)
{
    struct node *node = NEW(struct node);
    node->id = record_new(NODE_RECORD, node);
    node->kind = kind;
    node->number = last_number += INODE_STEP;
    node->mode = mode;
    node->uid = uid;
    node->gid = gid;
    node->accessed = node->modified = node->changed = time_now();
    if (parent) {
        node->parent = node_ref(parent);
        node->device = parent->device;
    }
    if (parent && parent->mode & S_ISGID) {
        node->gid = parent->gid;
        if (S_ISDIR(mode))
            node->mode |= S_ISGID;
    }
    return node_ref(node);
}

struct node *node_beside(const struct kind *kind, struct node *parent, const struct node *model,
                         unsigned sub_number, mode_t mode)
{
    struct node *node = node_new(kind, parent, mode, model->uid, model->gid);
    node->number = model->number + sub_number;
    node->gid = model->gid;
    node->links = 1;
    node->accessed = model->accessed;
    node->modified = model->modified;
    node->changed = model->changed;
    return node;
}

struct node *node_new_buffer(struct node *parent, mode_t mode, uid_t uid, gid_t gid, struct content *content)
{
    assert(content->storage->account->uid == uid);
    struct node *node = node_new(&buffer_kind, parent, S_IFREG | mode, uid, gid);
    node->buffer = (struct buffer){.id = node->id, .device = parent->device};
    buffer_set(&node->buffer, content);
    return node;
}

void node_inherit(struct node *node, const struct kind *kind, uint32_t id)
{
    node->kind = kind;
    node->id = id;
    node->refs += node->lookups > 0 ? 2 : 1;
    last_number = MAX(last_number, round_up(node->number, INODE_STEP));
    if (!node->parent)
        tree_root = node;
}

struct node *node_ref(struct node *node)
{
    lock_assert_held();
    node->refs++;
    return node;
}

void node_unref(struct node *node)
{
    while (node && --node->refs == 0) {
        assert(lock_is_held() && !node->handles && !node->lookups && !node->prev_removed &&
               !node->file_charge.quota);
        struct node *parent = node->parent;
        if (node->kind->destroy)
            node->kind->destroy(node);
        charge_clear(&node->memory_charge);
        record_drop(&node->id);
        free(node->linkers);
        free(node);
        node = parent;
    }
}

void node_unref_at(struct node **node)
{
    node_unref(*node);
}

void node_stat(struct node *node, struct stat *status)
{
    *status = (struct stat){.st_ino = node->number,
                            .st_mode = node->mode,
                            .st_nlink = node->links,
                            .st_uid = node->uid,
                            .st_gid = node->gid,
                            .st_size = (off_t)node->size,
                            .st_blksize = SLOT_PAYLOAD, /* the block size of cp, cat and cmp */
                            .st_atim = node->accessed,
                            .st_mtim = node->modified,
                            .st_ctim = node->changed};
    if (node->kind->stat)
        node->kind->stat(node, status);
    /* GNU cp takes a file with no blocks for a sparse one, and would not use copy_file_range. */
    if (S_ISREG(node->mode))
        status->st_blocks = (blkcnt_t)divide_up((uint64_t)status->st_size, 512);
}

uint64_t node_new_walk(void)
{
    static uint64_t last_walk;
    return ++last_walk;
}

void node_touch(struct node *node)
{
    node->modified = node->changed = time_now();
    record_touch(node->id);
}

void node_set_cached(struct node *node)
{
    lock_assert_held();
    if (!node->cached)
        record_touch(node->id);
    node->cached = true;
}

void node_set_announced(struct node *node)
{
    lock_assert_held();
    if (!node->announced)
        record_touch(node->id);
    node->announced = true;
}

void node_count_lookup(struct node *node)
{
    lock_assert_held();
    /* The kernel holds one reference, however many lookups it counts. */
    if (node->lookups++ > 0)
        node->refs--;
    record_touch(node->id);
}

void node_forget(struct node *node, uint64_t lookups)
{
    if (node == tree_root)
        return;
    assert(lock_is_held() && node->lookups >= lookups);
    record_touch(node->id);
    node->lookups -= lookups;
    if (node->lookups > 0)
        return;
    node_reap(node);
    node_unref(node);
}

static bool is_in_group(const struct user *user, gid_t group)
{
    for (size_t i = 0; i < user->group_count; i++)
        if (user->groups[i] == group)
            return true;
    return user->gid == group;
}

bool node_allows(const struct node *node, const struct user *user, int rights)
{
    if (!sandbox_allows(user, node, rights))
        return false;
    mode_t granted = node->mode;
    if (node->uid == user->uid)
        granted >>= 6;
    else if (is_in_group(user, node->gid))
        granted >>= 3;
    return user->uid == 0 || (granted & (mode_t)rights) == (mode_t)rights;
}

static void stat_symlink(struct node *node, struct stat *status)
{
    status->st_size = (off_t)strlen(node->target);
}

static void destroy_symlink(struct node *node)
{
    free(node->target);
}

static int code_symlink(struct coder *coder, struct node *node)
{
    code_text(coder, &node->target);
    return 0;
}

const struct kind symlink_kind = {.stat = stat_symlink, .destroy = destroy_symlink, .code = code_symlink};

static void stat_special(struct node *node, struct stat *status)
{
    status->st_rdev = node->special;
}

static int code_special(struct coder *coder, struct node *node)
{
    CODE(coder, node->special);
    return 0;
}

const struct kind special_kind = {.stat = stat_special, .code = code_special};
