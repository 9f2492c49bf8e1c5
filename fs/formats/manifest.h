/* A manifest is the one description of a tree: a list of its parts, each of which is an entry of
 * common/protocol.h unpacked. A parser, a capture or a client makes one, and an install, a describer or a
 * client takes it. Only its contents and nodes need the lock.
 *
 *   manifest.c       its parts, and their places in a file
 *   manifest_wire.c  to entries and back
 *   tensor_names.c   files' names for tensors */
#pragma once

#include "common/entries.h"
#include "fs/formats/original.h"
#include "gpu/memory/storage.h"

#define NPY_HEADER_MAX (64 * KIB)
#define HDF5_DEPTH_MAX 32

/* It owns its texts, of which each may be NULL. */
struct part {
    enum gpufs_entry_kind kind;
    uint32_t parent, link; /* earlier parts */
    uint32_t unsorted;     /* its number before manifest_sort() */
    char *name;            /* of its file in the mount */
    struct original *original;
    char *text; /* a directory's metadata, a symlink's target, or a buffer's columns */
    struct gpufs_kept kept;
    struct content content; /* of a buffer. It has no storage when just parsed */

    /* In a file, or in a load's buffers taken end to end. */
    uint64_t offset, size;
    uint64_t later_header; /* how many of the header's bytes come after it, as they do in a zip */
    bool big_endian, column_major;
    bool widened; /* the file has f32 where the buffer has narrower floats */

    /* In a capture. */
    struct node *node; /* a reference */
    uint64_t revision; /* the buffer's */
};

struct manifest {
    struct part *parts; /* the first is the top: a directory, or a lone buffer */
    size_t count;
    struct blob header; /* that a describer wrote */
    uint64_t size;      /* of the file. Its parts lie in order, with no gaps but for the header */
};

/* Each returns 0 when it has parsed the header, or how many bytes it needs from the start of the file. */
int64_t npy_parse(const char *bytes, size_t size, struct manifest *manifest);
int64_t safetensors_parse(const char *bytes, size_t size, struct manifest *manifest);

/* Given a buffer, or a directory of buffers alone, each writes the header and places the parts. */
int npy_describe(struct manifest *manifest);
int safetensors_describe(struct manifest *manifest);
int tiff_describe(struct manifest *manifest);
int npz_describe(struct manifest *manifest);
/* This one takes subdirectories and hard links too. */
int hdf5_describe(struct manifest *manifest);
/* Leaves the parts in the order that they have. */
int safetensors_describe_in_order(struct manifest *manifest);

/* Takes over the part. What it gives is good until the next is added. */
struct part *manifest_add(struct manifest *manifest, struct part part);
/* Gives the next buffer that has bytes, the first for NULL, and NULL at the end. */
struct part *manifest_next(const struct manifest *manifest, const struct part *after);
/* Gives a part's path below the top, to free. */
char *manifest_path(const struct manifest *manifest, const struct part *part);
/* Puts that path before the error's message. */
int manifest_blame(const struct manifest *manifest, const struct part *part, int error);
/* Puts all but the top in the order of their offsets, after which a `parent` or a `link` may be a later part.
 */
void manifest_sort(struct manifest *manifest);
/* Puts the parts end to end, as they come. */
void manifest_place(struct manifest *manifest);
/* The first part that ends after `offset`, or NULL. */
struct part *manifest_find(const struct manifest *manifest, uint64_t offset);
/* Leaves any nodes to the caller. */
void manifest_clear(struct manifest *manifest);

/* Sets `widened` and `size`, for a format with NumPy's types alone, and gives the type that the file has. */
const struct scalar_facts *part_widen(struct part *part);
/* In NumPy's order, with any channels last, and nothing for no axes. */
struct shape_name part_shape(const struct part *part);
int part_alignment(const struct part *part);

/* Gives each part a file's name of its own, and refuses a tensor that is there twice. A tensor's name is that
 * in `original` or else `name`, and may be anything. Afterwards `original` is set only where it is needed. */
int manifest_name_files(struct manifest *manifest);
/* Gives a part the name of its tensor, and a shape for it if that is not NULL. */
int part_set_original(struct part *part, const char *name, size_t size, const struct shape *shape);

int part_send(const struct part *part, struct entries *entries);
/* Returns a new descriptor, of a file of entries. */
int manifest_send(const struct manifest *manifest);
/* Trusts nothing in the file. `size` is from entries_measure(). */
int manifest_receive(struct manifest *manifest, int fd, int size);
/* For a manifest's last part, whose fields came from outside: checks its place, makes a proper form of the
 * fields of its own, and sets its size. */
int manifest_admit(struct manifest *manifest);
