/* A file in `.as`. It is a new node for each lookup, so the kernel never mixes one version's size or pages
 * with another's. */
#include "fs/views/view.h"

#include "fs/transfer/import.h"
#include "fs/tree/file.h"
#include "fs/tree/user_state.h"

#include <unistd.h>
#include <zlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static const struct entry *parts_of(const struct node *subject)
{
    return subject && subject->kind == &directory_kind ? subject->directory.entries : NULL;
}

static void keep_later(struct timespec *time, struct timespec other)
{
    if (other.tv_sec > time->tv_sec || (other.tv_sec == time->tv_sec && other.tv_nsec > time->tv_nsec))
        *time = other;
}

/* Waits. What was stored through a mapping must reach the buffers first. The directory may change meanwhile.
 */
static void write_back(struct node *subject)
{
    struct node **mapped = NULL;
    size_t count = 0;
    if (subject->cached)
        *APPEND(mapped, count) = node_ref(subject);
    for (const struct entry *entry = parts_of(subject); entry; entry = entry->hh.next)
        if (entry->node->cached)
            *APPEND(mapped, count) = node_ref(entry->node);
    for (size_t i = 0; i < count; i++) {
        tree_notify(mapped[i], NULL);
        node_unref(mapped[i]);
    }
    free(mapped);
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
    for (const struct entry *entry = parts_of(subject); entry; entry = entry->hh.next) {
        keep_later(&node->modified, entry->node->modified);
        keep_later(&node->changed, entry->node->changed);
    }
    if (!subject) {
        node->view.is_new = true;
        view_offer_new(node);
    }
    return node;
}

static void follow_replacement(struct node *node, const struct user *user)
{
    struct view *view = &node->view;
    struct node *now =
        view->subject->links == 0 ? view_find_subject(node->parent, view->name, view->index_at, user) : NULL;
    if (now) {
        node_unref(view->subject);
        view->subject = now;
        record_touch(node->id);
    }
}

/* Gives what the view is to show, which the caller clears even on failure. */
static int hold_subject(const struct view *view, const struct user *user, struct subject *subject)
{
    if (!node_allows(view->subject, user, R_OK))
        return fail(EACCES, "no permission to read it");
    subject->node = node_ref(view->subject);
    if (subject->node->kind == &buffer_kind)
        subject->content = content_ref(&subject->node->buffer.content);
    char stem[NAME_MAX + 1];
    view_format_of(view->name, stem);
    return view->index_at ? slice_apply(&subject->content.form, stem, view->index_at) : 0;
}

int view_take_subject(struct node *node, const struct user *user, struct subject *subject)
{
    struct view *view = &node->view;
    if (!view->subject)
        return -ENOENT;
    write_back(view->subject);
    follow_replacement(node, user);
    return view->subject->links == 0 ? -ENOENT : hold_subject(view, user, subject);
}

void subject_clear(struct subject *subject)
{
    content_clear(&subject->content);
    node_unref(subject->node);
}

static void stat_view(struct node *node, struct stat *status)
{
    const struct view *view = &node->view;
    if (view->sized)
        status->st_size = (off_t)view->size;
    /* cmp and diff do not read two files that have one number. */
    if (view->index_at)
        status->st_ino ^= crc32_z(0, (const Bytef *)view->name, strlen(view->name)) << 32;
}

static bool imports(const struct handle *handle)
{
    return (handle->flags & O_ACCMODE) != O_RDONLY;
}

int view_log_failure(const struct handle *handle, const char *prefix, int result)
{
    char *request = format("%s%s", prefix, handle->node->view.name);
    user_log_error(handle->node, handle->user->uid, request);
    free(request);
    return result;
}

static uint64_t add_to_digest(uint64_t digest, const struct view *view, const struct node *node)
{
    const struct buffer *buffer = node->kind == &buffer_kind ? &node->buffer : NULL;
    uint64_t facts[] = {node->number, buffer ? buffer->version : 0,
                        buffer && !view->format->streams ? buffer->content.storage->generation : 0};
    return XXH3_64bits_withSeed(facts, sizeof facts, digest);
}

static uint64_t digest_of(const struct view *view, const struct node *subject)
{
    uint64_t digest = add_to_digest(view->size, view, subject);
    for (const struct entry *entry = parts_of(subject); entry; entry = entry->hh.next)
        digest = add_to_digest(digest, view, entry->node);
    return digest;
}

static int open_subject(struct handle *handle, struct subject *subject)
{
    struct view *view = &handle->node->view;
    int result = view->format->open(handle, subject);
    handle->shown = digest_of(view, subject->node);
    if (result == 0 && view->format->measure)
        view->sized = true;
    record_touch(handle->id);
    record_touch(handle->node->id);
    return result;
}

static int open_view(struct handle *handle)
{
    if (imports(handle))
        return view_open_import(handle);
    view_size_opened(handle);
    struct subject subject = {0};
    int result = view_take_subject(handle->node, handle->user, &subject);
    bool worth_logging = subject.node != NULL;
    if (result == 0)
        result = open_subject(handle, &subject);
    subject_clear(&subject);
    if (result < 0 && result != -EINTR && worth_logging)
        view_log_failure(handle, "read .as/", result);
    return result;
}

/* A reader that is part-way through must be given the rest of the same bytes. */
static int open_unchanged(struct handle *handle, uint64_t offset, struct subject *subject)
{
    const struct view *view = &handle->node->view;
    uint64_t shown = handle->shown;
    if (view->subject->emptied)
        return fail(ESTALE, "it was removed, and then the server restarted");
    TRY(hold_subject(view, handle->user, subject));
    TRY(open_subject(handle, subject));
    if (offset > 0 && handle->shown != shown)
        return fail(ESTALE, "it changed while it was being read, and the server restarted: read it again");
    return 0;
}

static int open_again(struct handle *handle, uint64_t offset)
{
    struct view *view = &handle->node->view;
    uint64_t size = view->size, shown = handle->shown;
    struct subject subject = {0};
    int result = open_unchanged(handle, offset, &subject);
    if (result < 0 && handle->state) {
        view->format->close(handle);
        handle->state = NULL;
        view->size = size;
        handle->shown = shown;
    }
    subject_clear(&subject);
    if (result < 0 && result != -EINTR)
        view_log_failure(handle, "read .as/", result);
    return result;
}

static int read_view(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    const struct view *view = &handle->node->view;
    const struct view_format *format = view->format;
    bool all_given = !imports(handle) && !handle->state &&
                     (handle->text.size > 0 || (format->measure && offset >= view->size));
    if (format->read && !imports(handle) && !all_given) {
        if (!handle->state)
            TRY(open_again(handle, offset));
        return format->read(handle, offset, size, sink);
    }
    if (imports(handle) && import_is_decoded(handle->state))
        return view_read_import(handle, offset, size, sink);
    sink_deliver(sink, &handle->text, offset, size);
    return 0;
}

static void release_view(struct handle *handle)
{
    const struct view_format *format = handle->node->view.format;
    if (handle->state && imports(handle))
        view_close_import(handle);
    else if (handle->state)
        format->close(handle);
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
    CODE(coder, view->size);
    CODE(coder, view->sized);
    CODE(coder, view->is_new);
    CODE(coder, view->encoder);
    if (coder->reading && view->is_new)
        view_offer_new(node);
    if (coder->reading)
        view->format = view_format_of(view->name, stem);
    return 0;
}

/* A reader's `state` is not kept, but made again by its next read. */
static void code_open_view(struct coder *coder, struct handle *handle)
{
    struct import *import = imports(handle) ? handle->state : NULL;
    CODE_ID(coder, import);
    if (coder->reading && import)
        handle->state = handle->node->view.import = import;
    CODE(coder, handle->shown);
    code_blob(coder, handle->node->view.format->streams ? &(struct blob){0} : &handle->text);
}

const struct kind view_kind = {.per_lookup = true,
                               .unstored = true,
                               .measure = view_measure,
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
