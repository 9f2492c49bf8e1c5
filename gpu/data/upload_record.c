/* The record of a write that was answered, and whose bytes are still in their request's slot. The next server
 * uploads them. */
#include "gpu/data/transfer.h"
#include "gpu/order/request_slot.h"

/* What is read is a slot only in name, and holds a reference to the storage. */
static int code_upload(struct coder *coder, void *object)
{
    struct slot *slot = object;
    CODE(coder, slot->index);
    code_content(coder, &slot->destination.to);
    CODE(coder, slot->destination.offset);
    CODE(coder, slot->destination.size);
    code_blob(coder, &slot->destination.kept);
    if (coder->reading)
        slot->destination.id = coder->id;
    return 0;
}

/* The slot itself is about to be used again. */
static int keep_payload(struct slot *slot)
{
    struct destination *destination = &slot->destination;
    if (destination->kept.bytes)
        return 0;
    destination->kept = (struct blob){must(calloc(destination->size + 1, 1)), destination->size};
    return request_slot_peek(slot->index, 0, destination->kept.bytes, destination->size);
}

/* Nothing that came later can have touched those bytes, since it would have awaited the upload first. */
static void redo_upload(void *object)
{
    struct slot *slot = object;
    struct destination *destination = &slot->destination;
    int result = keep_payload(slot);
    record_touch(destination->id);
    if (result == 0 && destination->to.storage->stranded_by)
        return;
    if (result == 0)
        result =
            content_write(&destination->to, destination->offset, destination->size, destination->kept.bytes);
    if (result < 0)
        storage_lose_upload(destination->to.storage);
    record_drop(&destination->id);
    blob_clear(&destination->kept);
    content_clear(&destination->to);
    free(slot);
}

const struct record_kind upload_records = {UPLOAD_RECORD, sizeof(struct slot), false, code_upload,
                                           redo_upload};
