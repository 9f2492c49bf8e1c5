/* The decoder: a worker that unpacks one user's files, so that the server, which may be root, parses none. */
#pragma once

#include "fs/formats/decoding.h"
#include "fs/transfer/formats.h"

/* It comes with the file, which its user may be changing. */
struct decode_request {
    enum import_kind kind;
    enum decode_step step;
    uint64_t size;     /* of the file, or of as much as is to be looked at. It is above 0 */
    uint64_t unpacked; /* for UNPACK_PARTS, the bytes of all that were listed */
    uint64_t serial;
};

/* Inside the worker. Each runs until it fails. */
int serve_decodes(void);
int serve_decodes_by(decoder *const by_kind[]);
/* Takes a step, and leaves its answer in an empty memfd. For UNPACK_PARTS, `room` must be set. */
int decode_into(decoder *decode, struct decoding *decoding, int answer);
