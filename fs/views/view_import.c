/* A file in `.as` that is being written: what joins it to its import. */
#include "fs/views/view.h"

#include "fs/transfer/import.h"
#include "fs/tree/file.h"
#include "fs/tree/user_state.h"
#include "gpu/base/list.h"

#include <fcntl.h>

/* sshfs looks a file up straight after creating it, before there is any buffer behind it. */
static struct node *new_imports;

void view_offer_new(struct node *node)
{
    LL_PREPEND2(new_imports, node, view.next_new);
}

struct node *view_find_new(const struct node *views, const char *name)
{
    for (struct node *node = new_imports; node; node = node->view.next_new)
        if (node->parent == views && strcmp(node->view.name, name) == 0)
            return node_ref(node);
    return NULL;
}

int view_open_import(struct handle *handle)
{
    struct view *view = &handle->node->view;
    if (!view->format->import)
        return -EACCES;
    /* The rows that were meant to be added would replace the others. */
    if (file_formats[view->format->import].rows && view->subject && handle->flags & O_APPEND)
        return view_log_failure(handle, "import ",
                                fail(EINVAL, "a view cannot be appended to: write it whole"));
    struct log *log = view->index_at ? user_log(handle->node, handle->user->uid) : NULL;
    if (log)
        log_line(log, 0, "warning: import %s: this makes a file of that name: only commands write slices",
                 view->name);
    view_set_size(handle->node, 0);
    struct import *import;
    TRY(import_begin(handle->node->parent->parent, view->name, view->format->import, handle->user,
                     SIZE_UNKNOWN, &import));
    import->state.opener = handle->opener;
    import->state.mode = view->subject && !view->index_at ? DEFFILEMODE : handle->node->mode & DEFFILEMODE;
    handle->state = import;
    return import_fail(import, import_keep(import));
}

/* Writers of TIFF go back to read their own directories. */
int view_read_import(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    AUTO(blob_clear) struct blob written = {0};
    struct import *import = handle->state;
    if (import->format->decoded)
        TRY(spool_read(import, offset, size, &written));
    sink_deliver(sink, &written, 0, size);
    return 0;
}

ssize_t view_write_import(struct handle *handle, uint64_t offset, const char *bytes, size_t size)
{
    struct import *import = handle->state;
    import->state.process = handle->process;
    int result = import_write(import, offset, bytes, size);
    import_checkpoint(import);
    TRY(result);
    view_set_size(handle->node, import->state.received);
    return (ssize_t)size;
}

void view_withdraw_new(struct node *node)
{
    if (node->view.is_new)
        LL_DELETE2(new_imports, node, view.next_new);
    node->view.is_new = false;
    record_touch(node->id);
}

/* cp sets the mode, and the size of a file that ends in a hole, after its last write. */
bool view_change_import(struct node *node, const struct attributes *wanted)
{
    const struct handle *writer = node_find_open(node, W_OK);
    struct import *import = writer ? writer->state : NULL;
    if (!import)
        return false;
    bool takes_mode = wanted->mode && (!node->view.subject || node->view.index_at);
    if (takes_mode)
        import->state.mode = *wanted->mode & DEFFILEMODE;
    if (wanted->size) {
        import_truncate(import, *wanted->size);
        view_set_size(node, import->state.received);
    }
    import_checkpoint(import);
    return takes_mode;
}

/* Some shells open the file themselves, and only their child would report its close. */
int view_flush_import(struct handle *handle, bool last)
{
    struct import *import = handle->state;
    int result = import_flush(import, last || handle->process == import->state.process);
    import_checkpoint(import);
    if (last && result < 0)
        view_withdraw_new(handle->node);
    return result;
}

void view_close_import(struct handle *handle)
{
    import_finish(handle->state);
    import_free(handle->state);
}
