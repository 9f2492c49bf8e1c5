/* `gpufs load` and `gpufs restore`: describes what a model or a saved tree holds in a manifest, and then
 * hands the server each file to read. */
#include "fs/formats/saved.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/folder.h"
#include "tools/cli/place.h"
#include "tools/cli/progress.h"
#include "tools/client/connection.h"
#include "tools/mount/mountpoint.h"

#include <getopt.h>
#include <signal.h>
#include <unistd.h>

#define FILES "files"

struct load {
    bool restores, from_folder;
    struct model model;
    struct connection *server;
    struct progress progress;
    struct manifest tree;
    uint64_t *starts; /* for each of the model's files: of the bytes that are wanted */
};

static volatile sig_atomic_t caught;
static int managed;

static void note_signal(int number)
{
    caught = number;
}

static int watch(void *progress, uint64_t done)
{
    return caught ? fail(EINTR, "interrupted") : progress_watch(progress, done);
}

static struct gpufs_origin origin_of(const struct model *model)
{
    struct gpufs_origin origin = {0};
    origin_add(&origin, "", &model->index.status);
    for (size_t i = 0; i < model->file_count; i++)
        origin_add(&origin, model->files[i].name, &model->files[i].status);
    /* The same files in another kind of memory are another load. */
    origin.bytes[0] ^= (uint8_t)managed;
    return origin;
}

static int check_unchanged(const struct model_file *file, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno("%s", file->path);
    struct gpufs_origin before = {0}, now = {0};
    origin_add(&before, "", &file->status);
    origin_add(&now, "", &status);
    return memcmp(&before, &now, sizeof now) == 0
               ? 0
               : fail(EIO, "%s changed while it was being loaded", file->path);
}

/* Returns 1 if it is a saved file, for a restore. */
static int parse_shard(struct load *load, size_t number, struct manifest *parsed)
{
    const struct model_file *shard = &load->model.files[number];
    AUTO_FREE char *bytes = NULL;
    int start = model_read_header(shard, &bytes);
    TRY(start);
    load->starts[number] = (uint64_t)start;
    int result = load->restores ? saved_parse(bytes, (size_t)start, parsed)
                                : (int)safetensors_parse(bytes, (size_t)start, parsed);
    if (result < 0)
        return fail(-result, "%s: %s", shard->path, error_text());
    TRY(model_check_size(shard, parsed->size));
    return result;
}

/* Takes over the name, and returns the part's number. */
static uint32_t add_directory(struct load *load, uint32_t parent, char *name)
{
    manifest_add(
        &load->tree,
        (struct part){.kind = GPUFS_DIRECTORY, .parent = parent, .name = name, .kept.mode = ACCESSPERMS});
    return (uint32_t)load->tree.count - 1;
}

/* Those who may not read the source may not read the buffers. Their owner can always attach them. */
static void add_buffer(struct load *load, const struct model_file *file, struct part buffer)
{
    buffer.kept.mode = (file->status.st_mode & DEFFILEMODE) | S_IRUSR | S_IWUSR;
    buffer.content.form.managed = managed;
    manifest_add(&load->tree, buffer);
}

/* Moves a shard's tensors to the tree, which gets the metadata of the first that has any. */
static int add_tensors(struct load *load, const struct model_file *shard, struct manifest *parsed)
{
    if (!load->tree.parts->text) {
        load->tree.parts->text = parsed->parts->text;
        parsed->parts->text = NULL;
    }
    for (struct part *part = parsed->parts + 1; part < parsed->parts + parsed->count; part++) {
        const struct original *original = part->original;
        if (load->from_folder && strcmp(part->name, FILES) == 0)
            return fail(EINVAL,
                        "a tensor is named \"" FILES "\", as the folder's other files are: load %s alone",
                        shard->path);
        if (load->model.index.path)
            TRY(model_note_tensor(&load->model, shard, original ? original->name : part->name,
                                  original ? original->name_size : strlen(part->name)));
        add_buffer(load, shard, *part);
        *part = (struct part){0};
    }
    return 0;
}

/* They come in the order of a walk, so each shares what folders it can with the one before. */
static void add_others(struct load *load)
{
    uint32_t folder = add_directory(load, 0, copy_text(FILES));
    const char *before = "";
    for (size_t i = load->model.shard_count; i < load->model.file_count; i++) {
        const struct model_file *file = &load->model.files[i];
        const char *name = file->name, *slash;
        for (; (slash = strchr(name, '/')) && strncmp(name, before, (size_t)(slash + 1 - name)) == 0;
             name = slash + 1)
            before += slash + 1 - name;
        for (; (slash = strchr(before, '/')); before = slash + 1)
            folder = load->tree.parts[folder].parent;
        for (; (slash = strchr(name, '/')); name = slash + 1)
            folder = add_directory(load, folder, format("%.*s", (int)(slash - name), name));
        add_buffer(load, file,
                   (struct part){.parent = folder,
                                 .name = copy_text(name),
                                 .content.form = form_plain((uint64_t)file->status.st_size)});
        before = file->name;
    }
}

/* Returns the verb that lays it out. */
static int describe_tree(struct load *load)
{
    for (size_t i = 0; i < load->model.shard_count; i++) {
        AUTO(manifest_clear) struct manifest parsed = {0};
        int is_saved = parse_shard(load, i, &parsed);
        TRY(is_saved);
        if (is_saved) {
            load->tree = parsed;
            parsed = (struct manifest){0};
            return GPUFS_RESTORE_LAY_OUT;
        }
        if (i == 0)
            add_directory(load, 0, NULL);
        TRY(add_tensors(load, &load->model.files[i], &parsed));
    }
    TRY(model_check_tensors(&load->model));
    if (load->from_folder)
        add_others(load);
    return GPUFS_LOAD_LAY_OUT;
}

static int lay_out(struct load *load)
{
    int verb = describe_tree(load);
    TRY(verb);
    AUTO_CLOSE int entries = manifest_send(&load->tree);
    TRY(entries);
    return connection_tell(load->server, (struct gpufs_request){.verb = (uint32_t)verb}, entries);
}

static int fill_from(struct load *load, const struct model_file *file, uint64_t start)
{
    AUTO_CLOSE int fd = model_open(file);
    TRY(fd);
    struct gpufs_request request = {.verb = GPUFS_LOAD_FILL,
                                    .at = load->progress.before,
                                    .from = start,
                                    .size = (uint64_t)file->status.st_size - start};
    int result = connection_tell(load->server, request, fd);
    load->progress.before += request.size;
    if (result >= 0)
        return check_unchanged(file, fd);
    return result == -EINTR ? result : fail(-result, "%s: %s", file->path, error_text());
}

static int fill(struct load *load, const char *name)
{
    const struct model *model = &load->model;
    uint64_t total = 0;
    for (size_t i = 0; i < model->file_count; i++)
        total += (uint64_t)model->files[i].status.st_size - load->starts[i];
    load->progress = progress_begin(name, total);
    int result = 0;
    for (size_t i = 0; result == 0 && i < model->file_count; i++)
        result = fill_from(load, &model->files[i], load->starts[i]);
    progress_end(&load->progress, result == 0 ? total : load->progress.shown);
    load->progress.visible = false;
    return result;
}

/* Returns 1 if the load is needless. */
static int begin(struct load *load, const char *directory, const char *name)
{
    AUTO_CLOSE int control = control_open(directory);
    TRY(control);
    TRY(connection_open(control, 0, (struct watcher){watch, &load->progress}, &load->server));
    struct gpufs_request request =
        request_named(load->restores ? GPUFS_RESTORE_BEGIN : GPUFS_LOAD_BEGIN, name);
    request.origin = origin_of(&load->model);
    return connection_tell(load->server, request, -1);
}

static int begin_at(struct load *load, const char *path)
{
    /* A directory that a manifest has bound has no parent in the mount. */
    if (load->restores && is_directory(path))
        return begin(load, path, ".");
    struct place place;
    TRY(place_of(path, &place));
    if (place.view)
        return fail(EINVAL, "it goes in a directory of its own, and not in .as");
    return begin(load, place.directory, place.name);
}

/* The restore has done all that can be done, so it does not fail: a unit that it starts must go on. */
static void warn_of_failed(const struct manifest *tree, const char *target)
{
    for (const struct part *part = tree->parts; part < tree->parts + tree->count; part++) {
        if (!part->kept.failed)
            continue;
        AUTO_FREE char *path = manifest_path(tree, part);
        error_set("warning: %.300s/%.300s could not be saved, and %s", target, path,
                  part->kind == GPUFS_DIRECTORY ? "is empty" : "cannot be read until it is overwritten");
        complain();
    }
}

static int load_into(struct load *load, const char *source, char *target)
{
    load->from_folder = !load->restores && is_directory(source);
    if (load->from_folder)
        TRY(folder_add_to(&load->model, source));
    else
        TRY(model_add_weights(&load->model, NULL, source));
    load->starts = must(calloc(load->model.file_count, sizeof *load->starts));
    strip_slashes(target);
    char resolved[PATH_MAX];
    const char *path = realpath(target, resolved) ? resolved : target;
    int needless = begin_at(load, path);
    if (needless != 0)
        return MIN(needless, 0);
    TRY(lay_out(load));
    TRY(fill(load, basename(path)));
    TRY(connection_tell(load->server, (struct gpufs_request){.verb = GPUFS_LOAD_COMMIT}, -1));
    warn_of_failed(&load->tree, target);
    return 0;
}

static void clear(struct load *load)
{
    connection_close(&load->server);
    manifest_clear(&load->tree);
    free(load->starts);
    model_clear(&load->model);
}

static int run(int count, char **words, bool restores)
{
    static const struct option options[] = {{"managed", no_argument, &managed, 1}, {0}};
    int option;
    while ((option = getopt_long(count, words, "", restores ? NULL : options, NULL)) == 0)
        continue;
    if (option != -1 || count - optind != 2)
        return EXIT_USAGE;
    const char *source = words[optind];
    char *target = words[optind + 1];
    if (signal(SIGINT, note_signal) == SIG_IGN)
        signal(SIGINT, SIG_IGN);
    struct load load = {.restores = restores};
    int result = load_into(&load, source, target);
    clear(&load);
    if (result == 0)
        return 0;
    if (restores)
        error_set("cannot restore %s as %s: %s", source, target, error_text());
    else
        error_set("cannot load %s: %s", target, error_text());
    complain();
    /* A shell stops its script only if the signal itself ends the command. */
    if (caught && signal(caught, SIG_DFL) != SIG_ERR)
        raise(caught);
    return EXIT_FAILURE;
}

int cli_load(int count, char **words)
{
    return run(count, words, false);
}

int cli_restore(int count, char **words)
{
    return run(count, words, true);
}
