/* Reading a model's index and its shards' headers. */
#include "common/model/model.h"

#include "common/model/header.h"
#include "common/model/members.h"

#include <fcntl.h>
#include <fnmatch.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define INDEX_MAX GIB
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A tensor's name, which may hold NULs, in the index or in a shard. */
struct mention {
    char *name;
    size_t size;
    const char *shard; /* NULL in the index */
};

void origin_add(struct gpufs_origin *origin, const char *name, const struct stat *status)
{
    XXH128_hash_t hash;
    memcpy(&hash, origin, sizeof hash);
    uint64_t facts[] = {hash.low64,
                        hash.high64,
                        XXH3_64bits(name, strlen(name)),
                        status->st_dev,
                        status->st_ino,
                        (uint64_t)status->st_size,
                        (uint64_t)status->st_mtim.tv_sec,
                        (uint64_t)status->st_mtim.tv_nsec,
                        (uint64_t)status->st_ctim.tv_sec,
                        (uint64_t)status->st_ctim.tv_nsec};
    hash = XXH3_128bits(facts, sizeof facts);
    memcpy(origin, &hash, sizeof hash);
}

int model_open(const struct model_file *file)
{
    int fd = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? fail_errno("%s", file->path) : fd;
}

/* Gives a file's first bytes, with a NUL after them. */
static int read_start(const struct model_file *file, size_t size, char **bytes)
{
    free(*bytes);
    if (!(*bytes = calloc(size + 1, 1)))
        return fail(ENOMEM, "%s: no host memory to read it", file->path);
    AUTO_CLOSE int fd = model_open(file);
    TRY(fd);
    ssize_t got = pread(fd, *bytes, size, 0);
    if (got < 0)
        return fail_errno("%s", file->path);
    if ((size_t)got < size)
        return fail(EINVAL, "%s: the file is too short: it ends in its header", file->path);
    return 0;
}

static int examine(struct model_file *file, const char *folder, const char *name, bool is_shard)
{
    file->path = folder ? format("%s/%s", folder, name) : copy_text(name);
    file->name = folder ? file->path + strlen(folder) + 1 : "";
    if (stat(file->path, &file->status) == 0)
        return S_ISREG(file->status.st_mode) ? 0 : fail(EINVAL, "%s is not a regular file", file->path);
    int result = fail_errno("%s", file->path);
    if (result == -ENOENT && lstat(file->path, &file->status) == 0)
        return fail(ENOENT, "%s is a symlink to nothing", file->path);
    if (result == -ENOENT && folder && is_shard)
        return fail(ENOENT, "the shard %s is missing", file->path);
    return result;
}

int model_add_other(struct model *model, const char *folder, const char *name)
{
    return examine(APPEND(model->files, model->file_count), folder, name, false);
}

static int add_shard(struct model *model, const char *folder, const char *name)
{
    assert(model->shard_count == model->file_count);
    model->shard_count++;
    return examine(APPEND(model->files, model->file_count), folder, name, true);
}

void model_clear(struct model *model)
{
    for (size_t i = 0; i < model->file_count; i++)
        free(model->files[i].path);
    for (size_t i = 0; i < model->mention_count; i++)
        free(model->mentions[i].name);
    free(model->files);
    free(model->index.path);
    free(model->mentions);
}

/* A file decides how many there are, and must() would end a Python program. `shard` is NULL for the index. */
int model_note_tensor(struct model *model, const struct model_file *shard, const char *name, size_t size)
{
    size_t count = model->mention_count;
    struct mention *mentions = model->mentions;
    if ((count & (count - 1)) == 0)
        mentions = reallocarray(mentions, MAX(2 * count, 1), sizeof *mentions);
    model->mentions = mentions ?: model->mentions;
    char *copy = mentions ? calloc(size + 1, 1) : NULL;
    if (!copy)
        return fail(ENOMEM, "no host memory for the tensors' names");
    mentions[model->mention_count++] =
        (struct mention){memcpy(copy, name, size), size, shard ? shard->name : NULL};
    return 0;
}

static bool leaves_folder(const char *name)
{
    return *name == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../");
}

struct index {
    struct model *model;
    json_t *shards; /* their names, as keys in the order that they came */
};

static int read_home(struct cursor *cursor, json_t *tensor, void *context)
{
    const struct index *index = context;
    json_auto_t *shard = NULL;
    TRY(cursor_value(cursor, SIZE_MAX, 0, &shard));
    const char *name = json_string_value(shard);
    if (!name)
        return fail(EINVAL, "it names no shard for \"%s\"", json_string_value(tensor));
    if (leaves_folder(name))
        return fail(EINVAL, "it names \"%s\", which is outside its folder", name);
    if (json_object_set(index->shards, name, json_null()) < 0)
        return fail(ENOMEM, "no host memory for the shards' names");
    return model_note_tensor(index->model, NULL, json_string_value(tensor), json_string_length(tensor));
}

static int read_index_member(struct cursor *cursor, json_t *key, void *index)
{
    if (key_is(key, "weight_map"))
        return cursor_members(cursor, read_home, index);
    json_auto_t *unused = NULL;
    return cursor_value(cursor, SIZE_MAX, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &unused);
}

static int read_index(struct model *model, json_t *shards)
{
    const struct model_file *file = &model->index;
    size_t size = (size_t)file->status.st_size, line = 1;
    if (size > INDEX_MAX)
        return fail(EFBIG, "%s is too large to be an index", file->path);
    AUTO_FREE char *text = NULL;
    TRY(read_start(file, size, &text));
    struct cursor cursor = {text, text + size, "the index"};
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        cursor.at += strlen(BYTE_ORDER_MARK);
    if (cursor_peek(&cursor) == '{' &&
        cursor_document(&cursor, read_index_member, &(struct index){model, shards}) < 0) {
        for (const char *at = text; at < cursor.at; at++)
            line += *at == '\n';
        return fail(EINVAL, "%s:%zu: %s", file->path, line, error_text());
    }
    return model->mention_count > 0 ? 0 : fail(EINVAL, "%s has no weight_map", file->path);
}

bool model_has_shard(const struct model *model, const char *name)
{
    for (size_t i = 0; i < model->shard_count; i++)
        if (strcmp(model->files[i].name, name) == 0)
            return true;
    return false;
}

int model_add_weights(struct model *model, const char *folder, const char *name)
{
    if (!folder || fnmatch("*.json", name, 0) != 0)
        return add_shard(model, folder, name);
    TRY(examine(&model->index, folder, name, false));
    json_auto_t *shards = must(json_object());
    TRY(read_index(model, shards));
    for (void *each = json_object_iter(shards); each; each = json_object_iter_next(shards, each))
        TRY(add_shard(model, folder, json_object_iter_key(each)));
    return 0;
}

int model_read_header(const struct model_file *shard, char **bytes)
{
    TRY(read_start(shard, SAFETENSORS_LENGTH_SIZE, bytes));
    int end = (int)header_end(*bytes, SAFETENSORS_LENGTH_SIZE);
    if (end < 0)
        return fail(-end, "%s: %s", shard->path, error_text());
    TRY(read_start(shard, (size_t)end, bytes));
    return end;
}

int model_check_size(const struct model_file *shard, uint64_t described)
{
    uint64_t size = (uint64_t)shard->status.st_size;
    if (size == described)
        return 0;
    return fail(EINVAL, "%s: the file is too %s: it has %" PRIu64 " bytes, and its header describes %" PRIu64,
                shard->path, size < described ? "short" : "long", size, described);
}

static int compare_names(const struct mention *a, const struct mention *b)
{
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return memcmp(a->name, b->name, a->size);
}

/* A tensor's mention in the index comes after those in the shards. */
static int by_tensor(const void *left, const void *right)
{
    const struct mention *a = left, *b = right;
    int order = compare_names(a, b);
    if (order != 0)
        return order;
    return a->shard && b->shard ? strcmp(a->shard, b->shard) : !a->shard - !b->shard;
}

int model_check_tensors(struct model *model)
{
    if (model->mention_count > 0)
        qsort(model->mentions, model->mention_count, sizeof *model->mentions, by_tensor);
    for (size_t i = 0; i < model->mention_count; i++) {
        const struct mention *mention = &model->mentions[i];
        bool is_first = i == 0 || compare_names(mention - 1, mention) != 0;
        if (is_first && !mention->shard)
            return fail(EINVAL, "%s names the tensor \"%s\", which no shard has", model->index.path,
                        mention->name);
        if (!is_first && mention->shard)
            return fail(EINVAL, "the tensor \"%s\" is in two shards, %s and %s", mention->name,
                        mention[-1].shard, mention->shard);
    }
    return 0;
}

struct checking {
    struct model *model;
    const struct model_file *shard;
    int64_t end; /* of the last tensor */
};

static int note_stated(const struct stated_tensor *tensor, void *context)
{
    struct checking *checking = context;
    checking->end = MAX(checking->end, tensor->end);
    return model_note_tensor(checking->model, checking->shard, tensor->name, tensor->name_size);
}

/* The caller frees the two texts. */
static int check_shard(struct model *model, const struct model_file *shard, char **bytes, char **metadata)
{
    struct checking checking = {model, shard, 0};
    int start = model_read_header(shard, bytes);
    TRY(start);
    int result = header_read(*bytes, (size_t)start, note_stated, &checking, metadata);
    if (result < 0)
        return fail(-result, "%s: %s", shard->path, error_text());
    return model_check_size(shard, (uint64_t)start + (uint64_t)checking.end);
}

int model_check(struct model *model)
{
    for (size_t i = 0; i < model->shard_count; i++) {
        char *bytes = NULL, *metadata = NULL;
        int result = check_shard(model, &model->files[i], &bytes, &metadata);
        free(bytes);
        free(metadata);
        TRY(result);
    }
    return model_check_tensors(model);
}
