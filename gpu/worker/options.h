/* The options that a source sets in lines such as `// gpufs: -DTILE=16`. */
#pragma once

#include "gpu/base/text.h"

struct options {
    /* -D and -U as directives, so that they reach the source and not gpufs's own headers. */
    struct blob macros;
    char **others;
    size_t count;
    char **folders; /* of -I. The compiler is given only those that may be the host's, among the others. */
    size_t folder_count;
};

/* The options are to be cleared, whether or not this fails. */
int options_parse(const char *source, struct options *options);
void options_clear(struct options *options);
