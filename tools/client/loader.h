/* Sending a file, a buffer or a tree to the server: for `put`, `load`, `restore` and `publish` alike. What is
 * sent is built aside and belongs to the connection, so a loader that ends or dies before the commit leaves
 * nothing. */
#pragma once

#include "tools/client/attach.h"

/* Starts with only its watcher. Whether or not its calls work, loader_end() follows. */
struct loader {
    struct watcher watcher;
    struct connection *connection;
};

/* Makes `name` in the directory of `control`, which is its `.ctl`. `verb` is one of those that begin a load.
 * Waits for the user's other loads of that name, and returns 1 if it is then just as it was loaded from
 * `origin`. */
int loader_begin(struct loader *loader, int control, enum gpufs_verb verb, const char *name,
                 struct gpufs_origin origin);
/* Takes the memory. `verb` is one of those that lay out. */
int loader_lay_out(struct loader *loader, enum gpufs_verb verb, const struct entries *entries);
/* A file's `size` bytes from `from` go to `at`, in the buffers taken end to end. */
int loader_fill(struct loader *loader, int file, uint64_t from, uint64_t size, uint64_t at);
/* The other way to fill them. */
int loader_attach(struct loader *loader, struct batch *batch);
int loader_commit(struct loader *loader);

/* In place of all those: stores a whole file as "NAME", or converts it as ".as/NAME.EXT". */
int loader_put(struct loader *loader, int control, const char *name, int file);

void loader_end(struct loader *loader);
