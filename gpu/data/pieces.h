/* Going through a content's bytes on several threads. */
#pragma once

#include "gpu/data/transfer.h"

#define PIECE_THREADS 16

struct pieces {
    uint64_t offset, size; /* of all of them, in the file */
    uint64_t each;         /* the size of all but the last. At most SLOT_ROOM */
    unsigned threads;      /* at most */
    /* Unlocked, in any order. The first piece's number is 0. */
    int (*take)(void *context, uint64_t number, const char *bytes, uint64_t size);
    void *context;
};

/* Waits. */
int content_read_pieces(const struct content *content, struct pieces pieces);
/* Likewise, but unlocked, and for the holder of a use. */
int transfer_pieces(const struct content *content, struct pieces pieces);
