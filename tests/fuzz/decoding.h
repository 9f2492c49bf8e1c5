/* What the targets for decoders share: the steps that the server would ask for. */
#pragma once

#include "fs/formats/decoding.h"
#include "tests/fuzz/fuzz.h"

#define UNPACKED_MAX (4 * MIB)

static inline int take_list(const struct entries *list, bool named, struct manifest *manifest)
{
    AUTO_CLOSE int fd = entries_save(list);
    TRY(manifest_receive(manifest, fd, entries_measure(fd)));
    return decoded_list_check(manifest, named);
}

/* A file that is accepted had a start that is, and fills exactly the room that it listed. */
static inline void fuzz_decoder(decoder *decode, bool named, const uint8_t *data, size_t size)
{
    if (size == 0)
        return;
    struct entries list = {0};
    struct manifest manifest = {0};
    struct decoding decoding = {LIST_PARTS, data, size, .list = &list};
    bool listed = ACCEPTED(decode(&decoding));
    if (listed && ACCEPTED(take_list(&list, named, &manifest)) && manifest.size <= UNPACKED_MAX) {
        unsigned char *elements = decoding.next = must(calloc(1, manifest.size ?: 1));
        decoding.room = manifest.size;
        decoding.step = UNPACK_PARTS;
        if (ACCEPTED(decode(&decoding))) {
            assert(decoding.room == 0);
            decoding.step = CHECK_START;
            for (; decoding.size > 0; decoding.size /= 2)
                assert(decode(&decoding) == 0);
        }
        free(elements);
    }
    manifest_clear(&manifest);
    entries_clear(&list);
}
