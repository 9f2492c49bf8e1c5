/* The order in which names are listed. */
#include "common/names.h"

#include <ctype.h>

/* strverscmp() takes a number that starts with 0 for a fraction, and would put 010 before 2. */
static char *drop_padding(char *name)
{
    char *bare = name;
    bool in_number = false;
    for (const char *next = name; *next; next++) {
        if (!in_number && *next == '0' && isdigit((unsigned char)next[1]))
            continue;
        in_number = isdigit((unsigned char)*next);
        *bare++ = *next;
    }
    *bare = '\0';
    return name;
}

int name_compare(const char *left, const char *right)
{
    char *bare_left = drop_padding(strdupa(left));
    char *bare_right = drop_padding(strdupa(right));
    return strverscmp(bare_left, bare_right) ?: strcmp(left, right);
}
