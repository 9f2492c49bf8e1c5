/* FUSE requests about extended attributes. There is one, a buffer's form. Any other is "not supported", which
 * tells `ls -l` to stop asking. ENOSYS would turn off this one too. */
#include "fs/fuse/fuse.h"

#include "fs/tree/rewrite.h"
#include "fs/tree/user_state.h"
#include "gpu/records/lock.h"

#include <sys/xattr.h>

static int check_name(const struct node *node, const char *name)
{
    if (node->kind != &buffer_kind || strcmp(name, FORM_ATTRIBUTE) != 0)
        return fail(EOPNOTSUPP, "only a buffer has an extended attribute, which is " FORM_ATTRIBUTE);
    return 0;
}

/* With no room, the caller is asking for the size. */
static void reply_value(fuse_req_t request, const char *value, size_t size, size_t room)
{
    if (room == 0)
        fuse_reply_xattr(request, size);
    else if (room < size)
        fuse_reply_err(request, ERANGE);
    else
        fuse_reply_buf(request, value, size);
}

static int get_form(const struct node *node, const char *name, struct form_text *value)
{
    TRY(check_name(node, name));
    return form_attribute_get(node, value);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t room)
{
    struct form_text value = {0};
    request_begin(request);
    if (request_end(request, get_form(node_of(id), name, &value)))
        reply_value(request, value.text, strlen(value.text), room);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t room)
{
    struct form_text value;
    request_begin(request);
    bool has_form = get_form(node_of(id), FORM_ATTRIBUTE, &value) == 0;
    request_end(request, 0);
    reply_value(request, FORM_ATTRIBUTE, has_form ? sizeof FORM_ATTRIBUTE : 0, room);
}

static int set_form(struct node *node, const char *name, const char *value, size_t size, int flags)
{
    struct form_text present;
    TRY(check_name(node, name));
    /* The last server may have set it already. */
    if (!receipt()->repeated && flags & XATTR_CREATE && form_attribute_get(node, &present) == 0)
        return fail(EEXIST, "the buffer has a type and shape already");
    if (flags & XATTR_REPLACE)
        TRY(form_attribute_get(node, &present));
    int result = form_attribute_set(node, value, size);
    if (result < 0 && result != -EINTR)
        user_log_error(node, lock_context()->uid, FORM_ATTRIBUTE);
    return result;
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value, size_t size,
                        int flags)
{
    request_begin(request);
    request_blocks_writers();
    reply_done(request, (int)ONCE(set_form(node_of(id), name, value, size, flags)));
}

static int remove_form(struct node *node, const char *name)
{
    TRY(check_name(node, name));
    int result = form_attribute_remove(node);
    return result == -ENODATA && receipt()->repeated ? 0 : result;
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    request_begin(request);
    request_blocks_writers();
    if (request_end_logged(request, ONCE(remove_form(node_of(id), name)), node_of(id), FORM_ATTRIBUTE))
        fuse_reply_err(request, 0);
}

void xattr_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getxattr = on_getxattr;
    operations->listxattr = on_listxattr;
    operations->setxattr = on_setxattr;
    operations->removexattr = on_removexattr;
}
