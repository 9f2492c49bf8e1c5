/* The punctuation between an object's members. */
#include "common/model/members.h"

int cursor_peek(struct cursor *cursor)
{
    while (cursor->at < cursor->end && *cursor->at && strchr(" \t\r\n", *cursor->at))
        cursor->at++;
    return cursor->at < cursor->end ? (unsigned char)*cursor->at : EOF;
}

static bool take(struct cursor *cursor, char mark)
{
    return cursor_peek(cursor) == mark && cursor->at++;
}

static int bad_json(const struct cursor *cursor, const char *problem)
{
    return fail(EINVAL, "%s is not good JSON: %s", cursor->subject, problem);
}

int cursor_value(struct cursor *cursor, size_t most, size_t flags, json_t **value)
{
    json_error_t problem;
    size_t left = (size_t)(cursor->end - cursor->at);
    *value =
        json_loadb(cursor->at, MIN(left, most), flags | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &problem);
    if (*value) {
        cursor->at += problem.position;
        return 0;
    }
    if (left > most && (size_t)problem.position >= most)
        return fail(EFBIG, "its description in the header is over the limit of %zu bytes", most);
    if (!*problem.text)
        return fail(ENOMEM, "no host memory for %s", cursor->subject);
    return bad_json(cursor, problem.text);
}

int cursor_members(struct cursor *cursor, member_reader *read_member, void *context)
{
    if (!take(cursor, '{'))
        return fail(EINVAL, "%s is not a JSON object", cursor->subject);
    if (take(cursor, '}'))
        return 0;
    do {
        json_auto_t *key = NULL;
        if (cursor_peek(cursor) != '"')
            return bad_json(cursor, "expected a string");
        TRY(cursor_value(cursor, SIZE_MAX, JSON_ALLOW_NUL, &key));
        if (!take(cursor, ':'))
            return bad_json(cursor, "expected ':'");
        TRY(read_member(cursor, key, context));
    } while (take(cursor, ','));
    return take(cursor, '}') ? 0 : bad_json(cursor, "expected ',' or '}'");
}

int cursor_document(struct cursor *cursor, member_reader *read_member, void *context)
{
    TRY(cursor_members(cursor, read_member, context));
    return cursor_peek(cursor) == EOF ? 0 : bad_json(cursor, "something follows the object");
}

bool key_is(const json_t *key, const char *word)
{
    return json_string_length(key) == strlen(word) && strcmp(json_string_value(key), word) == 0;
}
