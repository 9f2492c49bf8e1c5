/* A container: a file that is a header, and then the bytes of some buffers. `.npy` and `.safetensors` are
 * both read and written as one. Parsing and describing need no lock. */
#pragma once

#include "gpu/memory/storage.h"

#define NPY_HEADER_MAX (64 * KIB)
#define SAFETENSORS_HEADER_MAX (16 * MIB)

struct part {
    char *name;
    struct content content; /* with no storage when just parsed */
    uint64_t offset, size;  /* in the file */
    bool big_endian, column_major;
    bool widened; /* the file has f32 where the buffer has narrower floats */
};

struct container {
    struct blob header; /* when writing */
    char *metadata;     /* JSON, or NULL */
    struct part *parts; /* in the file's order, with no gaps */
    size_t part_count;
    uint64_t size;
};

/* Each returns 0 when it has parsed the header, or how many bytes it needs from the start of the file. */
int64_t npy_parse(const char *bytes, size_t size, struct container *container);
int64_t safetensors_parse(const char *bytes, size_t size, struct container *container);

/* Given the parts' names and contents, each writes the header and places the parts. */
int npy_describe(struct container *container);
int safetensors_describe(struct container *container);

/* The first part that ends after `offset`. */
size_t container_find(const struct container *container, uint64_t offset);

/* Needs the lock if any part has a storage. */
void container_clear(struct container *container);
