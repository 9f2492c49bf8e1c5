/* Notices that make the kernel forget attributes, a name or cached pages.
 *
 * For the last two, the kernel waits for the requests that hold the directory or write the pages back, and
 * not even SIGKILL ends that wait. If a thread were waiting so when the server died, the server could not
 * finish dying, and no successor would come to answer those requests. So a process of its own sends those. */
#include "fs/fuse/fuse.h"

#include "gpu/records/lock.h"

#include <linux/close_range.h>
#include <sched.h>
#include <sys/wait.h>

/* clone(), by the name that ThreadSanitizer does not take for a fork. */
int __clone(int (*work)(void *), void *stack, int flags, void *argument, ...);

static void send_notice(const struct notice *notice)
{
    if (notice->name)
        fuse_lowlevel_notify_inval_entry(session, notice->id, notice->name, strlen(notice->name));
    fuse_lowlevel_notify_inval_inode(session, notice->id, notice->offset, notice->size);
}

/* The keeper and the clients learn of the server's death when its descriptors close, so this keeps only one.
 */
static int send_apart(void *notice)
{
    unsigned device = (unsigned)fuse_session_fd(session);
    close_range(device + 1, ~0U, CLOSE_RANGE_UNSHARE);
    close_range(0, device - 1, CLOSE_RANGE_UNSHARE);
    send_notice(notice);
    return 0;
}

void notice_send(struct notice notice)
{
    _Alignas(16) char stack[32 * KIB];
    lock_drop_for_long();
    /* This thread stands still until the process has ended, and so can lend it the stack. */
    pid_t sender = __clone(send_apart, stack + sizeof stack, CLONE_VM | CLONE_FILES | CLONE_VFORK, &notice);
    if (sender < 0)
        send_notice(&notice);
    else
        waitpid(sender, NULL, __WCLONE);
    lock_take();
}

static bool is_known_to_kernel(const struct node *node)
{
    return node->lookups > 0 || node == tree_root;
}

void notice_node(struct node *node, const char *name)
{
    if (!is_known_to_kernel(node))
        return;
    node_set_announced(node);
    struct notice notice = {id_of(node), name, node->cached ? 0 : -1, 0};
    if (name || node->cached) {
        notice_send(notice);
        return;
    }
    lock_drop();
    send_notice(&notice);
    lock_take();
}

void notice_attributes(const struct node *node)
{
    if (is_known_to_kernel(node))
        send_notice(&(struct notice){id_of(node), .offset = -1});
}
