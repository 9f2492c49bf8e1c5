/* The records of an import that comes through a descriptor. They have its state between two requests, and its
 * header or its whole file is in a memfd, so a request that was cut off is simply done again. */
#include "fs/transfer/import.h"

#include "fs/tree/file.h"
#include "gpu/records/lock.h"
#include "keeper/line.h"

#include <unistd.h>

static unsigned past_repeating;

static void drop_parts(struct kept_import *kept)
{
    record_drop(&kept->parts_id);
    while (kept->storage_count > 0)
        storage_unref(kept->storages[--kept->storage_count]);
    free(kept->storages);
    kept->storages = NULL;
}

int import_keep(struct import *import)
{
    if (import->spool.fd < 0)
        TRY(spool_open(import));
    TRY(keeper_hold(import->spool.fd));
    import->id = record_new(IMPORT_RECORD, import);
    import_checkpoint(import);
    return 0;
}

void import_forget(struct import *import)
{
    drop_parts(&import->kept);
    record_drop(&import->id);
}

void import_checkpoint(struct import *import)
{
    lock_assert_held();
    struct kept_import *kept = &import->kept;
    if (!import->id)
        return;
    past_repeating -= kept->unrepeatable;
    kept->unrepeatable = false;
    kept->state = import->state;
    record_touch(import->id);
    if (import->state.error || import->state.stage != IN_BODY) {
        drop_parts(kept);
    } else if (!kept->parts_id) {
        kept->parts_id = record_new(PARTS_RECORD, import);
        for (const struct part *part = NULL; (part = manifest_next(&import->manifest, part));)
            *APPEND(kept->storages, kept->storage_count) = storage_ref(part->content.storage);
    }
}

void import_checkpoint_installed(struct import *import)
{
    struct import_state now = import->state;
    if (!import->format->decoded)
        import->state.stage = INSTALLED;
    import->state.verdict = 0;
    import_checkpoint(import);
    import->state = now;
}

void import_checkpoint_unrepeatable(struct import *import)
{
    if (!import->id)
        return;
    past_repeating += !import->kept.unrepeatable;
    import->kept.unrepeatable = true;
    record_touch(import->id);
}

bool imports_are_past_repeating(void)
{
    return past_repeating > 0;
}

static void code_state(struct coder *coder, struct import_state *state)
{
    CODE(coder, state->mode);
    CODE(coder, state->stage);
    CODE(coder, state->error);
    CODE(coder, state->received);
    CODE(coder, state->header_size);
    CODE(coder, state->judged);
    CODE(coder, state->verdict);
    CODE(coder, state->judged_size);
    CODE(coder, state->opener);
    CODE(coder, state->process);
    CODE(coder, state->extended_to);
    CODE(coder, state->short_at);
}

static int inherit_file(struct import *import)
{
    struct spool *spool = &import->spool;
    TRY(keeper_claim(spool->fd));
    charge_force(&spool->descriptor, import->install.user->uid, QUOTA_DESCRIPTORS, 1);
    if (import->format->decoded)
        charge_force(&spool->memory, import->install.user->uid, QUOTA_MEMORY, import->state.received);
    return import->format->decoded || import->state.stage == INSTALLED ? 0 : receive_again(import);
}

static int code_import(struct coder *coder, void *object)
{
    struct import *import = object;
    CODE_REFERENCE(coder, import->install.directory);
    code_text(coder, &import->name);
    code_user(coder, &import->install.user);
    CODE(coder, import->install.owner);
    code_device(coder, &import->install.device);
    CODE(coder, import->install.managed);
    CODE(coder, import->spool.fd);
    code_state(coder, &import->kept.state);
    CODE(coder, import->kept.unrepeatable);
    if (!coder->reading)
        return 0;
    import->id = coder->id;
    import_set_format(import, import_kind_of(import->name));
    import->size = SIZE_UNKNOWN;
    import->state = import->kept.state;
    past_repeating += import->kept.unrepeatable;
    quota_add(quota_of(import->install.user->uid), QUOTA_IMPORTS, 1);
    return import->spool.fd < 0 ? 0 : inherit_file(import);
}

static void resume_import(void *object)
{
    struct import *import = object;
    if (import->kept.unrepeatable)
        import_fail(import,
                    fail(EIO, "the server was lost while it put the bytes in order: write the file again"));
    import_checkpoint(import);
}

const struct record_kind import_records = {IMPORT_RECORD, sizeof(struct import), false, code_import,
                                           resume_import};

static int code_parts(struct coder *coder, void *object)
{
    struct import *import = object;
    CODE_ID(coder, import);
    struct kept_import *kept = &import->kept;
    CODE_ARRAY(coder, kept->storages, kept->storage_count);
    for (size_t i = 0; i < kept->storage_count; i++)
        CODE_REFERENCE(coder, kept->storages[i]);
    if (!coder->reading)
        return 0;
    kept->parts_id = record_adopt(coder, import);
    struct part *part = NULL;
    for (size_t i = 0; i < kept->storage_count && (part = manifest_next(&import->manifest, part)); i++)
        part->content.storage = storage_ref(kept->storages[i]);
    return 0;
}

const struct record_kind parts_records = {PARTS_RECORD, 0, false, code_parts, NULL};
