/* Choosing a folder's weights, and walking it for the other files. */
#include "tools/cli/folder.h"

#include "tools/mount/mountpoint.h"

#include <dirent.h>
#include <fnmatch.h>
#include <fts.h>

#define SHARD ".safetensors"
#define INDEX ".safetensors.index.json"

static const char weights[] =
    "*.@(safetensors|bin|pt|pth|ckpt|h5|keras|msgpack|ot|onnx|onnx_data*|onnx.data|gguf|ggml|"
    "tflite|mlmodel|mlpackage|pb|npz|pdparams|nemo)?(.index*.json)";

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
        if (rank < rank_of(best)) {
            snprintf(best, sizeof best, "%s", entry->d_name);
            *rival = '\0';
        } else if (rank < INT_MAX && rank == rank_of(best)) {
            snprintf(rival, sizeof rival, "%s", entry->d_name);
        }
    }
    closedir(listing);
    if (!*best)
        return fail(ENOENT, "%s holds no " SHARD " file", folder);
    if (*rival)
        return fail(EINVAL, "%s holds both %s and %s, and no model" INDEX " says which to load", folder, best,
                    rival);
    return model_add_weights(model, folder, best);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Hidden folders belong to git, or to the hub's client. */
static bool is_left_out(const struct model *model, const FTSENT *entry, const char *name)
{
    if (model_has_shard(model, name))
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
            result = model_add_other(model, folder, name);
    }
    fts_close(walk);
    return result;
}

int folder_add_to(struct model *model, const char *source)
{
    AUTO_FREE char *folder = copy_text(source);
    strip_slashes(folder);
    TRY(add_weights(model, folder));
    return add_others(model, folder);
}
