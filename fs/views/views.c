/* The `.as` directory: the table of formats, and the names that they give each buffer. */
#include "fs/views/views.h"

#include "fs/transfer/import.h"
#include "fs/tree/path.h"
#include "fs/tree/user_state.h"
#include "fs/views/view.h"

#define FIRST_SUB_NUMBER 8
#define HIDDEN_FOR (2 * SECOND)

/* `ls` lists only the first few, so that a copy of `.as` holds no data more often than it must. */
#define LISTED_FORMATS 6
static const struct view_format formats[] = {
    {"png", OF_BUFFER, &picture_maker, IMPORT_PNG, "a picture; write one to import it"},
    {"npy", OF_BUFFER, &container_maker, IMPORT_NPY, "a NumPy file; write one to import it"},
    {"safetensors", OF_DIRECTORY, &container_maker, IMPORT_SAFETENSORS,
     "a subdirectory's buffers; write one to replace the subdirectory"},
    {"txt", OF_BUFFER, &text_maker, IMPORT_TEXT, "the values, one row a line; write such text to import it"},
    {"info", OF_BUFFER, &info_maker, NO_IMPORT, "the type, shape, layout and size"},
    {"stats", OF_BUFFER | OF_DIRECTORY, &stats_maker, NO_IMPORT,
     "count, min, max, mean, std, sum, nan and inf; of a subdirectory, a row for each buffer"},
    {"metadata", OF_DIRECTORY, &metadata_maker, NO_IMPORT, "a subdirectory's safetensors metadata, as JSON"},
    {"tif", OF_BUFFER, &container_maker, IMPORT_TIFF, "a TIFF with the exact values; write one to import it"},
    {"tiff", OF_BUFFER, &container_maker, IMPORT_TIFF, "the same as .tif"},
    {"jpg", OF_BUFFER, &picture_maker, IMPORT_JPEG, "a picture as a JPEG; write one to import it"},
    {"jpeg", OF_BUFFER, &picture_maker, IMPORT_JPEG, "the same as .jpg"},
    {"npz", OF_DIRECTORY, &container_maker, IMPORT_NPZ,
     "a subdirectory's buffers, for NumPy; write one to replace the subdirectory"},
    {"h5", OF_DIRECTORY, &container_maker, IMPORT_HDF5,
     "a subdirectory and all below it, as HDF5; write one to replace the subdirectory"},
    {"hdf5", OF_DIRECTORY, &container_maker, IMPORT_HDF5, "the same as .h5"},
    {"csv", OF_BUFFER, &text_maker, IMPORT_CSV,
     "a table for a spreadsheet; write one to import it, and its header is kept"},
    {"tsv", OF_BUFFER, &text_maker, IMPORT_TSV, "the same, with tabs"},
};
static_assert(FIRST_SUB_NUMBER + COUNT(formats) <= INODE_STEP, "each view needs an inode number");

/* tar replaces a file by removing it and then creating it exclusively. Removing a view does nothing, since
 * the buffer must stay until the import is whole, so that create would get EEXIST. The view therefore seems
 * gone for one lookup: the next of that name by the thread that removed it. Everyone else sees it all along.
 *
 * A thread has one such name at a time, in a place that its pid picks. Two that collide cost one of them an
 * EEXIST. */
static struct hidden_name {
    pid_t pid;
    uint64_t until;
    char name[NAME_MAX + 1];
} hidden_names[32];

static struct hidden_name *hidden_name_of(const struct caller *caller)
{
    return &hidden_names[(unsigned)caller->pid % COUNT(hidden_names)];
}

static void hide_once(const char *name, const struct caller *caller)
{
    struct hidden_name *hidden = hidden_name_of(caller);
    *hidden = (struct hidden_name){.pid = caller->pid, .until = clock_now() + HIDDEN_FOR};
    snprintf(hidden->name, sizeof hidden->name, "%s", name);
}

/* Saying yes ends the hiding. */
static bool was_hidden(const char *name, const struct caller *caller)
{
    struct hidden_name *hidden = hidden_name_of(caller);
    if (hidden->pid != caller->pid || strcmp(hidden->name, name) != 0 || clock_now() >= hidden->until)
        return false;
    hidden->until = 0;
    return true;
}

void views_print_help(FILE *out)
{
    for (const struct view_format *format = formats; format < formats + COUNT(formats); format++)
        fprintf(out, format->of & OF_BUFFER ? "    NAME.%-11s %s\n" : "    DIR.%-12s %s\n", format->extension,
                format->summary);
}

const struct view_format *view_format_of(const char *name, char stem[NAME_MAX + 1])
{
    for (size_t i = 0; i < COUNT(formats) && strlen(name) <= NAME_MAX; i++)
        if (has_extension(name, formats[i].extension)) {
            snprintf(stem, NAME_MAX + 1, "%.*s", (int)(strrchr(name, '.') - name), name);
            return name_is_reserved(stem) || strchr(stem, '/') ? NULL : &formats[i];
        }
    return NULL;
}

static unsigned sub_number_of(const struct view_format *format)
{
    return FIRST_SUB_NUMBER + (unsigned)(format - formats);
}

static bool has_view(const struct node *subject, const struct view_format *format)
{
    if (subject->kind == &directory_kind)
        return format->of & OF_DIRECTORY;
    return subject->kind == &buffer_kind && format->of & OF_BUFFER;
}

struct node *view_find_subject(struct node *views, const char *name, size_t index_at, const struct user *user)
{
    char stem[NAME_MAX + 1];
    const struct view_format *format = view_format_of(name, stem);
    if (index_at)
        stem[index_at] = '\0';
    struct node *directory = directory_current(views->parent), *subject = directory_find(directory, stem);
    AUTO(path_clear) struct path path = {0};
    if (subject && subject->kind == &symlink_kind && user && path_resolve(user, directory, stem, &path) == 0)
        subject = path.node;
    if (!subject || !has_view(subject, format) || (index_at && subject->kind != &buffer_kind))
        return NULL;
    return node_ref(subject);
}

static bool is_entry(const void *directory, const char *name)
{
    return directory_find(directory, name) != NULL;
}

/* Cuts the index off a stem that names a slice, and returns where it was. Other brackets, as in photo[old],
 * are part of a new name. */
static size_t cut_index(const struct node *directory, char *stem)
{
    size_t length = strchr(stem, '[') ? slice_name_length(stem, is_entry, directory) : 0;
    if (length == 0 || slice_index_length(stem + length) == 0)
        return 0;
    stem[length] = '\0';
    return length;
}

static int lookup(struct node *views, const char *name, const struct caller *caller, struct node **found)
{
    char stem[NAME_MAX + 1];
    const struct view_format *format = view_format_of(name, stem);
    if (!format) {
        struct node *temporary = directory_find(views, name);
        *found = temporary ? node_ref(temporary) : NULL;
        return temporary ? 0 : -ENOENT;
    }
    if (was_hidden(name, caller))
        return -ENOENT;
    TRY(reserve_check(ORDINARY));
    const struct node *directory = directory_current(views->parent);
    size_t index_at = cut_index(directory, stem);
    /* Learning the caller's groups takes longer than all the rest, and only a symlink's way needs them. */
    const struct node *named = directory_find(directory, stem);
    struct user *user = named && named->kind == &symlink_kind ? user_of(caller) : NULL;
    AUTO_NODE struct node *subject = view_find_subject(views, name, index_at, user);
    *found = subject ? view_new(views, format, sub_number_of(format), name, index_at, subject)
                     : view_find_new(views, name);
    user_unref(user);
    return *found ? 0 : -ENOENT;
}

static int refuse_name(struct node *views, const char *name, uid_t uid)
{
    AUTO_FREE char *request = format("import %s", name);
    error_set(NOT_IMPORTED);
    user_log_error(views, uid, request);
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
    *made = view_new(views, format, sub_number_of(format), name, 0, NULL);
    (*made)->uid = caller->uid;
    (*made)->mode = mode;
    return 0;
}

static int remove_view(struct node *views, const char *name, const struct caller *caller)
{
    if (directory_find(views, name))
        return directory_remove(views, name, caller);
    hide_once(name, caller);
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

/* A picture's size is known only by encoding it, which `ls -l` should not do for every file. */
static bool is_listed(const struct node *subject, const struct view_format *format)
{
    if (subject->kind == &directory_kind)
        return format->of == OF_DIRECTORY;
    return has_view(subject, format) &&
           (format->maker != &picture_maker || subject->buffer.content.form.layout != LINEAR);
}

static void list(struct node *views, struct listing *listing)
{
    directory_list(views, listing);
    for (const struct entry *entry = directory_current(views->parent)->directory.entries; entry;
         entry = entry->hh.next)
        for (size_t i = 0; i < LISTED_FORMATS; i++) {
            char name[NAME_MAX + 1];
            if (is_listed(entry->node, &formats[i]) &&
                snprintf(name, sizeof name, "%s.%s", entry->name, formats[i].extension) < (int)sizeof name)
                listing->add(listing, name, entry->node->number + FIRST_SUB_NUMBER + i, S_IFREG);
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

const struct kind views_kind = {.unstored = true,
                                .stat = stat_views,
                                .lookup = lookup,
                                .create = create,
                                .remove = remove_view,
                                .adopt = adopt,
                                .list = list};

struct node *views_of(struct node *directory, unsigned sub_number)
{
    if (!directory->directory.views) {
        struct node *views = node_beside(&views_kind, directory, directory, sub_number, directory->mode);
        views->links = directory->links ? 2 : 0;
        /* Nothing would let go of one that a replaced directory kept. */
        if (!views->links)
            return views;
        directory->directory.views = views;
        record_touch(directory->id);
    }
    return node_ref(directory->directory.views);
}
