/* A container: a file that is a header, and then the bytes of some buffers. `.npy` and `.safetensors` are
 * read and written as one, and `.tif` and `.npz` are written so. Parsing and describing need no lock. */
#pragma once

#include "common/entries.h"
#include "fs/formats/original.h"
#include "gpu/memory/storage.h"

#define NPY_HEADER_MAX (64 * KIB)
#define SAFETENSORS_HEADER_MAX UINT64_C(100000000) /* the format's own limit */

struct part {
    char *name;                /* of its file in the mount */
    struct original *original; /* or NULL */
    struct content content;    /* with no storage when just parsed */
    uint64_t offset, size;     /* in the file */
    uint64_t later_header;     /* how many of the header's bytes come after it, as they do in a zip */
    uint64_t checksum; /* in a restore, what the bytes that have yet to come must add up to. For a zip, their
                          CRC */
    bool big_endian, column_major;
    bool widened; /* the file has f32 where the buffer has narrower floats */
};

struct container {
    struct blob header; /* when writing */
    char *metadata;     /* JSON, or NULL */
    struct part *parts; /* in the file's order, with no gaps but for the header */
    size_t part_count;
    uint64_t size;
};

/* Each returns 0 when it has parsed the header, or how many bytes it needs from the start of the file. */
int64_t npy_parse(const char *bytes, size_t size, struct container *container);
int64_t safetensors_parse(const char *bytes, size_t size, struct container *container);

/* Given the parts' names and contents, each writes the header and places the parts. */
int npy_describe(struct container *container);
int safetensors_describe(struct container *container);
int tiff_describe(struct container *container);
int npz_describe(struct container *container);
/* Leaves the parts in the order that they have. */
int safetensors_describe_in_order(struct container *container);

/* Sets `widened` and `size`, for a format with NumPy's types alone, and gives the type that the file has. */
const struct scalar_facts *part_widen(struct part *part);
/* In NumPy's order, with any channels last, and nothing for no axes. */
struct shape_name part_shape(const struct part *part);

/* Returns NULL if the host has no room. */
struct original *original_new(const char *name, size_t size);
/* From an entry's name and stated shape, and back. The second leaves the entry alone for NULL. */
int original_of(const struct listed *listed, struct original **original);
void original_list(const struct original *original, struct listed *listed);
/* An entry with those names, which it does not copy. */
struct listed listed_as(const char *file, const struct original *original, uint32_t parent);

/* Gives each part a file's name of its own, and refuses a tensor that is there twice. A tensor's name is that
 * in `original` or else `name`, and may be anything. Afterwards `original` is set only where it is needed. */
int container_name_files(struct container *container);

/* Puts the parts in the order of their offsets. */
void container_sort(struct container *container);
/* The first part that ends after `offset`. */
size_t container_find(const struct container *container, uint64_t offset);

/* Needs the lock if any part has a storage. */
void container_clear(struct container *container);
