/* Reading a model's index and its shards' headers. */
#include "tools/client/model.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

#define LENGTH_SIZE 8
#define HEADER_MAX UINT64_C(100000000) /* the format's own limit */
#define INDEX_MAX GIB
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A tensor's name, in the index or in a shard. */
struct mention {
    struct scanned tensor;
    const char *shard;
    bool in_index;
};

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
    int fd = model_open(file), result = 0;
    TRY(fd);
    ssize_t got = pread(fd, *bytes, size, 0);
    if (got < 0)
        result = fail_errno("%s", file->path);
    else if ((size_t)got < size)
        result = fail(EINVAL, "%s: the file is too short: it ends in its header", file->path);
    close(fd);
    return result;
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
    for (size_t i = 0; i < model->file_count; i++) {
        free(model->files[i].path);
        free(model->files[i].text);
    }
    free(model->files);
    free(model->index.path);
    free(model->index.text);
    free(model->mentions);
}

/* A file decides how many there are. */
static int add_mention(struct model *model, struct mention added)
{
    size_t count = model->mention_count;
    if ((count & (count - 1)) == 0) {
        struct mention *more = reallocarray(model->mentions, MAX(2 * count, 1), sizeof *more);
        if (!more)
            return fail(ENOMEM, "no host memory for the tensors' names");
        model->mentions = more;
    }
    model->mentions[model->mention_count++] = added;
    return 0;
}

static bool is_word(struct scanned string, const char *word)
{
    return string.size == strlen(word) && strcmp(string.bytes, word) == 0;
}

static bool leaves_folder(const char *name)
{
    return *name == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../");
}

static int scan_home(struct scan *scan, struct scanned tensor, void *context)
{
    struct model *model = context;
    struct scanned shard;
    if (scan_peek(scan) != '"')
        return fail(EINVAL, "it names no shard for \"%s\"", tensor.bytes);
    TRY(scan_string(scan, &shard));
    if (strlen(shard.bytes) < shard.size || leaves_folder(shard.bytes))
        return fail(EINVAL, "it names \"%s\", which is outside its folder", shard.bytes);
    return add_mention(model, (struct mention){tensor, shard.bytes, true});
}

static int scan_index_member(struct scan *scan, struct scanned key, void *model)
{
    return is_word(key, "weight_map") ? scan_object(scan, scan_home, model) : scan_past_value(scan);
}

static int read_index(struct model *model)
{
    struct model_file *index = &model->index;
    if ((uint64_t)index->status.st_size > INDEX_MAX)
        return fail(EFBIG, "%s is too large to be an index", index->path);
    TRY(read_start(index, (size_t)index->status.st_size, &index->text));
    struct scan scan = {index->text, 0};
    if (strncmp(scan.at, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        scan.at += strlen(BYTE_ORDER_MARK);
    if (scan_peek(&scan) == '{' && scan_object(&scan, scan_index_member, model) < 0)
        return fail(EINVAL, "%s:%u: %s", index->path, scan.newlines + 1, error_text());
    if (model->mention_count == 0)
        return fail(EINVAL, "%s has no weight_map", index->path);
    if (scan_peek(&scan))
        return fail(EINVAL, "%s:%u: something follows the index", index->path, scan.newlines + 1);
    return 0;
}

/* From the last, since an index mostly names one shard many times in a row. */
bool model_has_shard(const struct model *model, const char *name)
{
    for (size_t i = model->shard_count; i > 0; i--)
        if (strcmp(model->files[i - 1].name, name) == 0)
            return true;
    return false;
}

int model_add_weights(struct model *model, const char *folder, const char *name)
{
    if (!folder || fnmatch("*.json", name, 0) != 0)
        return add_shard(model, folder, name);
    TRY(examine(&model->index, folder, name, false));
    TRY(read_index(model));
    for (size_t i = 0; i < model->mention_count; i++)
        if (!model_has_shard(model, model->mentions[i].shard))
            TRY(add_shard(model, folder, model->mentions[i].shard));
    return 0;
}

int64_t model_read_header(const struct model_file *shard, char **bytes)
{
    uint64_t length;
    TRY(read_start(shard, LENGTH_SIZE, bytes));
    if (strcmp(*bytes, "version ") == 0)
        return fail(EINVAL, "%s: it is a Git LFS pointer, and not the weights. Run `git lfs pull`",
                    shard->path);
    memcpy(&length, *bytes, LENGTH_SIZE);
    if (length > HEADER_MAX)
        return fail(EINVAL, "%s: it starts with no header's length, so it is another format or was damaged",
                    shard->path);
    TRY(read_start(shard, LENGTH_SIZE + length, bytes));
    return (int64_t)(LENGTH_SIZE + length);
}

int model_check_size(const struct model_file *shard, uint64_t described)
{
    uint64_t size = (uint64_t)shard->status.st_size;
    if (size == described)
        return 0;
    return fail(EINVAL, "%s: the file is too %s: it has %" PRIu64 " bytes, and its header describes %" PRIu64,
                shard->path, size < described ? "short" : "long", size, described);
}

struct header {
    struct model *model;
    const char *shard;
    uint64_t end; /* of the last tensor */
};

static int scan_tensor_member(struct scan *scan, struct scanned key, void *context)
{
    struct header *header = context;
    uint64_t start, end;
    if (!is_word(key, "data_offsets"))
        return scan_past_value(scan);
    TRY(scan_mark(scan, '['));
    TRY(scan_size(scan, &start));
    TRY(scan_mark(scan, ','));
    TRY(scan_size(scan, &end));
    header->end = MAX(header->end, end);
    return scan_mark(scan, ']');
}

static int scan_tensor(struct scan *scan, struct scanned name, void *context)
{
    struct header *header = context;
    if (is_word(name, "__metadata__"))
        return scan_past_value(scan);
    TRY(add_mention(header->model, (struct mention){name, header->shard, false}));
    return scan_peek(scan) == '{' ? scan_object(scan, scan_tensor_member, header) : scan_past_value(scan);
}

static int read_shard(struct model *model, struct model_file *shard)
{
    struct header header = {model, shard->name, 0};
    int64_t start = model_read_header(shard, &shard->text);
    if (start < 0)
        return (int)start;
    if (scan_object(&(struct scan){shard->text + LENGTH_SIZE, 0}, scan_tensor, &header) < 0)
        return fail(EINVAL, "%s: in its header: %s", shard->path, error_text());
    uint64_t end = size_add((uint64_t)start, header.end);
    return end > (uint64_t)shard->status.st_size ? model_check_size(shard, end) : 0;
}

static int compare_tensors(const struct mention *a, const struct mention *b)
{
    if (a->tensor.size != b->tensor.size)
        return a->tensor.size < b->tensor.size ? -1 : 1;
    return memcmp(a->tensor.bytes, b->tensor.bytes, a->tensor.size);
}

/* A tensor's mention in the index comes after those in the shards. */
static int by_tensor(const void *left, const void *right)
{
    const struct mention *a = left, *b = right;
    int order = compare_tensors(a, b);
    if (order != 0)
        return order;
    return a->in_index == b->in_index ? strcmp(a->shard, b->shard) : a->in_index - b->in_index;
}

int model_check(struct model *model)
{
    for (size_t i = 0; i < model->shard_count; i++)
        TRY(read_shard(model, &model->files[i]));
    if (model->mention_count > 0)
        qsort(model->mentions, model->mention_count, sizeof *model->mentions, by_tensor);
    for (size_t i = 0; i < model->mention_count; i++) {
        const struct mention *mention = &model->mentions[i];
        bool is_first = i == 0 || compare_tensors(mention - 1, mention) != 0;
        if (is_first && mention->in_index)
            return fail(EINVAL, "%s names the tensor \"%s\", which no shard has", model->index.path,
                        mention->tensor.bytes);
        if (!is_first && !mention->in_index)
            return fail(EINVAL, "the tensor \"%s\" is in two shards, %s and %s", mention->tensor.bytes,
                        mention[-1].shard, mention->shard);
    }
    return 0;
}
