/* Scanning JSON. */
#include "tools/client/scan.h"

static int expected(const char *what)
{
    return fail(EINVAL, "bad JSON: expected %s", what);
}

char scan_peek(struct scan *scan)
{
    for (; *scan->at && strchr(" \t\r\n", *scan->at); scan->at++)
        scan->newlines += *scan->at == '\n';
    return *scan->at;
}

int scan_mark(struct scan *scan, char mark)
{
    if (scan_peek(scan) != mark)
        return expected((char[]){'\'', mark, '\'', '\0'});
    scan->at++;
    return 0;
}

/* Returns the UTF-16 unit of a \u, or -1. */
static long unit_at(const char *escape)
{
    char digits[5] = "";
    if (strncmp(escape, "\\u", 2) != 0)
        return -1;
    memcpy(digits, escape + 2, strnlen(escape + 2, 4));
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static char *put_utf8(char *to, long code)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0)
        *to++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return to;
}

/* Returns the character that an escape stands for. */
static int take_escape(struct scan *scan)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = strchr(letters, scan->at[1]);
    if (letter && *letter) {
        scan->at += 2;
        return meanings[letter - letters];
    }
    long first = unit_at(scan->at);
    if (first < 0)
        return expected("an escape after '\\'");
    scan->at += 6;
    long second = unit_at(scan->at);
    if (first < 0xd800 || first > 0xdbff || second < 0xdc00 || second > 0xdfff)
        return (int)first;
    scan->at += 6;
    return (int)(0x10000 + (first - 0xd800) * 0x400 + (second - 0xdc00));
}

int scan_string(struct scan *scan, struct scanned *string)
{
    TRY(scan_mark(scan, '"'));
    char *start = scan->at, *to = start;
    while (*scan->at != '"') {
        if (!*scan->at)
            return expected("the end of a string");
        if (*scan->at == '\\') {
            int code = take_escape(scan);
            TRY(code);
            to = put_utf8(to, code);
        } else {
            *to++ = *scan->at++;
        }
    }
    scan->at++;
    *to = '\0';
    *string = (struct scanned){start, (size_t)(to - start)};
    return 0;
}

int scan_size(struct scan *scan, uint64_t *size)
{
    if (scan_peek(scan) < '0' || *scan->at > '9')
        return expected("a size");
    *size = strtoull(scan->at, &scan->at, 10);
    return 0;
}

int scan_past_value(struct scan *scan)
{
    size_t depth = 0;
    do {
        char next = scan_peek(scan);
        size_t word = strcspn(scan->at, "\"{}[],: \t\r\n");
        if (word > 0) {
            scan->at += word;
        } else if (next == '"') {
            TRY(scan_string(scan, &(struct scanned){0}));
        } else if (next == '{' || next == '[' || (next && depth > 0)) {
            depth += next == '{' || next == '[';
            depth -= next == '}' || next == ']';
            scan->at++;
        } else {
            return expected("a value");
        }
    } while (depth > 0);
    return 0;
}

int scan_object(struct scan *scan, int (*member)(struct scan *, struct scanned key, void *context),
                void *context)
{
    TRY(scan_mark(scan, '{'));
    for (bool first = true; scan_peek(scan) != '}'; first = false) {
        struct scanned key;
        if (!first)
            TRY(scan_mark(scan, ','));
        TRY(scan_string(scan, &key));
        TRY(scan_mark(scan, ':'));
        TRY(member(scan, key, context));
    }
    return scan_mark(scan, '}');
}
