/* Finding a model's shards and other files. */
#include "tools/cli/model.h"

#include "tools/mount/mountpoint.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <fts.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define SHARD ".safetensors"
#define INDEX ".safetensors.index.json"

static const char weights[] =
    "*.@(safetensors|bin|pt|pth|ckpt|h5|keras|msgpack|ot|onnx|onnx_data*|onnx.data|gguf|ggml|"
    "tflite|mlmodel|mlpackage|pb|npz|pdparams|nemo)?(.index*.json)";

static int examine(struct model_file *file, const char *folder, const char *name)
{
    file->path = folder ? join_path(folder, name) : COPY_TEXT(name);
    file->name = file->path + (folder ? strlen(folder) + 1 : strlen(name));
    if (stat(file->path, &file->status) == 0)
        return S_ISREG(file->status.st_mode) ? 0 : fail(EINVAL, "%s is not a regular file", file->path);
    int result = fail_errno("%s", file->path);
    if (result == -ENOENT && lstat(file->path, &file->status) == 0)
        return fail(ENOENT, "%s is a symlink to nothing", file->path);
    return result == -ENOENT && folder && file->shard ? fail(ENOENT, "the shard %s is missing", file->path)
                                                      : result;
}

static int add_file(struct model *model, const char *folder, const char *name, bool shard)
{
    struct model_file *file = APPEND(model->files, model->file_count);
    file->shard = shard;
    return examine(file, folder, name);
}

static bool leaves_folder(const char *name)
{
    return *name == '/' || fnmatch("?(*/)..?(/*)", name, FNM_EXTMATCH) == 0;
}

static int read_weight_map(struct model *model)
{
    int fd = model_open(&model->index);
    TRY(fd);
    struct blob text;
    int result = blob_read(&text, fd, GIB);
    close(fd);
    if (result < 0)
        return fail(-result, "%s: %s", model->index.path, error_text());
    json_error_t problem;
    json_t *index = json_loads(trim(text.bytes), 0, &problem);
    blob_clear(&text);
    if (!index)
        return fail(EINVAL, "%s:%d: %s", model->index.path, problem.line, problem.text);
    model->weight_map = json_incref(json_object_get(index, "weight_map"));
    json_decref(index);
    return json_object_size(model->weight_map) ? 0 : fail(EINVAL, "%s has no weight_map", model->index.path);
}

static int add_shards(struct model *model, const char *folder, const char *index)
{
    TRY(examine(&model->index, folder, index));
    TRY(read_weight_map(model));
    json_t *seen = must(json_object());
    int result = 0;
    for (void *at = json_object_iter(model->weight_map); at && result == 0;
         at = json_object_iter_next(model->weight_map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name)
            result =
                fail(EINVAL, "%s names no shard for \"%s\"", model->index.path, json_object_iter_key(at));
        else if (leaves_folder(name))
            result = fail(EINVAL, "%s names \"%s\", which is outside its folder", model->index.path, name);
        else if (!json_object_get(seen, name))
            result = json_object_set(seen, name, json_true()) ?: add_file(model, folder, name, true);
    }
    json_decref(seen);
    return result;
}

/* The lower the better. The order of the first two is that of transformers. */
static int rank_of(const char *name)
{
    static const char *const patterns[] = {"model" SHARD, "model" INDEX, "[!.]*" INDEX, "[!.]*" SHARD, "*"};
    int rank = 0;
    while (fnmatch(patterns[rank], name, 0) != 0)
        rank++;
    return rank + 1 < (int)COUNT(patterns) ? rank : INT_MAX;
}

static int add_weights(struct model *model, const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return fail_errno("%s", folder);
    char best[NAME_MAX + 1] = "", rival[NAME_MAX + 1] = "";
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int rank = rank_of(entry->d_name);
        if (rank < rank_of(best))
            *rival = '\0';
        if (rank < INT_MAX && rank <= rank_of(best))
            snprintf(rank < rank_of(best) ? best : rival, sizeof best, "%s", entry->d_name);
    }
    closedir(listing);
    if (!*best)
        return fail(ENOENT, "%s holds no " SHARD " file", folder);
    if (*rival)
        return fail(EINVAL, "%s holds both %s and %s, and no model" INDEX " says which to load", folder, best,
                    rival);
    return fnmatch("*" INDEX, best, 0) == 0 ? add_shards(model, folder, best)
                                            : add_file(model, folder, best, true);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Hidden folders belong to git, or to the hub's client. */
static bool is_left_out(const struct model *model, const FTSENT *entry, const char *name)
{
    for (const struct model_file *file = model->files;
         file && file < model->files + model->file_count && file->shard; file++)
        if (strcmp(file->name, name) == 0)
            return true;
    return fnmatch(weights, entry->fts_name, FNM_EXTMATCH | FNM_CASEFOLD) == 0 ||
           (entry->fts_info == FTS_D && *entry->fts_name == '.');
}

static int add_others(struct model *model, char *folder)
{
    FTS *walk = fts_open((char *[]){folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!walk)
        return fail_errno("%s", folder);
    int result = 0;
    for (FTSENT *entry; result == 0 && (entry = fts_read(walk));) {
        if (entry->fts_level == FTS_ROOTLEVEL || entry->fts_info == FTS_DP)
            continue;
        const char *name = entry->fts_path + strlen(folder);
        name += *name == '/';
        if (is_left_out(model, entry, name))
            fts_set(walk, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_DC)
            result = fail(ELOOP, "%s leads back to a folder above it", entry->fts_path);
        else if (entry->fts_info == FTS_DNR)
            result = fail(entry->fts_errno, "%s: %s", entry->fts_path, strerror(entry->fts_errno));
        else if (entry->fts_info != FTS_D)
            result = add_file(model, folder, name, false);
    }
    fts_close(walk);
    return result;
}

int model_of_file(const char *source, struct model *model)
{
    *model = (struct model){0};
    return add_file(model, NULL, source, true);
}

int model_find(const char *source, struct model *model)
{
    if (!is_directory(source))
        return model_of_file(source, model);
    *model = (struct model){.folder = true};
    char *folder = COPY_TEXT(source);
    strip_slashes(folder);
    int result = add_weights(model, folder);
    result = result < 0 ? result : add_others(model, folder);
    free(folder);
    return result;
}

void model_clear(struct model *model)
{
    for (size_t i = 0; i < model->file_count; i++)
        free(model->files[i].path);
    free(model->files);
    free(model->index.path);
    json_decref(model->weight_map);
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

struct gpufs_origin model_origin(const struct model *model)
{
    XXH128_hash_t hash = mix_file(&model->index.status, "", (XXH128_hash_t){0});
    for (size_t i = 0; i < model->file_count; i++)
        hash = mix_file(&model->files[i].status, model->files[i].name, hash);
    struct gpufs_origin origin;
    memcpy(origin.bytes, &hash, sizeof origin.bytes);
    return origin;
}

int model_check_unchanged(const struct model_file *file, int fd)
{
    struct stat now;
    XXH128_hash_t none = {0};
    if (fstat(fd, &now) < 0)
        return fail_errno("%s", file->path);
    return XXH128_isEqual(mix_file(&now, "", none), mix_file(&file->status, "", none))
               ? 0
               : fail(EIO, "%s changed while it was being loaded", file->path);
}

int model_open(const struct model_file *file)
{
    int fd = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? fail_errno("%s", file->path) : fd;
}
