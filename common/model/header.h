/* The one reader of safetensors headers, for the server, the command and Python. A file is the length of a
 * JSON header, that header, and the tensors end to end. */
#pragma once

#include "common/base.h"

#define SAFETENSORS_LENGTH_SIZE 8
#define SAFETENSORS_HEADER_MAX UINT64_C(100000000) /* the format's own limit */
#define SAFETENSORS_METADATA "__metadata__"

/* As a header has it. Its texts last only for the call that it is given to. */
struct stated_tensor {
    const char *name, *dtype;
    size_t name_size;
    uint32_t axes;
    uint64_t size[8];   /* width first */
    int64_t begin, end; /* from the header's end */
};

typedef int tensor_taker(const struct stated_tensor *tensor, void *context);

/* Returns where the header ends, as far as a file's first `size` bytes tell. */
int64_t header_end(const char *bytes, size_t size);
int header_check_length(uint64_t length);
/* `size` is where it ends. `metadata` stays NULL, or gets compact JSON that the caller frees in any case. */
int header_read(const char *bytes, size_t size, tensor_taker *take, void *context, char **metadata);
/* Likewise, for the metadata alone. */
int header_read_metadata(const char *json, char **metadata);
