/* The file that `gpufs save` writes: safetensors, with a tree in its metadata. docs/saved-format.md defines
 * it, and every release must go on reading it. The command turns it into a manifest and back, so the server
 * never parses one. Nothing here needs the lock.
 *
 *   saved.c        what makes an entry good, and the spelling of names
 *   saved_write.c  from a manifest to a header
 *   saved_read.c   and back */
#pragma once

#include "common/model/header.h"
#include "fs/formats/manifest.h"

/* The file's "gpufs.version". Only one with a failed entry takes the second, which older readers refuse. */
enum { SAVED_WHOLE = 1, SAVED_WITH_FAILURES = 2, SAVED_NEWEST = SAVED_WITH_FAILURES };

#define SAVED_DEPTH_MAX 1024

/* Checks a part that manifest_admit() has passed. */
int saved_check(const struct manifest *tree, const struct part *part);

/* Makes the start of the file, up to the tensors, for a tree whose buffers lie end to end at their `offset`s.
 * It has `size` bytes, or fails with EOVERFLOW. With 0, it has room to spare for `slack` more. */
int saved_describe(const struct manifest *tree, uint64_t size, uint64_t slack, struct blob *header);

/* As safetensors_parse(), for a whole header. A saved file gives its tree in place of its tensors, and then
 * this returns 1. A buffer's `offset` is then from the first tensor, and its `text` is its tensor's name. */
int saved_parse(const char *bytes, size_t size, struct manifest *manifest);
/* For metadata that a load has kept from a saved file. Its seal is true of no other file, so the keys of that
 * are changed from "gpufs." to "saved.". */
void saved_disown(char *metadata);

/* The rest is for the three files. */

/* Every version starts so, and in these the header's checksum comes next. */
#define SAVED_VERSION_KEY "\"gpufs.version\":\""
#define SAVED_START "{\"__metadata__\":{" SAVED_VERSION_KEY
#define SAVED_CHECKSUM_KEY "\"gpufs.checksum\":\""
#define SAVED_CHECKSUM_AT (sizeof(uint64_t) + strlen(SAVED_START "1\"," SAVED_CHECKSUM_KEY))
#define SAVED_CHECKSUM_END (SAVED_CHECKSUM_AT + 16)

struct saved_kind {
    const char *name;
    enum gpufs_entry_kind kind;
    mode_t type;
};
extern const struct saved_kind saved_kinds[8];

int saved_bad_name(void);

/* Both return text to free. The first spells any bytes as UTF-8 with no NUL. */
char *saved_escape(const char *bytes, size_t size);
char *saved_tensor_name(const struct manifest *tree, const struct part *buffer);
