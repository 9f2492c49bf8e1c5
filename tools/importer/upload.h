/* A buffer that the importer builds aside, from elements in its own memory. It takes its name at the commit,
 * so a failure or a signal before that leaves the old one. */
#pragma once

#include "gpu/shape/form.h"
#include "tools/cli/progress.h"

struct upload {
    const char *path; /* the caller sets this and the next two */
    mode_t mode;
    bool sparse; /* what a dataset never had written is its fill value */
    struct connection *server;
    struct progress progress;
};

int upload_begin(struct upload *upload, const struct form *form);
/* Sends `size` bytes from `from` in a memfd to `at` in the buffer. */
int upload_send(struct upload *upload, int fd, uint64_t from, uint64_t at, uint64_t size);
int upload_commit(struct upload *upload);
void upload_clear(struct upload *upload);

/* Each imports what an index, which may be empty, takes of a file. `dataset` may be empty too. */
int import_hdf5(const char *file, const char *dataset, const char *index, struct upload *upload);
int import_pages(const char *file, const char *index, struct upload *upload);

struct dataset;
/* Sends what an index takes of a dataset, in bounded memory. */
int upload_dataset(struct upload *upload, struct dataset *dataset, const char *index);
