/* The `.as` directory, and the files in it. A view is a new node for each lookup, so the kernel never mixes
 * one version's size or pages with another's. */
#include "fs/views/views.h"

#include "fs/tree/file.h"
#include "fs/tree/path.h"
#include "fs/tree/session.h"
#include "fs/views/import.h"
#include "gpu/base/list.h"

#include <unistd.h>

#define FIRST_SLOT 8
#define HIDDEN_FOR (2 * SECOND)

static const struct view_format *const formats[] = {&png_view,  &npy_view,  &safetensors_view,
                                                    &text_view, &info_view, &stats_view};
static const struct kind view_kind;

/* sshfs looks a file up straight after creating it, before there is any buffer behind it. */
static struct node *new_imports;

/* tar removes a name and then creates it exclusively. Removing a view does nothing, so for that one lookup,
 * by that one process, the view has to seem gone. */
static struct {
    pid_t pid;
    uint64_t until;
    char name[NAME_MAX + 1];
} just_removed[32];

void views_print_help(FILE *out)
{
    for (size_t i = 0; i < COUNT(formats); i++)
        fprintf(out, "    %s.%-*s %s\n", formats[i]->of_directory ? "DIR" : "NAME",
                formats[i]->of_directory ? 12 : 11, formats[i]->extension, formats[i]->summary);
}

const struct view_format *view_format_of(const char *name, char stem[NAME_MAX + 1])
{
    for (size_t i = 0; i < COUNT(formats) && strlen(name) <= NAME_MAX; i++)
        if (has_extension(name, formats[i]->extension)) {
            snprintf(stem, NAME_MAX + 1, "%.*s", (int)(strrchr(name, '.') - name), name);
            return name_is_reserved(stem) || strchr(stem, '/') ? NULL : formats[i];
        }
    return NULL;
}

static unsigned slot_of(const struct view_format *format)
{
    unsigned index = 0;
    while (formats[index] != format)
        index++;
    return FIRST_SLOT + index;
}

static bool has_view(const struct node *subject, const struct view_format *format)
{
    return subject && subject->kind == (format->of_directory ? &directory_kind : &buffer_kind);
}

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

static struct node *view_new(struct node *views, const struct view_format *format, const char *name,
                             struct node *subject)
{
    const struct node *model = subject ? subject : views->parent;
    struct node *node =
        node_beside(&view_kind, views, model, slot_of(format), S_IFREG | (model->mode & 0666));
    node->view = (struct view){
        .format = format, .name = COPY_TEXT(name), .subject = subject ? node_ref(subject) : NULL};
    for (const struct entry *entry = parts_of(subject); entry; entry = entry->hh.next) {
        keep_later(&node->modified, entry->node->modified);
        keep_later(&node->changed, entry->node->changed);
    }
    return node;
}

static int lookup(struct node *views, const char *name, const struct caller *caller, struct node **found)
{
    char stem[NAME_MAX + 1];
    const struct view_format *format = view_format_of(name, stem);
    struct node *temporary = directory_find(views, name);
    if (!format) {
        *found = temporary ? node_ref(temporary) : NULL;
        return temporary ? 0 : -ENOENT;
    }
    __typeof__(just_removed[0]) *removed = &just_removed[(unsigned)caller->pid % COUNT(just_removed)];
    if (removed->pid == caller->pid && strcmp(removed->name, name) == 0 && clock_now() < removed->until) {
        removed->until = 0;
        return -ENOENT;
    }
    struct path path = {0};
    struct user user = {.uid = caller->uid, .gid = caller->gid};
    struct node *subject = directory_find(views->parent, stem);
    if (subject && subject->kind == &symlink_kind && path_resolve(&user, views->parent, stem, &path) == 0)
        subject = path.node;
    *found = has_view(subject, format) ? view_new(views, format, name, subject) : NULL;
    path_clear(&path);
    for (struct node *node = new_imports; node && !*found; node = node->view.next_new)
        if (node->parent == views && strcmp(node->view.name, name) == 0)
            *found = node_ref(node);
    return *found ? 0 : -ENOENT;
}

static int refuse_name(struct node *views, const char *name, uid_t uid)
{
    error_set("only a .png, .npy or .safetensors file can be imported");
    char *request = format("import %s", name);
    session_log_error(views, uid, request);
    free(request);
    return -EINVAL;
}

/* rsync and others write under a dot name, and rename. Until then that is an ordinary buffer. */
static int create(struct node *views, const char *name, mode_t mode, const struct caller *caller,
                  struct node **made)
{
    char stem[NAME_MAX + 1];
    const struct view_format *format = view_format_of(name, stem);
    if (!S_ISREG(mode))
        return -EPERM;
    if (!format && name[0] == '.')
        return directory_create(views, name, mode, caller, made);
    if (!format || !format->import)
        return refuse_name(views, name, caller->uid);
    *made = view_new(views, format, name, NULL);
    (*made)->uid = caller->uid;
    (*made)->mode = mode;
    LL_PREPEND2(new_imports, *made, view.next_new);
    return 0;
}

static int remove_view(struct node *views, const char *name, const struct caller *caller)
{
    if (directory_find(views, name))
        return directory_remove(views, name, caller);
    __typeof__(just_removed[0]) *removed = &just_removed[(unsigned)caller->pid % COUNT(just_removed)];
    removed->pid = caller->pid;
    removed->until = clock_now() + HIDDEN_FOR;
    snprintf(removed->name, sizeof removed->name, "%s", name);
    return 0;
}

static int adopt(struct node *views, const char *name, struct node *file, struct user *user)
{
    char stem[NAME_MAX + 1];
    const struct view_format *format = view_format_of(name, stem);
    if (!format || !format->import || file->kind != &buffer_kind)
        return refuse_name(views, name, user->uid);
    if (!node_allows(file, user, R_OK))
        return -EACCES;
    return import_buffer(views->parent, name, format->import, user, &file->buffer.content);
}

static void list(struct node *views, struct listing *listing)
{
    directory_list(views, listing);
    for (const struct entry *entry = views->parent->directory.entries; entry; entry = entry->hh.next)
        for (size_t i = 0; i < COUNT(formats); i++) {
            char name[NAME_MAX + 1];
            /* A picture's size is known only by encoding it, which `ls -l` should not do for every file. */
            if (has_view(entry->node, formats[i]) &&
                (formats[i] != &png_view || entry->node->buffer.content.form.layout != LINEAR) &&
                snprintf(name, sizeof name, "%s.%s", entry->name, formats[i]->extension) < (int)sizeof name)
                listing->add(listing, name, entry->node->number + FIRST_SLOT + i, S_IFREG);
        }
}

static void stat_views(struct node *views, struct stat *status)
{
    const struct node *directory = views->parent;
    status->st_mode = directory->mode;
    status->st_uid = directory->uid;
    status->st_gid = directory->gid;
    status->st_mtim = directory->modified;
    status->st_ctim = directory->changed;
}

static const struct kind views_kind = {.unstored = true,
                                       .stat = stat_views,
                                       .lookup = lookup,
                                       .create = create,
                                       .remove = remove_view,
                                       .adopt = adopt,
                                       .list = list};

struct node *views_of(struct node *directory, unsigned slot)
{
    if (!directory->directory.views) {
        directory->directory.views = node_beside(&views_kind, directory, directory, slot, directory->mode);
        directory->directory.views->links = 2;
    }
    return node_ref(directory->directory.views);
}

/* A view that cannot be made is empty here, and says why when it is opened. */
static int measure(struct node *node)
{
    struct view *view = &node->view;
    uint64_t size = 0;
    if (view->sized || !view->subject || !view->format->measure)
        return 0;
    write_back(view->subject);
    if (view->format->measure(view->subject, &size) == -EINTR)
        return -EINTR;
    view->size = view->sized ? view->size : size;
    view->sized = true;
    return 0;
}

static void stat_view(struct node *node, struct stat *status)
{
    status->st_size = (off_t)node->view.size;
}

static bool imports(const struct handle *handle)
{
    return (handle->flags & O_ACCMODE) != O_RDONLY;
}

static int open_view(struct handle *handle)
{
    struct view *view = &handle->node->view;
    if (imports(handle)) {
        if (!view->format->import)
            return -EACCES;
        view->size = 0;
        view->sized = true;
        struct import *import;
        TRY(import_begin(handle->node->parent->parent, view->name, view->format->import, handle->user,
                         SIZE_UNKNOWN, &import));
        import->mode = view->subject ? DEFFILEMODE : handle->node->mode & DEFFILEMODE;
        handle->state = view->import = import;
        return 0;
    }
    if (!view->subject || view->subject->links == 0)
        return -ENOENT;
    if (!node_allows(view->subject, handle->user, R_OK))
        return -EACCES;
    write_back(view->subject);
    int result = view->format->open(handle);
    view->sized |= result == 0;
    if (result < 0 && result != -EINTR) {
        char *request = format("read .as/%s", view->name);
        session_log_error(handle->node, handle->user->uid, request);
        free(request);
    }
    return result;
}

static int read_view(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    const struct view_format *format = handle->node->view.format;
    if (format->read && !imports(handle))
        return format->read(handle, offset, size, sink);
    sink_deliver(sink, &handle->text, offset, size);
    return 0;
}

static ssize_t write_view(struct handle *handle, uint64_t offset, const char *bytes, size_t size)
{
    struct import *import = handle->state;
    import->process = handle->process;
    TRY(import_write(import, offset, bytes, size));
    handle->node->view.size = offset + size;
    return (ssize_t)size;
}

static void withdraw(struct node *node)
{
    for (struct node **link = &new_imports; !node->view.subject && *link; link = &(*link)->view.next_new)
        if (*link == node) {
            *link = node->view.next_new;
            return;
        }
}

/* cp sets the mode, and the size of a file that ends in a hole, after its last write. */
static void change_view(struct node *node, const struct attributes *wanted)
{
    struct import *import = node->view.import;
    if (import && wanted->mode && !node->view.subject)
        import->mode = *wanted->mode & DEFFILEMODE;
    if (import && wanted->size && import->received > 0)
        import->extended_to = *wanted->size;
}

/* Some shells open the file themselves, and only their child would report its close. */
static int flush_view(struct handle *handle, bool last)
{
    struct import *import = handle->state;
    int result = import_flush(import, last || handle->process == import->process);
    if (last && result < 0)
        withdraw(handle->node);
    return result;
}

static void release_view(struct handle *handle)
{
    withdraw(handle->node);
    const struct view_format *format = handle->node->view.format;
    if (imports(handle) && handle->state) {
        if (handle->node->view.import == handle->state)
            handle->node->view.import = NULL;
        import_finish(handle->state);
        import_free(handle->state);
    } else if (handle->state) {
        format->close(handle);
    }
}

static void destroy_view(struct node *node)
{
    withdraw(node);
    node_unref(node->view.subject);
    free(node->view.name);
}

static const struct kind view_kind = {.fleeting = true,
                                      .unstored = true,
                                      .measure = measure,
                                      .stat = stat_view,
                                      .change = change_view,
                                      .open = open_view,
                                      .read = read_view,
                                      .write = write_view,
                                      .flush = flush_view,
                                      .release = release_view,
                                      .destroy = destroy_view};
