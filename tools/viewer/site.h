/* What `gpufs view` serves, apart from how it travels. Any number of threads may ask at once. */
#pragma once

#include "gpu/base/text.h"

struct question {
    const char *root; /* the directory that is served, with no symlinks */
    const char *route;
    const char *path, *options, *seen; /* never NULL. `seen` is the tag of the answer that the page has */
    int socket;                        /* that it came on */
};

struct answer {
    const char *type;
    struct blob body;
    int file;     /* to send in place of the body, or -1 */
    char tag[24]; /* of the body or the failure. The same as `seen` if the page need not have it again */
};

/* The caller frees the body, also after a failure, and closes the file. */
int site_answer(const struct question *question, struct answer *answer);
