/* Numbers, bytes and text in a record. */
#include "gpu/records/coder.h"

uint64_t coder_get(struct coder *coder)
{
    uint64_t value = 0;
    for (unsigned shift = 0, byte = 0x80; byte & 0x80 && coder->at < coder->size && shift < 64; shift += 7) {
        byte = coder->bytes[coder->at++];
        value |= (uint64_t)(byte & 0x7f) << shift;
    }
    return value;
}

void code_bytes(struct coder *coder, void *bytes, size_t size)
{
    assert(bytes || size == 0);
    bool fits = size > 0 && coder->at + size <= coder->size;
    if (fits && coder->reading)
        memcpy(bytes, coder->bytes + coder->at, size);
    else if (fits)
        memcpy(coder->bytes + coder->at, bytes, size);
    coder->at += size;
}

void code_blob(struct coder *coder, struct blob *blob)
{
    uint64_t room = code_value(coder, blob->bytes ? blob->size + 1 : 0);
    if (coder->reading && room)
        *blob = (struct blob){must(calloc(room, 1)), room - 1};
    code_bytes(coder, blob->bytes, room ? room - 1 : 0);
}

void code_text(struct coder *coder, char **text)
{
    struct blob blob = {*text, *text ? strlen(*text) : 0};
    code_blob(coder, &blob);
    if (coder->reading)
        *text = blob.bytes;
}
