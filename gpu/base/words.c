/* Taking a line of words apart. */
#include "gpu/base/words.h"

#define BLANKS " \t\r\v\f"

size_t slice_index_length(const char *text)
{
    if (*text != '[')
        return 0;
    const char *end = text + 1;
    for (const char *next = end; next; next = after_prefix(end, "None"))
        end = next + strspn(next, "0123456789+-:,. \t");
    return *end == ']' && end > text + 1 ? (size_t)(end + 1 - text) : 0;
}

int word_next(const char **cursor, const char *stops, struct word *word)
{
    const char *start = *cursor + strspn(*cursor, BLANKS), *end = start;
    char quote = '\0';
    *word = (struct word){0};
    for (; *end && (quote || !(strchr(BLANKS, *end) || strchr(stops, *end))); end++)
        if (*end == quote || (!quote && (*end == '\'' || *end == '"')))
            quote = (char)(quote ? '\0' : *end);
        else if (slice_index_length(end) > 0)
            end += slice_index_length(end) - 1; /* as in a[1, 2] */
    if (quote)
        return fail(EINVAL, "a %c quote is not closed", quote);
    *cursor = end + strspn(end, BLANKS);
    if (end == start)
        return 0;
    word->quoted = *start == '\'' || *start == '"';
    char *out = word->text = must(malloc((size_t)(end - start) + 1));
    for (const char *at = start; at < end; at++)
        if (*at == quote || (!quote && (*at == '\'' || *at == '"')))
            quote = (char)(quote ? '\0' : *at);
        else
            *out++ = *at;
    *out = '\0';
    return 0;
}

int offsets_parse(const char *text, uint64_t *offsets, unsigned most)
{
    const char *cursor = text;
    unsigned count = 0;
    while (count < most && *cursor == '+' && (cursor++, scan_count(&cursor, &offsets[count])))
        count++;
    if (count == 0 || *cursor || cursor[-1] == '+')
        return fail(EINVAL, "bad position \"%s\": expected +X, +X+Y or +X+Y+Z", text);
    return 0;
}
