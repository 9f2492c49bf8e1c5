/* `gpufs load` and `gpufs restore`: describes what a model or a saved tree holds as entries, and then hands
 * the server each file to read. */
#include "fs/formats/saved.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/folder.h"
#include "tools/cli/place.h"
#include "tools/cli/progress.h"
#include "tools/client/loader.h"
#include "tools/mount/mountpoint.h"

#include <getopt.h>
#include <jansson.h>
#include <signal.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define FILES "files"
#define TOP 1 /* the number of the first entry */

struct load {
    bool restores, from_folder;
    struct model model;
    struct loader loader;
    struct progress progress;
    struct entries entries;
    struct source {
        struct container header; /* of a shard */
        uint64_t start;          /* of the bytes that are wanted */
    } * sources;                 /* one for each of the model's files */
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

static XXH128_hash_t mix_file(const struct stat *status, const char *name, XXH128_hash_t before)
{
    uint64_t facts[] = {before.low64,
                        before.high64,
                        XXH3_64bits(name, strlen(name)),
                        status->st_dev,
                        status->st_ino,
                        (uint64_t)status->st_size,
                        (uint64_t)status->st_mtim.tv_sec,
                        (uint64_t)status->st_mtim.tv_nsec,
                        (uint64_t)status->st_ctim.tv_sec,
                        (uint64_t)status->st_ctim.tv_nsec};
    return XXH3_128bits(facts, sizeof facts);
}

/* Changes with any file's name, inode, size or times. Records and saved files hold it, so any change to how
 * it is made has every model loaded again. */
static struct gpufs_origin origin_of(const struct model *model)
{
    XXH128_hash_t hash = mix_file(&model->index.status, "", (XXH128_hash_t){0});
    for (size_t i = 0; i < model->file_count; i++)
        hash = mix_file(&model->files[i].status, model->files[i].name, hash);
    struct gpufs_origin origin;
    memcpy(origin.bytes, &hash, sizeof origin.bytes);
    /* The same files in another kind of memory are another load. */
    origin.bytes[0] ^= (uint8_t)managed;
    return origin;
}

static int check_unchanged(const struct model_file *file, int fd)
{
    struct stat now;
    XXH128_hash_t none = {0};
    if (fstat(fd, &now) < 0)
        return fail_errno("%s", file->path);
    if (!XXH128_isEqual(mix_file(&now, "", none), mix_file(&file->status, "", none)))
        return fail(EIO, "%s changed while it was being loaded", file->path);
    return 0;
}

static int parse_shard(const struct load *load, const struct model_file *shard, struct source *source)
{
    char *bytes = NULL;
    int64_t result = model_read_header(shard, &bytes);
    if (result > 0) {
        source->start = (uint64_t)result;
        result = (load->restores ? saved_parse : safetensors_parse)(bytes, source->start, &source->header);
        if (result < 0)
            error_set("%s: %s", shard->path, error_text());
    }
    free(bytes);
    TRY((int)result);
    return model_check_size(shard, source->header.size);
}

static struct listed directory_named(uint32_t parent, const char *name, size_t size)
{
    return (struct listed){.entry = {.kind = GPUFS_DIRECTORY,
                                     .parent = parent,
                                     .mode = ACCESSPERMS,
                                     .name_size = (uint32_t)size},
                           .name = name};
}

/* Those who may not read the source may not read the buffers. Their owner can always attach them. */
static struct listed buffer_from(const struct model_file *file, uint32_t parent, const char *name,
                                 const struct form *form)
{
    return (struct listed){.entry = {.kind = GPUFS_BUFFER,
                                     .parent = parent,
                                     .mode = (file->status.st_mode & DEFFILEMODE) | S_IRUSR | S_IWUSR,
                                     .plain = form->plain,
                                     .managed = (uint16_t)managed,
                                     .name_size = (uint32_t)strlen(name),
                                     .form = form_to_send(form)},
                           .name = name};
}

/* It gets the metadata of the first shard that has any. */
static int add_top(struct load *load)
{
    struct listed top = directory_named(0, NULL, 0);
    for (size_t i = 0; !top.text && i < load->model.shard_count; i++)
        top.text = load->sources[i].header.metadata;
    top.entry.text_size = top.text ? (uint32_t)strlen(top.text) : 0;
    return entries_add(&load->entries, &top);
}

static int add_tensor(struct load *load, const struct model_file *shard, const struct part *part)
{
    struct listed listed = buffer_from(shard, TOP, part->name, &part->content.form);
    original_list(part->original, &listed);
    if (load->from_folder && listed.entry.name_size == strlen(FILES) && strcmp(listed.name, FILES) == 0)
        return fail(EINVAL, "a tensor is named \"" FILES "\", as the folder's other files are: load %s alone",
                    shard->path);
    return entries_add(&load->entries, &listed);
}

/* `folders` has the entry of each folder that has been added, by its path. */
static int add_other(struct load *load, const struct model_file *file, json_t *folders)
{
    const char *name = file->name;
    int parent = (int)json_integer_value(json_object_get(folders, ""));
    for (const char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        size_t length = (size_t)(slash - file->name);
        struct listed folder = directory_named((uint32_t)parent, name, (size_t)(slash - name));
        parent = (int)json_integer_value(json_object_getn(folders, file->name, length));
        if (!parent)
            TRY(parent = entries_add(&load->entries, &folder));
        json_object_setn_new_nocheck(folders, file->name, length, json_integer(parent));
    }
    struct form form = form_plain((uint64_t)file->status.st_size);
    struct listed listed = buffer_from(file, (uint32_t)parent, name, &form);
    return entries_add(&load->entries, &listed);
}

static int add_others(struct load *load)
{
    struct listed files = directory_named(TOP, FILES, strlen(FILES));
    int result = entries_add(&load->entries, &files);
    json_t *folders = must(json_pack("{s:i}", "", result));
    for (size_t i = load->model.shard_count; result >= 0 && i < load->model.file_count; i++)
        result = add_other(load, &load->model.files[i], folders);
    json_decref(folders);
    return result;
}

static int lay_out(struct load *load)
{
    struct model *model = &load->model;
    for (size_t i = 0; i < model->shard_count; i++)
        TRY(parse_shard(load, &model->files[i], &load->sources[i]));
    if (load->restores && saved_is(&load->sources->header)) {
        TRY(saved_entries(&load->sources->header, &load->entries));
        return loader_lay_out(&load->loader, GPUFS_RESTORE_LAY_OUT, &load->entries);
    }
    if (model->index.path)
        TRY(model_check(model));
    TRY(add_top(load));
    for (size_t i = 0; i < model->shard_count; i++)
        for (size_t part = 0; part < load->sources[i].header.part_count; part++)
            TRY(add_tensor(load, &model->files[i], &load->sources[i].header.parts[part]));
    if (load->from_folder)
        TRY(add_others(load));
    return loader_lay_out(&load->loader, GPUFS_LOAD_LAY_OUT, &load->entries);
}

static int fill_from(struct load *load, const struct model_file *file, uint64_t start)
{
    int fd = model_open(file);
    TRY(fd);
    uint64_t size = (uint64_t)file->status.st_size - start;
    int result = loader_fill(&load->loader, fd, start, size, load->progress.before);
    if (result == 0)
        result = check_unchanged(file, fd);
    else if (result != -EINTR)
        error_set("%s: %s", file->path, error_text());
    load->progress.before += size;
    close(fd);
    return result;
}

static int fill(struct load *load, const char *name)
{
    const struct model *model = &load->model;
    uint64_t total = 0;
    for (size_t i = 0; i < model->file_count; i++)
        total += (uint64_t)model->files[i].status.st_size - load->sources[i].start;
    load->progress = progress_begin(name, total);
    int result = 0;
    for (size_t i = 0; result == 0 && i < model->file_count; i++)
        result = fill_from(load, &model->files[i], load->sources[i].start);
    progress_end(&load->progress, result == 0 ? total : load->progress.shown);
    load->progress.visible = false;
    return result;
}

/* Returns 1 if the load is needless. */
static int begin(struct load *load, const char *directory, const char *name)
{
    int control = control_open(directory);
    TRY(control);
    enum gpufs_verb verb = load->restores ? GPUFS_RESTORE_BEGIN : GPUFS_LOAD_BEGIN;
    int result = loader_begin(&load->loader, control, verb, name, origin_of(&load->model));
    close(control);
    return result;
}

static int begin_at(struct load *load, const char *path)
{
    /* A directory that a container has bound has no parent in the mount. */
    if (load->restores && is_directory(path))
        return begin(load, path, ".");
    struct place place;
    TRY(place_of(path, &place));
    if (place.view)
        return fail(EINVAL, "it goes in a directory of its own, and not in .as");
    return begin(load, place.directory, place.name);
}

static int load_into(struct load *load, const char *source, char *target)
{
    load->from_folder = !load->restores && is_directory(source);
    if (load->from_folder)
        TRY(folder_add_to(&load->model, source));
    else
        TRY(model_add_weights(&load->model, NULL, source));
    load->sources = must(calloc(load->model.file_count, sizeof *load->sources));
    strip_slashes(target);
    char resolved[PATH_MAX];
    const char *path = realpath(target, resolved) ? resolved : target;
    int needless = begin_at(load, path);
    if (needless != 0)
        return MIN(needless, 0);
    TRY(lay_out(load));
    TRY(fill(load, basename(path)));
    return loader_commit(&load->loader);
}

static void clear(struct load *load)
{
    loader_end(&load->loader);
    entries_clear(&load->entries);
    for (size_t i = 0; load->sources && i < load->model.shard_count; i++)
        container_clear(&load->sources[i].header);
    free(load->sources);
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
    struct load load = {.restores = restores, .loader.watcher = {watch, &load.progress}};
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
