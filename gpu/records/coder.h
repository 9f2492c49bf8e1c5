/* A coder turns an object's fields into a record's bytes, or back. One function lists the fields for both
 * directions, so the two cannot disagree. Numbers take 7 bits to a byte, and references are ids: nothing
 * depends on an address, or on how a structure is laid out. What is read past the end is 0. */
#pragma once

#include "gpu/base/text.h"

struct coder {
    bool reading;
    uint32_t id; /* of the record */
    unsigned char *bytes;
    size_t size, at; /* in writing, `at` goes on counting when there is no more room */
};

uint64_t coder_get(struct coder *coder);

static inline void coder_put_byte(struct coder *coder, uint64_t byte)
{
    size_t at = coder->at++;
    if (at < coder->size)
        coder->bytes[at] = (unsigned char)byte;
}

/* Commits hold the lock, and this is most of their work. */
static inline void coder_put(struct coder *coder, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        coder_put_byte(coder, value | 0x80);
    coder_put_byte(coder, value);
}

/* For any integer, bool or enum. */
#define CODE(coder, field)                                                                                   \
    ((coder)->reading ? (void)((field) = (__typeof__(field))coder_get(coder))                                \
                      : coder_put(coder, (uint64_t)(field)))

/* For a value that is no field: writes it, or ignores it and returns the one that was written. */
static inline uint64_t code_value(struct coder *coder, uint64_t value)
{
    CODE(coder, value);
    return value;
}

void code_bytes(struct coder *coder, void *bytes, size_t size);
/* Both allocate what they read. Text may be NULL. */
void code_blob(struct coder *coder, struct blob *blob);
void code_text(struct coder *coder, char **text);

/* The length of an array that APPEND() makes, which is allocated when that is read. */
#define CODE_ARRAY(coder, array, count)                                                                      \
    for (size_t left = code_value(coder, count); (coder)->reading && left > 0; left--)                       \
    memset(APPEND(array, count), 0, sizeof(__typeof__(*(array))))
