/* A model on the host: safetensors files, perhaps an index of them as the Hugging Face hub has, and other
 * files. A model starts as zeros. Whether or not its calls work, model_clear() follows. */
#pragma once

#include "tools/client/scan.h"

#include <sys/stat.h>

struct model_file {
    char *path;
    const char *name; /* the end of the path, below the folder; empty if there is none */
    struct stat status;
    char *text; /* that the names of tensors point into */
};

struct model {
    struct model_file *files; /* the shards come first */
    size_t file_count, shard_count;
    struct model_file index; /* with no path if there is none */

    /* The rest is model.c's. */
    struct mention *mentions;
    size_t mention_count;
};

/* Adds a shard, or those that an index names. `folder` may be NULL for a shard. */
int model_add_weights(struct model *model, const char *folder, const char *name);
int model_add_other(struct model *model, const char *folder, const char *name);
void model_clear(struct model *model);

bool model_has_shard(const struct model *model, const char *name);
/* Reads the shards' headers. Refuses a short shard, a tensor that is in two, and one that only the index has.
 */
int model_check(struct model *model);

/* Returns a descriptor. */
int model_open(const struct model_file *file);
/* Returns the size of a shard's header, with the length that starts it. The caller frees `bytes`. */
int64_t model_read_header(const struct model_file *shard, char **bytes);
/* Fails unless a shard has the size that its header describes. */
int model_check_size(const struct model_file *shard, uint64_t described);
