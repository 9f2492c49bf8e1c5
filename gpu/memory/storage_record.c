/* The record of a storage, and how a content goes into others. A host copy is not kept, nor the order in
 * which storages were used. */
#include "gpu/memory/fault.h"

static int code_storage(struct coder *coder, void *object)
{
    struct storage *storage = object;
    struct pack *pack = storage->pack;
    CODE_ID(coder, storage->account);
    code_device(coder, &storage->pinned_for);
    code_block(coder, &storage->block);
    CODE_ID(coder, pack);
    CODE(coder, storage->generation);
    CODE(coder, storage->alone);
    CODE(coder, storage->exposed);
    CODE(coder, storage->claims.orphaned);
    CODE(coder, storage->managed);
    CODE(coder, storage->where.displaced);
    code_text(coder, &storage->traffic.lost_upload);
    code_borne_faults(coder, storage);
    CODE(coder, storage->version);
    if (!coder->reading)
        return 0;
    if (storage->version == 0)
        storage->version = storage->generation;
    storage->id = coder->id;
    storage->refs = 1;
    storage->first_served = storage->account->uid;
    if (storage->block.region && storage->block.region->unmapped)
        storage->stranded_by = storage_place(storage);
    if (pack)
        pack_join(&pack, storage);
    storage_recount(storage);
    return 0;
}

static void resume_storage(void *storage)
{
    storage_unref(storage);
}

const struct record_kind storage_records = {STORAGE_RECORD, sizeof(struct storage), false, code_storage,
                                            resume_storage};

/* Sizes of 1 at the end are left out. */
void code_shape(struct coder *coder, struct shape *shape)
{
    unsigned count = AXES_MAX;
    while (count > 0 && shape->size[count - 1] == 1)
        count--;
    CODE(coder, shape->axes);
    CODE(coder, shape->as_extent);
    CODE(coder, count);
    for (unsigned axis = 0; axis < count; axis++)
        CODE(coder, shape->size[axis]);
    for (unsigned axis = count; coder->reading && axis < AXES_MAX; axis++)
        shape->size[axis] = 1;
}

void code_form(struct coder *coder, struct form *form)
{
    CODE(coder, form->type.scalar);
    CODE(coder, form->type.channels);
    CODE(coder, form->layout);
    CODE(coder, form->plain);
    CODE(coder, form->pinned);
    CODE(coder, form->managed);
    CODE(coder, form->unmanaged);
    code_shape(coder, &form->shape);
    code_shape(coder, &form->room);
    CODE(coder, form->sliced);
    if (!form->sliced)
        return;
    CODE(coder, form->slice.start);
    CODE(coder, form->slice.channel);
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        CODE(coder, form->slice.stride[axis]);
}

void code_content(struct coder *coder, struct content *content)
{
    CODE_REFERENCE(coder, content->storage);
    if (content->storage)
        code_form(coder, &content->form);
}
