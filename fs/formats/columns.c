/* Writing a header so that it stays text in a spreadsheet. */
#include "fs/formats/columns.h"

uint64_t columns_count(const char *names)
{
    uint64_t count = 1;
    for (; *names; names++)
        count += *names == BETWEEN_COLUMNS;
    return count;
}

bool starts_formula(const char *start, const char *end)
{
    while (start < end && (*start == '\'' || (unsigned char)*start <= ' '))
        start++;
    return start < end && strchr("=+-@", *start);
}

/* Spreadsheets differ in their separators, so a name is quoted for any of them. */
static void print_name(const char *start, const char *end, FILE *out)
{
    bool quoted = start < end && (*start == ' ' || end[-1] == ' ');
    for (const char *at = start; at < end; at++)
        quoted = quoted || strchr(",;\t\r\n\"#", *at);
    if (quoted)
        fputc('"', out);
    if (starts_formula(start, end))
        fputc('\'', out);
    for (const char *at = start; at < end; at++) {
        if (*at == '"')
            fputc('"', out);
        fputc(*at, out);
    }
    if (quoted)
        fputc('"', out);
}

void columns_print(const char *names, char separator, FILE *out)
{
    /* Excel reads UTF-8 only after a byte-order mark. */
    if (mbstowcs(NULL, names, 0) < strlen(names))
        fputs("\xef\xbb\xbf", out);
    for (const char *end;; names = end + 1) {
        end = strchrnul(names, BETWEEN_COLUMNS);
        print_name(names, end, out);
        fputc(*end ? separator : '\n', out);
        if (!*end)
            return;
    }
}
