/* Loads: imports that a client describes with a manifest, and makes in several requests. */
#include "fs/socket/attach.h"

#include "fs/control/control.h"
#include "fs/transfer/import.h"
#include "fs/tree/origin.h"
#include "gpu/base/list.h"
#include "gpu/memory/leftover.h"
#include "gpu/records/lock.h"

struct load {
    struct node *directory;
    char *name;
    uid_t uid;
    struct import *import; /* NULL until its turn */
    struct load *prev, *next;
};

static struct load *loads; /* oldest first */

/* Only a user's own loads, since another's could last for ever. */
static bool must_wait(const struct load *load)
{
    for (const struct load *other = loads; other != load; other = other->next)
        if (other->directory == load->directory && other->uid == load->uid &&
            strcmp(other->name, load->name) == 0)
            return true;
    return false;
}

/* Waits. A load is made even where this then fails, unless the name is bad. */
static int take_turn(struct node *directory, const char *name, uid_t uid, struct load **made)
{
    if (!*name || strchr(name, '/') || strlen(name) > NAME_MAX)
        return fail(EINVAL, "a name has 1 to %d bytes, and no \"/\"", NAME_MAX);
    struct load *load = *made = NEW(struct load);
    *load = (struct load){.directory = node_ref(directory), .name = copy_text(name), .uid = uid};
    DL_APPEND(loads, load);
    while (must_wait(load))
        TRY(lock_wait());
    return 0;
}

static void load_free(struct load **owned)
{
    lock_assert_held();
    struct load *load = *owned;
    if (!load)
        return;
    *owned = NULL;
    if (load->import)
        import_free(load->import);
    DL_DELETE(loads, load);
    lock_wake();
    node_unref(load->directory);
    free(load->name);
    free(load);
}

void load_end(struct client *client)
{
    if (client->load)
        record_touch(client->id);
    load_free(&client->load);
}

static enum import_kind kind_of(enum gpufs_verb verb)
{
    if (verb == GPUFS_BUFFER_BEGIN)
        return IMPORT_ARRAY;
    return verb == GPUFS_RESTORE_BEGIN ? IMPORT_RESTORE : IMPORT_TREE;
}

int load_begin(struct exchange *exchange)
{
    const struct gpufs_request *request = &exchange->request;
    struct client *client = exchange->client;
    if (client->load)
        return fail(EPROTO, "a connection has one load at a time");
    TRY(take_turn(exchange->directory, request->name, exchange->user->uid, &client->load));
    struct load *load = client->load;
    const struct node *old = directory_find(load->directory, load->name);
    enum import_kind kind = kind_of(request->verb);
    if (kind == IMPORT_TREE && old && origin_holds(old, request->origin, load->uid)) {
        exchange->reply.done = 1;
        load_end(client);
        return 0;
    }
    TRY(import_begin(load->directory, load->name, kind, exchange->user, 0, &load->import));
    load->import->install.origin = request->origin;
    return 0;
}

static int out_of_order(void)
{
    return fail(EPROTO, "a load's requests came out of order");
}

int load_at(const struct client *client, unsigned stage, struct import **import)
{
    if (!client->load)
        return fail(EPROTO, "no load is under way");
    *import = client->load->import;
    return (*import)->state.stage == stage ? 0 : out_of_order();
}

int load_lay_out(struct exchange *exchange)
{
    struct import *import;
    TRY(load_at(exchange->client, IN_HEADER, &import));
    import->install.saved = exchange->request.verb == GPUFS_RESTORE_LAY_OUT;
    if (import->install.saved && import->install.placement != NEW_DIRECTORY)
        return out_of_order();
    if (exchange->request.verb == GPUFS_CACHE_LAY_OUT) {
        if (import->install.placement != REPLACE_DIRECTORY)
            return out_of_order();
        import->install.cache = import->install.managed = true;
        import->install.origin = exchange->request.origin;
    }
    import->install.overwrites = exchange->request.verb == GPUFS_LOAD_LAY_OUT && exchange->request.at == 1;
    TRY(import_lay_out(import, exchange->file));
    exchange->reply.done = import->install.device->backend->host && !import->install.managed;
    return 0;
}

int load_attach(struct exchange *exchange)
{
    struct import *import;
    TRY(load_at(exchange->client, IN_BODY, &import));
    if (import->install.saved)
        return out_of_order();
    TRY(grant_parts(&import->manifest, import->install.user, &exchange->grant));
    return grant_hand_over(exchange);
}

/* The loader is trusted to have stopped writing through its own mapping. */
static void take_back(const struct install *install, const struct storage *storage)
{
    if (!storage->block.region)
        return;
    region_set_shared(storage->block.region, false);
    if (install->overwrites && block_in_pack(&storage->block) && !storage->managed)
        leftover_promise(storage->block.region, install->user->sandbox);
}

int load_commit(struct exchange *exchange)
{
    struct import *import;
    TRY(load_at(exchange->client, IN_BODY, &import));
    holds_end(exchange->client);
    for (const struct part *part = NULL;
         !import->install.saved && (part = manifest_next(&import->manifest, part));)
        take_back(&import->install, part->content.storage);
    TRY(import_finish(import));
    load_end(exchange->client);
    return 0;
}

/* A server that is lost leaves the request to the next, which may so publish the same bytes a second time. */
int load_parcel(const struct handle *handle, struct gpufs_parcel *parcel)
{
    if (!handle || handle->node->kind != &control_kind || (handle->flags & O_ACCMODE) == O_RDONLY)
        return fail(EACCES, "publishing needs a .ctl that is open for writing");
    parcel->name[sizeof parcel->name - 1] = '\0';
    AUTO(load_free) struct load *load = NULL;
    TRY(take_turn(handle->node->parent, parcel->name, handle->user->uid, &load));
    const struct node *old = directory_find(load->directory, load->name);
    if (old && old->kind == &symlink_kind)
        return fail(ELOOP, "\"%s\" is a symlink", load->name);
    TRY(import_begin(load->directory, load->name, IMPORT_ARRAY, handle->user, 0, &load->import));
    AUTO_CLOSE int entries =
        entries_save(&(struct entries){.bytes = (char *)&parcel->entry, .size = sizeof parcel->entry});
    TRY(entries);
    TRY(import_lay_out(load->import, entries));
    if (parcel->size != load->import->size || parcel->size > sizeof parcel->bytes)
        return fail(EPROTO, "the bytes are not those of the buffer");
    TRY(import_write(load->import, 0, parcel->bytes, parcel->size));
    return import_finish(load->import);
}
