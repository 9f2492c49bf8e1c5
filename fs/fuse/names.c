/* FUSE requests about names and attributes. */
#include "fs/fuse/fuse.h"

#include "fs/status/status.h"
#include "fs/tree/directory.h"
#include "fs/tree/program_files.h"
#include "fs/tree/user_state.h"
#include "gpu/records/lock.h"

#include <sys/statvfs.h>

/* The server tells the kernel of every change that the kernel did not make. */
#define FOREVER 86400.0
/* `.as` shows the attributes of its directory, whose own mode guards the way to it. */
#define MIRRORED 1.0
#define STATFS_BLOCK 4096
/* FATTR_KILL_SUIDGID, which older headers do not have, and libfuse does not pass on. */
#define DROP_PRIVILEGES (1U << 11)

struct node *node_of(fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? tree_root : record_object((uint32_t)(id - FUSE_ROOT_ID));
}

fuse_ino_t id_of(const struct node *node)
{
    return node == tree_root ? FUSE_ROOT_ID : FUSE_ROOT_ID + node->id;
}

bool request_end(fuse_req_t request, ssize_t result, struct node *node, const char *what)
{
    bool logged_before = receipt()->repeated && receipt()->closed;
    if (!logged_before && (result == -EIO || result == -ENOSPC || result == -EFBIG || result == -EBUSY ||
                           result == -ENOMEM || result == -EAGAIN))
        user_log_error(node, request_caller()->uid, what);
    lock_drop();
    if (result < 0)
        fuse_reply_err(request, (int)-result);
    return result >= 0;
}

static double attribute_timeout(const struct node *node)
{
    if (node->kind->adopt)
        return MIRRORED;
    return node->kind->grows || node->kind->measure ? 0 : FOREVER;
}

void describe_entry(struct node *node, struct fuse_entry_param *entry)
{
    /* A temporary file in `.as` turns into a view when it is renamed. A program's names go with no request
     * that a later server would repeat, should this one die before it has told the kernel. */
    bool lasting =
        !node->kind->per_lookup && !(node->parent && node->parent->kind->adopt) && !node_is_programs(node);
    *entry = (struct fuse_entry_param){
        .ino = id_of(node), .attr_timeout = attribute_timeout(node), .entry_timeout = lasting ? FOREVER : 0};
    node_stat(node, &entry->attr);
    if (receipt()->node)
        node_unref(node);
    else
        node_count_lookup(node);
    receipt_amend()->node = node->id;
}

/* Whether the last server got as far as an entry with this request. If so, gives a reference to its node. */
static bool found_before(struct node **node)
{
    *node = receipt()->node ? node_ref(record_object(receipt()->node)) : NULL;
    return *node;
}

int create_node(struct node *directory, const char *name, mode_t mode, struct node **node)
{
    return found_before(node) ? 0 : directory->kind->create(directory, name, mode, request_caller(), node);
}

/* A failure is logged at `directory`, if there is one. */
static void reply_entry(fuse_req_t request, int result, struct node *node, struct node *directory)
{
    if (!node) {
        request_end(request, result, directory, "create");
        return;
    }
    struct fuse_entry_param entry;
    describe_entry(node, &entry);
    lock_drop();
    if (fuse_reply_entry(request, &entry) < 0) {
        lock_take();
        node_forget(node, 1);
        lock_drop();
    }
}

void reply_done(fuse_req_t request, ssize_t result, struct node *node, const char *what)
{
    if (request_end(request, result, node, what))
        fuse_reply_err(request, 0);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct node *node;
    request_begin(request);
    int result = found_before(&node) ? 0 : tree_lookup(node_of(parent), name, request_caller(), &node);
    reply_entry(request, result, node, NULL);
}

static void on_forget_many(fuse_req_t request, size_t count, struct fuse_forget_data *forgotten)
{
    lock_take();
    for (size_t i = 0; i < count && !receipt()->closed; i++)
        node_forget(node_of(forgotten[i].ino), forgotten[i].nlookup);
    receipt_close(0);
    lock_drop();
    fuse_reply_none(request);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups)
{
    on_forget_many(request, 1, &(struct fuse_forget_data){id, lookups});
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)file;
    struct node *node = node_of(id);
    struct stat status;
    request_begin(request);
    int result = node_measure(node, request_caller());
    node_stat(node, &status);
    double timeout = attribute_timeout(node);
    if (request_end(request, result, node, "stat"))
        fuse_reply_attr(request, &status, timeout);
}

static struct attributes wanted_by(const struct stat *to, int set, const uint64_t *size)
{
    const struct fuse_setattr_in *raw = (const void *)(request_in(request_slot()) + 1);
    return (struct attributes){
        .size = set & FUSE_SET_ATTR_SIZE ? size : NULL,
        .mode = set & FUSE_SET_ATTR_MODE ? &to->st_mode : NULL,
        .uid = set & FUSE_SET_ATTR_UID ? &to->st_uid : NULL,
        .gid = set & FUSE_SET_ATTR_GID ? &to->st_gid : NULL,
        .accessed = set & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_ATIME_NOW) ? &to->st_atim : NULL,
        .modified = set & (FUSE_SET_ATTR_MTIME | FUSE_SET_ATTR_MTIME_NOW) ? &to->st_mtim : NULL,
        .drops_privileges = raw->valid & DROP_PRIVILEGES,
    };
}

/* A shaped buffer keeps its size through a truncation, so the kernel would keep its pages, and it writes none
 * back before the reply. A size that it has not had before makes it drop them before the call returns. That
 * size lasts no time, so `stat` never shows it. */
static void make_kernel_drop_pages(struct stat *status, double *timeout)
{
    static unsigned turn;
    status->st_size += 1 + turn++ % 1024;
    *timeout = 0;
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *to, int set,
                       struct fuse_file_info *file)
{
    (void)file;
    struct node *node = node_of(id);
    uint64_t size = (uint64_t)to->st_size;
    struct timespec now = time_now();
    if (set & FUSE_SET_ATTR_ATIME_NOW)
        to->st_atim = now;
    if (set & FUSE_SET_ATTR_MTIME_NOW)
        to->st_mtim = now;
    struct attributes wanted = wanted_by(to, set, &size);
    request_begin(request);
    request_blocks_writers();
    int result = node_change(node, &wanted);
    struct stat status;
    node_stat(node, &status);
    double timeout = attribute_timeout(node);
    if (wanted.size && node->kind == &buffer_kind && node->cached && !node->buffer.content.form.plain)
        make_kernel_drop_pages(&status, &timeout);
    if (request_end(request, result, node, wanted.size ? "truncate" : "change of owner or mode"))
        fuse_reply_attr(request, &status, timeout);
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
    lock_take();
    AUTO_FREE char *target = copy_text(node_of(id)->target);
    lock_drop();
    fuse_reply_readlink(request, target);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t special)
{
    struct node *node;
    request_begin(request);
    int result = create_node(node_of(parent), name, mode, &node);
    if (result == 0 && node->kind == &special_kind)
        node->special = special;
    reply_entry(request, result, node, node_of(parent));
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    on_mknod(request, parent, name, S_IFDIR | mode, 0);
}

static int make_symlink(struct node *directory, const char *name, const char *target, struct node **node)
{
    if (found_before(node))
        return 0;
    uid_t uid = request_caller()->uid;
    TRY(quota_check(quota_of(uid), QUOTA_MEMORY, strlen(target)));
    TRY(create_node(directory, name, S_IFLNK | 0777, node));
    (*node)->target = copy_text(target);
    charge_force(&(*node)->memory_charge, uid, QUOTA_MEMORY, strlen(target));
    return 0;
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    struct node *node;
    request_begin(request);
    int result = make_symlink(node_of(parent), name, target, &node);
    reply_entry(request, result, node, node_of(parent));
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    request_begin(request);
    int result = receipt()->node ? 0 : directory_link(node_of(parent), name, node_of(id));
    reply_entry(request, result, result == 0 ? node_ref(node_of(id)) : NULL, node_of(parent));
}

static void on_remove(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    request_begin(request);
    reply_done(request, ONCE(node_of(parent)->kind->remove(node_of(parent), name, request_caller())), NULL,
               NULL);
}

static void on_rename(fuse_req_t request, fuse_ino_t from, const char *name, fuse_ino_t to,
                      const char *new_name, unsigned flags)
{
    request_begin(request);
    struct user *user = node_of(to)->kind->adopt ? user_of(request_caller()) : NULL;
    int64_t result = ONCE(tree_rename(node_of(from), name, node_of(to), new_name, flags, user));
    user_unref(user);
    reply_done(request, result, user ? NULL : node_of(from), "mv");
}

/* The top of the mount counts every device. The counts of files are the caller's own. */
static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
    struct statvfs space = {.f_bsize = STATFS_BLOCK, .f_frsize = STATFS_BLOCK, .f_namemax = NAME_MAX};
    request_begin(request);
    struct capacity capacity = devices_capacity(node_of(id)->device);
    space.f_blocks = capacity.size / STATFS_BLOCK;
    space.f_bfree = capacity.room / STATFS_BLOCK;
    space.f_bavail = capacity.available / STATFS_BLOCK;
    space.f_files = quota_limit(QUOTA_FILES);
    space.f_ffree = space.f_files - MIN(quota_of(request_caller()->uid)->used[QUOTA_FILES], space.f_files);
    lock_drop();
    fuse_reply_statfs(request, &space);
}

void name_operations(struct fuse_lowlevel_ops *operations)
{
    operations->lookup = on_lookup;
    operations->forget = on_forget;
    operations->forget_multi = on_forget_many;
    operations->getattr = on_getattr;
    operations->setattr = on_setattr;
    operations->readlink = on_readlink;
    operations->mknod = on_mknod;
    operations->mkdir = on_mkdir;
    operations->symlink = on_symlink;
    operations->link = on_link;
    operations->unlink = operations->rmdir = on_remove;
    operations->rename = on_rename;
    operations->statfs = on_statfs;
    xattr_operations(operations);
}
