/* FUSE requests about extended attributes. There is one, a buffer's form. Any other is "not supported", which
 * tells `ls -l` to stop asking. ENOSYS would turn off this one too. */
#include "fs/fuse/fuse.h"

#include "fs/tree/rewrite.h"
#include "fs/tree/user_state.h"

#include <sys/xattr.h>

/* Gives the attribute's value, for free(), unless `value` is NULL. */
static int get_form(const struct node *node, const char *name, char **value)
{
    if (node->kind != &buffer_kind || strcmp(name, FORM_ATTRIBUTE) != 0)
        return -EOPNOTSUPP;
    const struct form *form = form_attribute_get(node);
    if (!form->plain && value)
        *value = format("%s %s %s", type_name(form->type).text, shape_spelled(&form->shape).text,
                        layout_names[form->layout]);
    return form->plain ? -ENODATA : 0;
}

/* With no room, the caller is asking for the size. */
static void reply_value(fuse_req_t request, int result, const char *value, size_t size, size_t room)
{
    if (!request_end(request, room > 0 && room < size ? -ERANGE : result, NULL, NULL))
        return;
    if (room == 0)
        fuse_reply_xattr(request, size);
    else
        fuse_reply_buf(request, value, size);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t room)
{
    AUTO_FREE char *value = NULL;
    request_begin(request);
    int result = get_form(node_of(id), name, &value);
    reply_value(request, result, value, value ? strlen(value) : 0, room);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t room)
{
    request_begin(request);
    bool has_form = get_form(node_of(id), FORM_ATTRIBUTE, NULL) == 0;
    reply_value(request, 0, FORM_ATTRIBUTE, has_form ? sizeof FORM_ATTRIBUTE : 0, room);
}

/* With no value, removes it. The last server may have done either already. */
static int set_form(struct node *node, const char *name, const char *value, size_t size, int flags)
{
    int present = get_form(node, name, NULL);
    if (present == -EOPNOTSUPP)
        return present;
    if (!receipt()->repeated && present == 0 && flags & XATTR_CREATE)
        return -EEXIST;
    if (!receipt()->repeated && flags & XATTR_REPLACE)
        TRY(present);
    int result = value ? form_attribute_set(node, value, size) : form_attribute_remove(node);
    if (result < 0 && result != -EINTR)
        user_log_error(node, request_caller()->uid, FORM_ATTRIBUTE);
    return result;
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value, size_t size,
                        int flags)
{
    request_begin(request);
    request_blocks_writers();
    reply_done(request, ONCE(set_form(node_of(id), name, value, size, flags)), NULL, NULL);
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    on_setxattr(request, id, name, NULL, 0, XATTR_REPLACE);
}

void xattr_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getxattr = on_getxattr;
    operations->listxattr = on_listxattr;
    operations->setxattr = on_setxattr;
    operations->removexattr = on_removexattr;
}
