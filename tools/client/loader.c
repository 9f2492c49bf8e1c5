/* The requests of a load or a put, on a connection of their own. */
#include "tools/client/loader.h"

#include <unistd.h>

/* Returns 1 if the reply has any `done`. */
static int ask(struct loader *loader, const struct gpufs_request *request, int fd)
{
    struct gpufs_reply reply;
    TRY(connection_ask(loader->connection, request, fd, &loader->watcher, &reply));
    return reply.done > 0;
}

/* Gives the first request, which shows the ticket. */
static int dial(struct loader *loader, int control, enum gpufs_verb verb, const char *name,
                struct gpufs_request *request)
{
    struct gpufs_pass pass = {0};
    TRY(pass_take(control, &pass));
    TRY(connection_get(&pass, false, &loader->connection));
    *request = pass_request(&pass, verb);
    if (snprintf(request->name, sizeof request->name, "%s", name) >= (int)sizeof request->name)
        return fail(ENAMETOOLONG, "the name is too long");
    return 0;
}

int loader_begin(struct loader *loader, int control, enum gpufs_verb verb, const char *name,
                 struct gpufs_origin origin)
{
    struct gpufs_request request;
    TRY(dial(loader, control, verb, name, &request));
    request.origin = origin;
    return ask(loader, &request, -1);
}

int loader_lay_out(struct loader *loader, enum gpufs_verb verb, const struct entries *entries)
{
    int fd = entries_save(entries);
    TRY(fd);
    int result = ask(loader, &(struct gpufs_request){.verb = verb}, fd);
    close(fd);
    return MIN(result, 0);
}

int loader_fill(struct loader *loader, int file, uint64_t from, uint64_t size, uint64_t at)
{
    TRY(ask(loader, &(struct gpufs_request){.verb = GPUFS_LOAD_FILL, .at = at, .from = from, .size = size},
            file));
    return 0;
}

int loader_attach(struct loader *loader, struct batch *batch)
{
    return batch_ask(loader->connection, &(struct gpufs_request){.verb = GPUFS_LOAD_ATTACH}, 0, batch);
}

/* A commit that has been sent takes effect, so the watcher has its last say before. */
int loader_commit(struct loader *loader)
{
    TRY(loader->watcher.watch(loader->watcher.context, 0));
    return connection_ask(loader->connection, &(struct gpufs_request){.verb = GPUFS_LOAD_COMMIT}, -1, NULL,
                          &(struct gpufs_reply){0});
}

int loader_put(struct loader *loader, int control, const char *name, int file)
{
    struct gpufs_request request;
    TRY(dial(loader, control, GPUFS_PUT, name, &request));
    TRY(ask(loader, &request, file));
    return 0;
}

/* What loader_attach() gave may outlive the loader, and must not keep the load alive. */
void loader_end(struct loader *loader)
{
    if (!loader->connection)
        return;
    connection_hang_up(loader->connection);
    connection_put(loader->connection);
    loader->connection = NULL;
}
