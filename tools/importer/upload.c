/* The requests of a load whose top is one buffer. */
#include "tools/importer/upload.h"

#include "fs/formats/manifest.h"
#include "tools/cli/control.h"
#include "tools/cli/place.h"
#include "tools/client/connection.h"

int upload_begin(struct upload *upload, const struct form *form)
{
    struct place place;
    TRY(place_of(upload->path, &place));
    AUTO_CLOSE int control = control_open(place.directory);
    TRY(control);
    TRY(connection_open(control, 0, (struct watcher){progress_watch, &upload->progress}, &upload->server));
    TRY(connection_tell(upload->server, request_named(GPUFS_BUFFER_BEGIN, place.name), -1));
    struct part part = {.content.form = *form, .kept.mode = upload->mode};
    AUTO_CLOSE int entries = manifest_send(&(struct manifest){.parts = &part, .count = 1});
    TRY(entries);
    TRY(connection_tell(upload->server, (struct gpufs_request){.verb = GPUFS_LOAD_LAY_OUT}, entries));
    upload->progress = progress_begin(basename(upload->path), form_bytes(form));
    return 0;
}

int upload_send(struct upload *upload, int fd, uint64_t from, uint64_t at, uint64_t size)
{
    struct gpufs_request request = {.verb = GPUFS_LOAD_FILL, .at = at, .from = from, .size = size};
    TRY(connection_tell(upload->server, request, fd));
    upload->progress.before += size;
    return 0;
}

int upload_commit(struct upload *upload)
{
    return MIN(connection_tell(upload->server, (struct gpufs_request){.verb = GPUFS_LOAD_COMMIT}, -1), 0);
}

void upload_clear(struct upload *upload)
{
    progress_end(&upload->progress, upload->progress.before);
    upload->progress.visible = false;
    connection_close(&upload->server);
}
