/* The file that `gpufs save` writes: safetensors, with a tree in its metadata. docs/saving.md defines it, and
 * every release must go on reading it. The command turns it into entries and back, so the server never parses
 * one. Nothing here needs the lock.
 *
 *   saved.c        what makes an entry good, and the spelling of names
 *   saved_write.c  from entries to a header
 *   saved_read.c   and back */
#pragma once

#include "common/entries.h"
#include "fs/formats/container.h"

/* The file's "gpufs.version". Only one with a failed entry takes the second, which older readers refuse. */
enum { SAVED_WHOLE = 1, SAVED_WITH_FAILURES = 2, SAVED_NEWEST = SAVED_WITH_FAILURES };

#define SAVED_DEPTH_MAX 1024

/* A type and a shape as the protocol has them, without strides. */
struct gpufs_form form_to_send(const struct form *form);

/* Each checks one entry alone. */
int saved_check(const struct listed *listed, uint32_t number);
int saved_form(const struct gpufs_entry *entry, struct form *form);
void saved_set_form(struct gpufs_entry *entry, const struct form *form);

/* Makes the start of the file, up to the tensors, for a tree whose buffers lie end to end at their `offset`s.
 * It has `size` bytes, or fails with EOVERFLOW. With 0, it has room to spare for `slack` more. */
int saved_describe(const struct entries *tree, uint64_t size, uint64_t slack, struct blob *header);

/* As safetensors_parse(), but refuses a saved file whose header is damaged or too new. */
int64_t saved_parse(const char *bytes, size_t size, struct container *container);
/* Of what that has parsed: whether it is a saved file, and not plain safetensors. */
bool saved_is(const struct container *container);
/* Gives its entries. A buffer's `offset` is from the first tensor, and its `text` is its tensor's name. */
int saved_entries(const struct container *container, struct entries *entries);
/* For metadata that a load has kept from a saved file. Its seal is true of no other file, so the keys of that
 * are changed from "gpufs." to "saved.". */
void saved_disown(struct container *container);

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
extern const char *const saved_memories[3];

/* Both return text to free. The first spells any bytes as UTF-8 with no NUL. */
char *saved_escape(const char *bytes, size_t size);
/* The name of the tensor of a buffer, whose directories are `listed` by their numbers. */
char *saved_tensor_name(const struct listed *listed, const struct listed *buffer);
