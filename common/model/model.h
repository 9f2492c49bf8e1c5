/* A model on the host: safetensors files, perhaps an index of them as the Hugging Face hub has, and other
 * files. A model starts as zeros. Whether or not its calls work, model_clear() follows. */
#pragma once

#include "common/base.h"
#include "common/protocol.h"

#include <sys/stat.h>

struct model_file {
    char *path;
    const char *name; /* the end of the path, below the folder; empty if there is none */
    struct stat status;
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
/* Once each shard's tensors have been noted, the second refuses one that is in two shards, and one that only
 * the index has. */
int model_note_tensor(struct model *model, const struct model_file *shard, const char *name, size_t size);
int model_check_tensors(struct model *model);
/* Does both from the shards' headers, and refuses a shard of the wrong size. */
int model_check(struct model *model);

/* Adds a file's name, inode, size and times to an origin, which starts as zeros. Records and saved files hold
 * origins, so any change to this has every model loaded again. */
void origin_add(struct gpufs_origin *origin, const char *name, const struct stat *status);

/* Returns a descriptor. */
int model_open(const struct model_file *file);
/* Returns the size of a shard's header, with the length that starts it. The caller frees `bytes`. */
int model_read_header(const struct model_file *shard, char **bytes);
/* Fails unless a shard has the size that its header describes. */
int model_check_size(const struct model_file *shard, uint64_t described);
