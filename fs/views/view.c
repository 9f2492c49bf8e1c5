/* A file in `.as`. It is a new node for each lookup, so the kernel never mixes one version's size or pages
 * with another's.
 *
 * tar, rsync and sendfile copy as many bytes as `stat` says, and most views have their true size. That of
 * `.stats` takes a kernel, and that of a large `.txt` takes printing every value, which `ls -l` must not wait
 * for. So by name those have a size that is only enough, and they have their true size once they are open. */
#include "fs/views/view.h"

#include "fs/transfer/import.h"
#include "fs/tree/file.h"
#include "fs/tree/user_state.h"
#include "gpu/base/digest.h"
#include "gpu/records/lock.h"

#include <zlib.h>

typedef void shown_visitor(void *context, struct node *node);

static void visit_below(struct node *node, unsigned depth, shown_visitor *visit, void *context)
{
    visit(context, node);
    for (const struct entry *entry = node_entries(node); entry && depth > 0; entry = entry->hh.next)
        visit_below(entry->node, depth - 1, visit, context);
}

/* Visits a view's subject, and then all in it that the view may show. */
static void visit_shown(const struct view *view, shown_visitor *visit, void *context)
{
    visit_below(view->subject, file_formats[view->format->import].nested ? HDF5_DEPTH_MAX + 1 : 1, visit,
                context);
}

static void keep_later(struct timespec *time, struct timespec other)
{
    if (other.tv_sec > time->tv_sec || (other.tv_sec == time->tv_sec && other.tv_nsec > time->tv_nsec))
        *time = other;
}

static void take_times(void *view, struct node *node)
{
    keep_later(&((struct node *)view)->modified, node->modified);
    keep_later(&((struct node *)view)->changed, node->changed);
}

struct mapped {
    struct node **nodes;
    size_t count;
};

static void note_mapped(void *context, struct node *node)
{
    struct mapped *mapped = context;
    if (node->cached)
        *APPEND(mapped->nodes, mapped->count) = node_ref(node);
}

/* Waits. What was stored through a mapping must reach the buffers first. The directory may change meanwhile.
 */
static void write_back(const struct view *view)
{
    struct mapped mapped = {0};
    visit_shown(view, note_mapped, &mapped);
    for (size_t i = 0; i < mapped.count; i++) {
        tree_notify(mapped.nodes[i], NULL);
        node_unref(mapped.nodes[i]);
    }
    free(mapped.nodes);
}

struct node *view_new(struct node *views, const struct view_format *format, unsigned sub_number,
                      const char *name, size_t index_at, struct node *subject)
{
    const struct node *model = subject ? subject : views->parent;
    struct node *node = node_beside(&view_kind, views, model, sub_number, S_IFREG | (model->mode & 0666));
    node->view = (struct view){.format = format,
                               .name = copy_text(name),
                               .index_at = index_at,
                               .subject = subject ? node_ref(subject) : NULL};
    if (subject) {
        visit_shown(&node->view, take_times, node);
    } else {
        node->view.is_new = node->sized = true;
        view_offer_new(node);
    }
    return node;
}

/* Gives what the view is to show, which the caller clears even on failure. */
static int subject_of(const struct view *view, struct subject *subject)
{
    subject->node = node_ref(view->subject);
    if (subject->node->kind == &buffer_kind)
        subject->content = content_ref(&subject->node->buffer.content);
    char stem[NAME_MAX + 1];
    view_format_of(view->name, stem);
    return view->index_at ? slice_apply(&subject->content.form, stem, view->index_at) : 0;
}

static int hold_subject(const struct view *view, const struct user *user, struct subject *subject)
{
    if (!node_allows(view->subject, user, R_OK))
        return fail(EACCES, "no permission to read it");
    return subject_of(view, subject);
}

int view_take_subject(struct node *node, const struct user *user, struct subject *subject)
{
    lock_assert_held();
    struct view *view = &node->view;
    if (!view->subject)
        return -ENOENT;
    write_back(view);
    if (view->subject->links == 0) {
        struct node *replacement = view_find_subject(node->parent, view->name, view->index_at, user);
        if (!replacement)
            return -ENOENT;
        node_unref(view->subject);
        view->subject = replacement;
        record_touch(node->id);
    }
    return view->subject->links == 0 ? -ENOENT : hold_subject(view, user, subject);
}

void subject_clear(struct subject *subject)
{
    content_clear(&subject->content);
    node_unref(subject->node);
}

void view_set_size(struct node *node, uint64_t size)
{
    node->size = size;
    node->sized = true;
    record_touch(node->id);
}

/* cmp and diff do not read two files that have one number. */
static void stat_view(struct node *node, struct stat *status)
{
    if (node->view.index_at)
        status->st_ino ^= crc32_z(0, (const Bytef *)node->view.name, strlen(node->view.name)) << 32;
}

int view_log_failure(const struct handle *handle, const char *prefix, int result)
{
    if (result >= 0 || result == -EINTR || handle->flags & O_PATH)
        return result;
    AUTO_FREE char *request = format("%s%s", prefix, handle->node->view.name);
    user_log_error(handle->node, handle->user->uid, request);
    return result;
}

static void add_to_shown(void *context, struct node *node)
{
    struct handle *handle = context;
    uint64_t facts[3] = {node->number};
    if (node->kind == &buffer_kind) {
        facts[1] = node->buffer.revision;
        facts[2] = handle->node->view.format->maker->streams ? 0 : node->buffer.content.storage->generation;
    }
    handle->shown = digest_short(handle->shown, facts, sizeof facts);
}

static int open_subject(struct handle *handle, const struct subject *subject)
{
    const struct node *node = handle->node;
    int result = node->view.format->maker->open(handle, subject);
    handle->shown = node->sized ? node->size : 0;
    visit_shown(&node->view, add_to_shown, handle);
    record_touch(handle->id);
    return result;
}

/* Waits. These call fstat but take no notice of the size, and are how people look at the start of a text. */
static bool ignores_size(const struct caller *caller)
{
    static const char *const programs[] = {"cat", "head", "less", "more"};
    lock_drop();
    struct sighting seen = caller_sees(caller, caller->pid);
    lock_take();
    for (size_t i = 0; i < COUNT(programs); i++)
        if (strcmp(seen.name, programs[i]) == 0)
            return true;
    return false;
}

/* Enough room tells nothing of the values, so by name it takes no look at who asks, which is the slow part of
 * a probe. */
static bool estimate_view(struct node *node, const struct caller *caller, bool is_open)
{
    const struct view_maker *maker = node->view.format->maker;
    AUTO(subject_clear) struct subject subject = {0};
    if (!maker->room || !node->view.subject || subject_of(&node->view, &subject) < 0)
        return false;
    uint64_t room = maker->room(&subject);
    if (room == 0 || (is_open && !ignores_size(caller)))
        return false;
    if (!node->sized)
        node->size = is_open ? 0 : room;
    return true;
}

static int open_view(struct handle *handle)
{
    if (handle_writes(handle))
        return view_open_import(handle);
    AUTO(subject_clear) struct subject subject = {0};
    int result = view_take_subject(handle->node, handle->user, &subject);
    if (result < 0)
        return subject.node ? view_log_failure(handle, "read .as/", result) : result;
    return view_log_failure(handle, "read .as/", open_subject(handle, &subject));
}

static int open_unchanged(struct handle *handle, bool part_way)
{
    const struct view *view = &handle->node->view;
    AUTO(subject_clear) struct subject subject = {0};
    uint64_t shown = handle->shown;
    if (view->subject->emptied)
        return fail(ESTALE, "it was removed, and then the server restarted");
    TRY(hold_subject(view, handle->user, &subject));
    TRY(open_subject(handle, &subject));
    if (part_way && handle->shown != shown)
        return fail(ESTALE, "it changed while it was being read, and the server restarted: read it again");
    return 0;
}

/* Makes a reader's `state` again after a restart. One that is part-way through must be given the rest of the
 * same bytes. */
static int open_again(struct handle *handle, bool part_way)
{
    struct node *node = handle->node;
    uint64_t size = node->size, shown = handle->shown;
    int result = open_unchanged(handle, part_way);
    if (result < 0 && handle->state) {
        node->view.format->maker->close(handle);
        handle->state = NULL;
        node->size = size;
        handle->shown = shown;
        record_touch(node->id);
    }
    return view_log_failure(handle, "read .as/", result);
}

static int measure_view(struct handle *handle)
{
    const struct view_maker *maker = handle->node->view.format->maker;
    if (handle->node->sized)
        return 0;
    if (handle->text.size > 0 || !maker->measure)
        return file_measure_text(handle);
    if (!handle->state)
        TRY(open_again(handle, true));
    return maker->measure(handle);
}

static int read_view(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    const struct node *node = handle->node;
    const struct view_maker *maker = node->view.format->maker;
    if (handle_writes(handle))
        return view_read_import(handle, offset, size, sink);
    /* A reader that had come to the end before a restart needs nothing more of the subject. */
    bool had_all = !handle->state && !maker->measure && offset >= node->size;
    if (!maker->read || handle->text.size > 0 || had_all) {
        sink_deliver(sink, &handle->text, offset, size);
        return 0;
    }
    if (!handle->state)
        TRY(open_again(handle, offset > 0));
    return maker->read(handle, offset, size, sink);
}

static void release_view(struct handle *handle)
{
    if (handle->state && handle_writes(handle))
        view_close_import(handle);
    else if (handle->state)
        handle->node->view.format->maker->close(handle);
    view_withdraw_new(handle->node);
}

static void destroy_view(struct node *node)
{
    view_withdraw_new(node);
    node_unref(node->view.subject);
    free(node->view.name);
}

static int code_view(struct coder *coder, struct node *node)
{
    struct view *view = &node->view;
    char stem[NAME_MAX + 1];
    code_text(coder, &view->name);
    CODE(coder, view->index_at);
    CODE_REFERENCE(coder, view->subject);
    uint64_t size = code_value(coder, node->sized ? node->size : 0);
    CODE(coder, node->sized);
    CODE(coder, view->is_new);
    CODE(coder, view->encoder);
    if (!coder->reading)
        return 0;
    node->size = size;
    view->format = view_format_of(view->name, stem);
    if (view->is_new)
        view_offer_new(node);
    return 0;
}

/* A reader's `state` is not kept, but made again by its next read. */
static void code_open_view(struct coder *coder, struct handle *handle)
{
    struct import *import = handle_writes(handle) ? handle->state : NULL;
    CODE_ID(coder, import);
    if (coder->reading && import)
        handle->state = import;
    CODE(coder, handle->shown);
    code_blob(coder, &handle->text);
}

const struct kind view_kind = {.per_lookup = true,
                               .unstored = true,
                               .measure = measure_view,
                               .estimate = estimate_view,
                               .stat = stat_view,
                               .change = view_change_import,
                               .open = open_view,
                               .read = read_view,
                               .write = view_write_import,
                               .flush = view_flush_import,
                               .release = release_view,
                               .destroy = destroy_view,
                               .code = code_view,
                               .code_handle = code_open_view};
