/* Loads: imports that a client describes with entries, and makes in several requests. */
#include "fs/socket/attach.h"

#include "fs/transfer/import.h"
#include "fs/tree/origin.h"
#include "gpu/base/list.h"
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

void load_end(struct client *client)
{
    lock_assert_held();
    struct load *load = client->load;
    if (!load)
        return;
    client->load = NULL;
    record_touch(client->id);
    if (load->import)
        import_free(load->import);
    DL_DELETE(loads, load);
    lock_wake();
    node_unref(load->directory);
    free(load->name);
    free(load);
}

static enum import_kind kind_of(enum gpufs_verb verb)
{
    if (verb == GPUFS_BUFFER_BEGIN)
        return IMPORT_ARRAY;
    return verb == GPUFS_RESTORE_BEGIN ? IMPORT_RESTORE : IMPORT_TREE;
}

/* Returns 1 if it is needless. */
static int begin_in_turn(struct load *load, struct user *user, const struct gpufs_request *request)
{
    while (must_wait(load))
        TRY(lock_wait());
    const struct node *old = directory_find(load->directory, load->name);
    enum import_kind kind = kind_of(request->verb);
    if (kind == IMPORT_TREE && old && origin_holds(old, request->origin, user->uid))
        return 1;
    TRY(import_begin(load->directory, load->name, kind, user, 0, &load->import));
    load->import->install.origin = request->origin;
    return 0;
}

int load_begin(struct client *client, struct node *directory, struct user *user,
               const struct gpufs_request *request, uint64_t *needless)
{
    if (client->load)
        return fail(EPROTO, "a connection has one load at a time");
    if (!*request->name || strchr(request->name, '/') || strlen(request->name) > NAME_MAX)
        return fail(EINVAL, "a name has 1 to %d bytes, and no \"/\"", NAME_MAX);
    struct load *load = client->load = NEW(struct load);
    *load =
        (struct load){.directory = node_ref(directory), .name = copy_text(request->name), .uid = user->uid};
    DL_APPEND(loads, load);
    int result = begin_in_turn(load, user, request);
    if (result != 0)
        load_end(client);
    *needless = result > 0;
    return MIN(result, 0);
}

static int lay_out(struct import *import, int fd)
{
    struct charge charge = {0};
    struct entries entries = {0};
    int64_t size = entries_measure(fd);
    if (size < 0)
        return (int)size;
    /* The file is read, and then copied into a list with room to double. */
    TRY(charge_set(&charge, import->install.user->uid, QUOTA_MEMORY, 3 * (uint64_t)size));
    lock_drop();
    int result = entries_load(&entries, fd, (size_t)size);
    lock_take();
    if (result == 0)
        result = import_lay_out(import, &entries);
    entries_clear(&entries);
    charge_clear(&charge);
    return result;
}

/* The loader is trusted to have stopped writing through its own mapping. */
static int commit(struct client *client, struct import *import)
{
    holds_end(client);
    for (size_t i = 0; !import->install.saved && i < import->container.part_count; i++) {
        struct region *region = import->container.parts[i].content.storage->block.region;
        if (region)
            region_set_shared(region, false);
    }
    return import_finish(import);
}

static int out_of_order(void)
{
    return fail(EPROTO, "a load's requests came out of order");
}

static int attach(struct client *client, const struct import *import)
{
    struct grant *grant;
    TRY(grant_parts(&import->container, import->install.user, &grant));
    return grant_hand_over(grant, client) ?: 1;
}

static int take_step(struct client *client, struct import *import, const struct gpufs_request *request,
                     int fd)
{
    struct install *install = &import->install;
    if (import->state.stage == IN_HEADER) {
        install->saved = request->verb == GPUFS_RESTORE_LAY_OUT && install->placement == NEW_DIRECTORY;
        return install->saved || request->verb == GPUFS_LOAD_LAY_OUT ? lay_out(import, fd) : out_of_order();
    }
    if (request->verb == GPUFS_LOAD_FILL)
        return put_range(client, import, fd, request);
    if (request->verb == GPUFS_LOAD_COMMIT)
        return commit(client, import);
    if (request->verb == GPUFS_LOAD_ATTACH && !install->saved)
        return attach(client, import);
    return out_of_order();
}

int load_continue(struct client *client, const struct gpufs_request *request, int fd)
{
    if (!client->load)
        return fail(EPROTO, "no load is under way");
    int result = take_step(client, client->load->import, request, fd);
    if (result < 0 || request->verb == GPUFS_LOAD_COMMIT)
        load_end(client);
    return result;
}
