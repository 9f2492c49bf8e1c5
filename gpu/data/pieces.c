/* A piece is taken where it lies if the host has it, and otherwise passes through a slot, since the driver's
 * copies to memory that is not pinned take turns. */
#include "gpu/data/pieces.h"

#include "gpu/base/threads.h"
#include "gpu/records/lock.h"

struct reading {
    const struct content *content;
    struct pieces pieces;
};

static int read_piece(void *argument, uint64_t number)
{
    const struct reading *reading = argument;
    const struct pieces *pieces = &reading->pieces;
    uint64_t before = number * pieces->each, size = MIN(pieces->each, pieces->size - before);
    TRY(lock_check_context());
    const char *at_hand = content_at_hand(reading->content);
    if (at_hand)
        return pieces->take(pieces->context, number, at_hand + pieces->offset + before, size);
    struct slot *slot;
    lock_take();
    int result = slot_take(&slot);
    lock_drop();
    TRY(result);
    result = transfer_run(reading->content, pieces->offset + before, size, slot->payload, READ);
    if (result == 0)
        result = pieces->take(pieces->context, number, (const char *)slot->payload, size);
    lock_take();
    slot_give_back(slot);
    lock_drop();
    return result;
}

int transfer_pieces(const struct content *content, struct pieces pieces)
{
    assert(pieces.each <= SLOT_ROOM);
    return parallel_for(divide_up(pieces.size, pieces.each), MIN(core_count(), pieces.threads), read_piece,
                        &(struct reading){content, pieces});
}

int content_read_pieces(const struct content *content, struct pieces pieces)
{
    AUTO(use_end) struct use use = {0};
    TRY(content_begin(&use, content, READ, pieces.offset, pieces.offset + pieces.size));
    storage_device(content->storage)->bytes_out += pieces.size;
    lock_drop_for_long();
    int result = transfer_pieces(content, pieces);
    lock_take();
    return result;
}
