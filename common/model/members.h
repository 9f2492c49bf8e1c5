/* Reading a JSON object one member at a time, each through Jansson. As one tree it could take seventy times
 * its size, and could have no NUL in a key. */
#pragma once

#include "common/base.h"

#include <jansson.h>

struct cursor {
    const char *at, *end;
    const char *subject; /* what messages call the text */
};

/* The next character but for blanks, or EOF. */
int cursor_peek(struct cursor *cursor);
/* Reads a value of at most `most` bytes, for the caller to release. `flags` are Jansson's. */
int cursor_value(struct cursor *cursor, size_t most, size_t flags, json_t **value);

/* Must read the member's value. */
typedef int member_reader(struct cursor *cursor, json_t *key, void *context);
/* Reads an object. The second wants nothing after it. */
int cursor_members(struct cursor *cursor, member_reader *read_member, void *context);
int cursor_document(struct cursor *cursor, member_reader *read_member, void *context);

bool key_is(const json_t *key, const char *word);
